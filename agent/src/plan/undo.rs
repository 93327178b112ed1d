//! The prior value of all that a plan touches. An undo is a plan towards these values.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use belay_documents::model::{MacVlanMode, NicSetting};
use serde::{Deserialize, Serialize};

use super::effect::{Flush, Reset};
use crate::model::nic::is_reset_with_vfs;
use crate::model::{
    Address, AddressKey, Desired, DesiredLink, Device, Link, LinkId, LinkProperty, Object, Owned,
    Route, RouteGroup, RouteKind, Setting, Snapshot, Step, Sysctl, Value, pairs, protocol,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    /// What was changed or removed, as it was.
    pub restore: Desired,
    /// What was added, and so may be removed.
    pub added: Owned,
    #[serde(default, skip_serializing_if = "Lost::is_empty")]
    pub lost: Lost,
    /// The index of each link in `restore` that only its name identifies, and that the plan does not delete.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub indexes: BTreeMap<LinkId, u32>,
}

/// What was destroyed, and may be beyond an undo. It is looked for afterwards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lost {
    /// Every deleted link, with its kind.
    pub links: BTreeMap<LinkId, String>,
    /// The destroyed routes that Belay cannot add again.
    pub routes: Vec<Route>,
    /// How many routes each group had, where they were only counted.
    #[serde(with = "pairs")]
    pub route_counts: BTreeMap<RouteGroup, usize>,
}

impl Lost {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Undo {
    /// What to put back on this host. A link with a journalled name and another index is left
    /// alone: the next guest's tap must not get the VLANs of the one that had its name.
    pub fn prior_on(&self, host: &Snapshot) -> Desired {
        let mut prior = self.restore.clone();
        for link in &host.links {
            if self.indexes.get(&link.id).is_some_and(|&index| index != link.facts.index) {
                prior.links.remove(&link.id);
                prior.sysctls.retain(|sysctl, _| sysctl.link.as_ref() != Some(&link.id));
                prior.nics.retain(|(id, _), _| *id != link.id);
            }
        }
        prior
    }

    /// Makes this undo cover a later plan too. What that plan found is a prior value only if the earlier one had not
    /// touched it.
    pub fn extend(&mut self, later: &Self) {
        let touched: BTreeSet<Object> =
            self.restore.objects().chain(self.added.objects.keys().cloned()).collect();
        let untouched = |object| !touched.contains(&object);
        let was_there = |id: &LinkId| !self.added.has(&Object::Link(id.clone()));
        let (restore, found) = (&mut self.restore, later.restore.clone());
        for (id, link) in found.links {
            if was_there(&id) {
                restore.links.entry(id).or_default().fill(link);
            }
        }
        restore.addresses.extend(
            found.addresses.into_iter().filter(|it| untouched(Object::Address(it.key.clone()))),
        );
        restore
            .routes
            .extend(found.routes.into_iter().filter(|it| untouched(Object::Route(it.key.clone()))));
        restore.rules.extend(
            found
                .rules
                .into_iter()
                .filter(|(rule, _)| untouched(Object::Rule(rule.clone().into()))),
        );
        for (sysctl, value) in found.sysctls {
            if sysctl.link.as_ref().is_none_or(was_there) {
                restore.sysctls.entry(sysctl).or_insert(value);
            }
        }
        for (setting, value) in found.settings {
            if restore.setting(&setting).is_none() {
                restore.settings.push((setting, value));
            }
        }
        let Lost { links, routes, route_counts } = later.lost.clone();
        self.lost.links.extend(links.into_iter().filter(|(id, _)| was_there(id)));
        let known: BTreeSet<_> = self.lost.routes.iter().map(|it| it.key.clone()).collect();
        self.lost.routes.extend(routes.into_iter().filter(|it| !known.contains(&it.key)));
        for (group, count) in route_counts {
            self.lost.route_counts.entry(group).or_insert(count);
        }
        for (id, &index) in later.indexes.iter().filter(|(id, _)| was_there(id)) {
            self.indexes.entry(id.clone()).or_insert(index);
        }
        self.indexes.retain(|id, _| !self.lost.links.contains_key(id));
        for (setting, value) in found.nics {
            if was_there(&setting.0) {
                restore.nics.entry(setting).or_insert(value);
            }
        }
        self.added.absorb(&later.added);
    }

    /// What a rollback needs after the commit: the prior values that the earlier revision's documents would not bring
    /// back. Those are links' settings, and the addresses and routes that this change adopted or moved to another link.
    pub fn found(&self, owned_before: &Owned, owned_after: &Owned) -> Desired {
        let Desired { links, addresses, routes, .. } = &self.restore;
        let settings = |id: &LinkId, link: &DesiredLink| {
            let lasts = |it: &&LinkProperty| match it {
                LinkProperty::Mtu(_) | LinkProperty::Multicast(_) => true,
                LinkProperty::BridgeOptions(_) => link.device().is_none(),
                LinkProperty::BridgeVlans(_) => !owned_before.has(&Object::BridgeVlans(id.clone())),
                _ => false,
            };
            link.iter().filter(lasts).cloned().collect()
        };
        // An address with a lifetime is another manager's lease, which that manager gets again.
        let addresses = addresses.iter().filter(|it| it.lifetime.is_none());
        let has_moved = |old: &AddressKey| {
            owned_after.objects.keys().any(|it| {
                matches!(it, Object::Address(new) if new.address.addr() == old.address.addr() && new.link != old.link)
            })
        };
        let vacated: BTreeSet<&LinkId> = addresses
            .clone()
            .map(|it| &it.key)
            .filter(|it| has_moved(it))
            .map(|it| &it.link)
            .collect();
        let was_taken = |object: Object| {
            let moved = object.link().is_some_and(|link| vacated.contains(link));
            !owned_before.has(&object) && (moved || owned_after.has(&object))
        };
        let addresses = addresses.filter(|it| was_taken(Object::Address(it.key.clone())));
        Desired {
            links: links.iter().map(|(id, link)| (id.clone(), settings(id, link))).collect(),
            addresses: addresses.cloned().collect(),
            routes: routes
                .iter()
                .filter(|it| was_taken(Object::Route(it.key.clone())))
                .cloned()
                .collect(),
            ..Desired::default()
        }
    }

    /// What the undo may remove. An object that Belay owned before, and only repaired meanwhile, stays.
    pub fn removable(&self, owned_before: &Owned) -> Owned {
        let replaced: BTreeSet<Object> = self.restore.objects().collect();
        let mut removable = self.added.clone();
        removable
            .objects
            .retain(|object, _| replaced.contains(object) || !owned_before.has(object));
        removable
    }
}

/// Builds the [`Undo`] of one plan. Only the first value noted for a thing is kept, since that is the prior one.
pub struct Recorder<'a> {
    before: &'a Snapshot,
    /// One step can reach thousands of links, and most plans reach none.
    links: OnceCell<HashMap<&'a LinkId, &'a Link>>,
    pub undo: Undo,
    noted: BTreeSet<Object>,
    /// In an undo, what its change added. Nothing is ever to bring that back.
    added_earlier: Option<&'a Owned>,
}

impl<'a> Recorder<'a> {
    pub fn new(before: &'a Snapshot, added_earlier: Option<&'a Owned>) -> Self {
        let (links, undo, noted) = Default::default();
        Self { before, links, undo, noted, added_earlier }
    }

    /// Notes what a step itself adds or removes. What it changes shows in its effects.
    pub fn step(&mut self, step: &Step) {
        match step {
            Step::CreateLink { name, .. } => {
                self.added(Object::Link(LinkId::named(name)), protocol::BELAY)
            }
            Step::AddAddress(it) => self.added(Object::Address(it.key.clone()), it.protocol),
            Step::AddRoute(it) => {
                self.added(Object::Route(it.key.clone()), it.protocol);
                self.undo.added.remember(it);
            }
            Step::AddRule(rule, protocol) => {
                self.added(Object::Rule(rule.clone().into()), *protocol)
            }
            Step::DeleteAddress(address) => self.address(address),
            Step::DeleteRoute(route) => self.route(route),
            Step::DeleteRule(rule, protocol) => {
                self.undo.restore.rules.push((rule.clone(), *protocol))
            }
            Step::SetSysctl(sysctl, _) => self.sysctl(sysctl),
            Step::TuneNic(id, settings) => {
                let recounts = settings.contains_key(&NicSetting::VfCount);
                self.nic(id, |it| settings.contains_key(it) || recounts && is_reset_with_vfs(it));
            }
            Step::DeleteLink(_) | Step::ChangeLink(..) | Step::UpdateAddress(_) => {}
            // It is not noted, or an undo would bring back a VIP that has left since.
            Step::DemoteAddress(_) => {}
            // It repairs drift from before the change, which an undo need not bring back.
            Step::RestoreConnectedRoute(_) => {}
        }
    }

    /// Notes some properties of a link, as they were before the plan.
    pub fn link(&mut self, id: &LinkId, which: impl Fn(&LinkProperty) -> bool) {
        let Some(link) = self.prior(id) else { return };
        let prior = DesiredLink::from_iter(link.properties().filter(which));
        if prior == DesiredLink::default() {
            return;
        }
        self.undo.restore.links.entry(id.clone()).or_default().fill(prior);
        self.index(id);
    }

    /// Notes which link has this ID, if that is only a name.
    fn index(&mut self, id: &LinkId) {
        let link = self.prior(id).filter(|link| *id == LinkId::named(link.name()));
        if let Some(link) = link.filter(|_| !self.undo.lost.links.contains_key(id)) {
            self.undo.indexes.insert(id.clone(), link.facts.index);
        }
    }

    /// Whether a link is a bond or a bridge with a MAC of its own, which a member's may replace.
    /// A MAC that one link has from another comes back with that one's, and would stop following it if it were written.
    pub fn could_lose_mac(&self, id: &LinkId) -> bool {
        let Some(link) = self.prior(id).filter(|it| it.is_bridge() || it.bond.is_some()) else {
            return false;
        };
        let mut members = self.before.members(id);
        link.mac().is_some_and(|mac| !mac.is_zero() && members.all(|it| it.mac() != Some(mac)))
    }

    pub fn deleted_link(&mut self, id: &LinkId) {
        let Some(link) = self.prior(id) else { return };
        // A VLAN that shares its parent's MAC follows it, and would stop doing so if it were given that MAC.
        let follows = matches!(
            link.device,
            Some(Device::Vlan { .. } | Device::MacVlan { mode: MacVlanMode::Passthru, .. })
        );
        let parent = link.lower.as_ref().filter(|_| follows).and_then(|lower| self.prior(lower));
        let inherited = parent.and_then(Link::mac).map(LinkProperty::Mac);
        self.undo.lost.links.insert(id.clone(), link.facts.kind.clone());
        self.undo.indexes.remove(id);
        self.link(id, |it| Some(it) != inherited.as_ref());
        self.nic(id, |_| true);
    }

    pub fn sysctl(&mut self, sysctl: &Sysctl) {
        let Some(prior) = self.before.sysctls.get(sysctl) else { return };
        self.undo.restore.sysctls.insert(sysctl.clone(), prior.clone());
        sysctl.link.iter().for_each(|id| self.index(id));
    }

    /// Notes the link's sysctls that the reset takes and that were read. The rest come back by
    /// themselves.
    pub fn reset_sysctls(&mut self, id: &LinkId, reset: Reset) {
        let own = self.before.sysctls.keys().filter(|it| it.link.as_ref() == Some(id));
        own.filter(|it| reset.takes(it)).for_each(|sysctl| self.sysctl(sysctl));
    }

    /// `routes` are those that were read. The rest were counted.
    pub fn flushed(&mut self, flush: &Flush, routes: &[Route]) {
        for route in routes {
            if route.key.kind != RouteKind::Other {
                self.route(route);
            } else if self.is_first_note(Object::Route(route.key.clone())) {
                self.undo.lost.routes.push(route.clone());
            }
        }
        for (group, counted) in &self.before.other_routes {
            if flush.takes(group) && !protocol::is_a_daemons(group.protocol) {
                let read = self
                    .before
                    .routes
                    .iter()
                    .filter(|it| RouteGroup::of(it).any(|its| its == *group));
                self.undo.lost.route_counts.insert(group.clone(), counted + read.count());
            }
        }
    }

    fn nic(&mut self, id: &LinkId, which: impl Fn(&NicSetting) -> bool) {
        let prior = self.before.nics.get(id).into_iter().flat_map(|nic| &nic.values);
        for (setting, value) in prior.filter(|(setting, _)| which(setting)) {
            self.undo.restore.nics.insert((id.clone(), setting.clone()), value.clone());
            self.index(id);
        }
    }

    pub fn address(&mut self, address: &Address) {
        if self.is_first_note(Object::Address(address.key.clone())) {
            self.undo.restore.addresses.push(address.clone());
        }
    }

    pub fn route(&mut self, route: &Route) {
        if self.is_first_note(Object::Route(route.key.clone())) {
            let ahead = self.before.route_order.leads(&route.key);
            self.undo.restore.routes.push(Route { ahead, ..route.clone() });
        }
    }

    pub fn setting(&mut self, setting: &Setting, value: &Value) {
        if let Setting::Claim { link, .. } = setting {
            // A manager may reset these when it lets go of a link.
            self.link(link, |it| matches!(it, LinkProperty::Up(_) | LinkProperty::Mtu(_)));
        }
        self.undo.restore.settings.push((setting.clone(), value.clone()));
    }

    fn prior(&self, id: &LinkId) -> Option<&'a Link> {
        let by_id = || self.before.links.iter().map(|link| (&link.id, link)).collect();
        self.links.get_or_init(by_id).get(id).copied()
    }

    fn added(&mut self, object: Object, protocol: u8) {
        self.undo.added.objects.insert(object, protocol);
    }

    /// False too for what has been added, which has no prior value.
    fn is_first_note(&mut self, object: Object) -> bool {
        let mut added = self.added_earlier.into_iter().chain([&self.undo.added]);
        !added.any(|it| it.has(&object)) && self.noted.insert(object)
    }
}
