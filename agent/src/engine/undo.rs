//! Takes a change back: after a failed step, a missed deadline, a request, or a crash.

use std::time::{Duration, Instant};

use belay_protocol::v1::{self, Verdict};

use super::attempt::{Attempt, DEFAULT_WINDOW};
use super::case::Case;
use super::{Activity, Engine, reboot};
use crate::control::{Failure, Reply, Report, Respond};
use crate::plan::Desired;
use crate::reconcile::{Goal, ReconcileError, Task};
use crate::transaction::{Action, Judge, Trial};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

/// The old state gets as long as the change had to reach the controller, within these bounds.
const OLD_STATE_WINDOW: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));

pub enum Cause {
    Failure(String),
    /// The change may be innocent: the controller could be down.
    Timeout(String),
}

pub struct Undoing {
    case: Case,
    reason: String,
    /// Whether the old state has to reach the controller before the change is blamed.
    in_doubt: bool,
    stage: Stage,
    report: v1::Plan,
    /// Whoever asked for the change, and whoever asked to end it.
    respond: Option<Respond>,
    ending: Option<Respond>,
}

enum Stage {
    Restoring { at: Instant, pause: Duration, error: Option<String> },
    CheckingOldState(Trial),
}

impl Undoing {
    fn new(case: Case, reason: String) -> Self {
        let stage = Stage::Restoring { at: Instant::now(), pause: FIRST_RETRY, error: None };
        Self {
            case,
            reason,
            in_doubt: false,
            stage,
            report: v1::Plan::default(),
            respond: None,
            ending: None,
        }
    }

    /// Why it has not finished.
    pub fn error(&self) -> Option<&str> {
        match &self.stage {
            Stage::Restoring { error, .. } => error.as_deref(),
            Stage::CheckingOldState(_) => None,
        }
    }

    pub fn is_restored(&self) -> bool {
        matches!(self.stage, Stage::CheckingOldState(_))
    }

    pub fn wakes_at(&self) -> Instant {
        match &self.stage {
            Stage::Restoring { at, .. } => *at,
            Stage::CheckingOldState(trial) => trial.wakes_at(),
        }
    }

    pub fn checked(&mut self, result: Result<(), String>) {
        if let Stage::CheckingOldState(trial) = &mut self.stage {
            trial.checked(result, Instant::now());
        }
    }
}

impl Engine {
    /// Undoes whatever an earlier process left unfinished.
    pub(super) fn recover(&mut self) {
        let Some(journal) = &self.store.journal else { return };
        let event = if journal.boot_id == self.boot_id {
            "the agent stopped"
        } else {
            "the host restarted"
        };
        let case = Case {
            revision: journal.revision.clone(),
            at_boot: journal.at_boot,
            changes: journal.changes.clone(),
        };
        self.start_undo(Undoing::new(case, format!("{event} before the change was confirmed")));
    }

    pub(super) fn fail(&mut self, mut attempt: Attempt, cause: Cause) {
        let (Cause::Failure(reason) | Cause::Timeout(reason)) = &cause;
        let reason = self.secrets.mask(reason);
        let confirming = attempt.confirming.take();
        self.take_back(attempt, &cause, reason.clone());
        // Only now, so that whoever tried to confirm finds the old state in place.
        confirming.inspect(|respond| respond(Reply::Failure(Failure::of(reason))));
    }

    fn take_back(&mut self, attempt: Attempt, cause: &Cause, reason: String) {
        let case = attempt.proposal.case();
        let written =
            self.store.journal.as_ref().is_some_and(|journal| journal.revision == case.revision);
        if !written && matches!(cause, Cause::Failure(_)) {
            self.refuse(&case, &reason);
            attempt.respond.inspect(|respond| {
                respond(Reply::Failure(Failure::of(format!("{reason}; nothing was changed"))))
            });
            // This may have been meant to replace an undo that cannot finish.
            return self.recover();
        }
        let by_controller =
            matches!(attempt.trial.judge(), Judge::Checks { .. }) && self.uplink().is_some();
        let in_doubt =
            by_controller && attempt.trial.is_complete() && matches!(cause, Cause::Timeout(_));
        self.start_undo(Undoing {
            in_doubt,
            report: attempt.proposal.report,
            respond: attempt.respond,
            ..Undoing::new(case, reason)
        });
    }

    pub(super) fn end_trial(&mut self, attempt: Attempt, reason: String, ending: Option<Respond>) {
        let undoing = Undoing::new(attempt.proposal.case(), reason);
        self.start_undo(Undoing {
            report: attempt.proposal.report,
            respond: attempt.respond,
            ending,
            ..undoing
        });
    }

    pub(super) fn refuse(&mut self, case: &Case, reason: &str) {
        let reason = self.secrets.mask(reason);
        tracing::warn!(generation = case.revision.generation, "revision refused: {reason}");
        self.store.note(|state| case.close(state, Verdict::Refused, &reason));
        reboot::flag(&self.paths, self.store.staged.is_some());
        self.repairs.request(Instant::now());
    }

    pub(super) fn stop(&mut self) {
        if let Some(attempt) = self.take_attempt() {
            self.end_trial(
                *attempt,
                "the agent was stopped before the change was confirmed".into(),
                None,
            );
        }
    }

    fn start_undo(&mut self, undoing: Undoing) {
        tracing::warn!(
            generation = undoing.case.revision.generation,
            "undoing: {}",
            undoing.reason
        );
        self.check_id += 1;
        self.restore_prior(Box::new(undoing), FIRST_RETRY);
    }

    pub(super) fn poll_undo(&mut self, now: Instant) {
        let mut undoing = match std::mem::replace(&mut self.activity, Activity::Idle) {
            Activity::Undoing(undoing) => undoing,
            other => return self.activity = other,
        };
        match &mut undoing.stage {
            Stage::Restoring { at, pause, .. } if now >= *at => {
                let pause = *pause;
                return self.restore_prior(undoing, pause);
            }
            Stage::Restoring { .. } => {}
            Stage::CheckingOldState(trial) => match trial.poll(now) {
                Some(Action::Confirm) => {
                    return self.conclude(&mut undoing, Verdict::RolledBack, "");
                }
                Some(Action::Undo { .. }) => {
                    return self.conclude(
                        &mut undoing,
                        Verdict::Unverified,
                        "; the old state cannot reach the controller either",
                    );
                }
                Some(Action::Check) => self.check(true, Vec::new()),
                None => {}
            },
        }
        self.activity = Activity::Undoing(undoing);
    }

    fn restore_prior(&mut self, mut undoing: Box<Undoing>, pause: Duration) {
        if let Err(error) = self.write_prior() {
            let error = self.secrets.mask(&error.to_string());
            tracing::error!("THE UNDO CANNOT FINISH, and is tried again: {error}");
            let last = self.store.history.last();
            let known = last.is_some_and(|it| {
                it.verdict() == Verdict::UndoFailed
                    && it.revision == Some(undoing.case.revision.id())
            });
            if !known {
                self.conclude(
                    &mut undoing,
                    Verdict::UndoFailed,
                    &format!("; the undo cannot finish: {error}"),
                );
            }
            undoing.stage = Stage::Restoring {
                at: Instant::now() + pause,
                pause: SLOWEST_RETRY.min(pause * 2),
                error: Some(error),
            };
            return self.activity = Activity::Undoing(undoing);
        }
        self.activity = Activity::Idle;
        // At a boot there was nothing to put back, so the confirmed configuration has yet to be applied.
        self.repairs.forget();
        self.repair();
        self.reconnect(true);
        if !undoing.in_doubt {
            return self.conclude(&mut undoing, Verdict::RolledBack, "");
        }
        let (now, (shortest, longest)) = (Instant::now(), OLD_STATE_WINDOW);
        let window =
            undoing.case.revision.confirm_within.unwrap_or(DEFAULT_WINDOW).clamp(shortest, longest);
        let mut trial = Trial::new(Judge::Checks { hold: Duration::ZERO }, window, now);
        trial.in_place(now);
        undoing.stage = Stage::CheckingOldState(trial);
        self.activity = Activity::Undoing(undoing);
    }

    fn write_prior(&mut self) -> Result<(), ReconcileError> {
        let Some(journal) = &self.store.journal else { return Ok(()) };
        let mut removable = journal.undo.removable(&self.store.owned);
        // The kernel's prior values belong to the boot that they were read in. Files outlive it.
        let files =
            Desired { settings: journal.undo.restore.settings.clone(), ..Desired::default() };
        let goal = Goal::State(if journal.boot_id == self.boot_id {
            &journal.undo.restore
        } else {
            &files
        });
        let survey = self.reconciler.survey(goal, &removable, Task::Undo)?;
        let done =
            self.reconciler.converge(survey, (goal, Task::Undo), &mut removable, |_, _| Ok(()))?;
        if done.obstacles().is_empty() {
            Ok(())
        } else {
            Err(ReconcileError::Refused(done.obstacles()))
        }
    }

    fn conclude(&mut self, undoing: &mut Undoing, verdict: Verdict, more: &str) {
        let reason = format!("{}{more}", undoing.reason);
        self.store.note(|state| undoing.case.close(state, verdict, &reason));
        reboot::flag(&self.paths, self.store.staged.is_some());
        let Some(outcome) = self.store.history.last() else { return };
        if let Some(respond) = undoing.ending.take() {
            respond(Reply::Ended(outcome.clone()));
        }
        if let Some(respond) = undoing.respond.take() {
            let plan = v1::Plan {
                reboot_required: outcome.reboot_required,
                ..std::mem::take(&mut undoing.report)
            };
            let changed = verdict == Verdict::UndoFailed;
            respond(Reply::Report(Box::new(Report {
                plan,
                changed,
                trial: None,
                outcome: Some(outcome.clone()),
            })));
        }
    }
}
