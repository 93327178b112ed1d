//! Takes a change back: after a failed step, a missed deadline, a request, or a crash.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::{Context, Handover};
use super::ledger::OutcomeRecord;
use super::pass::{End, MAX_ROUNDS, Pass, Purpose};
use super::staged_boot::{BootRound, CutOffBoot};
use super::state::Journal;
use super::trial::{ConfirmPolicy, Decision, Trial};
use super::{
    Answer, Caller, Diagnosis, Effect, Failure, Goal, Level, Report, Survey, Target, Task,
};
use crate::model::{Preview, Verdict};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

/// The old state gets as long as the change had to reach the controller, within these bounds.
const OLD_STATE_WINDOW: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));

pub struct Undoing {
    record: OutcomeRecord,
    reason: String,
    /// Whether the old state has to reach the controller before the change is blamed.
    in_doubt: bool,
    /// The boot trial that this ends, and how the old state has done since.
    boot: Option<(CutOffBoot, Diagnosis)>,
    stage: Stage,
    next_pass: NextPass,
    /// How many handovers in a row have succeeded without finishing the undo.
    handovers: usize,
    /// The fault that the agent is left with afterwards.
    pub(super) fault: Option<String>,
    requester: Option<(Caller, Preview)>,
    /// Each `belay confirm` that came too late.
    confirmers: Vec<Caller>,
    /// Each `belay rollback` that waits for the outcome.
    listeners: Vec<Caller>,
}

enum Stage {
    Restoring,
    /// A pass has failed. It is tried again after a pause that grows.
    Stuck {
        error: String,
        pause: Duration,
    },
    /// The prior values are back. The outcome follows once the confirmed configuration is repaired.
    Restored,
    /// Finding out whether the old state can reach the controller.
    Verifying(Trial),
}

#[derive(Clone, Copy)]
enum NextPass {
    Now,
    At(Instant),
    AfterHandover,
}

pub enum Next {
    Pass(Box<Pass>),
    Finished,
    /// It has finished with no outcome, because the staged revision is to be put in place again.
    BootAgain(BootRound),
}

impl Undoing {
    pub(super) fn start(
        record: OutcomeRecord,
        reason: String,
        in_doubt: bool,
        cx: &mut Context,
    ) -> Box<Self> {
        cx.log(Level::Warning, format!("undoing {}: {reason}", record.revision));
        cx.discard_pending_results();
        Box::new(Self {
            record,
            reason,
            in_doubt,
            boot: None,
            stage: Stage::Restoring,
            next_pass: NextPass::Now,
            handovers: 0,
            fault: None,
            requester: None,
            confirmers: Vec::new(),
            listeners: Vec::new(),
        })
    }

    /// Undoes whatever an earlier process left unfinished.
    pub(super) fn recover(cx: &mut Context) -> Option<Box<Self>> {
        let journal = cx.state().journal.as_ref()?;
        let same_boot = journal.boot_id == cx.ledger.boot_id;
        let event = if same_boot { "the agent stopped" } else { "the host restarted" };
        let reason = format!("{event} before the change was confirmed");
        Some(Self::start(journal.into(), reason, false, cx))
    }

    /// Goes on after a change that was meant to replace it has come to nothing.
    pub(super) fn resume(mut self: Box<Self>) -> Box<Self> {
        self.next_pass = NextPass::Now;
        self
    }

    pub(super) fn after_boot(mut self: Box<Self>, boot: Option<CutOffBoot>) -> Box<Self> {
        self.in_doubt |= boot.is_some();
        self.boot = boot.map(|boot| (boot, Diagnosis::FaultElsewhere));
        self
    }

    pub(super) fn answering(
        mut self: Box<Self>,
        requester: Option<(Caller, Preview)>,
        confirmers: Vec<Caller>,
    ) -> Box<Self> {
        (self.requester, self.confirmers) = (requester, confirmers);
        self
    }

    /// A revision that an operator has rolled back is not tried again, so it no longer matters
    /// whether it was to blame.
    pub(super) fn make_final(&mut self, by: &str) {
        self.boot = None;
        if std::mem::take(&mut self.in_doubt) {
            self.reason = format!("{}; rolled back by {by}", self.reason);
        }
        if matches!(self.stage, Stage::Verifying(_)) {
            self.stage = Stage::Restored;
        }
    }

    pub(super) fn add_listener(&mut self, caller: Caller) {
        self.listeners.push(caller);
    }

    /// Why it is stuck, if it is.
    pub fn error(&self) -> Option<&str> {
        match &self.stage {
            Stage::Stuck { error, .. } => Some(error),
            _ => None,
        }
    }

    /// Whether it is still on its first try, which ends soon one way or the other.
    pub fn is_restoring(&self) -> bool {
        matches!(self.stage, Stage::Restoring | Stage::Restored)
    }

    pub(super) fn is_restored(&self) -> bool {
        matches!(self.stage, Stage::Restored)
    }

    pub(super) fn wakes_at(&self) -> Option<Instant> {
        match (&self.stage, self.next_pass) {
            (Stage::Verifying(trial), _) => Some(trial.wakes_at()),
            (_, NextPass::At(time)) => Some(time),
            (_, NextPass::Now | NextPass::AfterHandover) => None,
        }
    }

    pub(super) fn checked(&mut self, result: Result<(), String>, now: Instant) {
        if let Stage::Verifying(trial) = &mut self.stage {
            trial.checked(result, now);
        }
    }

    pub(super) fn diagnosed(&mut self, diagnosis: Diagnosis, now: Instant) {
        let is_reached = matches!(diagnosis, Diagnosis::Reached);
        self.checked(if is_reached { Ok(()) } else { Err(String::new()) }, now);
        if let Some((_, latest)) = &mut self.boot {
            *latest = diagnosis;
        }
    }

    /// `result` is `None` if the handover was someone else's.
    pub(super) fn handed_over(&mut self, result: Option<Result<(), String>>, cx: &mut Context) {
        self.handovers += usize::from(result.is_some());
        match (result, self.next_pass) {
            (Some(Err(error)), _) => self.get_stuck(error, cx),
            (Some(Ok(())), _) if self.handovers > MAX_ROUNDS => {
                self.get_stuck("another program keeps changing the settings back".into(), cx);
            }
            (_, NextPass::AfterHandover) => self.next_pass = NextPass::Now,
            _ => {}
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context) -> Option<Next> {
        let now = cx.now.instant;
        match (&mut self.stage, self.next_pass) {
            (Stage::Restored, _) => self.restored(cx),
            (Stage::Verifying(trial), _) => match trial.poll(now)? {
                Decision::Check if self.boot.is_some() => {
                    cx.start_diagnosis();
                    None
                }
                Decision::Check => {
                    cx.start_check(true, Vec::new());
                    None
                }
                Decision::Confirm => self.finish(Verdict::RolledBack, "", cx),
                Decision::Undo { .. } => {
                    let more = "; the old state cannot reach the controller either";
                    self.finish(Verdict::Unverified, more, cx)
                }
            },
            (_, NextPass::AfterHandover) => None,
            (_, NextPass::At(time)) if now < time => None,
            _ => Some(Next::Pass(Box::new(Pass::new(target(cx), Purpose::Undo)))),
        }
    }

    /// Returns whether the confirmed configuration has to be put in place afresh. That does not wait
    /// for the undo to succeed: after a reboot, it is all the network that the host has.
    pub(super) fn pass_ended(&mut self, end: End, repairs_follow: bool, cx: &mut Context) -> bool {
        // Without repairs, only the undo's retries keep the kernel as it was.
        let forget_kernel = |survey: Option<Arc<Survey>>, cx: &mut Context| {
            forget_kernel_if_restored(survey.filter(|_| repairs_follow), cx);
        };
        let is_first_try = self.is_restoring();
        if let End::Reached(survey) | End::Waiting(Some(survey)) | End::Failed(_, Some(survey)) =
            &end
        {
            cx.ledger.note_not_restored(&mut self.record, &survey.not_restored, cx.now);
        }
        match end {
            End::Reached(survey) if survey.obstacles().is_empty() => {
                self.stage = Stage::Restored;
                return true;
            }
            // A service that is still at work may be what made the pass fail.
            End::Failed(..) if cx.handover != Handover::Idle => {
                self.next_pass = NextPass::AfterHandover;
            }
            End::Failed(_, Some(survey)) if is_good_enough(&survey) => {
                self.stage = Stage::Restored;
                return true;
            }
            End::Waiting(survey) => {
                self.next_pass = NextPass::AfterHandover;
                if !is_first_try {
                    forget_kernel(survey, cx);
                }
            }
            End::Reached(survey) => {
                self.get_stuck(survey.obstacles().join("; "), cx);
                forget_kernel(Some(survey), cx);
            }
            End::Failed(error, survey) => {
                self.get_stuck(error, cx);
                forget_kernel(survey, cx);
            }
        }
        is_first_try
    }

    fn get_stuck(&mut self, error: String, cx: &mut Context) {
        if self.error() != Some(&error) {
            cx.log(Level::Error, format!("THE UNDO CANNOT FINISH, and is tried again: {error}"));
        }
        // An earlier process may have recorded this already.
        let last = cx.state().last_outcome_of(&self.record.revision);
        if last.is_none_or(|outcome| outcome.verdict != Verdict::UndoFailed) {
            self.close(Verdict::UndoFailed, &format!("; the undo cannot finish: {error}"), cx);
        }
        self.answer_all(cx);
        let pause = match self.stage {
            Stage::Stuck { pause, .. } => SLOWEST_RETRY.min(pause * 2),
            _ => FIRST_RETRY,
        };
        (self.stage, self.handovers) = (Stage::Stuck { error, pause }, 0);
        self.next_pass = NextPass::At(cx.now.instant + pause);
        cx.reconnect(pause == FIRST_RETRY);
    }

    fn restored(&mut self, cx: &mut Context) -> Option<Next> {
        cx.reconnect(true);
        if !self.in_doubt {
            return self.finish(Verdict::RolledBack, "", cx);
        }
        self.answer_confirmers(cx);
        let window = self.record.revision.window().clamp(OLD_STATE_WINDOW.0, OLD_STATE_WINDOW.1);
        let policy = ConfirmPolicy::Checks { hold: Duration::ZERO };
        let mut trial = Trial::new(policy, window, cx.now.instant);
        trial.in_place(cx.now.instant);
        self.stage = Stage::Verifying(trial);
        self.poll(cx)
    }

    fn finish(&mut self, verdict: Verdict, more: &str, cx: &mut Context) -> Option<Next> {
        // An undo that was stuck has given the revision up.
        let boot = self.boot.as_ref().filter(|_| cx.state().staged.is_some());
        if let Some(round) = boot.and_then(|(boot, earlier)| boot.next_round(earlier)) {
            let revision = &self.record.revision;
            cx.log(Level::Info, format!("the network may be at fault, so {revision} is put back"));
            cx.note(|state| state.journal = None);
            return Some(Next::BootAgain(round));
        }
        self.close(verdict, more, cx);
        self.answer_all(cx);
        Some(Next::Finished)
    }

    fn close(&self, verdict: Verdict, more: &str, cx: &mut Context) {
        cx.ledger.close(&self.record, verdict, &format!("{}{more}", self.reason), cx.now);
        cx.flag_reboot();
    }

    fn answer_confirmers(&mut self, cx: &mut Context) {
        self.confirmers.drain(..).for_each(|caller| cx.fail(caller, Failure::of(&self.reason)));
    }

    fn answer_all(&mut self, cx: &mut Context) {
        self.answer_confirmers(cx);
        let outcome = cx.state().last_outcome_of(&self.record.revision);
        let Some(outcome) = outcome.cloned() else { return };
        for caller in self.listeners.drain(..) {
            cx.emit(Effect::Answer(caller, Answer::Ended(Box::new(outcome.clone()))));
        }
        if let Some((caller, preview)) = self.requester.take() {
            let preview = Preview { reboot_required: outcome.reboot_required, ..preview };
            let changed = outcome.verdict == Verdict::UndoFailed;
            let report = Report { preview, changed, trial: None, outcome: Some(outcome) };
            cx.emit(Effect::Answer(caller, Answer::Report(Box::new(report))));
        }
    }
}

/// The journal's prior values. A change that wrote nothing has none.
fn target(cx: &Context) -> Target {
    let journal = cx.state().journal.as_ref();
    let undo = journal.map(|it| it.undo_in(&cx.ledger.boot_id)).unwrap_or_default();
    let owned = Arc::new(undo.removable(&cx.state().owned));
    Target { goal: Goal::Prior(Arc::new(undo)), owned, task: Task::Undo }
}

/// Whether all that is left can be reported as not restored.
fn is_good_enough(survey: &Survey) -> bool {
    let only_kernel = survey.kernel_steps().count() == survey.plan.steps.len();
    only_kernel && survey.has_little_left() && survey.obstacles().is_empty()
}

/// An undo that is stuck on a file may be retried for days. Meanwhile leases come and go, so the
/// kernel's prior values must not be written again once they have been back.
fn forget_kernel_if_restored(survey: Option<Arc<Survey>>, cx: &mut Context) {
    let is_restored = |survey: Arc<Survey>| {
        survey.kernel_steps().next().is_none() && survey.plan.refusals.is_empty()
    };
    let has_kernel_part = |journal: &Journal| journal.undo != journal.settings_only();
    if survey.is_some_and(is_restored) && cx.state().journal.as_ref().is_some_and(has_kernel_part) {
        cx.note(|state| state.journal.iter_mut().for_each(|it| it.undo = it.settings_only()));
    }
}
