//! One pass towards a target: read, journal, write, and read again until nothing is left to do.
//!
//! A pass never waits for another program. It hands over the settings that a service has to read,
//! and ends as [`End::Waiting`]. Another pass follows when the service has answered.

use std::sync::Arc;

use super::context::{Context, Handover};
use super::ledger::OutcomeRecord;
use super::{Completion, Effect, Job, Operation, State, Survey, Target};
use crate::model::{Object, Owned, Setting, Value, summarise};
use crate::plan::{Planned, Write};

/// One round is enough unless the kernel does something that the planner does not foresee, or a
/// new link has a lease.
pub const MAX_ROUNDS: usize = 4;

pub struct Pass {
    /// Its record of what is owned grows with every round.
    pub target: Target,
    /// What was in place already, and has become Belay's without a write.
    pub adopted: Vec<Object>,
    purpose: Purpose,
    rounds: usize,
    /// Why the last round's writes failed.
    failure: Option<String>,
    stage: Stage,
}

pub enum Purpose {
    Change {
        record: OutcomeRecord,
        check_addresses: bool,
    },
    /// Does everything but the writes in `leave`.
    Repair {
        leave: Vec<Write>,
    },
    Undo,
}

/// Which operation is being performed.
enum Stage {
    Reading,
    CheckingAddresses(Round),
    Journalling(Round, Arc<State>),
    Writing { to_hand_over: Vec<(Setting, Value)> },
}

struct Round {
    /// Holds only the steps that are written at once.
    survey: Arc<Survey>,
    to_hand_over: Vec<(Setting, Value)>,
    check_addresses: bool,
}

/// How a pass ended. The survey is the last reading, or `None` if a write followed it.
pub enum End {
    Reached(Arc<Survey>),
    Waiting(Option<Arc<Survey>>),
    Failed(String, Option<Arc<Survey>>),
}

impl Pass {
    /// Go on with [`Self::read`], or with [`Self::surveyed`] if the host has just been read.
    pub fn new(target: Target, purpose: Purpose) -> Self {
        let (adopted, stage) = (Vec::new(), Stage::Reading);
        Self { target, adopted, purpose, rounds: 0, failure: None, stage }
    }

    pub fn job(&self) -> Job {
        self.target.task.job()
    }

    pub fn has_written(&self) -> bool {
        self.rounds > 0
    }

    pub fn read(&mut self, cx: &mut Context) -> Option<End> {
        self.stage = Stage::Reading;
        cx.observe(self.target.clone(), self.has_written());
        None
    }

    pub fn completed(&mut self, completion: Completion, cx: &mut Context) -> Option<End> {
        match (std::mem::replace(&mut self.stage, Stage::Reading), completion) {
            (Stage::Reading, Completion::Observed(Ok(survey))) => self.surveyed(*survey, cx),
            (Stage::CheckingAddresses(round), Completion::Finished(Ok(()))) => {
                self.record(round, cx)
            }
            (Stage::Journalling(round, state), Completion::Finished(Ok(()))) => {
                cx.ledger.stored(state);
                self.write(round, cx)
            }
            (Stage::Writing { to_hand_over }, Completion::Finished(result)) => {
                self.written(result, to_hand_over, cx)
            }
            (_, Completion::Observed(Err(error)) | Completion::Finished(Err(error))) => {
                Some(End::Failed(error, None))
            }
            _ => Some(End::Failed("an operation was answered out of turn".into(), None)),
        }
    }

    pub fn surveyed(&mut self, mut survey: Survey, cx: &mut Context) -> Option<End> {
        if self.job() == Job::Change && !survey.obstacles().is_empty() {
            return Some(End::Failed(survey.obstacles().join("; "), None));
        }
        if self.rounds == 0 {
            self.adopted.clone_from(&survey.plan.adopted);
        }
        // A handover that is running may yet change any setting that was read.
        let must_wait = cx.handover != Handover::Idle && !survey.snapshot.settings.is_empty();
        let is_due = |step: &Planned| match (&step.write, &self.purpose) {
            (Write::Setting(..), _) if must_wait => false,
            (write, Purpose::Repair { leave }) => !leave.contains(write),
            _ => true,
        };
        if !survey.plan.steps.iter().any(is_due) {
            if must_wait {
                return Some(End::Waiting(Some(Arc::new(survey))));
            }
            cx.handover_unverified = false;
            // The survey is kept until the next one, so it gives up what may be large and has no further use.
            survey.snapshot.routes = Vec::new();
            let objects = std::mem::take(&mut survey.plan.owned.objects);
            self.target.owned = Arc::new(Owned { objects, ..survey.plan.owned.clone() });
            return Some(End::Reached(Arc::new(survey)));
        }
        // A step that failed gets one more try, since a later one may have been what it needed.
        if self.rounds == MAX_ROUNDS || self.rounds > 1 && self.failure.is_some() {
            let error = self.failure.take().unwrap_or_else(|| not_read_back(&survey));
            return Some(End::Failed(error, Some(Arc::new(survey))));
        }
        survey.plan.steps.retain(is_due);
        self.start_round(survey, cx)
    }

    fn start_round(&mut self, mut survey: Survey, cx: &mut Context) -> Option<End> {
        self.rounds += 1;
        let to_hand_over = split_off_handover(&mut survey.plan.steps);
        let check = matches!(self.purpose, Purpose::Change { check_addresses: true, .. });
        // Where it can, the check comes first, so that a conflict is refused with nothing written.
        let check_first = check && !survey.sets_up_a_link();
        let round = Round {
            survey: Arc::new(survey),
            to_hand_over,
            check_addresses: check && !check_first,
        };
        if !check_first {
            return self.record(round, cx);
        }
        cx.perform(Operation::CheckAddresses(round.survey.clone()));
        self.stage = Stage::CheckingAddresses(round);
        None
    }

    /// Stores what a crash in the middle of the writes would need.
    fn record(&mut self, round: Round, cx: &mut Context) -> Option<End> {
        Arc::make_mut(&mut self.target.owned).absorb(&round.survey.plan.owned);
        match &self.purpose {
            Purpose::Change { record, .. } => {
                let state = cx.ledger.draft_journal(record, &round.survey.plan.undo);
                cx.perform(Operation::Store(state.clone()));
                self.stage = Stage::Journalling(round, state);
                return None;
            }
            Purpose::Repair { .. } => self.note_owned(cx),
            Purpose::Undo => {}
        }
        self.write(round, cx)
    }

    /// A repair's goal is confirmed, so it goes on even if the disk cannot take this.
    pub fn note_owned(&self, cx: &mut Context) {
        if cx.state().owned != *self.target.owned {
            cx.note(|state| state.owned.clone_from(&self.target.owned));
        }
    }

    fn write(&mut self, round: Round, cx: &mut Context) -> Option<End> {
        let Round { survey, to_hand_over, check_addresses } = round;
        cx.perform(Operation::Write { survey, job: self.job(), check_addresses });
        self.stage = Stage::Writing { to_hand_over };
        None
    }

    fn written(
        &mut self,
        result: Result<(), String>,
        to_hand_over: Vec<(Setting, Value)>,
        cx: &mut Context,
    ) -> Option<End> {
        let job = self.job();
        match result {
            Err(error) if job == Job::Change => return Some(End::Failed(error, None)),
            result => self.failure = result.err(),
        }
        if !to_hand_over.is_empty() {
            (cx.handover, cx.handover_unverified) = (Handover::For(job), true);
            cx.emit(Effect::HandOver(job, to_hand_over));
            // A manager removes addresses as it lets go, and a write that raced with it could fail.
            if job == Job::Change {
                return Some(End::Waiting(None));
            }
        }
        self.read(cx)
    }
}

/// If a service has to read one of the settings, all of them are handed over, to keep their order.
fn split_off_handover(steps: &mut Vec<Planned>) -> Vec<(Setting, Value)> {
    let setting = |step: &Planned| match &step.write {
        Write::Setting(setting, value) => Some((setting.clone(), value.clone())),
        Write::Kernel(_) => None,
    };
    let settings: Vec<_> = steps.iter().filter_map(setting).collect();
    if !settings.iter().any(|(setting, _)| setting.needs_a_service()) {
        return Vec::new();
    }
    steps.retain(|step| matches!(step.write, Write::Kernel(_)));
    settings
}

fn not_read_back(survey: &Survey) -> String {
    let steps = summarise(&survey.describe_steps().collect::<Vec<_>>());
    format!("the kernel took every step, but reading back shows these still to do: {steps}")
}
