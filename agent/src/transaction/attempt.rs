//! A change from its first write to its commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::acceptance::Acceptance;
use super::checking::Checking;
use super::context::{Contact, Context};
use super::ledger::OutcomeRecord;
use super::pass::{End, Pass, Purpose};
use super::staged_boot::{BootRound, CutOffBoot};
use super::trial::{ConfirmPolicy, Decision, RETRY, Trial};
use super::undoing::Undoing;
use super::{
    Answer, Caller, Current, Effect, Failure, Level, Proposal, Remainder, Report, State, Subject,
    Submission, Survey, Target, Task, TrialStatus, Trigger,
};
use crate::checks::links;
use crate::model::{Check, Mode, Object, Reading, Source, Verdict};

const DEFAULT_HOLD: Duration = Duration::from_secs(5);
/// For this long after a change, `belay confirm` waits for its checks to pass. A script runs it at
/// once, and many NICs lose their carrier for a moment when their MTU changes.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const UNPROVEN: &str = "neither this revision nor the one before reached the controller at boot, so this one was kept without a trial";

pub struct Attempt {
    proposal: Proposal,
    record: OutcomeRecord,
    trial: Trial,
    checking: Checking,
    boot_round: BootRound,
    /// Until then, a check that fails is repeated for those who wait to confirm.
    settles_at: Instant,
    repeat_at: Option<Instant>,
    /// Whether to ask the neighbours about new addresses. Only the first pass does, since later
    /// ones put back what was checked.
    check_addresses: bool,
    adopted: Vec<Object>,
    requester: Option<Caller>,
    /// Each `belay confirm` that waits for the checks or for the commit.
    confirmers: Vec<Caller>,
    /// The stuck undo that this change is meant to end. It goes on if nothing gets written.
    replaces: Option<Box<Undoing>>,
}

pub enum Cause {
    Failure(String),
    /// The change may be innocent: the controller could be down.
    Timeout(String),
    /// An operator or a signal has ended the trial.
    Ended(String),
}

pub enum Next {
    Commit,
    /// A fallback has passed for the first time. It is undone, to test the newest revision again.
    Retest,
    Undo(Cause),
}

impl Attempt {
    pub(super) fn new(
        submission: &Submission,
        mut proposal: Proposal,
        replaces: Option<Box<Undoing>>,
        cx: &Context,
    ) -> Self {
        let mut policy = confirm_policy(&proposal, cx.contact);
        if submission.boot_round == BootRound::Unproven {
            // The DHCP server may be as late as the controller.
            let unproven = proposal.survey.iter().flat_map(|it| &it.resolved.unproven);
            proposal.excused.extend(unproven.cloned());
            policy = ConfirmPolicy::ReadBack;
        }
        let Proposal { revision, trigger, preview, .. } = &proposal;
        Self {
            record: cx.ledger.describe(revision, *trigger == Trigger::Boot, &preview.changes),
            trial: Trial::new(policy, revision.window(), cx.now.instant),
            checking: Checking::new(&proposal, submission.baseline.clone(), cx),
            settles_at: cx.now.instant + SETTLING_TIME.min(revision.window() / 2),
            boot_round: submission.boot_round,
            repeat_at: None,
            proposal,
            check_addresses: submission.check_conflicts,
            adopted: Vec::new(),
            requester: submission.caller.map(|(caller, _)| caller),
            confirmers: Vec::new(),
            replaces,
        }
    }

    pub fn proposal(&self) -> &Proposal {
        &self.proposal
    }

    pub fn status(&self, now: Instant) -> TrialStatus {
        TrialStatus {
            revision: self.proposal.revision.id(),
            time_left: self.trial.time_left(now),
            waiting_for: self.trial.obstacle().into(),
        }
    }

    /// Whether the host's services should wait for this boot's verdict. They get half the window,
    /// since one of them may be the way to the controller.
    pub fn delays_startup(&self, now: Instant) -> bool {
        self.record.at_boot
            && self.boot_round == BootRound::First
            && self.trial.policy() != ConfirmPolicy::Operator
            && self.trial.time_left(now) > self.proposal.revision.window() / 2
    }

    pub fn target(&self, current: &Current) -> Target {
        let (excused, is_adoption) = (self.proposal.excused.clone(), self.proposal.is_adoption());
        self.proposal.target(current, Task::Change { excused, is_adoption })
    }

    /// Whether it needs more than its read-back to be confirmed.
    pub(super) fn is_a_trial(&self) -> bool {
        self.trial.policy() != ConfirmPolicy::ReadBack
    }

    pub(super) fn wakes_at(&self) -> Instant {
        self.repeat_at.into_iter().fold(self.trial.wakes_at(), Instant::min)
    }

    pub(super) fn pass(&self, cx: &Context) -> Pass {
        let (record, check_addresses) = (self.record.clone(), self.check_addresses);
        Pass::new(self.target(&cx.ledger.current), Purpose::Change { record, check_addresses })
    }

    /// The proposal's own reading, unless it shows removals that have to wait for a lease.
    pub(super) fn take_survey(&mut self) -> Option<Survey> {
        let survey = self.proposal.survey.take();
        survey.filter(|survey| survey.resolved.unproven.is_subset(&self.proposal.excused))
    }

    /// Gives the reading that shows the documents in place, if the pass got that far.
    pub(super) fn pass_ended(
        &mut self,
        pass: Pass,
        end: End,
        cx: &mut Context,
    ) -> Result<Option<Arc<Survey>>, String> {
        self.proposal.owned = pass.target.owned;
        self.adopted.extend(pass.adopted);
        self.check_addresses = false;
        let survey = match end {
            End::Failed(error, _) => return Err(error),
            End::Waiting(_) if self.trial.is_complete() => return Ok(None),
            End::Waiting(_) => {
                self.trial.lacks("a service has yet to read its new settings".into());
                return Ok(None);
            }
            End::Reached(survey) => survey,
        };
        self.checking.in_place(&survey);
        match self.still_missing(&survey, cx) {
            Some(missing) => self.trial.lacks(missing),
            None => self.in_place(cx),
        }
        let of_documents = self.proposal.effective().map(|_| survey);
        Ok(of_documents.inspect(|survey| cx.follow(survey.clone())))
    }

    pub(super) fn in_place(&mut self, cx: &mut Context) {
        let is_news = !self.trial.is_complete() && self.trial.policy() == ConfirmPolicy::Operator;
        self.trial.in_place(cx.now.instant);
        if let Some(caller) = self.requester.filter(|_| is_news) {
            let (preview, trial) = (self.proposal.preview.clone(), self.status(cx.now.instant));
            let report = Report { preview, changed: true, trial: Some(trial), outcome: None };
            cx.emit(Effect::Answer(caller, Answer::Report(Box::new(report))));
        }
    }

    fn still_missing(&self, survey: &Survey, cx: &Context) -> Option<String> {
        let Survey { snapshot, resolved, .. } = survey;
        if survey.plan.postponed {
            let links = resolved.unleased.iter().map(|(id, _)| snapshot.name(id)).join(", ");
            return Some(format!("{links} has no DHCP lease"));
        }
        if self.record.at_boot && !self.proposal.revision.skips(Check::Links) {
            let (running, facts) = (&cx.ledger.current.running, snapshot.facts());
            let next = self.proposal.effective()?.network(&facts);
            if let Some(typo) = links::misspelt(&running.network(&facts), &next) {
                return Some(Check::Links.failure(typo));
            }
        }
        // No controller can judge this boot, so each link that it newly names has to be there.
        if self.record.at_boot && cx.contact == Contact::NoController {
            let before = cx.ledger.current.running.network(&snapshot.facts()).waiting;
            let is_new = |name: &String| before.iter().all(|old| old.name != *name);
            let missing = resolved.waiting.iter().find(|it| is_new(&it.name))?;
            return Some(format!("{} is missing: {}", missing.name, missing.reason));
        }
        None
    }

    pub(super) fn poll(&mut self, cx: &mut Context) -> Option<Next> {
        if self.repeat_at.take_if(|at| *at <= cx.now.instant).is_some() {
            self.checking.start(!self.confirmers.is_empty(), cx);
        }
        let is_first_fallback = self.proposal.boot_fault.as_ref().is_some_and(|it| !it.is_repeated);
        match self.trial.poll(cx.now.instant)? {
            Decision::Confirm if is_first_fallback && self.confirmers.is_empty() => {
                Some(Next::Retest)
            }
            Decision::Confirm => Some(Next::Commit),
            Decision::Undo { reason } => Some(Next::Undo(Cause::Timeout(reason))),
            Decision::Check => {
                self.checking.start(!self.confirmers.is_empty(), cx);
                None
            }
        }
    }

    /// The operator's word stands in for the controller's, but not for the checks and probes.
    pub(super) fn confirm(&mut self, caller: Caller, force: bool, cx: &mut Context) {
        if !self.trial.is_complete() {
            let why = format!("the change is not complete: {}", self.trial.obstacle());
            return cx.fail(caller, Failure::of(why));
        }
        self.confirmers.push(caller);
        if force {
            self.trial.confirm();
        } else {
            self.checking.start(true, cx);
        }
    }

    /// The probes run only once the checks have passed, since a failing one can take long.
    pub(super) fn measured(&mut self, reading: Result<Box<Reading>, String>, cx: &mut Context) {
        self.repeat_at = None;
        let host = reading.and_then(|reading| self.checking.judge(*reading));
        match host.map(|host| self.proposal.probes(&host.facts())) {
            Ok(probes) if probes.is_empty() => self.checked(Ok(()), cx),
            Ok(probes) => cx.start_check(false, probes),
            Err(why) if !self.confirmers.is_empty() && cx.now.instant < self.settles_at => {
                self.trial.checked(Err(why), cx.now.instant);
                self.repeat_at = Some(cx.now.instant + RETRY);
            }
            Err(why) => self.checked(Err(why), cx),
        }
    }

    pub(super) fn checked(&mut self, result: Result<(), String>, cx: &mut Context) {
        // A check that answers after the deadline is too late, whatever it says.
        if self.trial.has_run_out(cx.now.instant) {
            return;
        }
        let objection = match &result {
            Ok(()) if self.trial.is_complete() => None,
            Ok(()) => Some(format!("the change is not complete: {}", self.trial.obstacle())),
            Err(why) => Some(format!("not confirmed: {why}; pass --force to confirm anyway")),
        };
        match objection {
            None if !self.confirmers.is_empty() => return self.trial.confirm(),
            None => {}
            Some(why) => self.confirmers.drain(..).for_each(|it| cx.fail(it, Failure::of(&why))),
        }
        self.trial.checked(result, cx.now.instant);
    }

    /// The state that commits it. `None` for a local repeat that found everything in place and
    /// brings no new edition, which leaves no trace.
    pub(super) fn draft_commit(&self, cx: &Context) -> Option<Arc<State>> {
        let (proposal, acceptance) = (&self.proposal, self.acceptance());
        let is_settled = cx.state().journal.is_none() && cx.state().not_restored.is_none();
        if !proposal.acts() && is_settled && acceptance.changes_nothing(cx.state()) {
            return None;
        }
        let replaces = self.replaces.iter().map(|_| {
            "it replaces an undo that could not finish; what that had yet to put back is given up"
                .into()
        });
        let unproven = (self.boot_round == BootRound::Unproven).then_some(UNPROVEN);
        let warnings = self.checking.warnings().iter().map(String::as_str).chain(unproven);
        let warnings = warnings.map(|it| format!("warning: {it}"));
        let reason = cx.ledger.secrets.mask(&replaces.chain(warnings).join("\n"));
        Some(cx.ledger.draft(|state| {
            acceptance.write(state, &cx.ledger);
            if let Subject::Documents { found, .. } = &proposal.subject {
                let before = std::mem::replace(&mut state.owned, (*proposal.owned).clone());
                // After a stuck undo, only the journal knows what a file held before Belay wrote it.
                for (setting, prior) in
                    state.journal.iter().flat_map(|it| &it.undo.restore.settings)
                {
                    let original = state.owned.displaced.get_mut(setting);
                    if let Some(original) =
                        original.filter(|_| !before.displaced.contains_key(setting))
                    {
                        original.clone_from(prior);
                    }
                }
                found.objects().for_each(|object| _ = state.owned.objects.remove(&object));
                state.macs.extend(cx.latest.resolved.macs.clone());
                state.fallback.rescue &= cx.latest.resolved.rescuing;
            }
            state.not_restored = None;
            self.record.close(state, self.verdict(), &reason, cx.now);
            let before = &cx.state().running;
            if let Some((fault, failed)) =
                proposal.boot_fault.as_ref().zip(before.revision.as_ref())
            {
                cx.ledger.close_probation(state, failed, &fault.reason, cx.now);
            }
            if proposal.trigger != Trigger::Boot {
                state.note_live_change(before.clone(), &cx.ledger.boot_id);
            }
        }))
    }

    /// Call once the state from [`Self::draft_commit`] is stored.
    pub(super) fn committed(self, stored: Option<Arc<State>>, cx: &mut Context) {
        let repeat = self.acceptance().is_repeat(cx.state());
        let was_staged = cx.state().staged.is_some();
        let outcome = stored.as_ref().and_then(|state| state.history.last().cloned());
        if let Some(state) = stored {
            cx.ledger.stored(state);
            let (revision, verdict) = (&self.proposal.revision, self.verdict());
            cx.log(Level::Info, format!("{revision} confirmed: {verdict:?}"));
        }
        let acts = self.proposal.acts();
        let Proposal { subject, preview, .. } = self.proposal;
        cx.reconnect(preview.may_cut_management());
        let remainder = match subject {
            Subject::Documents { whole, effective, .. } => {
                let volumes = effective.volumes();
                (cx.ledger.current.running, cx.ledger.current.staged) = (effective, Some(whole));
                cx.emit(Effect::FindManagement);
                cx.flag_reboot();
                Remainder::Volumes(volumes)
            }
            Subject::Declarations { files, .. } => Remainder::BootFiles(files),
        };
        let restaged = !preview.changes.is_empty() || was_staged != cx.state().staged.is_some();
        let ended = outcome.clone();
        let report = Report { preview, changed: acts || restaged && !repeat, trial: None, outcome };
        cx.emit(Effect::Finish(remainder, self.requester.map(|it| (it, Box::new(report)))));
        for (caller, outcome) in self.confirmers.into_iter().zip(ended.iter().cycle()) {
            cx.emit(Effect::Answer(caller, Answer::Ended(Box::new(outcome.clone()))));
        }
    }

    /// Gives the undo that has to run now, if there is one.
    pub(super) fn fail(self, cause: Cause, cx: &mut Context) -> Option<Box<Undoing>> {
        let journal = cx.state().journal.as_ref();
        let has_written = journal.is_some_and(|it| it.revision == self.record.revision);
        let is_checked = matches!(self.trial.policy(), ConfirmPolicy::Checks { .. });
        let is_cut_off = matches!((&cause, cx.contact), (Cause::Timeout(_), Contact::Lost { .. }));
        let boot =
            (self.record.at_boot && is_checked && is_cut_off && cx.has_probation).then(|| {
                CutOffBoot { round: self.boot_round, passed_checks: self.checking.has_passed() }
            });
        let (reason, in_doubt) = match cause {
            Cause::Failure(reason) if !has_written => {
                cx.refuse(&self.record, &reason);
                for caller in self.requester.into_iter().chain(self.confirmers) {
                    cx.fail(caller, Failure::of(format!("{reason}; nothing was changed")));
                }
                return self.replaces.map(Undoing::resume);
            }
            Cause::Timeout(reason) => {
                let by_controller = is_checked && cx.contact != Contact::NoController;
                // What a fallback returns to is known not to reach the controller.
                let is_fallback = self.proposal.trigger == Trigger::Fallback;
                let is_blamed = is_fallback || self.checking.is_at_fault();
                (reason, by_controller && self.trial.is_complete() && !is_blamed)
            }
            Cause::Failure(reason) | Cause::Ended(reason) => (reason, false),
        };
        let requester = self.requester.map(|caller| (caller, self.proposal.preview));
        let undoing = Undoing::start(self.record, reason, in_doubt, cx).after_boot(boot);
        Some(undoing.answering(requester, self.confirmers))
    }

    fn verdict(&self) -> Verdict {
        let proposal = &self.proposal;
        if proposal.acts() || self.record.at_boot {
            Verdict::Applied
        } else if proposal.preview.reboot_required && proposal.effective().is_some() {
            Verdict::Staged
        } else {
            Verdict::Unchanged
        }
    }

    fn acceptance(&self) -> Acceptance<'_> {
        let (proposal, adopted) = (&self.proposal, &self.adopted);
        Acceptance { proposal, adopted, baseline: self.checking.baseline() }
    }
}

fn confirm_policy(proposal: &Proposal, contact: Contact) -> ConfirmPolicy {
    let revision = &proposal.revision;
    let wants_operator = revision.source == Source::Local && revision.confirm_within.is_some();
    match (proposal.trigger, revision.source) {
        (Trigger::Fallback, _) => ConfirmPolicy::Checks { hold: Duration::ZERO },
        _ if !proposal.acts() => ConfirmPolicy::ReadBack,
        // The window of a revision that was only partly held was meant for its live part, so
        // nobody expects to confirm its boot.
        (Trigger::Boot, _) if wants_operator && revision.mode == Mode::Staged => {
            ConfirmPolicy::Operator
        }
        (Trigger::Boot, _) if contact == Contact::NoController => {
            ConfirmPolicy::Checks { hold: revision.hold.unwrap_or_default() }
        }
        (Trigger::Boot, _) | (_, Source::Controller) => {
            ConfirmPolicy::Checks { hold: revision.hold.unwrap_or(DEFAULT_HOLD) }
        }
        _ if wants_operator => ConfirmPolicy::Operator,
        _ => ConfirmPolicy::ReadBack,
    }
}
