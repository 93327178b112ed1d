//! Plans routes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Object, Planner, Words};
use crate::network::{LinkId, Route, RouteKey, Step};

impl Planner<'_> {
    pub(super) fn add_routes<'w>(&mut self, wanted: impl Iterator<Item = &'w Route>) {
        // A gateway may be reachable only through a route that has none.
        let (direct, through_gateway): (Vec<&Route>, Vec<&Route>) =
            wanted.partition(|route| route.key.gateway.is_none());
        let neighbourhoods = self.neighbourhoods(&direct);
        let mut is_neighbour = BTreeMap::new();
        // A new gateway takes the old one's place, or another program's route with that metric would get the traffic.
        let place = |key: &RouteKey| (key.table, key.destination, key.metric);
        let replaced: BTreeSet<_> =
            self.stale_routes().iter().map(|route| place(&route.key)).collect();
        for route in direct.into_iter().chain(through_gateway) {
            if let Some(link) = route.key.link.as_ref().filter(|link| !self.stays_up(link)) {
                if self.kernel.links.contains_key(link) {
                    let link = Words(self.observed).link(link);
                    self.plan.warnings.push(format!("{link} is down, so its routes are not added"));
                }
                continue;
            }
            let off_subnet =
                route.key.link.as_ref().zip(route.key.gateway).is_some_and(|(link, gateway)| {
                    !*is_neighbour.entry((link, gateway)).or_insert_with(|| {
                        matches!(gateway, IpAddr::V6(ip) if ip.is_unicast_link_local())
                            || neighbourhoods
                                .iter()
                                .any(|(on, subnet)| on == link && subnet.contains(&gateway))
                    })
                });
            // IPv6 seeks the gateway of another table's route through the rules, which may lead elsewhere.
            let by_rules = route.key.table != belay_documents::model::MAIN_TABLE
                && route.key.destination.addr().is_ipv6()
                && route.key.gateway.is_some();
            let ahead = replaced.contains(&place(&route.key))
                && !self.kernel.routes.contains_key(&route.key);
            self.add_route(Route {
                ahead,
                onlink: route.onlink || off_subnet || by_rules,
                ..route.clone()
            });
        }
    }

    /// The subnets that will be directly reachable on each link.
    fn neighbourhoods(&self, direct: &[&Route]) -> Vec<(LinkId, IpNet)> {
        let addresses = self
            .kernel
            .addresses
            .iter()
            .filter(|it| it.has_connected_route() && !self.is_stale_address(it));
        let main =
            direct.iter().filter(|route| route.key.table == belay_documents::model::MAIN_TABLE);
        let routes =
            main.filter_map(|route| Some((route.key.link.clone()?, route.key.destination)));
        addresses
            .map(|address| (address.key.link.clone(), address.key.address))
            .chain(routes)
            .collect()
    }

    fn add_route(&mut self, wanted: Route) {
        let present = self.kernel.routes.get(&wanted.key).cloned().unwrap_or_default();
        let exists = present.iter().any(|route| route.same_attributes(&wanted));
        let mut outdated = Vec::new();
        for route in present.into_iter().filter(|route| !route.same_attributes(&wanted)) {
            match self.owned.claim(&Object::Route(route.key.clone()), route.protocol) {
                Some(protocol) => outdated.push(Route { protocol, ..route }),
                // Another program's, but the documents name it: it is adopted, and then changed.
                None if !exists => outdated.push(route),
                None => {}
            }
        }
        outdated.iter().for_each(|route| self.kernel.journal_route(route));
        let add = (!exists).then(|| Step::AddRoute(wanted.clone()));
        let deletes = outdated.into_iter().map(Step::DeleteRoute);
        // IPv4 can hold both for a moment. IPv6 takes one hop to a destination only once.
        if wanted.key.destination.addr().is_ipv4() {
            add.into_iter().chain(deletes).for_each(|step| self.kernel.push(step));
        } else {
            deletes.chain(add).for_each(|step| self.kernel.push(step));
        }
    }

    fn stale_routes(&self) -> Vec<Route> {
        let stale = |route: &Route| {
            let protocol = self.stale(&Object::Route(route.key.clone()), route.protocol)?;
            Some(Route { protocol, ..route.clone() })
        };
        self.kernel.routes.values().flatten().filter_map(stale).collect()
    }

    pub(super) fn remove_stale_routes(&mut self) {
        let stale = self.stale_routes();
        if !stale.is_empty() && self.may_remove() {
            stale.into_iter().for_each(|route| self.kernel.push(Step::DeleteRoute(route)));
        }
    }
}
