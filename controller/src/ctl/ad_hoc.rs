//! `belayctl machine apply` and `machine plan`.

use std::path::{Path, PathBuf};

use belay_documents::{Errors, merge};
use belay_protocol::v1;
use clap::Args;

use super::change::{self, ChangeFlags, TrialFlags};
use super::client::Client;
use super::machine::Target;
use super::{Context, Failure, Result, offline};
use crate::cluster;
use crate::layers::AD_HOC;

#[derive(Args)]
pub struct Arguments<Flags: Args> {
    #[command(flatten)]
    target: Target,
    /// Strategic merge patches, or - for standard input. An empty file clears the layer
    file: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

pub async fn apply(
    context: &Context,
    mut client: Client,
    arguments: Arguments<ChangeFlags>,
) -> Result<()> {
    let (file, documents) = read(&arguments.file)?;
    let send = async |machine, options| {
        let (documents, options) = (documents.clone(), Some(options));
        client.apply_machine(v1::ApplyMachineRequest { machine, documents, options }).await
    };
    let result = change::run(context, arguments.target, arguments.flags, send).await;
    result.map_err(|failure| naming(&file, failure))
}

pub async fn plan(
    context: &Context,
    mut client: Client,
    arguments: Arguments<TrialFlags>,
) -> Result<()> {
    let (file, documents) = read(&arguments.file)?;
    let (machine, options) = (arguments.target.machine, Some(arguments.flags.options(true)));
    let response =
        client.apply_machine(v1::ApplyMachineRequest { machine, documents, options }).await;
    change::print_preview(
        context,
        response.map_err(|status| naming(&file, status.into()))?.into_inner(),
    )
}

fn read(path: &Path) -> Result<(String, String)> {
    let (file, text) = offline::read(path)?;
    cluster::require_plain(&merge::load(&file, text.as_bytes())?).map_err(Errors::from)?;
    Ok((file, text))
}

/// The layer is sent as it was written, so its lines are the file's.
fn naming(file: &str, failure: Failure) -> Failure {
    match failure {
        Failure::BadInput(why) => {
            Failure::BadInput(why.replace(&format!("{AD_HOC}:"), &format!("{file}:")))
        }
        other => other,
    }
}
