//! Works out the ordered steps from an observed state to a desired one. Nothing here does I/O.
//!
//! New things are made before old ones are removed, so that traffic keeps flowing wherever the kernel allows it.

mod addresses;
mod describe;
mod desired;
mod forecast;
mod links;
mod management;
mod owned;
mod routes;
mod snapshot;
#[cfg(test)]
mod tests;
mod undo;

use std::collections::BTreeSet;

use belay_documents::model::Rule;
pub use describe::{Words, spelled};
pub use desired::{Desired, DesiredLink};
pub use forecast::Flush;
pub use management::{carriers, may_cut};
pub use owned::{Object, Owned};
pub use snapshot::{RouteGroup, Snapshot};
pub use undo::Undo;

use self::forecast::Forecast;
use crate::network::{Route, Step, protocol};
use crate::settings::{Setting, Value};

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
    /// As `Complete`, and put back at once whatever these steps destroy on the side.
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
    /// What cannot be done without harming something that is not Belay's. The steps leave it out.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn plan(desired: &Desired, observed: &Snapshot, owned: &Owned, manner: Manner) -> Plan {
    let mut planner = Planner {
        desired,
        observed,
        owned,
        manner,
        wanted: desired.objects().collect(),
        kernel: Forecast::new(observed, owned),
        plan: Plan::default(),
    };
    planner.build_links();
    planner.add_missing();
    planner.remove_stale_rules();
    planner.remove_stale_routes();
    planner.remove_stale_addresses();
    planner.retire_links();
    // The removals may have taken wanted things with them.
    if !planner.kernel.flushes.is_empty() {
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
    wanted: BTreeSet<Object>,
    kernel: Forecast<'a>,
    plan: Plan,
}

impl Planner<'_> {
    fn add_missing(&mut self) {
        let (mut addresses, mut routes) = (Vec::new(), Vec::new());
        if self.manner == Manner::Undo {
            let was_there = |object| !self.owned.has(&object) && !self.wanted.contains(&object);
            let (lost_addresses, lost_routes) =
                (&self.kernel.lost_addresses, &self.kernel.lost_routes);
            addresses.extend(
                lost_addresses
                    .iter()
                    .filter(|it| was_there(Object::Address(it.key.clone())))
                    .cloned(),
            );
            routes.extend(
                lost_routes.iter().filter(|it| was_there(Object::Route(it.key.clone()))).cloned(),
            );
        }
        let desired = self.desired;
        self.add_addresses(desired.addresses.iter().chain(&addresses));
        // An undo cannot wait for another program's address that has left since.
        let possible = |route: &&Route| {
            self.manner != Manner::Undo || route.source.is_none_or(|ip| self.host_has(ip))
        };
        let routes: Vec<&Route> = desired.routes.iter().chain(&routes).filter(possible).collect();
        self.add_routes(routes.into_iter());
        self.add_rules();
    }

    /// The protocol to remove an object by, if it is Belay's and no longer wanted.
    fn stale(&self, object: &Object, seen: u8) -> Option<u8> {
        self.owned.claim(object, seen).filter(|_| !self.wanted.contains(object))
    }

    /// Asked before each removal.
    fn may_remove(&mut self) -> bool {
        self.plan.postponed |= self.manner == Manner::AddOnly;
        self.manner != Manner::AddOnly
    }

    fn add_rules(&mut self) {
        for (rule, tag) in &self.desired.rules {
            if !self.kernel.rules.iter().any(|(present, _)| present == rule) {
                // The kernel reads an absent field as "any" when it looks a rule up, so it could confuse the two.
                self.delete_rules(|old| (old.family, old.priority) == (rule.family, rule.priority));
                self.kernel.push(Step::AddRule(rule.clone(), *tag));
            }
        }
    }

    fn remove_stale_rules(&mut self) {
        if self.kernel.rules.iter().any(|(rule, seen)| self.is_stale_rule(rule, *seen))
            && self.may_remove()
        {
            self.delete_rules(|_| true);
        }
    }

    fn delete_rules(&mut self, among: impl Fn(&Rule) -> bool) {
        for (rule, seen) in self.kernel.rules.clone() {
            if among(&rule) && self.is_stale_rule(&rule, seen) {
                self.kernel.push(Step::DeleteRule(rule, seen));
            }
        }
    }

    fn is_stale_rule(&self, rule: &Rule, seen: u8) -> bool {
        self.stale(&Object::Rule(rule.clone()), seen) == Some(seen)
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
            if let Setting::Claim { link, .. } = setting {
                // A manager takes its lease with it, so it goes only once the replacement works.
                if *current == Value::Absent && !self.may_remove() {
                    return;
                }
                self.kernel.journal_state(link);
            }
            self.kernel.undo.restore.settings.push((setting.clone(), current.clone()));
            let write = Write::Setting(setting.clone(), value.clone());
            self.kernel.steps.push(Planned { write, side_effects: Vec::new() });
        }
    }

    /// The protocol that a wanted object will carry, or `None` if it will not be there.
    fn final_tag(&self, object: &Object) -> Option<u8> {
        let seen: Vec<u8> = match object {
            Object::Link(id) => return self.has_wanted_device(id).then_some(protocol::BELAY),
            Object::Alias(id) | Object::Membership(id) => {
                return self.kernel.links.get(id).map(|_| protocol::BELAY);
            }
            Object::Address(key) => self
                .kernel
                .addresses
                .iter()
                .filter(|it| it.key == *key)
                .map(|it| it.protocol)
                .collect(),
            Object::Route(key) => {
                self.kernel.routes.get(key)?.iter().map(|route| route.protocol).collect()
            }
            Object::Rule(rule) => {
                self.kernel.rules.iter().filter(|(it, _)| it == rule).map(|(_, tag)| *tag).collect()
            }
        };
        seen.iter().find_map(|&tag| self.owned.claim(object, tag)).or(seen.last().copied())
    }

    fn finish(mut self) -> Plan {
        let mut objects = Vec::new();
        for object in std::mem::take(&mut self.wanted) {
            let Some(tag) = self.final_tag(&object) else { continue };
            if !self.owned.has(&object)
                && !self.kernel.undo.added.has(&object)
                && self.was_there(&object)
            {
                self.plan.adopted.push(object.clone());
            }
            if let Object::Route(key) = &object
                && key.destination.addr().is_ipv6()
                && let Some(route) = self.kernel.routes.get(key).and_then(|same| same.last())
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
            steps: self.kernel.steps,
            undo: self.kernel.undo,
            flushes: self.kernel.flushes,
            ..self.plan
        }
    }

    /// Aliases and memberships are settings of a link, so no step "adds" them.
    fn was_there(&self, object: &Object) -> bool {
        let both = |id| self.observed.link(id).zip(self.kernel.links.get(id));
        match object {
            Object::Alias(id) => {
                both(id).is_some_and(|(before, after)| before.facts.alias == after.facts.alias)
            }
            Object::Membership(id) => {
                both(id).is_some_and(|(before, after)| before.master == after.master)
            }
            _ => true,
        }
    }
}
