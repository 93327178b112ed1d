//! A model of the kernel: what it will hold after each step.
//!
//! The kernel does more than it is asked. Taking a link down drops its routes, a VLAN follows its parent, and so on.
//! Foreseeing that lets one plan put Belay's own objects back, name what other programs will lose, and journal both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_documents::Mac;
use belay_documents::model::{LinkFacts, NicSetting, Rule};

use super::effect::{Effect, Flush, Reset};
use super::stack::Stacks;
use crate::model::sysctl::is_on;
use crate::model::{
    Address, BondState, Bridging, Device, ETHERNET_MTU, Extras, IPV6_MIN_MTU, Link, LinkId,
    LinkProperty, Route, RouteKey, Snapshot, Step, Sysctl, protocol,
};

#[derive(Clone, Debug)]
pub struct Forecast {
    pub links: BTreeMap<LinkId, Link>,
    pub addresses: Vec<Address>,
    /// IPv4 can hold one key several times, with different attributes.
    pub routes: BTreeMap<RouteKey, Vec<Route>>,
    pub rules: Vec<(Rule, u8)>,
    /// Those of the reading whose values are still known.
    pub sysctls: BTreeMap<Sysctl, String>,
    stacks: Stacks,
    /// A bridge has the least MTU of its ports until someone gives it one. The kernel does not show
    /// whether anyone has, so a bridge whose MTU fits its ports is taken to follow them.
    following: BTreeSet<LinkId>,
    /// The bridges whose MTU has been changed on that assumption.
    guessed: BTreeSet<LinkId>,
    /// Of the step that is being applied.
    effects: Vec<Effect>,
}

impl Forecast {
    pub fn new(host: &Snapshot) -> Self {
        let mut routes = Vec::from_iter(&host.routes);
        routes.sort_by_key(|route| &route.key);
        let alike = routes.chunk_by(|one, other| one.key == other.key);
        let routes = alike.map(|all| (all[0].key.clone(), all.iter().copied().cloned().collect()));
        let mut forecast = Self {
            links: host.links.iter().map(|link| (link.id.clone(), link.clone())).collect(),
            addresses: host.addresses.clone(),
            routes: routes.collect(),
            rules: host.rules.clone(),
            sysctls: host.sysctls.clone(),
            stacks: Stacks::of(&host.links),
            following: BTreeSet::new(),
            guessed: BTreeSet::new(),
            effects: Vec::new(),
        };
        let follows = |it: &&Link| it.is_bridge() && it.facts.mtu == forecast.least_mtu_in(&it.id);
        forecast.following = host.links.iter().filter(follows).map(|it| it.id.clone()).collect();
        forecast
    }

    pub fn apply(&mut self, step: &Step) -> Vec<Effect> {
        match step {
            Step::CreateLink { name, device, mac, extras } => {
                self.create_link(name, device, *mac, extras.clone())
            }
            Step::DeleteLink(id) => self.delete_link(id),
            Step::ChangeLink(id, LinkProperty::Up(up)) => self.set_up(id, *up),
            Step::ChangeLink(id, LinkProperty::Mtu(mtu)) => {
                self.guessed.remove(id);
                if self.mtu(id) != *mtu {
                    self.following.remove(id);
                }
                self.set_mtu(id, *mtu)
            }
            Step::ChangeLink(id, LinkProperty::Master(master)) => {
                self.set_master(id, master.as_ref())
            }
            Step::ChangeLink(id, property) => drop(self.set(id, property.clone())),
            Step::TuneNic(id, settings) if settings.contains_key(&NicSetting::VfCount) => {
                self.recount_vfs(id)
            }
            Step::TuneNic(..) => {}
            Step::AddAddress(address) => {
                if address.key.address.addr().is_ipv4() {
                    self.revive_hops(&address.key.link);
                }
                self.addresses.push(address.clone());
            }
            Step::UpdateAddress(address) => {
                for old in self.addresses.iter_mut().filter(|old| old.key == address.key) {
                    self.effects
                        .push(Effect::AddressUpdated(std::mem::replace(old, address.clone())));
                }
            }
            Step::DeleteAddress(address) => self.delete_address(address),
            Step::DemoteAddress(address) => self.addresses.sort_by_key(|it| it.key == address.key),
            Step::RestoreConnectedRoute(_) => {}
            Step::AddRoute(route) => self.add_route(route.clone()),
            Step::DeleteRoute(route) => {
                let same = |it: &Route| {
                    it.same_attributes(route)
                        && [route.protocol, protocol::UNKNOWN].contains(&it.protocol)
                };
                self.routes.entry(route.key.clone()).or_default().retain(|it| !same(it));
            }
            Step::SetSysctl(sysctl, value) => self.set_sysctl(sysctl, value),
            Step::AddRule(rule, protocol) => self.rules.push((rule.clone(), *protocol)),
            Step::DeleteRule(rule, protocol) => {
                self.rules.retain(|(other, its_protocol)| (other, its_protocol) != (rule, protocol))
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn add_route(&mut self, route: Route) {
        let alike = self.routes.entry(route.key.clone()).or_default();
        // Nearly every key has one route, and a push alone would make room for four.
        alike.reserve_exact(1);
        alike.push(route);
    }

    pub fn members(&self, master: &LinkId) -> Vec<LinkId> {
        self.stacks.members(master).cloned().collect()
    }

    /// The links that are stacked on this one.
    pub fn uppers(&self, id: &LinkId) -> impl Iterator<Item = &Link> {
        self.stacks.uppers(id).filter_map(|upper| self.links.get(upper))
    }

    /// The link, and all that the kernel can pass a change of it on to: whatever is stacked on it,
    /// its master, a bond's members, and so on from each. A bridge passes nothing down to its ports.
    pub fn reach(&self, start: &LinkId) -> BTreeSet<&LinkId> {
        let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(self.links.get(start)));
        while let Some(link) = next.pop() {
            if found.insert(&link.id) {
                let is_team = self.is_bond(&link.id) || link.facts.kind == "team";
                let members = is_team.then(|| self.stacks.members(&link.id)).into_iter().flatten();
                let reached = self.stacks.uppers(&link.id).chain(&link.master).chain(members);
                next.extend(reached.filter_map(|id| self.links.get(id)));
            }
        }
        found
    }

    /// Whether the link is sure to have this property. Writing an MTU that it has does no harm.
    pub fn surely_has(&self, id: &LinkId, wanted: &LinkProperty) -> bool {
        let is_guessed = matches!(wanted, LinkProperty::Mtu(_)) && self.guessed.contains(id);
        !is_guessed && self.links.get(id).is_none_or(|link| !link.differs_from(wanted))
    }

    pub fn has_sysctl(&self, sysctl: &Sysctl) -> bool {
        let is_on_link = |id| self.links.get(id).is_some_and(|link| sysctl.exists_on(link));
        sysctl.link.as_ref().is_none_or(is_on_link)
    }

    pub fn is_bond(&self, id: &LinkId) -> bool {
        matches!(self.device(id), Some(Device::Bond(_)))
    }

    pub fn device(&self, id: &LinkId) -> Option<&Device> {
        self.links.get(id)?.device.as_ref()
    }

    fn mtu(&self, id: &LinkId) -> u32 {
        self.links.get(id).map_or(ETHERNET_MTU, |link| link.facts.mtu)
    }

    fn least_mtu_in(&self, bridge: &LinkId) -> u32 {
        self.stacks.members(bridge).map(|port| self.mtu(port)).min().unwrap_or(ETHERNET_MTU)
    }

    fn links_where(&self, wanted: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.links.values().filter(|link| wanted(link)).map(|link| link.id.clone()).collect()
    }

    fn uppers_where(&self, id: &LinkId, wanted: impl Fn(&Link) -> bool) -> Vec<LinkId> {
        self.uppers(id).filter(|link| wanted(link)).map(|link| link.id.clone()).collect()
    }

    fn vlans_on(&self, id: &LinkId) -> Vec<LinkId> {
        self.uppers_where(id, |link| matches!(link.device, Some(Device::Vlan { .. })))
    }

    fn create_link(
        &mut self,
        name: &str,
        device: &Device,
        mac: Option<Mac>,
        extras: Option<Arc<Extras>>,
    ) {
        let id = LinkId::named(name);
        let mtu = match device {
            // Its default differs between kernels, so a declared MTU is always written.
            Device::Vrf { .. } => 0,
            _ => device.parent().map_or(ETHERNET_MTU, |parent| device.mtu_on(self.mtu(parent))),
        };
        let hardware_addr = mac.map(|mac| mac.0.into()).unwrap_or_default();
        let link = Link {
            id: id.clone(),
            facts: LinkFacts { name: name.into(), mtu, hardware_addr, ..LinkFacts::default() },
            device: Some(device.clone()),
            lower: device.parent().cloned(),
            master: None,
            up: false,
            multicast: !matches!(device, Device::Dummy | Device::Vrf { .. }),
            max_mtu: None,
            promotes_secondaries: false,
            bond: matches!(device, Device::Bond(_)).then(BondState::default),
            member: None,
            bridging: matches!(device, Device::Bridge { .. }).then(Bridging::of_new_bridge),
            extras,
        };
        self.following.extend(link.is_bridge().then(|| id.clone()));
        self.stacks.insert(&link);
        self.links.insert(id, link);
    }

    fn delete_link(&mut self, id: &LinkId) {
        self.following.remove(id);
        self.guessed.remove(id);
        for member in self.members(id) {
            self.effects.push(Effect::MemberReleased(member.clone()));
            self.set_master(&member, None);
        }
        self.effects.push(Effect::LinkDeleted(id.clone()));
        let gone = self.links.remove(id);
        self.flush_routes(Flush::Link { link: id.clone(), ipv6: false });
        self.flush_ipv6(id);
        self.lose_addresses(|address| address.key.link == *id);
        self.reset_sysctls(id, Reset::All);
        if let Some(link) = gone {
            self.stacks.remove(&link);
            link.master.iter().for_each(|master| self.follow_ports(master));
        }
        for upper in self.uppers_where(id, |_| true) {
            self.effects.push(Effect::UpperLinkDeleted(upper.clone()));
            self.delete_link(&upper);
        }
    }

    /// Every VF goes. The links of the new ones show only in the next reading.
    fn recount_vfs(&mut self, id: &LinkId) {
        let Some(nic) = self.links.get(id).map(|link| link.facts.clone()) else { return };
        self.effects.push(Effect::VfsRecounted(id.clone()));
        for vf in self.links_where(|link| link.facts.is_vf_of(&nic)) {
            self.effects.push(Effect::UpperLinkDeleted(vf.clone()));
            self.delete_link(&vf);
        }
    }

    /// Returns the value that the property had.
    fn set(&mut self, id: &LinkId, property: LinkProperty) -> Option<LinkProperty> {
        let link = self.links.get_mut(id)?;
        let old = link.property_like(&property);
        self.stacks.remove(link);
        link.set(property.clone());
        self.stacks.insert(link);
        self.effects.push(Effect::PropertyTouched(id.clone(), property));
        old
    }

    /// Notes properties whose new values depend on more than the forecast knows.
    fn may_change(&mut self, id: &LinkId, which: impl Fn(&LinkProperty) -> bool) {
        let properties = self.links.get(id).into_iter().flat_map(Link::properties).filter(which);
        self.effects.extend(properties.map(|it| Effect::PropertyTouched(id.clone(), it)));
    }

    /// VLANs follow their parent both ways.
    fn set_up(&mut self, id: &LinkId, up: bool) {
        if self.set(id, LinkProperty::Up(up)) != Some(LinkProperty::Up(!up)) {
            return;
        }
        if up {
            self.revive_hops(id);
        } else {
            self.flush_routes(Flush::Link { link: id.clone(), ipv6: false });
            self.flush_ipv6(id);
            // That happens as it comes up again.
            self.reset_sysctls(id, Reset::Ipv6Mtu);
        }
        for vlan in self.vlans_on(id) {
            self.effects.push(Effect::VlanFollows { vlan: vlan.clone(), up });
            self.set_up(&vlan, up);
        }
    }

    /// Stacked links are lowered to their parent's MTU, a bond's members take the bond's, and a bridge follows its ports.
    fn set_mtu(&mut self, id: &LinkId, mtu: u32) {
        let Some(LinkProperty::Mtu(old)) = self.set(id, LinkProperty::Mtu(mtu)) else { return };
        if mtu < IPV6_MIN_MTU {
            if old >= IPV6_MIN_MTU {
                self.reset_sysctls(id, Reset::Ipv6);
            }
            self.flush_ipv6(id);
        } else if old != mtu {
            self.reset_sysctls(id, Reset::Ipv6Mtu);
            self.move_ipv6_route_mtus(id, old, mtu);
        }
        // A VXLAN keeps its MTU whatever its parent's.
        let is_vxlan =
            |it: &Link| it.facts.kind == "vxlan" || matches!(it.device, Some(Device::Vxlan { .. }));
        let mut followers = self.uppers_where(id, |it| it.facts.mtu > mtu && !is_vxlan(it));
        if self.is_bond(id) {
            followers.extend(self.members(id));
        }
        followers.iter().for_each(|link| self.follow_mtu(link, mtu));
        if let Some(master) = self.links.get(id).and_then(|link| link.master.clone()) {
            self.follow_ports(&master);
        }
    }

    fn follow_mtu(&mut self, id: &LinkId, to: u32) {
        let from = self.mtu(id);
        if from != to {
            self.effects.push(Effect::MtuFollows { link: id.clone(), from, to });
            self.set_mtu(id, to);
        }
    }

    fn follow_ports(&mut self, master: &LinkId) {
        let least = self.following.contains(master).then(|| self.least_mtu_in(master));
        if let Some(least) = least.filter(|&least| least != self.mtu(master)) {
            self.guessed.insert(master.clone());
            self.follow_mtu(master, least);
        }
    }

    fn set_sysctl(&mut self, sysctl: &Sysctl, value: &str) {
        if sysctl.link.is_none() {
            self.sysctls.retain(|other, its_value| {
                if let Some(implied) = sysctl.implies(value, other) {
                    *its_value = implied;
                }
                !sysctl.may_pass_to(other) || other.holds(its_value, value)
            });
        }
        self.sysctls.insert(sysctl.clone(), value.into());
        if sysctl.is_ipv6("disable_ipv6") && is_on(value) {
            let links = self.links_where(|it| sysctl.link.as_ref().is_none_or(|id| *id == it.id));
            links.iter().for_each(|id| self.flush_ipv6(id));
        }
        let link = sysctl.link.as_ref().and_then(|id| self.links.get_mut(id));
        if let Some(link) = link.filter(|_| sysctl.name == "promote_secondaries") {
            link.promotes_secondaries = is_on(value);
        }
    }

    fn reset_sysctls(&mut self, id: &LinkId, reset: Reset) {
        self.sysctls.retain(|it, _| it.link.as_ref() != Some(id) || !reset.takes(it));
        self.effects.push(Effect::SysctlsReset(id.clone(), reset));
    }

    /// The kernel rewrites an IPv6 route's MTU when it is above the link's new one, or equal to its old one.
    fn move_ipv6_route_mtus(&mut self, id: &LinkId, old: u32, new: u32) {
        for route in self.routes.values_mut().flatten() {
            let on_link =
                route.key.link.as_ref() == Some(id) && route.key.destination.addr().is_ipv6();
            if on_link && route.mtu.is_some_and(|mtu| mtu > new || mtu == old) {
                self.effects.push(Effect::RouteMtuChanged(route.clone()));
                route.mtu = Some(new);
            }
        }
    }

    fn set_master(&mut self, id: &LinkId, master: Option<&LinkId>) {
        let Some(LinkProperty::Master(old)) = self.set(id, LinkProperty::Master(master.cloned()))
        else {
            return;
        };
        let Some(joined_or_left) = master.cloned().or(old) else { return };
        match self.device(&joined_or_left) {
            Some(Device::Bond(_)) if master.is_some() => {
                self.set_mtu(id, self.mtu(&joined_or_left));
                self.set_up(id, true);
            }
            Some(Device::Bond(_)) => {
                // A member gets back the MTU that it came with.
                self.may_change(id, |it| matches!(it, LinkProperty::Mtu(_)));
                self.set_up(id, false);
                // A bond forgets a primary that leaves, and may forget its address with its last member.
                self.may_change(&joined_or_left, |it| {
                    matches!(it, LinkProperty::Mac(_) | LinkProperty::BondPrimary(_))
                });
            }
            // A port forgets its VLANs and options as it leaves, and starts afresh as it joins.
            Some(Device::Bridge { .. }) => {
                self.may_change(id, |it| {
                    matches!(it, LinkProperty::BridgeOptions(_) | LinkProperty::BridgeVlans(_))
                });
                let bridge = master.and_then(|master| self.links.get(master)?.bridging.as_ref());
                let afresh = bridge.map(Bridging::of_new_port);
                self.links.entry(id.clone()).and_modify(|port| port.bridging = afresh);
                self.follow_ports(&joined_or_left);
            }
            // Entering or leaving a VRF takes a link down and up again.
            Some(Device::Vrf { .. }) if self.links.get(id).is_some_and(|link| link.up) => {
                self.set_up(id, false);
                self.set_up(id, true);
            }
            _ => {}
        }
    }

    fn delete_address(&mut self, address: &Address) {
        let subnet = (&address.key.link, address.key.address.trunc());
        let mut in_subnet =
            self.addresses.iter().filter(|it| (&it.key.link, it.key.address.trunc()) == subnet);
        if let (Some(primary), Some(next)) = (in_subnet.next(), in_subnet.next())
            && primary.key == address.key
            && subnet.1.addr().is_ipv4()
        {
            self.effects.push(Effect::AddressPromoted(next.clone()));
        }
        self.addresses.retain(|other| other.key != address.key);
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

    fn flush_ipv6(&mut self, id: &LinkId) {
        self.flush_routes(Flush::Link { link: id.clone(), ipv6: true });
        self.lose_addresses(|address| {
            address.key.link == *id && address.key.address.addr().is_ipv6()
        });
    }

    fn lose_addresses(&mut self, gone: impl Fn(&Address) -> bool) {
        for address in Vec::from_iter(self.addresses.extract_if(.., |address| gone(address))) {
            self.effects.push(Effect::AddressLost(address.clone()));
            self.flush_routes_that_need(&address);
        }
    }

    fn revive_hops(&mut self, id: &LinkId) {
        if self.links.get(id).is_some_and(|link| link.up) {
            let hops = self.routes.values_mut().flatten().flat_map(|route| &mut route.nexthops);
            hops.filter(|it| it.hop.link == *id).for_each(|it| it.dead = false);
        }
    }

    fn flush_routes(&mut self, flush: Flush) {
        let mut taken = |route: &mut Route| match &flush {
            _ if !flush.hits(route) => false,
            // A multipath route lasts while all its links exist and one of its hops is alive.
            Flush::Link { link, .. }
                if self.links.contains_key(link)
                    && route.nexthops.iter().any(|it| !it.dead && it.hop.link != *link) =>
            {
                if route.nexthops.iter().any(|it| !it.dead && it.hop.link == *link) {
                    self.effects.push(Effect::HopLost(link.clone(), route.clone()));
                }
                route.nexthops.iter_mut().for_each(|it| it.dead |= it.hop.link == *link);
                false
            }
            _ => true,
        };
        let routes: Vec<Route> = self
            .routes
            .values_mut()
            .flat_map(|same| same.extract_if(.., &mut taken).collect::<Vec<_>>())
            .collect();
        for route in routes.iter().filter(|_| flush.keeps_routes()) {
            let without_source = Route { source: None, ..route.clone() };
            self.add_route(without_source);
        }
        self.effects.push(Effect::RoutesFlushed { flush, routes });
    }
}
