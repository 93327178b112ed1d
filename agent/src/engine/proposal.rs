//! Works out what a revision would do: what is applied now, what is held, and by which steps. Writes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_documents::model::{Family, Probe};
use belay_documents::{Config, Input};
use belay_protocol::v1::{self, Mode};

use super::report::{explain_kept_settings, hold_all, takes_effect, wire_change};
use super::{Activity, Engine, running};
use crate::control::{Documents, Failure};
use crate::dhcp::Leases;
use crate::managers;
use crate::network::{Address, LinkId, Step};
use crate::plan::{Desired, Owned, Snapshot, Write};
use crate::reconcile::{Goal, ReconcileError, Survey, Task};
use crate::resolve::{Fallback, Intent, Macs};
use crate::settings::{Setting, Value};
use crate::store::{Revision, Running};

/// Why a revision is being tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Request,
    Rollback,
    /// Belay stops managing the host, and leaves its links as they are.
    Release,
    /// The first boot since it was staged.
    Boot,
}

pub struct Proposal {
    pub revision: Revision,
    pub occasion: Occasion,
    pub subject: Subject,
    /// What the change may remove.
    pub owned: Owned,
    /// The DHCP clients that had no lease before, and that the change does not wait for.
    pub excused: BTreeSet<(LinkId, Family)>,
    /// `None` when nothing is to be written now.
    pub survey: Option<Survey>,
    pub report: v1::Plan,
}

pub enum Subject {
    Documents {
        text: Arc<str>,
        effective: Box<Config>,
        running: Running,
        found: Desired,
    },
    /// The `network:` dialect, with the boot files to write after the commit.
    Declarations {
        desired: Desired,
        files: Vec<(Setting, Value)>,
    },
}

impl Proposal {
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

impl Subject {
    pub fn is_documents(&self) -> bool {
        matches!(self, Self::Documents { .. })
    }

    pub fn goal<'a>(
        &'a self,
        leases: &'a Leases,
        macs: &'a Macs,
        fallback: &'a Fallback,
    ) -> Goal<'a> {
        match self {
            Self::Documents { effective, found, .. } => Goal::Documents(Intent {
                config: effective,
                leases,
                macs,
                fallback,
                found: Some(found),
            }),
            Self::Declarations { desired, .. } => Goal::State(desired),
        }
    }
}

/// Plans every step, also those that will wait for a lease.
pub const PREVIEW: Task = Task::Change { check_conflicts: false, excused: None };

impl Engine {
    pub(super) fn propose(
        &mut self,
        documents: Documents,
        revision: Revision,
        occasion: Occasion,
    ) -> Result<Proposal, Failure> {
        self.usable()?;
        let snapshot = self.reconciler.read_links().map_err(Failure::of)?;
        let mut proposal = match documents.input {
            Input::Talos(next) => {
                self.propose_documents(next, documents.text, revision, occasion, snapshot)?
            }
            Input::Declarations(declarations) => {
                self.propose_declarations(&declarations, revision, snapshot)?
            }
        };
        proposal.report.warnings.extend(documents.warnings);
        if let Some(survey) = &proposal.survey {
            if !survey.obstacles().is_empty() {
                return Err(Failure::of(survey.obstacles().join("\n")));
            }
            self.report_steps(survey, &mut proposal.report)?;
        }
        self.preview_volumes(&mut proposal);
        self.mask_plan(&mut proposal.report);
        Ok(proposal)
    }

    fn propose_documents(
        &mut self,
        next: Config,
        text: Arc<str>,
        revision: Revision,
        occasion: Occasion,
        snapshot: Snapshot,
    ) -> Result<Proposal, Failure> {
        let facts = snapshot.facts();
        let comparison = belay_documents::compare(&self.running, &next, &facts);
        let mut changes: Vec<v1::Change> =
            comparison.changes.into_iter().map(wire_change).collect();
        let staged = occasion != Occasion::Boot
            && revision.mode == Mode::Staged
            && changes.iter().any(takes_effect);
        if staged
            && matches!(&self.activity, Activity::Undoing(undoing) if undoing.error().is_some())
        {
            return Err(Failure::of(
                "an undo cannot finish, and a staged revision cannot replace it; leave out --mode staged",
            ));
        }
        let mut held = comparison.held;
        if staged {
            hold_all(&mut changes);
        } else if occasion == Occasion::Boot
            || revision.mode == Mode::Now
            || self.running.manages_nothing()
        {
            held.clear();
            changes
                .iter_mut()
                .filter(|it| it.held)
                .for_each(|it| (it.held, it.reason) = (false, None));
        }
        let mut report = v1::Plan {
            reboot_required: staged || !held.is_empty(),
            changes,
            ..v1::Plan::default()
        };
        if report.reboot_required {
            // What cannot work after the reboot is better said now.
            let later = next.network(&facts);
            if !later.conflicts.is_empty() {
                return Err(Failure::of(later.conflicts.join("\n")));
            }
            report.warnings.extend(
                later
                    .waiting
                    .iter()
                    .map(|it| format!("{} is missing so far: {}", it.name, it.reason)),
            );
        }

        let (mut effective, mut running) =
            (next, running::succeed(&self.store.running, &revision, &held));
        held.iter().for_each(|item| effective.keep(item, &self.running));
        if staged {
            (effective, running) = (self.running.clone(), self.store.running.clone());
        }
        let mut owned = self.store.owned.clone();
        if let Some(journal) = &self.store.journal {
            owned.absorb(&journal.undo.added);
            report.warnings.push("an earlier change is neither confirmed nor undone; this plan starts from where it stands".into());
        }
        let undone = self
            .store
            .accepted
            .last()
            .filter(|_| occasion == Occasion::Rollback && !report.reboot_required);
        undone
            .iter()
            .flat_map(|it| &it.adopted)
            .for_each(|object| _ = owned.objects.remove(object));
        let found = undone.map(|it| it.found.clone()).unwrap_or_default();
        if undone.is_none() {
            explain_kept_settings(&mut report.changes);
        }
        if occasion == Occasion::Release {
            owned.objects.clear();
        }
        let subject = Subject::Documents { text, effective: Box::new(effective), running, found };
        let mut proposal = Proposal {
            revision,
            occasion,
            subject,
            owned,
            excused: BTreeSet::new(),
            survey: None,
            report,
        };
        if !staged {
            self.preview(&mut proposal, snapshot).map_err(Failure::of)?;
        }
        Ok(proposal)
    }

    fn preview(
        &mut self,
        proposal: &mut Proposal,
        snapshot: Snapshot,
    ) -> Result<(), ReconcileError> {
        let (leases, macs, fallback) = (&self.leases, &self.store.macs, &self.store.fallback);
        let goal = proposal.subject.goal(leases, macs, fallback);
        let mut survey = self.reconciler.survey_from(snapshot, goal, &proposal.owned, PREVIEW)?;
        let inherited = self.reconciler.read_inheritance(&survey)?;
        if !inherited.objects.is_empty() {
            proposal.owned.absorb(&inherited);
            survey = self.reconciler.survey(goal, &proposal.owned, PREVIEW)?;
        }
        let host = &survey.snapshot;
        let running =
            Goal::Documents(Intent { config: &self.running, leases, macs, fallback, found: None });
        let before = self.reconciler.resolve(running, host, &self.store.owned, PREVIEW);
        let is_managed = |desired: &Desired, id: &LinkId| {
            desired.links.get(id).is_some_and(|link| link.up.is_some())
        };
        let new = host.links.iter().filter(|it| {
            is_managed(&survey.resolved.desired, &it.id) && !is_managed(&before.desired, &it.id)
        });
        let rivals: Vec<String> =
            new.filter_map(|link| managers::rival(&self.paths, link, host)).collect();
        survey.plan.refusals.extend(rivals);
        let mut excused = before.unproven;
        if proposal.occasion == Occasion::Boot {
            excused.extend(survey.resolved.unproven.difference(&survey.resolved.unleased).cloned());
        }
        excused.retain(|(link, family)| !loses_every_address(&survey, link, *family));
        (proposal.excused, proposal.survey) = (excused, Some(survey));
        Ok(())
    }
}

fn loses_every_address(survey: &Survey, link: &LinkId, family: Family) -> bool {
    let is_there = |it: &Address| {
        it.key.link == *link && it.key.address.addr().is_ipv6() == (family == Family::Ipv6)
    };
    let removes =
        |write: &Write| matches!(write, Write::Kernel(Step::DeleteAddress(it)) if is_there(it));
    !survey.resolved.desired.addresses.iter().any(is_there)
        && survey.plan.steps.iter().any(|step| removes(&step.write))
}
