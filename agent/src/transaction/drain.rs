//! The host's hooks around a disruptive change or a reboot.
//!
//! A record is stored before the first `before-disruption` hook starts, and goes only when the
//! `after-disruption` ones have passed. So whoever finds it, after a reboot or a crash, owes those.
//! The change waits here and not in the queue, and nothing of it is written yet, so no deadline
//! and no undo ever waits for a hook.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::{Contact, Context};
use super::ledger::OutcomeRecord;
use super::queue::{self, Queue};
use super::state::{Disruption, Drained};
use super::{Answer, Effect, Failure, Hooks, Level, State, Submission, held_changes};
use crate::model::{Outcome, Preview};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);
/// After a boot, the hooks wait at most this long for the network and the controller.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(60);
/// A host that is still up this long after its reboot command is not going down.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Drain {
    purpose: Purpose,
    running: Option<HookRun>,
    /// The hook that was last started in this run.
    hook: Option<String>,
    /// Until then, the `after-disruption` hooks wait for the network.
    network_by: Option<Instant>,
    retry_at: Option<Instant>,
    retry_pause: Option<Duration>,
    failed_reboot: Option<FailedReboot>,
}

/// What the host is being drained for.
#[derive(Default)]
enum Purpose {
    #[default]
    None,
    Change(Box<WaitingChange>),
    Reboot,
    /// The hooks have passed, and the reboot command has been started.
    Rebooting {
        gives_up_at: Option<Instant>,
    },
}

struct WaitingChange {
    submission: Submission,
    preview: Preview,
    record: OutcomeRecord,
}

#[derive(Clone, Copy, PartialEq)]
enum HookRun {
    Before,
    After,
    /// They are being killed, and their result does not count.
    Cancelled,
}

pub struct FailedReboot {
    pub reason: String,
    pub time: jiff::Timestamp,
}

pub struct DrainStatus<'a> {
    pub stage: DrainStage,
    pub cause: Disruption,
    pub hook: Option<&'a str>,
    /// Why the `after-disruption` hooks last failed.
    pub failure: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DrainStage {
    Draining,
    Drained,
    Undraining,
}

impl Drain {
    /// Takes up what an earlier process has left.
    pub(super) fn recover(is_daemon: bool, cx: &Context) -> Self {
        let mut drain = Self::default();
        match cx.state().drained.as_ref().filter(|_| is_daemon) {
            Some(drained) if drained.boot_id != cx.ledger.boot_id => {
                drain.network_by = Some(cx.now.instant + NETWORK_TIMEOUT);
            }
            Some(Drained { cause: Disruption::Reboot, .. }) => {
                let reason = "the agent stopped before the host had rebooted".into();
                drain.failed_reboot = Some(FailedReboot { reason, time: cx.now.wall });
            }
            _ => {}
        }
        drain
    }

    pub fn status<'a>(&'a self, state: &'a State) -> Option<DrainStatus<'a>> {
        let hook = self.hook.as_deref();
        if let Some(cause) = self.waiting() {
            return Some(DrainStatus { stage: DrainStage::Draining, cause, hook, failure: None });
        }
        let Drained { cause, failure, .. } = state.drained.as_ref()?;
        let is_undraining = self.running.is_some() || failure.is_some();
        let stage = if is_undraining { DrainStage::Undraining } else { DrainStage::Drained };
        Some(DrainStatus { stage, cause: *cause, hook, failure: failure.as_deref() })
    }

    pub fn failed_reboot(&self) -> Option<&FailedReboot> {
        self.failed_reboot.as_ref()
    }

    /// What waits for the `before-disruption` hooks.
    fn waiting(&self) -> Option<Disruption> {
        match self.purpose {
            Purpose::Change(_) => Some(Disruption::Change),
            Purpose::Reboot => Some(Disruption::Reboot),
            Purpose::None | Purpose::Rebooting { .. } => None,
        }
    }

    /// Whether the process has to stay for it.
    pub(super) fn is_busy(&self) -> bool {
        self.running.is_some() || self.waiting().is_some()
    }

    pub(super) fn is_for_a_reboot(&self) -> bool {
        matches!(self.purpose, Purpose::Reboot | Purpose::Rebooting { .. })
    }

    pub(super) fn allows_a_change(&self) -> Result<(), Failure> {
        match self.purpose {
            Purpose::None => Ok(()),
            Purpose::Change(_) => Err(Failure::of(
                "another change is waiting for its hooks; `belay rollback` withdraws it",
            )),
            _ => Err(Failure::of("the host is about to reboot")),
        }
    }

    pub(super) fn wakes_at(&self) -> Option<Instant> {
        let shutdown = match self.purpose {
            Purpose::Rebooting { gives_up_at } => gives_up_at,
            _ => None,
        };
        [self.network_by, self.retry_at, shutdown].into_iter().flatten().min()
    }

    /// Keeps the change until the hooks have passed.
    pub(super) fn hold(&mut self, submission: Submission, preview: Preview, cx: &mut Context) {
        if let Some((caller, _)) = submission.caller {
            let note = "This change drops packets, so the host's hooks run first. \
                        `belay rollback` withdraws it.";
            cx.emit(Effect::Answer(caller, Answer::Note(note.into())));
        }
        let record = cx.ledger.describe(&submission.revision, false, &preview.changes);
        self.purpose = Purpose::Change(Box::new(WaitingChange { submission, preview, record }));
    }

    pub(super) fn reboot(&mut self, has_hooks: bool, cx: &mut Context) {
        if self.is_for_a_reboot() {
            return;
        }
        self.failed_reboot = None;
        if has_hooks {
            self.purpose = Purpose::Reboot;
        } else {
            cx.emit(Effect::Reboot);
        }
    }

    pub(super) fn reboot_command_ended(&mut self, result: Result<(), String>, cx: &mut Context) {
        match (result, &mut self.purpose) {
            (Ok(()), Purpose::Rebooting { gives_up_at }) => {
                *gives_up_at = Some(cx.now.instant + SHUTDOWN_TIMEOUT);
            }
            (Ok(()), _) => {}
            (Err(why), purpose) => {
                if matches!(purpose, Purpose::Rebooting { .. }) {
                    *purpose = Purpose::None;
                }
                self.reboot_failed(format!("the reboot command failed: {why}"), cx);
            }
        }
    }

    fn reboot_failed(&mut self, reason: String, cx: &mut Context) {
        cx.log(Level::Error, format!("the host does not reboot: {reason}"));
        self.failed_reboot = Some(FailedReboot { reason, time: cx.now.wall });
    }

    pub(super) fn expire_timers(&mut self, cx: &mut Context) {
        let now = cx.now.instant;
        self.network_by.take_if(|at| *at <= now || has_network(cx));
        self.retry_at.take_if(|at| *at <= now);
        if matches!(self.purpose, Purpose::Rebooting { gives_up_at: Some(at) } if at <= now) {
            self.purpose = Purpose::None;
            self.reboot_failed("the reboot command has ended, and the host is still up".into(), cx);
        }
    }

    /// The state to store before the hooks may start, if they are due. Then call [`Self::recorded`].
    pub(super) fn draft_record(&self, cx: &Context) -> Option<Arc<State>> {
        let cause = self.waiting().filter(|_| self.running.is_none())?;
        let last_outcome = cx.state().history.last().map_or(0, |it| it.sequence);
        let boot_id = cx.ledger.boot_id.clone();
        let drained = Drained { cause, boot_id, last_outcome, failure: None };
        Some(cx.ledger.draft(|state| state.drained = Some(drained)))
    }

    pub(super) fn recorded(&mut self, result: Result<(), String>, cx: &mut Context) {
        let (cause, preview) = match (result, &self.purpose) {
            (Err(why), _) => return drop(self.refuse(&why, cx)),
            (Ok(()), Purpose::Change(change)) => (Disruption::Change, change.preview.clone()),
            (Ok(()), _) => {
                let changes = held_changes(&cx.ledger.current, &cx.latest.snapshot.facts());
                let reboot_required = cx.state().staged.is_some();
                (Disruption::Reboot, Preview { changes, reboot_required, ..Preview::default() })
            }
        };
        (self.network_by, self.retry_at, self.retry_pause) = (None, None, None);
        self.running = Some(HookRun::Before);
        cx.emit(Effect::RunHooks(cause, Hooks::Before(Box::new(preview))));
    }

    /// Starts the `after-disruption` hooks if they are owed. Call it only when no change is open.
    pub(super) fn undrain(&mut self, cx: &mut Context) {
        let is_free = matches!(self.purpose, Purpose::None) && self.running.is_none();
        let is_due = is_free && self.wakes_at().is_none();
        let Some(drained) = cx.state().drained.as_ref().filter(|_| is_due) else { return };
        let outcome = cx.state().history.last().filter(|it| it.sequence > drained.last_outcome);
        let effect = Effect::RunHooks(drained.cause, Hooks::After(outcome.cloned().map(Box::new)));
        self.running = Some(HookRun::After);
        cx.emit(effect);
    }

    pub(super) fn hook_started(&mut self, name: String, cx: &mut Context) {
        cx.log(Level::Info, format!("running the hook {name}"));
        self.hook = Some(name);
    }

    /// Gives the change that may now go ahead.
    pub(super) fn hooks_ended(
        &mut self,
        result: Result<(), String>,
        cx: &mut Context,
    ) -> Option<Submission> {
        self.hook = None;
        match (self.running.take()?, result) {
            (HookRun::Cancelled, _) => {}
            (HookRun::Before, Err(why)) => drop(self.refuse(&why, cx)),
            (HookRun::Before, Ok(())) => match std::mem::take(&mut self.purpose) {
                // The host is measured as the hooks have left it.
                Purpose::Change(change) => {
                    return Some(Submission {
                        is_drained: true,
                        baseline: None,
                        ..change.submission
                    });
                }
                _ => {
                    self.purpose = Purpose::Rebooting { gives_up_at: None };
                    cx.emit(Effect::Reboot);
                }
            },
            (HookRun::After, Ok(())) => cx.note(|state| state.drained = None),
            (HookRun::After, Err(why)) => {
                let pause = self.retry_pause.map_or(FIRST_RETRY, |it| SLOWEST_RETRY.min(it * 2));
                (self.retry_pause, self.retry_at) = (Some(pause), Some(cx.now.instant + pause));
                cx.log(Level::Error, format!("{why}; it is tried again"));
                let why = Some(cx.ledger.secrets.mask(&why));
                cx.note(|state| {
                    state.drained.iter_mut().for_each(|it| it.failure.clone_from(&why))
                });
            }
        }
        None
    }

    /// Ends the change that waits, if there is one, and gives its outcome.
    pub(super) fn withdraw(&mut self, by: &str, cx: &mut Context) -> Option<Outcome> {
        self.waiting().filter(|&it| it == Disruption::Change)?;
        self.cancel(HookRun::Before, cx);
        self.refuse(&format!("withdrawn by {by} while it waited for its hooks"), cx)
    }

    /// Drops a change that the controller has replaced, so that neither it nor its hooks hold up the
    /// correction. Returns whether there was one.
    pub(super) fn drop_superseded(&mut self, queue: &Queue, cx: &mut Context) -> bool {
        let is_superseded =
            matches!(&self.purpose, Purpose::Change(it) if queue.supersedes(&it.submission));
        if is_superseded {
            self.cancel(HookRun::Before, cx);
            self.purpose = Purpose::None;
        }
        is_superseded
    }

    /// Makes way for something that cannot wait. The controller's revision gets another turn.
    pub(super) fn give_way(&mut self, reason: &str, queue: &mut Queue, cx: &mut Context) {
        self.cancel(HookRun::Before, cx);
        match std::mem::take(&mut self.purpose) {
            Purpose::Change(change) => match change.submission.as_offer() {
                Some(offer) => queue.put_back(offer),
                None => queue::refuse(&change.submission, queue::unchanged(reason), cx),
            },
            Purpose::Reboot => self.reboot_failed(reason.into(), cx),
            other => self.purpose = other,
        }
    }

    /// Kills any running hook as the agent stops. The next process runs the `after-disruption`
    /// hooks.
    pub(super) fn stop(&mut self, queue: &mut Queue, cx: &mut Context) {
        self.give_way("the agent was stopped while the hooks ran", queue, cx);
        self.cancel(HookRun::After, cx);
    }

    fn cancel(&mut self, which: HookRun, cx: &mut Context) {
        if self.running == Some(which) {
            self.running = Some(HookRun::Cancelled);
            cx.emit(Effect::CancelHooks);
        }
    }

    /// Gives up the change or the reboot that waits for the hooks. Returns the outcome of a change.
    fn refuse(&mut self, reason: &str, cx: &mut Context) -> Option<Outcome> {
        let Purpose::Change(change) = std::mem::take(&mut self.purpose) else {
            self.reboot_failed(reason.into(), cx);
            return None;
        };
        queue::refuse_on_record(&change.submission, &change.record, reason, cx)
    }
}

fn has_network(cx: &Context) -> bool {
    let resolved = &cx.latest.resolved;
    resolved.waiting.is_empty()
        && resolved.unleased.is_empty()
        && !matches!(cx.contact, Contact::Lost { .. })
}
