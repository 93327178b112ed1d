//! Keeps the running configuration in place: at start, as links and leases come and go, and against drift.

use std::time::{Duration, Instant};

use super::attempt::DEFAULT_HOLD;
use super::backoff::Backoff;
use super::case::Case;
use super::proposal::Occasion;
use super::{Activity, DriftPolicy, Engine, reboot, running};
use crate::plan::{self, Manner, Owned, Write};
use crate::reconcile::{Goal, ReconcileError, Survey, Task};
use crate::resolve::Intent;
use crate::store::Source;
use crate::transaction::Judge;

const RETRY: Duration = Duration::from_secs(5);

/// After a pass the engine rests for as long as that took, so that a storm of events leaves the CPU to others.
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Repairs {
    due: Option<Instant>,
    rested_at: Option<Instant>,
    /// Whether the engine's last survey was of a state that had been put in place, so that steps towards it are drift.
    baseline: bool,
    pub backoff: Backoff,
    pub error: Option<String>,
}

impl Repairs {
    pub fn request(&mut self, at: Instant) {
        let at = self.rested_at.map_or(at, |rested| rested.max(at));
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn take_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// Whatever the next pass finds to do is not drift.
    pub fn forget(&mut self) {
        self.baseline = false;
    }
}

impl Engine {
    /// The daemon's first act: tries the staged revision if this is a new boot, and else restores the running one.
    pub(super) fn restore(&mut self) {
        if self.fault.is_some() {
            return self.reconcile();
        }
        let first_start = reboot::note_start(&self.paths, &self.boot_id);
        let staged = self.store.staged.clone().filter(|staged| staged.boot_id != self.boot_id);
        if let (Some(staged), Activity::Idle) = (staged, &self.activity) {
            let revision = staged.revision;
            // Nobody chose a window for the reboot of a mixed revision, so nobody is expected to confirm it.
            let manual = revision.source == Source::Local
                && revision.mode == belay_protocol::v1::Mode::Staged
                && revision.confirm_within.is_some();
            let judge = if manual {
                Judge::Operator
            } else {
                Judge::Checks {
                    hold: revision.hold.unwrap_or(if self.uplink().is_some() {
                        DEFAULT_HOLD
                    } else {
                        Duration::ZERO
                    }),
                }
            };
            let documents = running::documents(&self.store, &revision.hash);
            match documents
                .and_then(|documents| self.propose(documents, revision.clone(), Occasion::Boot))
            {
                Ok(proposal) => return self.begin(proposal, judge, false, None),
                Err(error) => self.refuse(
                    &Case { revision, at_boot: true, changes: Vec::new() },
                    &error.to_string(),
                ),
            }
        }
        reboot::flag(&self.paths, self.store.staged.is_some());
        if !first_start && let Ok(survey) = self.survey_running() {
            self.settle(survey);
        }
        self.reconcile();
    }

    pub(super) fn reconcile(&mut self) {
        let started = Instant::now();
        self.rearm();
        self.refresh_leases();
        match &self.activity {
            Activity::Trying(attempt) if attempt.proposal.subject.is_documents() => {
                if let Some(attempt) = self.take_attempt() {
                    self.advance(attempt, None);
                }
                self.poll_trial(Instant::now());
            }
            Activity::Undoing(undoing) if !undoing.is_restored() => {}
            _ => self.repair(),
        }
        self.repairs.rested_at = Some(Instant::now() + started.elapsed().min(LONGEST_REST));
    }

    pub(super) fn survey_running(&mut self) -> Result<Survey, ReconcileError> {
        let goal = Goal::Documents(Intent {
            config: &self.running,
            leases: &self.leases,
            macs: &self.store.macs,
            fallback: &self.store.fallback,
            found: None,
        });
        self.reconciler.survey(goal, &self.store.owned, Task::Repair { leave: &[] })
    }

    pub(super) fn repair(&mut self) {
        let Some(policy) = self.services.as_ref().map(|services| services.settings.drift) else {
            return;
        };
        let result = self.survey_running().and_then(|survey| self.repair_from(survey, policy));
        let error = result.err().map(|error| self.secrets.mask(&error.to_string()));
        if let Some(error) = &error {
            if self.repairs.error.as_ref() != Some(error) {
                tracing::error!("cannot put the running configuration in place: {error}");
            }
            self.repairs.request(Instant::now() + RETRY);
        }
        self.repairs.error = error;
    }

    fn repair_from(&mut self, survey: Survey, policy: DriftPolicy) -> Result<(), ReconcileError> {
        if self.fault.is_some() {
            self.settle(survey);
            return Ok(());
        }
        let leave = self.drift_to_leave(&survey, policy);
        let (macs, mut owned, mut pending) =
            (self.store.macs.clone(), self.store.owned.clone(), survey.clone());
        pending.plan.steps.retain(|step| !leave.contains(&step.write));
        let writes = !pending.plan.steps.is_empty();
        let fallback = &self.store.fallback.clone();
        let goal = Goal::Documents(Intent {
            config: &self.running,
            leases: &self.leases,
            macs: &macs,
            fallback,
            found: None,
        });
        // The configuration is confirmed, so a disk that cannot take the record must not keep it from the kernel.
        let mut record = |owned: &Owned| {
            if self.store.owned != *owned {
                self.store.note(|state| state.owned.clone_from(owned));
            }
        };
        let result = self.reconciler.converge(
            pending,
            (goal, Task::Repair { leave: &leave }),
            &mut owned,
            |_, owned| {
                record(owned);
                Ok(())
            },
        );
        record(&owned);
        if writes {
            self.reconnect(false);
        }
        // The status shows what is left undone.
        let latest = match &result {
            _ if !writes => survey,
            Ok(done) if leave.is_empty() => done.clone(),
            _ => self.survey_running()?,
        };
        if self.store.macs != latest.resolved.macs && latest.resolved.waiting.is_empty() {
            self.store.note(|state| state.macs.clone_from(&latest.resolved.macs));
        }
        self.settle(latest);
        result.map(drop)
    }

    /// The drift that is not to be repaired in this pass.
    fn drift_to_leave(&mut self, survey: &Survey, policy: DriftPolicy) -> Vec<Write> {
        let now = Instant::now();
        let drift = if self.repairs.baseline {
            drift(&self.survey, survey, &self.store.owned)
        } else {
            Vec::new()
        };
        let pause = self.repairs.backoff.paused_until(now).filter(|_| !drift.is_empty());
        let repairs = policy == DriftPolicy::Repair && pause.is_none();
        if let Some(first) = drift.first().filter(|_| repairs) {
            let was_fighting = self.repairs.backoff.fighting_until(now).is_some();
            self.repairs.backoff.repaired(now);
            self.metrics().inspect(|metrics| metrics.drift_repaired());
            let first = self.secrets.mask(&plan::Words(&survey.snapshot).write(first));
            if self.repairs.backoff.fighting_until(now).is_none() {
                tracing::info!(steps = drift.len(), "repairing drift: {first}");
            } else if !was_fighting {
                tracing::warn!(
                    "another program keeps fighting over what Belay owns; backing off from: {first}"
                );
            }
        }
        if let Some(time) = pause.or(self.repairs.backoff.fighting_until(now)) {
            self.repairs.request(time);
        }
        if repairs { Vec::new() } else { drift }
    }

    /// Takes `survey` as the state of things, and lets the services follow it.
    pub(super) fn settle(&mut self, survey: Survey) {
        self.repairs.baseline = true;
        self.survey = survey;
        self.follow_survey();
    }
}

/// The steps that another program has made necessary, as against a new lease or a link that has arrived.
fn drift(before: &Survey, now: &Survey, owned: &Owned) -> Vec<Write> {
    let index = |survey: &Survey, id| survey.snapshot.link(id).map(|link| link.facts.index);
    let mut nics = now.resolved.desired.links.iter().filter(|(_, link)| link.device.is_none());
    if now.plan.steps.is_empty() || nics.any(|(id, _)| index(before, id) != index(now, id)) {
        return Vec::new();
    }
    let mut writes: Vec<Write> = now.plan.steps.iter().map(|step| step.write.clone()).collect();
    if before.resolved.desired != now.resolved.desired {
        let anyway = plan::plan(&before.resolved.desired, &now.snapshot, owned, Manner::Complete);
        writes.retain(|write| anyway.steps.iter().any(|step| step.write == *write));
    }
    writes
}
