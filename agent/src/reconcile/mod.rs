//! The one reconciler: read, plan, write, and read again until nothing is left to do.
//!
//! A live apply, a boot, a repair, a lease and an undo differ only in their [`Task`].

mod execute;
mod observe;

use std::borrow::Cow;
use std::collections::BTreeSet;

use belay_documents::model::Family;

use crate::kernel::{Kernel, KernelError};
use crate::network::LinkId;
use crate::paths::Paths;
use crate::plan::{self, Desired, Manner, Owned, Plan, Snapshot, Words, Write};
use crate::resolve::{self, Intent, Resolved};
use crate::settings::{Setting, SettingError};
use crate::store::file::StoreError;
use crate::{dns, managers};

/// One round is enough unless the kernel does something that the planner does not foresee, or a new link has a lease.
const ROUNDS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum ReconcileError {
    #[error(transparent)]
    Read(#[from] KernelError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{}", .0.join("; "))]
    Refused(Vec<String>),
    #[error("{}", summarise(.0))]
    Failed(Vec<String>),
    #[error("the kernel took every step, but reading back shows these still to do: {}", summarise(.0))]
    NotReadBack(Vec<String>),
}

fn summarise(items: &[String]) -> String {
    const SHOWN: usize = 5;
    let shown = items.iter().take(SHOWN).cloned().collect::<Vec<_>>().join("; ");
    if items.len() > SHOWN { format!("{shown}; and {} more", items.len() - SHOWN) } else { shown }
}

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Documents(Intent<'a>),
    State(&'a Desired),
}

#[derive(Clone, Copy)]
pub enum Task<'a> {
    /// Stops at the first failure. Nothing is removed while a DHCP client lacks a lease, those in `excused` aside.
    Change {
        check_conflicts: bool,
        excused: Option<&'a BTreeSet<(LinkId, Family)>>,
    },
    /// Does all it can, but for the writes in `leave`.
    Repair {
        leave: &'a [Write],
    },
    Undo,
}

/// A reading of the host, and the plan that follows from it.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub snapshot: Snapshot,
    pub resolved: Resolved,
    pub plan: Plan,
}

impl Survey {
    pub fn describe_steps(&self) -> Vec<String> {
        self.plan.steps.iter().map(|step| Words(&self.snapshot).write(&step.write)).collect()
    }

    /// Why the goal cannot be reached in full.
    pub fn obstacles(&self) -> Vec<String> {
        [&self.resolved.conflicts[..], &self.plan.refusals].concat()
    }
}

pub struct Reconciler {
    pub kernel: Kernel,
    paths: Paths,
}

impl Reconciler {
    pub fn new(paths: &Paths, assume_physical: &[String]) -> Result<Self, KernelError> {
        Ok(Self { kernel: Kernel::open(paths, assume_physical)?, paths: paths.clone() })
    }

    pub fn survey(
        &mut self,
        goal: Goal,
        owned: &Owned,
        task: Task,
    ) -> Result<Survey, ReconcileError> {
        let snapshot = self.read_links()?;
        self.survey_from(snapshot, goal, owned, task)
    }

    /// Goes on from what [`Self::read_links`] has just returned.
    pub fn survey_from(
        &mut self,
        mut snapshot: Snapshot,
        goal: Goal,
        owned: &Owned,
        task: Task,
    ) -> Result<Survey, ReconcileError> {
        let resolved = self.resolve(goal, &snapshot, owned, task);
        let desired = &resolved.desired;
        let (owned, parked) = park(owned, &resolved, task);
        let owned = &*owned;
        self.read_own(&mut snapshot, desired, owned)?;
        let manner = match task {
            Task::Undo => Manner::Undo,
            Task::Change { excused: Some(excused), .. }
                if !resolved.unproven.is_subset(excused) =>
            {
                Manner::AddOnly
            }
            // Documents that have stopped fitting the hardware say nothing about what is no longer wanted.
            _ if !resolved.conflicts.is_empty() => Manner::AddOnly,
            _ => Manner::Complete,
        };
        let mut plan = plan::plan(desired, &snapshot, owned, manner);
        if self.read_foreign_routes(
            &mut snapshot,
            &plan,
            owned,
            matches!(task, Task::Change { .. }),
        )? {
            plan = plan::plan(desired, &snapshot, owned, manner);
        }
        plan.owned.absorb(&parked);
        if let Task::Repair { leave } = task {
            plan.steps.retain(|step| !leave.contains(&step.write));
        }
        Ok(Survey { snapshot, resolved, plan })
    }

    pub fn resolve(&self, goal: Goal, snapshot: &Snapshot, owned: &Owned, task: Task) -> Resolved {
        let intent = match goal {
            Goal::State(desired) => {
                return Resolved { desired: desired.clone(), ..Resolved::default() };
            }
            Goal::Documents(intent) => intent,
        };
        let taken =
            intent.fallback.is_active().then(|| managers::taken(&self.paths, snapshot, owned));
        let mut resolved = resolve::resolve(
            intent,
            snapshot,
            &taken.unwrap_or_default(),
            matches!(task, Task::Change { .. }),
        );
        let (resolver, hostname) = (intent.config.resolver(), intent.config.hostname());
        let names = dns::wanted(
            &self.paths,
            resolver,
            hostname,
            &resolved.leased(intent.leases),
            &owned.displaced,
        );
        // The managers let go first, since they may rewrite the resolver's file as they do.
        resolved.desired.settings =
            managers::claims(&self.paths, &resolved.desired, snapshot, owned);
        match names {
            Ok(settings) => resolved.desired.settings.extend(settings),
            Err(error) => resolved.conflicts.push(error.to_string()),
        }
        resolved
    }

    /// Carries out `survey`'s plan and returns the reading that shows nothing left to do.
    ///
    /// `record` is called before each round of writes, with `owned` grown by what that round adds.
    pub fn converge(
        &mut self,
        mut survey: Survey,
        (goal, task): (Goal, Task),
        owned: &mut Owned,
        mut record: impl FnMut(&Survey, &Owned) -> Result<(), StoreError>,
    ) -> Result<Survey, ReconcileError> {
        let mut failures = Vec::new();
        for round in 0..=ROUNDS {
            if matches!(task, Task::Change { .. }) && !survey.obstacles().is_empty() {
                return Err(ReconcileError::Refused(survey.obstacles()));
            }
            if survey.plan.steps.is_empty() {
                owned.clone_from(&survey.plan.owned);
                return Ok(survey);
            }
            // A step that failed gets one more try, since a later one may have been what it needed.
            if round == ROUNDS || round > 1 && !failures.is_empty() {
                break;
            }
            let checked_early = self.check_conflicts_early(&survey, task)?;
            owned.absorb(&survey.plan.owned);
            record(&survey, owned)?;
            failures = self.execute(&survey, task, checked_early);
            if matches!(task, Task::Change { .. }) && !failures.is_empty() {
                break;
            }
            survey = self.survey(goal, owned, task)?;
        }
        Err(if failures.is_empty() {
            ReconcileError::NotReadBack(survey.describe_steps())
        } else {
            ReconcileError::Failed(failures)
        })
    }
}

/// Splits off what a repair must not remove: while a link is missing, one that the documents no longer reach may be that
/// same link under another name, and still in use.
fn park<'a>(owned: &'a Owned, resolved: &Resolved, task: Task) -> (Cow<'a, Owned>, Owned) {
    if resolved.waiting.is_empty() || !matches!(task, Task::Repair { .. }) {
        return (Cow::Borrowed(owned), Owned::default());
    }
    let mut active = owned.clone();
    let unreached = |link: &LinkId| !resolved.desired.links.contains_key(link);
    let objects =
        active.objects.extract_if(.., |object, _| object.link().is_some_and(unreached)).collect();
    let is_parked =
        |setting: &Setting| matches!(setting, Setting::Claim { link, .. } if unreached(link));
    let displaced = active.displaced.extract_if(.., |setting, _| is_parked(setting)).collect();
    (Cow::Owned(active), Owned { objects, displaced, ..Owned::default() })
}
