//! Requests from the controller.

use std::cmp::Ordering;
use std::time::Duration;

use belay_documents::Input;
use belay_protocol::v1::{self, Verdict};

use super::attempt::DEFAULT_HOLD;
use super::case::Case;
use super::proposal::{Occasion, Proposal};
use super::{Activity, Engine, reboot};
use crate::control::{Documents, Failure};
use crate::store::file::sha256;
use crate::store::{Revision, Source};
use crate::transaction::Judge;
use crate::uplink::Event;

/// Keeps a window or a hold from overflowing the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

impl Engine {
    pub(super) fn uplink_event(&mut self, event: Event) {
        let Some(services) = &mut self.services else { return };
        match event {
            Event::Connection(status) => {
                let connected = status.connected;
                services.controller = Some(status);
                if !connected {
                    services.unreachable_since.get_or_insert_with(std::time::Instant::now);
                } else if services.unreachable_since.take().is_some() {
                    self.note_management();
                }
            }
            Event::Revision(revision) => services.queued = Some(revision),
            Event::Acknowledged { sequence } => {
                if self.fault.is_none() && sequence > self.store.acknowledged {
                    self.store.note(|state| state.acknowledged = sequence);
                }
            }
            Event::Plan { revision, reply } => {
                let proposal = self.propose_remote(&revision);
                reply(
                    proposal
                        .map(|proposal| proposal.report)
                        .map_err(|failure| self.secrets.mask(&failure.to_string())),
                );
            }
            Event::Reboot { reply } => {
                let command = services.settings.reboot_command.clone();
                // A prefix means that this is not the host's own agent.
                let command = command
                    .or_else(|| (!self.paths.has_prefix()).then(|| "systemctl reboot".into()));
                reply(match (command, &self.activity) {
                    (None, _) => {
                        Err("an agent with --prefix reboots only if it has a --reboot-command"
                            .into())
                    }
                    (_, Activity::Trying(_)) => {
                        Err("a change is on trial; wait for its outcome".into())
                    }
                    (Some(command), _) => {
                        tracing::warn!("rebooting, as the controller asks");
                        let events = self.events();
                        reboot::run(command, move |why| {
                            drop(events.send(super::Event::RebootFailed(why)))
                        });
                        Ok(())
                    }
                });
            }
        }
    }

    pub(super) fn reboot_failed(&mut self, why: String) {
        const FAILED: &str = "the reboot command failed";
        tracing::error!("{FAILED}: {why}");
        if let Some(services) = &mut self.services {
            services.warnings.retain(|warning| !warning.starts_with(FAILED));
            services.warnings.push(format!("{FAILED}: {why}"));
        }
    }

    /// Starts on the controller's latest revision, once nothing else is going on.
    pub(super) fn take_queued_revision(&mut self) {
        if self.ready_for_a_change().is_err() {
            return;
        }
        let Some(sent) = self.services.as_mut().and_then(|services| services.queued.take()) else {
            return;
        };
        let case = Case { revision: revision(&sent), at_boot: false, changes: Vec::new() };
        if let Some(seen) = self.store.seen.clone() {
            let refusal = match sent.generation.cmp(&seen.generation) {
                Ordering::Less => Some(format!(
                    "this host has already seen generation {}, which is newer",
                    seen.generation
                )),
                Ordering::Equal if seen.hash != case.revision.hash => {
                    Some("this host has seen other documents under this generation".into())
                }
                Ordering::Equal if !seen.open => return,
                Ordering::Equal | Ordering::Greater => None,
            };
            if let Some(reason) = refusal {
                return self.store.note(|state| case.record(state, Verdict::Refused, &reason));
            }
        }
        if self.store.overridden {
            return self
                .refuse(&case, "a local change is in force; run `belay resume` on the host");
        }
        self.refresh_leases();
        match self.propose_remote(&sent) {
            Ok(proposal) => {
                let judge = Judge::Checks { hold: proposal.revision.hold.unwrap_or(DEFAULT_HOLD) };
                self.begin(proposal, judge, !sent.skip_conflict_check, None);
            }
            Err(failure) => self.refuse(&case, &failure.to_string()),
        }
    }

    fn propose_remote(&mut self, sent: &v1::Revision) -> Result<Proposal, Failure> {
        self.secrets.extend(sent.secrets.iter().cloned());
        let documents = Documents::revision(
            &format!("generation {}", sent.generation),
            sent.documents.as_str().into(),
        )
        .map_err(Failure::of)?;
        if matches!(documents.input, Input::Declarations(_)) {
            return Err(Failure::of(
                "a `network:` declaration is a one-off for `belay apply`; send Talos documents",
            ));
        }
        self.propose(
            documents,
            revision(sent),
            if sent.rollback { Occasion::Rollback } else { Occasion::Request },
        )
    }
}

fn revision(sent: &v1::Revision) -> Revision {
    let wait = |milliseconds| Duration::from_millis(milliseconds).min(LONGEST_WAIT);
    Revision {
        source: Source::Controller,
        generation: sent.generation,
        hash: sha256(sent.documents.as_bytes()),
        requested_by: sent.requested_by.clone(),
        mode: sent.mode(),
        confirm_within: sent.confirm_within_ms.map(wait),
        hold: sent.hold_ms.map(wait),
        secrets: sent.secrets.clone(),
    }
}
