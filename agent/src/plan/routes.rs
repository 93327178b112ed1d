//! Plans routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use belay_documents::model::{Family, MAIN_TABLE};
use ipnet::IpNet;

use super::{Manner, Planner, Words};
use crate::model::{LinkId, NexthopState, Object, Route, RouteKey, Step, protocol};

impl Planner<'_> {
    /// Returns whether a route has to wait for what the plan is still to remove.
    pub(super) fn add_routes(&mut self, wanted: &[&Route]) -> bool {
        let (mut wanted, hindered): (Vec<&Route>, Vec<&Route>) =
            wanted.iter().partition(|it| it.key.hops().all(|(link, _)| self.stays_up(link)));
        let reduced = Vec::from_iter(hindered.iter().filter_map(|it| self.over_usable_links(it)));
        wanted.extend(&reduced);
        wanted.iter().for_each(|route| self.remove_if_a_hop_is_stuck(&route.key));
        // A gateway may be reachable only through a route that has none.
        let (direct, mut through_gateway): (Vec<&Route>, Vec<&Route>) = wanted
            .into_iter()
            .partition(|route| route.key.hops().all(|(_, gateway)| gateway.is_none()));
        // An IPv6 hop changes by going and coming again, so new hops are there first to take its traffic.
        through_gateway
            .sort_by_cached_key(|it| it.key.has_weight() && !self.present(&it.key).is_empty());
        let neighbourhoods = self.neighbourhoods(&direct);
        let stale = self.stale_routes();
        let mut replaced: BTreeMap<_, Vec<&Route>> = BTreeMap::new();
        stale.iter().for_each(|old| replaced.entry(old.key.place()).or_default().push(old));
        let (mut is_neighbour, mut is_blocked) = (BTreeMap::new(), BTreeMap::new());
        let mut waits = false;
        for wanted in direct.into_iter().chain(through_gateway) {
            let key = &wanted.key;
            let mut needs_onlink = |link: &LinkId, gateway: Option<IpAddr>| {
                let Some(gateway) = gateway else { return false };
                // IPv6 seeks the gateway of another table's route through the rules, which may lead elsewhere.
                let by_rules = key.table != MAIN_TABLE && gateway.is_ipv6();
                by_rules
                    || !*is_neighbour.entry((link.clone(), gateway)).or_insert_with(|| {
                        is_link_local(gateway)
                            || neighbourhoods
                                .iter()
                                .any(|(on, subnet)| on == link && subnet.contains(&gateway))
                    })
            };
            let mut route = wanted.clone();
            route.onlink |= key.link.as_ref().is_some_and(|it| needs_onlink(it, key.gateway));
            for NexthopState { hop, onlink, dead } in &mut route.nexthops {
                *onlink |= needs_onlink(&hop.link, hop.gateway);
                *dead = false;
            }
            let onlink = route.onlink || route.nexthops.iter().any(|it| it.onlink);
            if key.hops().any(|(link, gateway)| {
                gateway.is_some_and(|gateway| {
                    *is_blocked
                        .entry((link, gateway, onlink))
                        .or_insert_with(|| self.is_blocked(link, gateway, onlink, &stale))
                })
            }) {
                waits = true;
                continue;
            }
            // A new gateway takes the old one's place, or another program's route with that metric would get the traffic.
            let old = replaced.get(&key.place());
            route.ahead = (route.ahead || old.is_some())
                && self.present(key).is_empty()
                && !old.into_iter().flatten().any(|old| looks_like(wanted, old));
            self.add_route(route);
        }
        waits
    }

    /// The kernel takes no hop on a link that is down, so a multipath route makes do with its other hops.
    fn over_usable_links(&mut self, route: &Route) -> Option<Route> {
        let down = route.key.hops().map(|(link, _)| link).filter(|link| !self.stays_up(link));
        let down = Vec::from_iter(down);
        for link in down.iter().filter(|link| self.draft.kernel.links.contains_key(link)) {
            let link = Words(self.observed).link(link);
            self.plan.warnings.push(format!("{link} is down, so its routes are not added"));
        }
        let is_intact = || self.present(&route.key).iter().any(|it| self.will_do(it, route));
        if self.manner == Manner::Undo && is_intact() {
            return None;
        }
        let usable = route.nexthops.iter().filter(|it| !down.contains(&&it.hop.link));
        let rest = route.through(usable.cloned())?;
        self.wanted.remove(&Object::Route(route.key.clone()));
        self.wanted.insert(Object::Route(rest.key.clone()));
        Some(rest)
    }

    /// The kernel gives up a hop whose link loses its last IPv4 address, although it would still work. The route has
    /// to be made anew, and only after all like it have gone, because they share the state of their hops.
    fn remove_if_a_hop_is_stuck(&mut self, key: &RouteKey) {
        if !key.is_multipath() {
            return;
        }
        let links = &self.draft.kernel.links;
        let works = |link: &LinkId| links.get(link).is_some_and(|it| it.up && it.has_signal());
        let is_stuck =
            |route: &&Route| route.nexthops.iter().any(|it| it.dead && works(&it.hop.link));
        for route in Vec::from_iter(self.present(key).iter().filter(is_stuck).cloned()) {
            self.delete_route(route);
        }
    }

    /// Whether the kernel would refuse this gateway because of something that the plan is still to remove. It may be an
    /// address of this host so far. And IPv6 takes no `onlink` gateway that a route leads to by another link.
    fn is_blocked(&self, link: &LinkId, gateway: IpAddr, onlink: bool, stale: &[Route]) -> bool {
        let leads_elsewhere = |other: &LinkId, subnet: IpNet| {
            onlink
                && gateway.is_ipv6()
                && !is_link_local(gateway)
                && other != link
                && subnet.prefix_len() > 0
                && subnet.contains(&gateway)
        };
        let mut addresses =
            self.draft.kernel.addresses.iter().filter(|it| self.is_stale_address(it));
        let mut routes =
            stale.iter().filter_map(|it| Some((it.key.link.as_ref()?, it.key.destination)));
        addresses.any(|it| {
            it.key.address.addr() == gateway || leads_elsewhere(&it.key.link, it.key.address)
        }) || onlink
            && gateway.is_ipv6()
            && routes.any(|(other, subnet)| leads_elsewhere(other, subnet))
    }

    fn present(&self, key: &RouteKey) -> &[Route] {
        self.draft.kernel.routes.get(key).map_or(&[], Vec::as_slice)
    }

    /// The protocol of a later IPv6 hop is not known, so there is none to put back.
    fn will_do(&self, present: &Route, wanted: &Route) -> bool {
        present.same_attributes(wanted)
            && (wanted.protocol == protocol::UNKNOWN
                || !self.is_stand_in(present.protocol, wanted.protocol))
    }

    /// The subnets that will be directly reachable on each link.
    fn neighbourhoods(&self, direct: &[&Route]) -> Vec<(LinkId, IpNet)> {
        let addresses = self
            .draft
            .kernel
            .addresses
            .iter()
            .filter(|it| it.has_connected_route() && !self.is_stale_address(it));
        let main = direct.iter().filter(|route| route.key.table == MAIN_TABLE);
        let routes =
            main.filter_map(|route| Some((route.key.link.clone()?, route.key.destination)));
        addresses
            .map(|address| (address.key.link.clone(), address.key.address))
            .chain(routes)
            .collect()
    }

    fn add_route(&mut self, wanted: Route) {
        let present = self.present(&wanted.key);
        let will_do = |route: &Route| self.will_do(route, &wanted);
        let exists = present.iter().any(will_do);
        let mut outdated = Vec::new();
        for route in present.iter().filter(|route| !will_do(route)).cloned() {
            match self
                .owned
                .protocol_if_still_owned(&Object::Route(route.key.clone()), route.protocol)
            {
                Some(protocol) => outdated.push(Route { protocol, ..route }),
                // Another program's, but the documents name it: it is adopted, and then changed.
                None if !exists => outdated.push(route),
                None => {}
            }
        }
        outdated.iter().for_each(|route| self.draft.journal.route(route));
        // IPv4 can hold both for a moment. IPv6 takes one hop to a destination only once.
        if wanted.key.family() == Family::Ipv6 {
            outdated.drain(..).for_each(|route| self.delete_route(route));
        }
        if !exists {
            self.draft.push(Step::AddRoute(wanted));
        }
        outdated.into_iter().for_each(|route| self.delete_route(route));
    }

    /// Leaves a route that no request can tell from one ahead of it that is to stay.
    fn delete_route(&mut self, route: Route) {
        let stays = |it: &&Route| self.stale(&Object::Route(it.key.clone()), it.protocol).is_none();
        let shield = self.observed.route_order.shield_of(&route.key);
        let Some(shield) = shield.filter(|it| it.protocol == route.protocol).filter(stays) else {
            return self.draft.push(Step::DeleteRoute(route));
        };
        let words = Words(self.observed);
        self.plan.warnings.push(format!(
            "{} is left in place, because the kernel would remove {} instead; remove both by hand, \
             and add back the one that you want",
            words.route(&route),
            words.route(shield)
        ));
    }

    fn stale_routes(&self) -> Vec<Route> {
        let stale = |route: &Route| {
            let protocol = self
                .owned
                .protocol_if_still_owned(&Object::Route(route.key.clone()), route.protocol)?;
            Some(Route { protocol, ..route.clone() })
        };
        let unwanted = self.owned.besides(&self.wanted).filter_map(Object::route);
        unwanted.flat_map(|key| self.present(key)).filter_map(stale).collect()
    }

    pub(super) fn remove_stale_routes(&mut self) {
        let stale = self.stale_routes();
        if !stale.is_empty() && self.may_remove() {
            stale.into_iter().for_each(|route| self.delete_route(route));
        }
    }
}

fn is_link_local(gateway: IpAddr) -> bool {
    matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// Whether the request that deletes `old` would also fit `new`, which then has to go behind it. The kernel deletes the
/// first route that fits, and looks neither at weights nor past the end of the shorter list of hops.
fn looks_like(new: &Route, old: &Route) -> bool {
    fn first_link(route: &Route) -> Option<&LinkId> {
        route.hops_in_order().next().map(|(link, _)| link)
    }
    (new.key.is_multipath() || old.key.is_multipath()) && first_link(new) == first_link(old)
}
