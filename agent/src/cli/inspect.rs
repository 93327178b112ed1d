//! The commands that need no state: `discover` and `validate`.

use std::path::Path;
use std::process::ExitCode;

use belay_documents::{Input, yaml};
use belay_protocol::{output, text, v1};
use serde::Serialize;

use super::args::Global;
use super::dispatch;
use crate::control::{Documents, Failure, Reply, Request};
use crate::discover;
use crate::reconcile::Reconciler;

pub fn discover(global: &Global) -> Result<ExitCode, Failure> {
    let inventory = inventory(global);
    output::print(global.output, &inventory, || text::inventory(&inventory));
    Ok(ExitCode::SUCCESS)
}

pub fn inventory(global: &Global) -> v1::Inventory {
    // Only the daemon has heard the switches.
    let from_daemon = dispatch::ask_running(&global.paths(), &Request::Links)
        .ok()
        .flatten()
        .and_then(|mut it| it.next());
    let links = match from_daemon {
        Some(Reply::Links(links)) => Ok(links),
        _ => Reconciler::new(&global.paths(), &global.assume_physical)
            .and_then(|mut reconciler| reconciler.read_links())
            .map(|host| discover::links::describe(&host.links, &host.addresses)),
    };
    let unread = links.as_ref().err().map(|error| format!("cannot read the links: {error}"));
    let mut inventory = discover::inventory(links.unwrap_or_default());
    inventory.warnings.extend(unread);
    inventory
}

#[derive(Serialize)]
struct Validation {
    valid: bool,
    warnings: Vec<String>,
    unmanaged: Vec<String>,
}

pub fn validate(global: &Global, file: &Path) -> Result<ExitCode, Failure> {
    let Documents { input, warnings, .. } = read(file)?;
    let unmanaged = if let Input::Talos(config) = input { config.unmanaged() } else { Vec::new() };
    let validation = Validation { valid: true, warnings, unmanaged };
    output::print(global.output, &validation, || {
        let mut page = text::Page::default();
        page.list("Warnings", text::Tone::Warning, &validation.warnings);
        page.list("Kept but unmanaged", text::Tone::Plain, &validation.unmanaged);
        page.block("The documents are valid.");
        page.finish()
    });
    Ok(ExitCode::SUCCESS)
}

pub fn read(file: &Path) -> Result<Documents, Failure> {
    let from_stdin = file == Path::new("-");
    let name = if from_stdin { "standard input".into() } else { file.display().to_string() };
    let bytes = if from_stdin {
        yaml::read(std::io::stdin())
    } else {
        std::fs::File::open(file).and_then(yaml::read)
    };
    let bytes = bytes.map_err(|error| Failure::Input(format!("cannot read {name}: {error}")))?;
    let text = yaml::decode(&name, &bytes).map_err(|error| Failure::Input(error.to_string()))?;
    Documents::parse(&name, (*text).into()).map_err(|errors| Failure::Input(errors.to_string()))
}
