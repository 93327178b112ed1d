//! The kernel's state as it will be after the steps so far, with the prior value of all that they touch.
//!
//! The kernel does more than it is asked: taking a link down drops its routes, and so on. Following that here lets one
//! plan put Belay's own objects back, name what others will lose, and journal both.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use belay_documents::model::{LinkFacts, Rule};

use super::describe::Words;
use super::{DesiredLink, Object, Owned, Planned, RouteGroup, Snapshot, Undo, Write};
use crate::network::{
    Address, BondState, Device, IPV6_MIN_MTU, Link, LinkChange, LinkId, Route, RouteKey, RouteKind,
    Step, protocol,
};

const ETHERNET_MTU: u32 = 1500;
const FOR_GOOD: &str = " (an undo does not put this back)";

/// Routes that a step makes the kernel drop.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    Link { link: LinkId, ipv6: bool },
    Source(IpAddr),
}

impl Flush {
    pub fn takes(&self, group: &RouteGroup) -> bool {
        match self {
            Self::Link { link, ipv6 } => group.link.as_ref() == Some(link) && group.ipv6 == *ipv6,
            Self::Source(source) => group.source == Some(*source),
        }
    }
}

pub struct Forecast<'a> {
    before: &'a Snapshot,
    owned: &'a Owned,
    pub links: BTreeMap<LinkId, Link>,
    pub addresses: Vec<Address>,
    /// IPv4 can hold one key several times, with different attributes.
    pub routes: BTreeMap<RouteKey, Vec<Route>>,
    pub rules: Vec<(Rule, u8)>,
    pub steps: Vec<Planned>,
    pub undo: Undo,
    pub flushes: BTreeSet<Flush>,
    /// What side effects destroy that nobody else would put back.
    pub lost_addresses: Vec<Address>,
    pub lost_routes: Vec<Route>,
    journalled: BTreeSet<Object>,
    side_effects: Vec<String>,
}

impl<'a> Forecast<'a> {
    pub fn new(before: &'a Snapshot, owned: &'a Owned) -> Self {
        let mut routes: BTreeMap<RouteKey, Vec<Route>> = BTreeMap::new();
        for route in &before.routes {
            routes.entry(route.key.clone()).or_default().push(route.clone());
        }
        Self {
            before,
            owned,
            links: before.links.iter().map(|link| (link.id.clone(), link.clone())).collect(),
            addresses: before.addresses.clone(),
            routes,
            rules: before.rules.clone(),
            steps: Vec::new(),
            undo: Undo::default(),
            flushes: BTreeSet::new(),
            lost_addresses: Vec::new(),
            lost_routes: Vec::new(),
            journalled: BTreeSet::new(),
            side_effects: Vec::new(),
        }
    }

    pub fn change(&mut self, id: &LinkId, change: LinkChange) {
        self.push(Step::ChangeLink(id.clone(), change));
    }

    pub fn push(&mut self, step: Step) {
        match &step {
            Step::CreateLink { name, device, mac } => {
                self.create_link(name, device, mac.map(|mac| mac.0.to_vec()))
            }
            Step::DeleteLink(id) => self.delete_link(id),
            Step::ChangeLink(id, change) => self.change_link(id, change),
            Step::AddAddress(address) => {
                self.add(Object::Address(address.key.clone()), address.protocol);
                self.addresses.push(address.clone());
            }
            Step::UpdateAddress(address) => {
                self.remove_addresses(|old| old.key == address.key)
                    .iter()
                    .for_each(|old| self.journal_address(old));
                self.addresses.push(address.clone());
            }
            Step::DeleteAddress(address) => self.delete_address(address),
            Step::AddRoute(route) => {
                self.add(Object::Route(route.key.clone()), route.protocol);
                self.undo.added.remember(route);
                self.routes.entry(route.key.clone()).or_default().push(route.clone());
            }
            Step::DeleteRoute(route) => {
                self.journal_route(route);
                let same = |it: &Route| {
                    it.same_attributes(route)
                        && [route.protocol, protocol::UNKNOWN].contains(&it.protocol)
                };
                self.routes.entry(route.key.clone()).or_default().retain(|it| !same(it));
            }
            Step::AddRule(rule, tag) => {
                self.add(Object::Rule(rule.clone()), *tag);
                self.rules.push((rule.clone(), *tag));
            }
            Step::DeleteRule(rule, tag) => {
                self.undo.restore.rules.push((rule.clone(), *tag));
                self.rules.retain(|(other, other_tag)| (other, other_tag) != (rule, tag));
            }
        }
        self.steps.push(Planned {
            write: Write::Kernel(step),
            side_effects: std::mem::take(&mut self.side_effects),
        });
    }

    pub fn members(&self, master: &LinkId) -> Vec<LinkId> {
        self.links_where(|link| link.master.as_ref() == Some(master))
    }

    pub fn is_bond(&self, id: &LinkId) -> bool {
        matches!(self.device(id), Some(Device::Bond(_)))
    }

    /// Notes a route's prior value, unless an earlier step has touched its key.
    pub fn journal_route(&mut self, route: &Route) {
        if self.touch(Object::Route(route.key.clone())) {
            self.undo.restore.routes.push(route.clone());
        }
    }

    /// Notes what another program may reset when it lets go of a link.
    pub fn journal_state(&mut self, id: &LinkId) {
        self.journal_link(id, |link, prior| {
            (prior.up, prior.mtu) = (Some(link.up), Some(link.facts.mtu))
        });
    }

    fn journal_address(&mut self, address: &Address) {
        if self.touch(Object::Address(address.key.clone())) {
            self.undo.restore.addresses.push(address.clone());
        }
    }

    /// Notes the settings that `prior` picks from a link, and lets the caller change it.
    fn journal_link(
        &mut self,
        id: &LinkId,
        prior: impl FnOnce(&Link, &mut DesiredLink),
    ) -> Option<&mut Link> {
        if let Some(link) = self.before.link(id) {
            let mut settings = DesiredLink::default();
            prior(link, &mut settings);
            self.undo.restore.links.entry(id.clone()).or_default().fill(settings);
        }
        self.links.get_mut(id)
    }

    /// Whether this is the first step to touch it.
    fn touch(&mut self, object: Object) -> bool {
        !self.undo.added.has(&object) && self.journalled.insert(object)
    }

    fn add(&mut self, object: Object, tag: u8) {
        self.undo.added.objects.insert(object, tag);
    }

    fn device(&self, id: &LinkId) -> Option<&Device> {
        self.links.get(id)?.device.as_ref()
    }

    fn links_where(&self, wanted: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.links.values().filter(|link| wanted(link)).map(|link| link.id.clone()).collect()
    }

    fn vlans_on(&self, id: &LinkId) -> Vec<LinkId> {
        self.links_where(
            |link| matches!(&link.device, Some(Device::Vlan { parent, .. }) if parent == id),
        )
    }

    fn tell(&mut self, object: &Object, effect: impl FnOnce(Words) -> String) {
        if !self.owned.has(object) && !self.undo.added.has(object) {
            self.side_effects.push(effect(Words(self.before)));
        }
    }

    fn create_link(&mut self, name: &str, device: &Device, mac: Option<Vec<u8>>) {
        let id = LinkId::named(name);
        let lower =
            if let Device::Vlan { parent, .. } = device { Some(parent.clone()) } else { None };
        let mtu = match device {
            Device::Vlan { parent, .. } => {
                self.links.get(parent).map_or(ETHERNET_MTU, |parent| parent.facts.mtu)
            }
            // Its default differs between kernels, so a declared MTU is always written.
            Device::Vrf { .. } => 0,
            _ => ETHERNET_MTU,
        };
        self.add(Object::Link(id.clone()), protocol::BELAY);
        let link = Link {
            id: id.clone(),
            facts: LinkFacts {
                name: name.into(),
                mtu,
                hardware_addr: mac.unwrap_or_default(),
                ..LinkFacts::default()
            },
            device: Some(device.clone()),
            lower,
            master: None,
            up: false,
            multicast: !matches!(device, Device::Dummy | Device::Vrf { .. }),
            max_mtu: None,
            promotes_secondaries: false,
            bond: matches!(device, Device::Bond(_)).then(BondState::default),
            member: None,
        };
        self.links.insert(id, link);
    }

    fn delete_link(&mut self, id: &LinkId) {
        for member in self.members(id) {
            self.tell(&Object::Membership(member.clone()), |words| {
                format!("releases {}", words.link(&member))
            });
            self.set_master(&member, None);
        }
        self.journal_link(id, |link, prior| {
            *prior = DesiredLink {
                device: link.device.clone(),
                up: Some(link.up),
                mtu: Some(link.facts.mtu),
                multicast: Some(link.multicast),
                // A VLAN follows its parent's address only as long as it is given none of its own.
                mac: link.mac().filter(|_| link.lower.is_none()),
                alias: Some(link.facts.alias.clone()),
                master: Some(link.master.clone().into()),
                primary: link.bond.as_ref().map(|bond| bond.primary.clone().into()),
                promote_secondaries: Some(link.promotes_secondaries),
            }
        });
        self.flush_routes(Flush::Link { link: id.clone(), ipv6: false });
        self.flush_ipv6(id);
        self.lose_addresses(|address| address.key.link == *id);
        self.links.remove(id);
        for upper in self.links_where(|link| link.lower.as_ref() == Some(id)) {
            self.tell(&Object::Link(upper.clone()), |words| {
                format!("deletes link {}", words.link(&upper))
            });
            self.delete_link(&upper);
        }
    }

    fn change_link(&mut self, id: &LinkId, change: &LinkChange) {
        match change {
            LinkChange::Up(up) => return self.set_up(id, *up),
            LinkChange::Mtu(mtu) => return self.set_mtu(id, *mtu),
            LinkChange::Master(master) => return self.set_master(id, master.as_ref()),
            _ => {}
        }
        let link = self.journal_link(id, |link, prior| match change {
            LinkChange::Multicast(_) => prior.multicast = Some(link.multicast),
            LinkChange::Mac(_) => prior.mac = link.mac(),
            LinkChange::Alias(_) => prior.alias = Some(link.facts.alias.clone()),
            LinkChange::PromoteSecondaries(_) => {
                prior.promote_secondaries = Some(link.promotes_secondaries)
            }
            LinkChange::BondPrimary(_) => {
                prior.primary = link.bond.as_ref().map(|bond| bond.primary.clone().into())
            }
            _ => prior.device = link.device.clone(),
        });
        let Some(link) = link else { return };
        match change.clone() {
            LinkChange::Multicast(on) => link.multicast = on,
            LinkChange::Mac(mac) => link.facts.hardware_addr = mac.0.to_vec(),
            LinkChange::Alias(alias) => link.facts.alias = alias,
            LinkChange::PromoteSecondaries(on) => link.promotes_secondaries = on,
            LinkChange::BondPrimary(primary) => link.bond.get_or_insert_default().primary = primary,
            LinkChange::Bond { to, .. } => link.device = Some(Device::Bond(*to)),
            LinkChange::Bridge { stp, vlan_filtering } => {
                link.device = Some(Device::Bridge { stp, vlan_filtering })
            }
            LinkChange::Up(_) | LinkChange::Mtu(_) | LinkChange::Master(_) => {}
        }
    }

    /// VLANs follow their parent both ways.
    fn set_up(&mut self, id: &LinkId, up: bool) {
        let Some(link) = self.journal_link(id, |link, prior| prior.up = Some(link.up)) else {
            return;
        };
        if std::mem::replace(&mut link.up, up) == up {
            return;
        }
        if !up {
            self.flush_routes(Flush::Link { link: id.clone(), ipv6: false });
            self.flush_ipv6(id);
        }
        for vlan in self.vlans_on(id) {
            let state = if up { "up" } else { "down" };
            self.tell(&Object::Link(vlan.clone()), |words| {
                format!("sets {} {state}", words.link(&vlan))
            });
            self.set_up(&vlan, up);
        }
    }

    /// VLANs are lowered to their parent's MTU, and a bond's members take the bond's.
    fn set_mtu(&mut self, id: &LinkId, mtu: u32) {
        let Some(link) = self.journal_link(id, |link, prior| prior.mtu = Some(link.facts.mtu))
        else {
            return;
        };
        let old = std::mem::replace(&mut link.facts.mtu, mtu);
        if mtu < IPV6_MIN_MTU {
            if old >= IPV6_MIN_MTU {
                self.side_effects.push(format!(
                    "resets the IPv6 sysctls of {}{FOR_GOOD}",
                    Words(self.before).link(id)
                ));
            }
            self.flush_ipv6(id);
        } else if old != mtu {
            self.move_ipv6_route_mtus(id, old, mtu);
        }
        for vlan in self.vlans_on(id) {
            if self.links.get(&vlan).is_some_and(|vlan| vlan.facts.mtu > mtu) {
                self.tell(&Object::Link(vlan.clone()), |words| {
                    format!("lowers the MTU of {}", words.link(&vlan))
                });
                self.set_mtu(&vlan, mtu);
            }
        }
        if self.is_bond(id) {
            self.members(id).iter().for_each(|member| self.set_mtu(member, mtu));
        }
    }

    /// The kernel rewrites an IPv6 route's MTU when it is above the link's new one, or equal to its old one.
    fn move_ipv6_route_mtus(&mut self, id: &LinkId, old: u32, new: u32) {
        let mut moved = Vec::new();
        for route in self.routes.values_mut().flatten() {
            let on_link =
                route.key.link.as_ref() == Some(id) && route.key.destination.addr().is_ipv6();
            if on_link && route.mtu.is_some_and(|mtu| mtu > new || mtu == old) {
                moved.push(route.clone());
                route.mtu = Some(new);
            }
        }
        moved.iter().for_each(|route| self.journal_route(route));
    }

    fn set_master(&mut self, id: &LinkId, master: Option<&LinkId>) {
        let link =
            self.journal_link(id, |link, prior| prior.master = Some(link.master.clone().into()));
        let Some(link) = link else { return };
        let (old, was_up) = (std::mem::replace(&mut link.master, master.cloned()), link.up);
        let Some(other) = master.cloned().or(old) else { return };
        match self.device(&other) {
            Some(Device::Bond(_)) if master.is_some() => {
                self.set_mtu(
                    id,
                    self.links.get(&other).map_or(ETHERNET_MTU, |bond| bond.facts.mtu),
                );
                self.set_up(id, true);
            }
            Some(Device::Bond(_)) => {
                self.journal_link(id, |link, prior| prior.mtu = Some(link.facts.mtu));
                self.set_up(id, false);
                // A bond forgets a primary that leaves, and may forget its address with its last member.
                self.journal_link(&other, |bond, prior| {
                    prior.mac = bond.mac();
                    prior.primary = bond.bond.as_ref().map(|state| state.primary.clone().into());
                });
            }
            // Entering or leaving a VRF takes a link down and up again.
            Some(Device::Vrf { .. }) if was_up => {
                [false, true].into_iter().for_each(|up| self.set_up(id, up))
            }
            _ => {}
        }
    }

    fn delete_address(&mut self, address: &Address) {
        self.journal_address(address);
        let subnet = (&address.key.link, address.key.address.trunc());
        let mut in_subnet =
            self.addresses.iter().filter(|it| (&it.key.link, it.key.address.trunc()) == subnet);
        if let (Some(primary), Some(heir)) = (in_subnet.next(), in_subnet.next().cloned())
            && primary.key == address.key
            && subnet.1.addr().is_ipv4()
        {
            self.tell(&Object::Address(heir.key.clone()), |words| {
                format!(
                    "makes {} the primary one, which traffic then leaves from",
                    words.address(&heir)
                )
            });
        }
        self.remove_addresses(|other| other.key == address.key);
        self.flush_routes_that_need(address);
    }

    fn flush_routes_that_need(&mut self, gone: &Address) {
        let (link, ip) = (&gone.key.link, gone.key.address.addr());
        if !self.addresses.iter().any(|other| other.key.address.addr() == ip) {
            self.flush_routes(Flush::Source(ip));
        }
        let is_ipv4_on_link =
            |other: &Address| other.key.link == *link && other.key.address.addr().is_ipv4();
        if ip.is_ipv4() && !self.addresses.iter().any(is_ipv4_on_link) {
            self.flush_routes(Flush::Link { link: link.clone(), ipv6: false });
        }
    }

    fn remove_addresses(&mut self, gone: impl Fn(&Address) -> bool) -> Vec<Address> {
        self.addresses.extract_if(.., |address| gone(address)).collect()
    }

    fn flush_ipv6(&mut self, id: &LinkId) {
        self.flush_routes(Flush::Link { link: id.clone(), ipv6: true });
        self.lose_addresses(|address| {
            address.key.link == *id && address.key.address.addr().is_ipv6()
        });
    }

    fn lose_addresses(&mut self, gone: impl Fn(&Address) -> bool) {
        for address in self.remove_addresses(gone) {
            let object = Object::Address(address.key.clone());
            if !address.is_link_local() {
                self.tell(&object, |words| format!("removes {}", words.address(&address)));
            }
            if self.owned.has(&object) || !address.is_automatic() {
                self.journal_address(&address);
                self.lost_addresses.push(address.clone());
            }
            self.flush_routes_that_need(&address);
        }
    }

    fn flush_routes(&mut self, flush: Flush) {
        // An IPv6 route outlives its source address, and only loses that attribute.
        let keeps_routes = matches!(flush, Flush::Source(IpAddr::V6(_)));
        let verb = if keeps_routes { "clears the source of" } else { "removes" };
        let taken = |route: &mut Route| flush.takes(&RouteGroup::of(route));
        let gone: Vec<Route> =
            self.routes.values_mut().flat_map(|same| same.extract_if(.., taken)).collect();
        for route in gone {
            self.tell(&Object::Route(route.key.clone()), |words| {
                let lasting = if route.key.kind == RouteKind::Other { FOR_GOOD } else { "" };
                format!("{verb} {}{lasting}", words.route(&route))
            });
            if keeps_routes {
                self.routes
                    .entry(route.key.clone())
                    .or_default()
                    .push(Route { source: None, ..route.clone() });
            }
            if route.key.kind != RouteKind::Other {
                self.journal_route(&route);
                self.lost_routes.push(route);
            }
        }
        for (group, count) in &self.before.other_routes {
            if flush.takes(group) && !self.flushes.iter().any(|earlier| earlier.takes(group)) {
                self.side_effects.push(format!(
                    "{verb} {}{FOR_GOOD}",
                    Words(self.before).route_group(group, *count)
                ));
            }
        }
        self.flushes.insert(flush);
    }
}
