//! Plans links: creation in dependency order, membership, settings, and removal.

use std::collections::BTreeSet;

use belay_documents::model::{BondOption, BondSettings};

use super::{DesiredLink, Object, Planner, Words};
use crate::network::{Device, LinkChange, LinkId, Step, protocol};

/// Bond options that the kernel changes only while the bond is down or empty.
const NEEDS_IDLE_BOND: [BondOption; 6] = [
    BondOption::FailOverMac,
    BondOption::LacpRate,
    BondOption::AdLacpActive,
    BondOption::AdSelect,
    BondOption::AdUserPortKey,
    BondOption::TlbDynamicLb,
];

impl<'a> Planner<'a> {
    pub(super) fn build_links(&mut self) {
        self.clear_the_way();
        let order = self.lower_links_first();
        for &(id, link) in &order {
            self.create(id, link);
            self.configure(id, link);
        }
        // A bond passes its MTU to its members, so their own come again after it.
        for &(id, link) in &order {
            self.set_mtu(id, link);
            self.join_master(id, link);
        }
        for &(id, link) in &order {
            if link.up == Some(true) {
                self.bring_up(id);
            }
        }
    }

    /// Takes links down, and removes those that are no longer wanted.
    pub(super) fn retire_links(&mut self) {
        for (id, link) in &self.desired.links {
            if link.up == Some(false)
                && self.kernel.links.get(id).is_some_and(|it| it.up)
                && self.may_remove()
            {
                self.kernel.change(id, LinkChange::Up(false));
            }
        }
        for id in self.stale_links() {
            if self.kernel.links.contains_key(&id) && self.may_remove() {
                self.kernel.push(Step::DeleteLink(id));
            }
        }
        for link in &self.observed.links {
            let labelled =
                self.kernel.links.get(&link.id).is_some_and(|it| !it.facts.alias.is_empty());
            if labelled && self.is_stale(Object::Alias(link.id.clone())) && self.may_remove() {
                self.kernel.change(&link.id, LinkChange::Alias(String::new()));
            }
        }
    }

    /// Whether the link will be up once the plan is done.
    pub(super) fn stays_up(&self, id: &LinkId) -> bool {
        let taken_down = |id| self.desired.links.get(id).is_some_and(|link| link.up == Some(false));
        self.kernel.links.get(id).is_some_and(|link| {
            link.up && !taken_down(id) && !link.lower.as_ref().is_some_and(taken_down)
        })
    }

    pub(super) fn has_wanted_device(&self, id: &LinkId) -> bool {
        let wanted = self.desired.links.get(id).and_then(|link| link.device.as_ref());
        let present = self.kernel.links.get(id).and_then(|link| link.device.as_ref());
        wanted.zip(present).is_some_and(|(wanted, present)| can_become(present, wanted))
    }

    fn is_stale(&self, object: Object) -> bool {
        self.stale(&object, protocol::BELAY).is_some()
    }

    /// Upper links come first.
    fn stale_links(&self) -> Vec<LinkId> {
        let made = self.kernel.links.values().filter(|link| link.device.is_some());
        let mut stale: Vec<_> =
            made.filter(|link| self.is_stale(Object::Link(link.id.clone()))).collect();
        stale.sort_by_key(|link| link.lower.is_none());
        stale.into_iter().map(|link| link.id.clone()).collect()
    }

    /// Removes what the kernel does not allow beside its replacement.
    fn clear_the_way(&mut self) {
        for id in self.stale_links() {
            let device = self.kernel.links.get(&id).and_then(|link| link.device.as_ref());
            let renamed = self.desired.links.values().any(|link| link.device.as_ref() == device);
            if renamed && matches!(device, Some(Device::Vlan { .. })) {
                self.kernel.push(Step::DeleteLink(id));
            }
        }
        for (id, link) in &self.desired.links {
            let Some(present) = self.kernel.links.get(id) else { continue };
            if link.device.is_none() || self.has_wanted_device(id) {
                continue;
            }
            if present.device.is_some() && self.owned.has(&Object::Link(id.clone())) {
                self.kernel.push(Step::DeleteLink(id.clone()));
            } else {
                self.refuse_name(id);
            }
        }
        for id in self.kernel.links.keys().cloned().collect::<Vec<_>>() {
            self.leave_master(&id);
        }
    }

    fn refuse_name(&mut self, id: &LinkId) {
        self.plan.refusals.push(format!(
            "{} exists already as another kind of link, and is not Belay's; remove it or choose another name",
            id.label()
        ));
    }

    fn leave_master(&mut self, id: &LinkId) {
        let Some(master) = self.kernel.links.get(id).and_then(|link| link.master.clone()) else {
            return;
        };
        let leaves = match self.desired.links.get(id).and_then(|link| link.master.as_ref()) {
            Some(wanted) => wanted.link.as_ref() != Some(&master),
            None => {
                self.is_stale(Object::Membership(id.clone()))
                    && self.owned.has(&Object::Link(master.clone()))
            }
        };
        if !leaves {
            return;
        }
        if self.manner == super::Manner::Undo
            || self.owned.has(&Object::Link(master.clone()))
            || self.has_wanted_device(&master)
        {
            self.kernel.change(id, LinkChange::Master(None));
        } else {
            let words = Words(self.observed);
            let (member, master) = (words.link(id), words.link(&master));
            self.plan.refusals.push(format!(
                "{member} is a member of {master}, which is not Belay's; release it there first"
            ));
        }
    }

    fn lower_links_first(&self) -> Vec<(&'a LinkId, &'a DesiredLink)> {
        let links = &self.desired.links;
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut stack: Vec<_> = links.iter().rev().map(|entry| (entry, false)).collect();
        while let Some(((id, link), lower_done)) = stack.pop() {
            if lower_done {
                order.push((id, link));
            } else if seen.insert(id) {
                stack.push(((id, link), true));
                let lower = links
                    .iter()
                    .rev()
                    .filter(|(other, it)| link.parent() == Some(other) || it.master() == Some(id));
                stack.extend(lower.map(|entry| (entry, false)));
            }
        }
        order
    }

    fn create(&mut self, id: &LinkId, link: &DesiredLink) {
        let Some(device) = link.device.clone().filter(|_| !self.kernel.links.contains_key(id))
        else {
            return;
        };
        if self.kernel.links.values().any(|other| other.name() == id.label()) {
            self.refuse_name(id);
        } else if link.parent().is_none_or(|parent| self.kernel.links.contains_key(parent)) {
            self.kernel.push(Step::CreateLink { name: id.label().into(), device, mac: link.mac });
        }
    }

    fn configure(&mut self, id: &LinkId, link: &DesiredLink) {
        let Some(present) = self.kernel.links.get(id).cloned() else { return };
        if link.device.is_some() && !self.has_wanted_device(id) {
            return;
        }
        match (&present.device, &link.device) {
            (Some(Device::Bond(from)), Some(Device::Bond(to))) => self.change_bond(id, from, to),
            (from, Some(Device::Bridge { stp, vlan_filtering })) if *from != link.device => {
                self.kernel
                    .change(id, LinkChange::Bridge { stp: *stp, vlan_filtering: *vlan_filtering });
            }
            _ => {}
        }
        let changes = [
            link.alias.clone().filter(|alias| *alias != present.facts.alias).map(LinkChange::Alias),
            link.mac.filter(|&mac| Some(mac) != present.mac()).map(LinkChange::Mac),
            link.multicast.filter(|&on| on != present.multicast).map(LinkChange::Multicast),
            link.promote_secondaries
                .filter(|&on| on != present.promotes_secondaries)
                .map(LinkChange::PromoteSecondaries),
        ];
        changes.into_iter().flatten().for_each(|change| self.kernel.change(id, change));
        self.set_mtu(id, link);
        for (member, settings) in
            self.desired.links.iter().filter(|(_, it)| it.master() == Some(id))
        {
            self.join_master(member, settings);
        }
        let primary =
            self.kernel.links.get(id).and_then(|bond| bond.bond.as_ref()).map(|bond| &bond.primary);
        if let Some(wanted) =
            link.primary.as_ref().filter(|wanted| primary.is_some_and(|it| *it != wanted.link))
        {
            self.kernel.change(id, LinkChange::BondPrimary(wanted.link.clone()));
        }
    }

    fn change_bond(&mut self, id: &LinkId, from: &BondSettings, to: &BondSettings) {
        let differs = |option: &BondOption| {
            to.options.get(option).is_some_and(|value| from.options.get(option) != Some(value))
        };
        let same_targets = same_set(&from.arp_targets, &to.arp_targets)
            && same_set(&from.ns_targets, &to.ns_targets);
        if from.mode == to.mode && same_targets && !to.options.keys().any(differs) {
            return;
        }
        let idle = from.mode != to.mode || NEEDS_IDLE_BOND.iter().any(differs);
        let members = if idle { self.kernel.members(id) } else { Vec::new() };
        let stops = idle && self.kernel.links.get(id).is_some_and(|bond| bond.up);
        let state = self.kernel.links.get(id).and_then(|link| link.bond.as_ref());
        if from.mode != to.mode && state.is_some_and(|state| state.primary.is_some()) {
            // The new mode may have no primary, and then refuses even to clear one.
            self.kernel.change(id, LinkChange::BondPrimary(None));
        }
        members.iter().for_each(|member| self.kernel.change(member, LinkChange::Master(None)));
        if stops {
            self.kernel.change(id, LinkChange::Up(false));
        }
        self.kernel.change(
            id,
            LinkChange::Bond { from: Box::new(from.clone()), to: Box::new(to.clone()) },
        );
        members
            .iter()
            .for_each(|member| self.kernel.change(member, LinkChange::Master(Some(id.clone()))));
        if stops {
            self.kernel.change(id, LinkChange::Up(true));
        }
    }

    fn join_master(&mut self, id: &LinkId, link: &DesiredLink) {
        let Some(master) = link.master().filter(|master| self.kernel.links.contains_key(master))
        else {
            return;
        };
        let Some(present) = self.kernel.links.get(id).filter(|present| present.master.is_none())
        else {
            return;
        };
        if present.up && self.kernel.is_bond(master) {
            self.kernel.change(id, LinkChange::Up(false));
        }
        self.kernel.change(id, LinkChange::Master(Some(master.clone())));
        self.set_mtu(id, link);
    }

    fn set_mtu(&mut self, id: &LinkId, link: &DesiredLink) {
        if let Some(mtu) =
            link.mtu.filter(|&mtu| self.kernel.links.get(id).is_some_and(|it| it.facts.mtu != mtu))
        {
            self.kernel.change(id, LinkChange::Mtu(mtu));
        }
    }

    fn bring_up(&mut self, id: &LinkId) {
        let Some(link) = self.kernel.links.get(id) else { return };
        match &link.device {
            Some(Device::Vlan { parent, .. }) if !self.stays_up(parent) => {
                let parent = Words(self.observed).link(parent);
                self.plan.warnings.push(format!(
                    "{} stays down because its parent {parent} is down",
                    link.name()
                ));
            }
            _ if !link.up => self.kernel.change(id, LinkChange::Up(true)),
            _ => {}
        }
    }
}

/// Whether a link can be changed into `wanted` without being made anew.
fn can_become(present: &Device, wanted: &Device) -> bool {
    match (present, wanted) {
        (Device::Bond(_), Device::Bond(_)) | (Device::Bridge { .. }, Device::Bridge { .. }) => true,
        _ => present == wanted,
    }
}

fn same_set<T: Ord>(left: &[T], right: &[T]) -> bool {
    BTreeSet::from_iter(left) == BTreeSet::from_iter(right)
}
