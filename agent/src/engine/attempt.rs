//! A change from its first write to its commit.

use std::time::{Duration, Instant};

use belay_documents::model::Probe;
use belay_protocol::v1::{self, Verdict};

use super::proposal::{Occasion, Proposal, Subject, takes_effect};
use super::undo::Cause;
use super::{Activity, Engine, Event, reboot, running};
use crate::control::{Failure, Reply, Report, Respond};
use crate::plan::Object;
use crate::reconcile::{ReconcileError, Survey, Task};
use crate::settings;
use crate::store::{Accepted, Journal, Revision, Seen, Source, Staged, State};
use crate::transaction::{Action, Judge, Trial, probe};

pub const DEFAULT_WINDOW: Duration = Duration::from_secs(60);
pub const DEFAULT_HOLD: Duration = Duration::from_secs(5);

/// How often a revision is tried while neither it nor the old state reaches the controller.
const MAX_ATTEMPTS: u32 = 3;
const MAX_RECORDED_CHANGES: usize = 100;

pub struct Attempt {
    pub proposal: Proposal,
    pub trial: Trial,
    check_conflicts: bool,
    adopted: Vec<Object>,
    pub respond: Option<Respond>,
    /// A `belay confirm` that waits for the probes.
    pub confirming: Option<Respond>,
}

/// What an outcome is about.
pub struct Case {
    pub revision: Revision,
    pub at_boot: bool,
    pub changes: Vec<v1::Change>,
}

impl Proposal {
    pub fn case(&self) -> Case {
        let changes = self.report.changes.iter().take(MAX_RECORDED_CHANGES).cloned().collect();
        Case { revision: self.revision.clone(), at_boot: self.occasion == Occasion::Boot, changes }
    }

    /// Whether anything takes effect now.
    pub fn acts(&self) -> bool {
        !self.report.steps.is_empty()
            || self.report.changes.iter().any(|it| takes_effect(it) && !it.held)
    }

    pub fn task(&self) -> Task<'_> {
        Task::Change { check_conflicts: false, excused: Some(&self.excused) }
    }

    pub fn probes(&self) -> Vec<Probe> {
        match &self.subject {
            Subject::Documents { effective, .. } => effective.probes(),
            Subject::Declarations { .. } => Vec::new(),
        }
    }
}

impl Case {
    /// Adds the outcome to the history, and ends the transaction unless its undo has failed.
    pub fn close(&self, state: &mut State, verdict: Verdict, reason: &str) {
        let revision = &self.revision;
        let mut verdict = verdict;
        match revision.source {
            Source::Local => {
                state.local_generation = state.local_generation.max(revision.generation)
            }
            Source::Controller
                if state
                    .seen
                    .as_ref()
                    .is_some_and(|seen| seen.generation > revision.generation) => {}
            Source::Controller => {
                let earlier =
                    state.seen.take().filter(|seen| seen.generation == revision.generation);
                let attempts = earlier.map_or(0, |seen| seen.attempts)
                    + u32::from(verdict == Verdict::Unverified);
                if verdict == Verdict::Unverified && attempts >= MAX_ATTEMPTS {
                    verdict = Verdict::RolledBack;
                }
                let open = verdict == Verdict::Unverified;
                state.seen = Some(Seen {
                    generation: revision.generation,
                    hash: revision.hash.clone(),
                    attempts,
                    open,
                });
            }
        }
        if self.at_boot && verdict != Verdict::Applied {
            state.staged = None;
            state.accepted.pop_if(|last| last.revision.hash == revision.hash);
        }
        if !matches!(verdict, Verdict::UndoFailed | Verdict::Refused) {
            state.journal = None;
        }
        self.record(state, verdict, reason);
    }

    pub fn record(&self, state: &mut State, verdict: Verdict, reason: &str) {
        let last =
            state.history.last().map_or(0, |outcome| outcome.sequence).max(state.acknowledged);
        state.history.push(v1::Outcome {
            sequence: last + 1,
            revision: Some(self.revision.id()),
            verdict: verdict.into(),
            reason: reason.into(),
            requested_by: self.revision.requested_by.clone(),
            time: format!("{:.0}", jiff::Timestamp::now()),
            changes: self.changes.clone(),
            reboot_required: state.staged.is_some(),
            at_boot: self.at_boot,
        });
    }
}

impl Engine {
    pub(super) fn begin(
        &mut self,
        mut proposal: Proposal,
        judge: Judge,
        check_conflicts: bool,
        respond: Option<Respond>,
    ) {
        self.metrics().inspect(|metrics| metrics.attempt_begins(&self.store.history));
        let judge = if proposal.acts() { judge } else { Judge::ReadBack };
        let window = proposal.revision.confirm_within.unwrap_or(DEFAULT_WINDOW);
        // The preview shows removals that must wait for a lease.
        let survey = proposal.survey.take();
        let writes = survey.is_some();
        let first = survey.filter(|survey| survey.resolved.unleased.is_subset(&proposal.excused));
        let trial = Trial::new(judge, window, Instant::now());
        let mut attempt = Box::new(Attempt {
            proposal,
            trial,
            check_conflicts,
            adopted: Vec::new(),
            respond,
            confirming: None,
        });
        self.check_id += 1;
        if writes {
            self.advance(attempt, first);
        } else {
            attempt.trial.in_place(Instant::now());
            self.activity = Activity::Trying(attempt);
        }
        self.poll_trial(Instant::now());
    }

    /// Brings the kernel to the attempt's goal: at its start, and again whenever something changes under it.
    pub(super) fn advance(&mut self, mut attempt: Box<Attempt>, first: Option<Survey>) {
        let was_complete = attempt.trial.is_complete();
        let survey = match self.write(&mut attempt, first) {
            Ok(survey) => survey,
            Err(error) => return self.fail(*attempt, Cause::Failure(error.to_string())),
        };
        attempt.check_conflicts = false;
        match self.still_missing(&attempt, &survey) {
            Some(missing) => attempt.trial.lacks(missing),
            None => attempt.trial.in_place(Instant::now()),
        }
        if attempt.proposal.subject.is_documents() {
            self.settle(survey);
        }
        if let (false, true, Judge::Operator, Some(respond)) =
            (was_complete, attempt.trial.is_complete(), attempt.trial.judge(), &attempt.respond)
        {
            let (plan, trial) = (attempt.proposal.report.clone(), Some(attempt.status()));
            respond(Reply::Report(Box::new(Report { plan, changed: true, trial, outcome: None })));
        }
        self.activity = Activity::Trying(attempt);
    }

    fn write(
        &mut self,
        attempt: &mut Attempt,
        first: Option<Survey>,
    ) -> Result<Survey, ReconcileError> {
        let (case, macs, fallback) =
            (attempt.proposal.case(), self.store.macs.clone(), self.store.fallback.clone());
        let Proposal { subject, owned, excused, .. } = &mut attempt.proposal;
        let goal = subject.goal(&self.leases, &macs, &fallback);
        let task =
            Task::Change { check_conflicts: attempt.check_conflicts, excused: Some(excused) };
        let survey = first.map_or_else(|| self.reconciler.survey(goal, owned, task), Ok)?;
        attempt.adopted.extend(survey.plan.adopted.iter().cloned());
        self.reconciler.converge(survey, (goal, task), owned, |survey, _| {
            self.store.update(|state| {
                let mut undo = state.journal.take().map(|journal| journal.undo).unwrap_or_default();
                undo.extend(&survey.plan.undo);
                let (revision, changes) = (case.revision.clone(), case.changes.clone());
                state.journal = Some(Journal {
                    revision,
                    boot_id: self.boot_id.clone(),
                    at_boot: case.at_boot,
                    changes,
                    undo,
                });
            })
        })
    }

    fn still_missing(&self, attempt: &Attempt, survey: &Survey) -> Option<String> {
        if survey.plan.postponed {
            let links: Vec<&str> = survey
                .resolved
                .unleased
                .iter()
                .map(|(link, _)| survey.snapshot.name(link))
                .collect();
            return Some(format!("{} has no DHCP lease", links.join(", ")));
        }
        // Where no controller can judge a boot, a link that the old configuration could do without has to be there.
        if attempt.proposal.occasion == Occasion::Boot
            && self.uplink().is_none()
            && !survey.resolved.waiting.is_empty()
        {
            let missed_before = self.running.network(&survey.snapshot.facts()).waiting;
            let missing = survey
                .resolved
                .waiting
                .iter()
                .find(|it| missed_before.iter().all(|old| old.name != it.name))?;
            return Some(format!("{} is missing: {}", missing.name, missing.reason));
        }
        None
    }

    pub(super) fn take_attempt(&mut self) -> Option<Box<Attempt>> {
        match std::mem::replace(&mut self.activity, Activity::Idle) {
            Activity::Trying(attempt) => Some(attempt),
            other => {
                self.activity = other;
                None
            }
        }
    }

    pub(super) fn poll_trial(&mut self, now: Instant) {
        let Some(mut attempt) = self.take_attempt() else { return };
        match attempt.trial.poll(now) {
            Some(Action::Confirm) => self.commit(*attempt),
            Some(Action::Undo { reason }) => self.fail(*attempt, Cause::Timeout(reason)),
            action => {
                if action == Some(Action::Check) {
                    self.check(true, attempt.proposal.probes());
                }
                self.activity = Activity::Trying(attempt);
            }
        }
    }

    /// The answer comes as [`Event::Checked`].
    pub(super) fn check(&mut self, controller: bool, probes: Vec<Probe>) {
        self.check_id += 1;
        let (id, events) = (self.check_id, self.events());
        let then_probe = move |reached: Result<(), String>| {
            let result = reached.map_err(|why| format!("the controller cannot be reached: {why}"));
            std::thread::spawn(move || {
                events
                    .send(Event::Checked {
                        id,
                        result: result.and_then(|()| probe::check(&probes)),
                    })
                    .is_ok()
            });
        };
        match self.uplink().filter(|_| controller) {
            Some(uplink) => uplink.check(then_probe),
            None => then_probe(Ok(())),
        }
    }

    pub(super) fn trial_checked(&mut self, result: Result<(), String>) {
        let Some(mut attempt) = self.take_attempt() else { return };
        match (&attempt.confirming, &result) {
            (Some(_), Ok(())) => return self.commit(*attempt),
            (Some(respond), Err(why)) => {
                let why = self.secrets.mask(why);
                respond(Reply::Failure(Failure::of(format!(
                    "not confirmed: {why}; pass --force to confirm anyway"
                ))));
                attempt.confirming = None;
            }
            (None, _) => {}
        }
        attempt.trial.checked(result, Instant::now());
        self.activity = Activity::Trying(attempt);
    }

    /// The operator's word stands in for the controller's, but not for the site's probes.
    pub(super) fn confirm(&mut self, force: bool, respond: Respond) {
        let Some(mut attempt) = self.take_attempt() else {
            return respond(Reply::Failure(Failure::of(
                "no change is on trial; `belay history` shows how the last one ended",
            )));
        };
        let probes = attempt.proposal.probes();
        if !attempt.trial.is_complete() {
            respond(Reply::Failure(Failure::of(format!(
                "the change is not complete: {}",
                attempt.trial.obstacle()
            ))));
        } else if force || probes.is_empty() {
            return self.commit(Attempt { confirming: Some(respond), ..*attempt });
        } else {
            attempt.confirming = Some(respond);
            self.check(false, probes);
        }
        self.activity = Activity::Trying(attempt);
    }

    fn commit(&mut self, attempt: Attempt) {
        let proposal = &attempt.proposal;
        let verdict = match (proposal.acts(), proposal.report.reboot_required) {
            (true, _) => Verdict::Applied,
            (false, _) if proposal.occasion == Occasion::Boot => Verdict::Applied,
            (false, true) if proposal.subject.is_documents() => Verdict::Staged,
            (false, _) => Verdict::Unchanged,
        };
        let (repeat, was_staged) = (self.is_repeat(proposal), self.store.staged.is_some());
        // A local repeat that finds everything in place leaves no trace.
        let traceless = repeat && !proposal.acts() && self.store.journal.is_none();
        if !traceless {
            let enrolled = crate::uplink::is_enrolled(&self.paths);
            let stored = self.store.update(|state| {
                let replaces_undo = state.history.last().is_some_and(|it| it.verdict() == Verdict::UndoFailed);
                if !repeat {
                    accept(state, &attempt, &self.boot_id, enrolled);
                }
                if let Subject::Documents { found, .. } = &proposal.subject {
                    state.owned.clone_from(&proposal.owned);
                    found.objects().for_each(|object| _ = state.owned.objects.remove(&object));
                    state.macs.extend(self.survey.resolved.macs.clone());
                    state.fallback.rescue &= self.survey.resolved.rescuing;
                }
                let note = "it replaces an undo that could not finish; what that had yet to put back is given up";
                proposal.case().close(state, verdict, if replaces_undo { note } else { "" });
            });
            if let Err(error) = stored {
                return self.fail(attempt, Cause::Failure(error.to_string()));
            }
            tracing::info!(source = ?proposal.revision.source, generation = proposal.revision.generation, ?verdict, "revision confirmed");
        }
        let Attempt { proposal, respond, confirming, .. } = attempt;
        let restaged = !repeat
            && (!proposal.report.changes.is_empty() || was_staged != self.store.staged.is_some());
        let changed = proposal.acts() || restaged;
        let is_documents = proposal.subject.is_documents();
        let finished = self.finish(proposal.subject, proposal.report.may_cut_management);
        let outcome = self.store.history.last().filter(|_| !traceless).cloned();
        if let Some((respond, outcome)) = confirming.zip(outcome.clone()) {
            respond(Reply::Ended(outcome));
        }
        let report = Report { plan: proposal.report, changed, trial: None, outcome };
        match (finished, respond) {
            (Ok(()), respond) if is_documents => self.provision_volumes(report, respond),
            (Ok(()), Some(respond)) => respond(Reply::Report(Box::new(report))),
            (Err(failure), Some(respond)) => respond(Reply::Failure(failure)),
            (_, None) => {}
        }
    }

    /// Whether a local request leaves the stored revisions as they are.
    fn is_repeat(&self, proposal: &Proposal) -> bool {
        let Subject::Documents { running, .. } = &proposal.subject else { return true };
        let hash = |revision: Option<&Revision>| revision.map(|it| it.hash.clone());
        let staged = proposal.report.reboot_required.then_some(&proposal.revision);
        proposal.revision.source == Source::Local
            && proposal.occasion == Occasion::Request
            && (hash(running.revision.as_ref()), &running.kept)
                == (hash(self.store.running.revision.as_ref()), &self.store.running.kept)
            && hash(staged) == hash(self.store.staged.as_ref().map(|it| &it.revision))
    }

    /// What may happen only once a change is sure to stay.
    fn finish(&mut self, subject: Subject, touched_management: bool) -> Result<(), Failure> {
        self.reconnect(touched_management);
        match subject {
            Subject::Documents { effective, .. } => {
                (self.running, self.staged) = (*effective, running::staged(&self.store));
                self.note_management();
                reboot::flag(&self.paths, self.store.staged.is_some());
                self.repairs.request(Instant::now());
                Ok(())
            }
            Subject::Declarations { files, .. } => files.iter().try_for_each(|(file, content)| {
                let unwritten = |error| {
                    Failure::of(format!(
                        "the change is in place, but will not outlive a reboot: {error}"
                    ))
                };
                settings::write(&self.paths, file, content).map_err(unwritten)
            }),
        }
    }
}

/// Makes the attempt's revision the current one.
fn accept(state: &mut State, attempt: &Attempt, boot_id: &str, enrolled: bool) {
    let Proposal {
        revision,
        occasion,
        subject: Subject::Documents { text, running, .. },
        report,
        ..
    } = &attempt.proposal
    else {
        return;
    };
    state.documents.insert(revision.hash.clone(), text.clone());
    state.running.clone_from(running);
    state.staged = report
        .reboot_required
        .then(|| Staged { revision: revision.clone(), boot_id: boot_id.into() });
    if !report.reboot_required {
        state.confirmed = Some(revision.clone());
    }
    if *occasion == Occasion::Rollback {
        state.accepted.pop();
    }
    let found = state
        .journal
        .as_ref()
        .map(|journal| journal.undo.found(&state.owned, &attempt.proposal.owned));
    let accepted = Accepted {
        revision: revision.clone(),
        adopted: attempt.adopted.clone(),
        found: found.unwrap_or_default(),
    };
    match state.accepted.pop_if(|last| last.revision.hash == revision.hash) {
        // What counts is what a revision found when it was first applied.
        Some(first)
            if *occasion == Occasion::Rollback || first.revision.mode != v1::Mode::Staged =>
        {
            state.accepted.push(Accepted { revision: accepted.revision, ..first });
        }
        _ => state.accepted.push(accepted),
    }
    if *occasion != Occasion::Boot {
        state.overridden = enrolled && revision.source == Source::Local;
    }
}

impl Attempt {
    pub fn status(&self) -> v1::Trial {
        v1::Trial {
            revision: Some(self.proposal.revision.id()),
            seconds_left: self.trial.time_left(Instant::now()).as_secs_f64().ceil() as u32,
            waiting_for: self.trial.obstacle().into(),
        }
    }
}
