//! Works out the ordered steps from an observed state to a desired one. Nothing here does I/O.
//!
//! New things are made before old ones are removed, so that traffic keeps flowing wherever the kernel allows it.

mod addresses;
mod bridges;
mod describe;
mod disruption;
mod draft;
mod effect;
mod forecast;
mod links;
mod management;
mod nics;
mod read_back;
mod routes;
mod stack;
mod sysctls;
#[cfg(test)]
mod tests;
mod undo;

use std::collections::{BTreeMap, BTreeSet};

use belay_documents::model::Rule;
use itertools::Itertools;

pub use describe::{Words, spelled, vlans};
pub use disruption::{disruptive, nics_losing_vfs};
pub use effect::{Flush, Reset};
pub use forecast::Forecast;
pub use management::{carriers, may_cut};
pub use stack::Stacks;
pub use undo::{Lost, Undo};

use self::draft::Draft;
use crate::model::{
    Desired, IPV6_MIN_MTU, LinkId, Object, Owned, Route, Setting, Snapshot, Step, Value, protocol,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Kernel(Step),
    Setting(Setting, Value),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Planned {
    pub write: Write,
    /// What it does to other programs' state.
    pub side_effects: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Also remove what Belay owns and no longer wants.
    Complete,
    /// Remove nothing yet: its replacement does not work so far.
    AddOnly,
    /// As `Complete`, and put back at once whatever these steps change on the side.
    Undo,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Planned>,
    pub undo: Undo,
    /// The ownership record once the steps are done.
    pub owned: Owned,
    /// What was there already, and becomes Belay's without a write.
    pub adopted: Vec<Object>,
    /// `Manner::AddOnly` has put off a removal.
    pub postponed: bool,
    /// Which routes the kernel drops on the side, so that the caller can look for other programs' among them.
    pub flushes: BTreeSet<Flush>,
    /// Which sysctls each link loses, so that the caller can read them.
    pub resets: BTreeMap<LinkId, Reset>,
    /// What cannot be done without harming something that is not Belay's. The steps leave it out.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn plan(desired: &Desired, observed: &Snapshot, owned: &Owned, manner: Manner) -> Plan {
    let owned = &*owned.with_retouched(observed);
    let towards =
        |goal: &Desired| plan_once(goal, desired.objects().collect(), observed, owned, manner);
    let mut plan = towards(desired);
    if manner == Manner::Undo {
        // An undo has side effects of its own. Whatever they touch is added to the goal, with the value that it has now.
        let mut goal = Undo { restore: desired.clone(), added: owned.clone(), ..Undo::default() };
        loop {
            let earlier = goal.restore.clone();
            goal.extend(&plan.undo);
            if goal.restore == earlier {
                break;
            }
            drop(plan);
            plan = towards(&goal.restore);
        }
    }
    plan
}

fn plan_once(
    desired: &Desired,
    wanted: BTreeSet<Object>,
    observed: &Snapshot,
    owned: &Owned,
    manner: Manner,
) -> Plan {
    let draft = Draft::new(observed, owned, manner);
    let mut planner =
        Planner { desired, observed, owned, manner, wanted, draft, plan: Plan::default() };
    // What can be set comes first, and the rest before any link comes up, so that each does so under its own rules.
    let sysctls = planner.sysctls_in_order();
    planner.set_sysctls(sysctls.iter().filter(|(it, _)| !it.is_ipv6("mtu")));
    let links = planner.build_links();
    planner.set_sysctls(&sysctls);
    planner.check_sysctls();
    links.into_iter().for_each(|id| planner.bring_up(id));
    // Some drivers make VFs only while the link is up.
    planner.tune_nics();
    planner.restore_connected_routes();
    let routes_wait = planner.add_missing();
    planner.remove_stale_rules();
    planner.remove_stale_routes();
    planner.remove_stale_addresses();
    planner.retire_links();
    planner.leave_vlans();
    planner.check_bridges();
    planner.warn_of_addresses_on_new_ports();
    // The removals may have taken wanted things with them, or made way for them.
    if routes_wait || !planner.draft.flushes.is_empty() {
        planner.add_missing();
    }
    planner.write_settings();
    planner.finish()
}

struct Planner<'a> {
    desired: &'a Desired,
    observed: &'a Snapshot,
    owned: &'a Owned,
    manner: Manner,
    /// What is Belay's once the plan is done.
    wanted: BTreeSet<Object>,
    draft: Draft<'a>,
    plan: Plan,
}

impl Planner<'_> {
    /// Returns whether a route has to wait for what the plan is still to remove.
    fn add_missing(&mut self) -> bool {
        let desired = self.desired;
        if self.manner == Manner::Undo {
            // The kernel lists IPv6 addresses newest first, and speaks from the newest, so that one goes back last.
            let (mut ipv6, ipv4): (Vec<_>, Vec<_>) =
                desired.addresses.iter().partition(|it| it.key.address.addr().is_ipv6());
            ipv6.retain(|it| self.fits_ipv6(&it.key.link));
            self.add_addresses(ipv4.into_iter().chain(ipv6.into_iter().rev()));
        } else {
            self.add_addresses(desired.addresses.iter());
        }
        // An undo cannot wait for another program's address that has left since.
        let possible = |Route { key, source, .. }: &&Route| {
            let fits = |(link, _)| key.destination.addr().is_ipv4() || self.fits_ipv6(link);
            self.manner != Manner::Undo
                || source.is_none_or(|ip| self.host_has(ip)) && key.hops().all(fits)
        };
        let routes: Vec<&Route> = desired.routes.iter().filter(possible).collect();
        let routes_wait = self.add_routes(&routes);
        self.add_rules();
        routes_wait
    }

    /// Whether the link's MTU allows IPv6. One that an undo makes again may come out too small: a
    /// VXLAN gets no more than its parent carries by now.
    fn fits_ipv6(&self, link: &LinkId) -> bool {
        self.draft.kernel.links.get(link).is_none_or(|it| it.facts.mtu >= IPV6_MIN_MTU)
    }

    /// The protocol to remove an object by, if it is Belay's and no longer wanted.
    fn stale(&self, object: &Object, seen: u8) -> Option<u8> {
        if self.wanted.contains(object) {
            None
        } else {
            self.owned.protocol_if_still_owned(object, seen)
        }
    }

    /// Whether this is an undo, and has found a copy of Belay's where another program's object was. That happens when a
    /// change destroys an adopted object on the side and adds it again. The original may have had more to it.
    fn is_stand_in(&self, seen: u8, wanted: u8) -> bool {
        self.manner == Manner::Undo && seen == protocol::BELAY && wanted != protocol::BELAY
    }

    /// Asked before each removal, since a refusal is noted in the plan.
    fn may_remove(&mut self) -> bool {
        self.plan.postponed |= self.manner == Manner::AddOnly;
        self.manner != Manner::AddOnly
    }

    fn add_rules(&mut self) {
        for (rule, tag) in &self.desired.rules {
            if !self.draft.kernel.rules.iter().any(|(present, _)| present == rule) {
                // The kernel reads an absent field as "any" when it looks a rule up, so it could confuse the two.
                self.delete_rules(|old| (old.family, old.priority) == (rule.family, rule.priority));
                self.draft.push(Step::AddRule(rule.clone(), *tag));
            }
        }
    }

    fn remove_stale_rules(&mut self) {
        if self.draft.kernel.rules.iter().any(|(rule, seen)| self.is_stale_rule(rule, *seen))
            && self.may_remove()
        {
            self.delete_rules(|_| true);
        }
    }

    fn delete_rules(&mut self, among: impl Fn(&Rule) -> bool) {
        for (rule, seen) in self.draft.kernel.rules.clone() {
            if among(&rule) && self.is_stale_rule(&rule, seen) {
                self.draft.push(Step::DeleteRule(rule, seen));
            }
        }
    }

    fn is_stale_rule(&self, rule: &Rule, seen: u8) -> bool {
        self.stale(&Object::Rule(rule.clone().into()), seen) == Some(seen)
    }

    fn write_settings(&mut self) {
        for (setting, value) in &self.desired.settings {
            if let Some(original) =
                self.owned.displaced.get(setting).or(self.observed.settings.get(setting))
            {
                self.plan.owned.displaced.insert(setting.clone(), original.clone());
            }
            self.write_setting(setting, value);
        }
        for (setting, original) in &self.owned.displaced {
            if self.desired.setting(setting).is_none() && self.may_remove() {
                self.write_setting(setting, original);
            }
        }
    }

    fn write_setting(&mut self, setting: &Setting, value: &Value) {
        if let Some(current) =
            self.observed.settings.get(setting).filter(|&current| current != value)
        {
            // A manager takes its lease with it, so a link is taken from it only once the replacement works.
            let takes_over = matches!(setting, Setting::Claim { .. }) && *current == Value::Absent;
            if !takes_over || self.may_remove() {
                self.draft.write_setting(setting, current, value);
            }
        }
    }

    /// The protocol that a wanted object will carry, or `None` if it will not be there.
    fn final_protocol(&self, object: &Object, recorded: Option<u8>) -> Option<u8> {
        let seen: Vec<u8> = match object {
            Object::Link(id) => return self.has_wanted_device(id).then_some(protocol::BELAY),
            Object::Alias(id) | Object::Membership(id) | Object::BridgeVlans(id) => {
                return self.draft.kernel.links.get(id).map(|_| protocol::BELAY);
            }
            Object::Address(key) => self
                .draft
                .kernel
                .addresses
                .iter()
                .filter(|it| it.key == *key)
                .map(|it| it.protocol)
                .collect(),
            Object::Route(key) => {
                self.draft.kernel.routes.get(key)?.iter().map(|route| route.protocol).collect()
            }
            Object::Rule(rule) => self
                .draft
                .kernel
                .rules
                .iter()
                .filter(|(it, _)| it == &**rule)
                .map(|(_, tag)| *tag)
                .collect(),
        };
        let is_kept = |&recorded: &u8| seen.iter().any(|&it| protocol::may_be(it, recorded));
        recorded.filter(is_kept).or(seen.last().copied())
    }

    fn finish(mut self) -> Plan {
        let mut objects = Vec::new();
        let wanted = std::mem::take(&mut self.wanted).into_iter();
        for pair in wanted.merge_join_by(&self.owned.objects, |one, (other, _)| one.cmp(other)) {
            let (Some(object), recorded) = pair.left_and_right() else { continue };
            let recorded = recorded.map(|(_, &tag)| tag);
            let Some(tag) = self.final_protocol(&object, recorded) else { continue };
            if recorded.is_none()
                && !self.draft.journal.undo.added.has(&object)
                && self.was_there(&object)
            {
                self.plan.adopted.push(object.clone());
            }
            if let Object::Route(key) = &object
                && key.destination.addr().is_ipv6()
                && let Some(route) = self.draft.kernel.routes.get(key).and_then(|same| same.last())
            {
                self.plan.owned.remember(route);
            }
            objects.push((object, tag));
        }
        self.plan.owned.objects.append(&mut objects.into_iter().collect());
        if self.plan.postponed {
            let wanted = std::mem::replace(&mut self.plan.owned, self.owned.clone());
            self.plan.owned.absorb(&wanted);
        }
        for messages in [&mut self.plan.refusals, &mut self.plan.warnings] {
            messages.sort();
            messages.dedup();
        }
        Plan {
            steps: self.draft.steps,
            undo: self.draft.journal.undo,
            flushes: self.draft.flushes,
            resets: self.draft.resets,
            ..self.plan
        }
    }

    /// Aliases, memberships and VLANs are settings of a link, so no step "adds" them.
    fn was_there(&self, object: &Object) -> bool {
        let both = |id| self.observed.link(id).zip(self.draft.kernel.links.get(id));
        match object {
            Object::Alias(id) => {
                both(id).is_some_and(|(before, after)| before.facts.alias == after.facts.alias)
            }
            Object::Membership(id) => {
                both(id).is_some_and(|(before, after)| before.master == after.master)
            }
            Object::BridgeVlans(id) => both(id)
                .is_some_and(|(before, after)| before.bridge_vlans() == after.bridge_vlans()),
            _ => true,
        }
    }
}
