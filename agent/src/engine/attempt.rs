//! A change from its first write to the end of its trial.

use std::time::{Duration, Instant};

use belay_documents::model::Probe;
use belay_protocol::v1;

use super::proposal::{Occasion, Proposal};
use super::undo::Cause;
use super::{Activity, Engine, Event};
use crate::control::{Failure, Reply, Report, Respond};
use crate::plan::Object;
use crate::reconcile::{ReconcileError, Survey, Task};
use crate::store::Journal;
use crate::transaction::{Action, Judge, Trial, probe};

pub const DEFAULT_WINDOW: Duration = Duration::from_secs(60);
pub const DEFAULT_HOLD: Duration = Duration::from_secs(5);

pub struct Attempt {
    pub proposal: Proposal,
    pub trial: Trial,
    check_conflicts: bool,
    pub adopted: Vec<Object>,
    pub respond: Option<Respond>,
    /// A `belay confirm` that waits for the probes.
    pub confirming: Option<Respond>,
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
        let first = survey.filter(|survey| survey.resolved.unproven.is_subset(&proposal.excused));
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
