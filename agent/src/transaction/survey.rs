//! What to bring the host to, and a reading of how far it is from that.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_documents::Config;
use belay_documents::model::Family;

use crate::model::nic::vf_count;
use crate::model::{Desired, LinkId, LinkProperty, Owned, Setting, Snapshot, Step};
use crate::plan::{Manner, Plan, Planned, Undo, Words, Write};
use crate::resolve::{Fallback, Macs, Resolved};

#[derive(Clone)]
pub struct Target {
    pub goal: Goal,
    /// What may be removed on the way.
    pub owned: Arc<Owned>,
    pub task: Task,
}

#[derive(Clone)]
pub enum Goal {
    /// What the documents come to, with the hardware and the leases of the moment.
    Documents {
        config: Arc<Config>,
        /// In a rollback, what to put back where the documents say nothing.
        found: Option<Arc<Desired>>,
        macs: Macs,
        fallback: Fallback,
    },
    State(Arc<Desired>),
    /// What a journal says was there before its change.
    Prior(Arc<Undo>),
}

#[derive(Clone)]
pub enum Task {
    /// Plans every step, also those that a change puts off until there is a lease.
    Preview,
    /// Removes nothing while a DHCP client lacks a lease, unless that client is `excused`.
    Change {
        excused: BTreeSet<(LinkId, Family)>,
        /// It fails if a lease would change what the host has.
        is_adoption: bool,
    },
    /// Leaves alone the settings that an unfinished undo is still putting back.
    Repair {
        skip: Vec<Setting>,
    },
    Undo,
}

/// Who writes. A change stops at its first failure, and the others do all that they can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Change,
    Repair,
    Undo,
}

impl Task {
    pub fn job(&self) -> Job {
        match self {
            Self::Preview | Self::Change { .. } => Job::Change,
            Self::Repair { .. } => Job::Repair,
            Self::Undo => Job::Undo,
        }
    }

    pub fn manner(&self, resolved: &Resolved) -> Manner {
        match self {
            Self::Undo => Manner::Undo,
            Self::Change { excused, .. } if !resolved.unproven.is_subset(excused) => {
                Manner::AddOnly
            }
            // Documents that have stopped fitting the hardware say nothing about what is no longer wanted.
            _ if !resolved.conflicts.is_empty() => Manner::AddOnly,
            _ => Manner::Complete,
        }
    }

    pub fn skips(&self, setting: &Setting) -> bool {
        matches!(self, Self::Repair { skip } if skip.contains(setting))
    }
}

/// A reading of the host, and the plan that follows from it.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub snapshot: Snapshot,
    pub resolved: Resolved,
    pub plan: Plan,
    /// Why some settings could not be read. The plan leaves those out.
    pub unreadable: Vec<String>,
    /// How the host will differ after its next boot, if the goal is documents.
    pub boot_risks: Vec<String>,
    /// In an undo that [has little left](Self::has_little_left), what is not as it was before the change.
    pub not_restored: Vec<String>,
}

impl Survey {
    /// Why the goal cannot be reached in full.
    pub fn obstacles(&self) -> Vec<String> {
        let mut all =
            [&self.plan.refusals[..], &self.resolved.conflicts, &self.unreadable].concat();
        // A file that cannot be read also keeps its wanted content from being worked out.
        all.dedup();
        all
    }

    /// Keeps the saved original of each setting that was not read, and writes again each one whose
    /// service has not reloaded. The planner sees neither, since it goes by values alone.
    pub fn cover_settings(&mut self, owned: &Owned, owes_reload: impl Fn(&Setting) -> bool) {
        let Self { snapshot, plan, .. } = self;
        let unread = owned.displaced.iter().filter(|(it, _)| !snapshot.settings.contains_key(it));
        plan.owned.displaced.extend(unread.map(|(it, value)| (it.clone(), value.clone())));
        for (setting, value) in snapshot.settings.iter().filter(|(it, _)| owes_reload(it)) {
            let writes_it =
                |step: &Planned| matches!(&step.write, Write::Setting(it, _) if it == setting);
            if !plan.steps.iter().any(writes_it) {
                let write = Write::Setting(setting.clone(), value.clone());
                plan.steps.push(Planned { write, side_effects: Vec::new() });
            }
        }
    }

    /// Whether the kernel lacks nothing but sysctls, bridge options and NICs' settings. An undo gives those up
    /// rather than stay unfinished: `/proc/sys` may be read-only, and the kernel or a driver may round a value.
    pub fn has_little_left(&self) -> bool {
        let is_minor = |step: &Step| match step {
            Step::SetSysctl(..) | Step::ChangeLink(_, LinkProperty::BridgeOptions(_)) => true,
            Step::TuneNic(_, settings) => vf_count(settings).is_none(),
            _ => false,
        };
        self.plan.refusals.is_empty() && self.kernel_steps().all(is_minor)
    }

    /// Whether the plan adds addresses, routes and rules, and does nothing else.
    pub fn only_adds(&self) -> bool {
        self.plan.steps.iter().all(|step| {
            use Step::{AddAddress, AddRoute, AddRule};
            matches!(step.write, Write::Kernel(AddAddress(_) | AddRoute(_) | AddRule(..)))
        })
    }

    pub fn describe_steps(&self) -> impl Iterator<Item = String> {
        self.plan.steps.iter().map(|step| Words(&self.snapshot).write(&step.write))
    }

    pub fn kernel_steps(&self) -> impl Iterator<Item = &Step> {
        self.plan.steps.iter().filter_map(|step| match &step.write {
            Write::Kernel(step) => Some(step),
            Write::Setting(..) => None,
        })
    }

    /// Whether neighbours can be reached through the plan's links only once it is under way.
    pub(super) fn sets_up_a_link(&self) -> bool {
        self.kernel_steps().any(|step| {
            matches!(
                step,
                Step::CreateLink { .. }
                    | Step::ChangeLink(_, LinkProperty::Up(true) | LinkProperty::Master(_))
            )
        })
    }
}
