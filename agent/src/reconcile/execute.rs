//! Carries out one plan's writes.

use std::net::IpAddr;

use super::{ReconcileError, Reconciler, Survey, Task};
use crate::kernel::{OnError, neighbours};
use crate::network::{Link, LinkChange, Step};
use crate::plan::{Snapshot, Words, Write};
use crate::{fault, settings};

const IFF_LOWER_UP: u32 = 0x1_0000;

impl Reconciler {
    /// Probes for the new addresses before anything is written, unless their links have to be set up first.
    ///
    /// Returns whether that is done with.
    pub(super) fn check_conflicts_early(
        &mut self,
        survey: &Survey,
        task: Task,
    ) -> Result<bool, ReconcileError> {
        if !matches!(task, Task::Change { check_conflicts: true, .. }) {
            return Ok(true);
        }
        let sets_up_a_link = |step: &Step| {
            matches!(
                step,
                Step::CreateLink { .. }
                    | Step::ChangeLink(_, LinkChange::Up(true) | LinkChange::Master(_))
            )
        };
        if kernel_steps(survey).any(sets_up_a_link) {
            return Ok(false);
        }
        let conflicts = conflicts(survey, &survey.snapshot);
        if conflicts.is_empty() { Ok(true) } else { Err(ReconcileError::Refused(conflicts)) }
    }

    /// Returns what failed, in words.
    pub(super) fn execute(
        &mut self,
        survey: &Survey,
        task: Task,
        conflicts_checked: bool,
    ) -> Vec<String> {
        let on_error =
            if matches!(task, Task::Change { .. }) { OnError::Stop } else { OnError::Continue };
        let stopped =
            |failures: &[String]| matches!(on_error, OnError::Stop) && !failures.is_empty();
        let steps: Vec<Step> = kernel_steps(survey).cloned().collect();
        let first_address = steps.iter().position(|step| matches!(step, Step::AddAddress(_)));
        let (link_steps, other_steps) = steps.split_at(first_address.unwrap_or(steps.len()));

        let mut failures = self.write_kernel(link_steps, on_error, &survey.snapshot);
        if first_address.is_some() && !stopped(&failures) {
            // The neighbours are reached through the links as they are now.
            let fresh = if link_steps.is_empty() { None } else { self.read_links().ok() };
            let host = fresh.as_ref().unwrap_or(&survey.snapshot);
            if !conflicts_checked {
                failures.extend(conflicts(survey, host));
            }
            if !stopped(&failures) {
                failures.extend(self.write_kernel(other_steps, on_error, &survey.snapshot));
            }
            if !stopped(&failures)
                && let Err(error) = neighbours::announce(&new_addresses(survey, host))
            {
                tracing::warn!(%error, "could not announce the new addresses");
            }
        }
        for step in &survey.plan.steps {
            if let Write::Setting(setting, value) = &step.write
                && !stopped(&failures)
            {
                fault::point();
                failures.extend(
                    settings::write(&self.paths, setting, value)
                        .err()
                        .map(|error| error.to_string()),
                );
            }
        }
        fault::point();
        failures
    }

    fn write_kernel(&mut self, steps: &[Step], on_error: OnError, names: &Snapshot) -> Vec<String> {
        let mut failures = Vec::new();
        for batch in steps.chunks(if fault::armed() { 1 } else { steps.len().max(1) }) {
            fault::point();
            for failure in self.kernel.execute(batch, on_error) {
                let step = batch
                    .get(failure.index)
                    .map(|step| Words(names).step(step))
                    .unwrap_or_default();
                failures.push(format!("cannot {step}: {}", failure.error));
            }
            if matches!(on_error, OnError::Stop) && !failures.is_empty() {
                break;
            }
        }
        failures
    }
}

fn kernel_steps(survey: &Survey) -> impl Iterator<Item = &Step> {
    survey.plan.steps.iter().filter_map(|step| match &step.write {
        Write::Kernel(step) => Some(step),
        Write::Setting(..) => None,
    })
}

/// The addresses that the plan adds, on links where a neighbour could hear of them.
fn new_addresses<'a>(survey: &Survey, host: &'a Snapshot) -> Vec<(&'a Link, IpAddr)> {
    let added = kernel_steps(survey).filter_map(|step| match step {
        Step::AddAddress(address) => {
            Some((host.link(&address.key.link)?, address.key.address.addr()))
        }
        _ => None,
    });
    added.filter(|(link, _)| link.facts.flags & IFF_LOWER_UP != 0).collect()
}

fn conflicts(survey: &Survey, host: &Snapshot) -> Vec<String> {
    let mut candidates = new_addresses(survey, host);
    candidates.retain(|(_, ip)| {
        !survey.snapshot.addresses.iter().any(|held| held.key.address.addr() == *ip)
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
