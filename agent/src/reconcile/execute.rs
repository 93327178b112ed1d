//! Carries out one plan's writes.

use std::mem;

use ipnet::IpNet;

use super::Reconciler;
use crate::hostfiles::{self, Claims};
use crate::kernel::{Kernel, OnError, neighbours};
use crate::model::{Link, Setting, Snapshot, Step, Value, summarise};
use crate::plan::{Words, Write};
use crate::sys::crash;
use crate::sys::paths::Paths;
use crate::transaction::{Job, Survey};

/// What has failed so far, in words.
struct Failures {
    on_error: OnError,
    lines: Vec<String>,
}

impl Failures {
    fn new(job: Job) -> Self {
        let on_error = if job == Job::Change { OnError::Stop } else { OnError::Continue };
        Self { on_error, lines: Vec::new() }
    }

    fn allow_more(&self) -> bool {
        matches!(self.on_error, OnError::Continue) || self.lines.is_empty()
    }

    fn into_result(self) -> Result<(), String> {
        if self.lines.is_empty() { Ok(()) } else { Err(summarise(&self.lines)) }
    }
}

/// Fails if a neighbour has an address that the plan adds.
pub fn check_addresses(survey: &Survey) -> Result<(), String> {
    Failures { lines: conflicts(survey, &survey.snapshot), ..Failures::new(Job::Change) }
        .into_result()
}

/// With `check_addresses`, the neighbours are asked about new addresses once the links are set up.
pub fn write(
    reconciler: &mut Reconciler,
    survey: &Survey,
    job: Job,
    check_addresses: bool,
) -> Result<(), String> {
    let mut failures = Failures::new(job);
    let steps = Vec::from_iter(survey.kernel_steps());
    let first_address = steps.iter().position(|step| matches!(step, Step::AddAddress(_)));
    let (link_steps, other_steps) = steps.split_at(first_address.unwrap_or(steps.len()));

    write_kernel(&mut reconciler.kernel, link_steps, &survey.snapshot, &mut failures);
    if first_address.is_some() && failures.allow_more() {
        // The neighbours are reached through the links as they are now.
        let fresh = if link_steps.is_empty() { None } else { reconciler.read_links().ok() };
        let host = fresh.as_ref().unwrap_or(&survey.snapshot);
        if check_addresses {
            failures.lines.extend(conflicts(survey, host));
        }
        write_kernel(&mut reconciler.kernel, other_steps, &survey.snapshot, &mut failures);
        if failures.allow_more()
            && let Err(error) = neighbours::announce(&new_addresses(survey, host))
        {
            tracing::warn!(%error, "could not announce the new addresses");
        }
    }
    for step in &survey.plan.steps {
        if let Write::Setting(setting, value) = &step.write {
            write_setting(&reconciler.paths, setting, value, &mut failures);
        }
    }
    crash::point();
    failures.into_result()
}

/// Can take as long as the services that have to read them.
pub fn write_settings(
    paths: &Paths,
    settings: impl Iterator<Item = (Setting, Value)>,
    job: Job,
) -> Result<(), String> {
    let mut failures = Failures::new(job);
    let mut claims = Claims::default();
    for (setting, value) in settings {
        // A manager may rewrite the resolver's file as it lets go, so it does that before the next setting is written.
        if !matches!(setting, Setting::Claim { .. }) {
            announce(paths, mem::take(&mut claims), &mut failures);
        }
        if write_setting(paths, &setting, &value, &mut failures)
            && let Setting::Claim { manager, link } = setting
        {
            claims.add(manager, link, value);
        }
    }
    announce(paths, claims, &mut failures);
    let returned = hostfiles::bring_up_returned(paths);
    failures.lines.extend(returned.err().map(|error| format!("cannot run ifup: {error}")));
    failures.into_result()
}

fn announce(paths: &Paths, claims: Claims, failures: &mut Failures) {
    if failures.allow_more() {
        failures.lines.extend(claims.announce(paths));
    }
}

/// Returns whether it was written.
fn write_setting(paths: &Paths, setting: &Setting, value: &Value, failures: &mut Failures) -> bool {
    if !failures.allow_more() {
        return false;
    }
    crash::point();
    let result = hostfiles::write(paths, setting, value);
    failures.lines.extend(result.as_ref().err().map(ToString::to_string));
    result.is_ok()
}

fn write_kernel(kernel: &mut Kernel, steps: &[&Step], names: &Snapshot, failures: &mut Failures) {
    for batch in steps.chunks(if crash::armed() { 1 } else { steps.len().max(1) }) {
        if !failures.allow_more() {
            break;
        }
        crash::point();
        for failure in kernel.execute(batch, failures.on_error) {
            let step = batch.get(failure.index).map(|step| Words(names).step(step));
            failures.lines.push(format!("cannot {}: {}", step.unwrap_or_default(), failure.error));
        }
    }
}

/// The addresses that the plan adds, on links where a neighbour could hear of them.
fn new_addresses<'a>(survey: &Survey, host: &'a Snapshot) -> Vec<(&'a Link, IpNet)> {
    let added = survey.kernel_steps().filter_map(|step| match step {
        Step::AddAddress(address) => Some((host.link(&address.key.link)?, address.key.address)),
        _ => None,
    });
    added.filter(|(link, _)| link.has_signal()).collect()
}

fn conflicts(survey: &Survey, host: &Snapshot) -> Vec<String> {
    let mut candidates = new_addresses(survey, host);
    candidates.retain(|(_, new)| {
        !survey.snapshot.addresses.iter().any(|held| held.key.address.addr() == new.addr())
    });
    if candidates.is_empty() {
        return Vec::new();
    }
    let advice = "pass --no-conflict-check to go ahead anyway";
    match neighbours::probe(&candidates) {
        Ok(conflicts) => conflicts
            .iter()
            .map(|it| {
                format!(
                    "{} is in use by {}; choose another address, or {advice}",
                    it.address, it.holder
                )
            })
            .collect(),
        Err(error) => {
            vec![format!("cannot check whether the new addresses are free: {error}; {advice}")]
        }
    }
}
