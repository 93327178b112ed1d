//! The status, and keeping secrets out of all that the engine says.

use std::time::Instant;

use belay_protocol::v1;

use super::report::{hold_all, wire_change};
use super::{Activity, Engine};
use crate::control::{Failure, Reply};
use crate::network::{Device, Link, LinkId};
use crate::plan::{Snapshot, Words, Write, spelled};
use crate::reconcile::Survey;
use crate::store::Revision;

const MAX_DRIFT_SHOWN: usize = 100;

impl Engine {
    pub(super) fn fresh_status(&mut self) -> Result<Reply, Failure> {
        let survey = match &self.activity {
            Activity::Trying(attempt) if attempt.proposal.subject.is_documents() => {
                let goal = attempt.proposal.subject.goal(
                    &self.leases,
                    &self.store.macs,
                    &self.store.fallback,
                );
                self.reconciler.survey(goal, &attempt.proposal.owned, attempt.proposal.task())
            }
            _ => self.survey_running(),
        };
        Ok(Reply::Status(Box::new(self.status(&survey.map_err(Failure::of)?))))
    }

    pub(super) fn status(&self, survey: &Survey) -> v1::Status {
        let (state, services) = (&self.store, self.services.as_ref());
        let steps = survey.plan.steps.iter().take(MAX_DRIFT_SHOWN);
        let mut status = v1::Status {
            running: state.running.revision.as_ref().map(Revision::id),
            confirmed: state.confirmed.as_ref().map(Revision::id),
            staged: state.staged.as_ref().map(|staged| staged.revision.id()),
            reboot_required: state.staged.is_some(),
            held: self.held(&survey.snapshot),
            overridden: state.overridden,
            rescue: state.fallback.rescue,
            drift: steps.map(|step| Words(&survey.snapshot).write(&step.write)).collect(),
            fighting: self.repairs.backoff.fighting_until(Instant::now()).is_some(),
            fault: self.fault.clone(),
            links: self.links(survey),
            volumes: self.volume_status(),
            unmanaged: self.running.unmanaged(),
            controller: services.and_then(|services| services.controller.clone()),
            daemon: services.is_some(),
            boot_id: self.boot_id.clone(),
            controller_generation: state.seen.as_ref().map_or(0, |seen| seen.generation),
            warnings: [survey.obstacles(), survey.plan.warnings.clone()].concat(),
            ..v1::Status::default()
        };
        status.warnings.extend(
            self.repairs.error.iter().chain(services.iter().flat_map(|it| &it.warnings)).cloned(),
        );
        let unleased = survey.resolved.unleased.iter().map(|(link, _)| survey.snapshot.name(link));
        status.warnings.extend(unleased.map(|link| format!("{link} has no DHCP lease")));
        match &self.activity {
            Activity::Trying(attempt) => status.trial = Some(attempt.status()),
            Activity::Undoing(undoing) => status.undo_failed = undoing.error().map(String::from),
            Activity::Idle if state.journal.is_none() => {}
            Activity::Idle => match state.history.last().filter(|it| it.verdict() == v1::Verdict::UndoFailed) {
                Some(outcome) => status.undo_failed = Some(outcome.reason.clone()),
                None => status.warnings.push("a change is unfinished; unless a command is still at it, the next writer undoes it".into()),
            },
        }
        let addresses = status.links.iter_mut().flat_map(|link| &mut link.addresses);
        let waiting_for = status.trial.iter_mut().map(|trial| &mut trial.waiting_for);
        self.mask(
            status.drift.iter_mut().chain(&mut status.warnings).chain(addresses).chain(waiting_for),
        );
        self.mask(status.held.iter_mut().flat_map(texts));
        status
    }

    fn held(&self, host: &Snapshot) -> Vec<v1::Change> {
        let Some(next) = self.staged_config() else { return Vec::new() };
        let comparison = belay_documents::compare(&self.running, next, &host.facts());
        let mut changes: Vec<v1::Change> =
            comparison.changes.into_iter().map(wire_change).collect();
        hold_all(&mut changes);
        changes.retain(|change| change.held);
        changes
    }

    fn links(&self, survey: &Survey) -> Vec<v1::LinkStatus> {
        let host = &survey.snapshot;
        let drifted = |id: &LinkId| {
            survey.plan.steps.iter().any(|step| matches!(&step.write, Write::Kernel(step) if step.link().as_ref() == Some(id)))
        };
        let dhcp = self.services.as_ref().and_then(|services| services.dhcp.as_ref());
        let present = survey.resolved.desired.links.keys().map(|id| v1::LinkStatus {
            name: host.name(id).into(),
            state: if drifted(id) || host.link(id).is_none() { "drifted" } else { "configured" }
                .into(),
            dhcp: dhcp.map(|dhcp| dhcp.status(id)).unwrap_or_default(),
            ..host.link(id).map(|link| link_status(link, host)).unwrap_or_default()
        });
        let waiting = survey.resolved.waiting.iter().map(|it| v1::LinkStatus {
            name: it.name.clone(),
            state: "waiting".into(),
            ..v1::LinkStatus::default()
        });
        let mut links: Vec<_> = present.chain(waiting).collect();
        links.sort_by(|left, right| left.name.cmp(&right.name));
        links
    }

    pub(super) fn mask_plan(&self, plan: &mut v1::Plan) {
        let steps = plan
            .steps
            .iter_mut()
            .flat_map(|step| step.side_effects.iter_mut().chain([&mut step.description]));
        self.mask(
            plan.changes
                .iter_mut()
                .flat_map(texts)
                .chain(steps)
                .chain(&mut plan.waiting)
                .chain(&mut plan.warnings),
        );
    }

    pub(super) fn mask_failure(&self, mut failure: Failure) -> Failure {
        match &mut failure {
            Failure::Input(text) | Failure::Failed(text) => self.mask([text].into_iter()),
            Failure::MayCutManagement(steps) => self.mask(steps.iter_mut()),
        }
        failure
    }

    fn mask<'a>(&self, texts: impl Iterator<Item = &'a mut String>) {
        if !self.secrets.is_empty() {
            texts.for_each(|text| *text = self.secrets.mask(text));
        }
    }
}

fn texts(change: &mut v1::Change) -> impl Iterator<Item = &mut String> {
    [&mut change.before, &mut change.after, &mut change.reason]
        .into_iter()
        .flatten()
        .chain([&mut change.name])
}

fn link_status(link: &Link, host: &Snapshot) -> v1::LinkStatus {
    let name = |id: &LinkId| host.name(id).to_owned();
    v1::LinkStatus {
        alias: Some(link.facts.alias.clone()).filter(|alias| !alias.is_empty()),
        kind: if link.facts.physical { "physical".into() } else { link.facts.kind.clone() },
        up: link.up,
        carrier: link.facts.carrier,
        mtu: link.facts.mtu,
        mac: link.mac().map(String::from).unwrap_or_default(),
        addresses: host
            .addresses_on(&link.id)
            .map(|address| address.key.address.to_string())
            .collect(),
        parent: link.lower.as_ref().map(name),
        master: link.master.as_ref().map(name),
        bond: bond_status(link, host),
        ..v1::LinkStatus::default()
    }
}

fn bond_status(link: &Link, host: &Snapshot) -> Option<v1::BondStatus> {
    let (Some(Device::Bond(settings)), Some(bond)) = (&link.device, &link.bond) else {
        return None;
    };
    let members =
        host.links.iter().filter(|member| member.master.as_ref() == Some(&link.id)).map(|member| {
            let state = member.member.clone().unwrap_or_default();
            let aggregated = bond.aggregator.is_some() && state.aggregator == bond.aggregator;
            v1::BondMember {
                name: member.name().into(),
                up: state.up,
                active: state.active,
                aggregated,
            }
        });
    Some(v1::BondStatus {
        mode: spelled(&settings.mode),
        active_member: bond.active_member.as_ref().map(|id| host.name(id).into()),
        lacp_partner: bond.partner.map(String::from),
        members: members.collect(),
    })
}
