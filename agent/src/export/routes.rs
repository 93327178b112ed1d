//! The static routes: under their link where a Talos route can say them, and otherwise as documents of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use belay_documents::model::{Family, MAIN_TABLE};
use belay_documents::yaml::Node;
use ipnet::IpNet;

use super::addresses::Addressing;
use super::fields::Fields;
use super::{DEFAULT_METRIC, Host, Managed, Notes};
use crate::model::{Device, Link, LinkId, Nexthop, Route, RouteKind, protocol};

#[derive(Default)]
pub struct Routes {
    by_link: BTreeMap<LinkId, Vec<Node>>,
    /// RouteConfigs and BlackholeRouteConfigs.
    pub documents: Vec<Node>,
    /// The lowest metric among each lease's routes through a gateway.
    pub lease_metrics: BTreeMap<(LinkId, Family), u32>,
    /// Those that the described routes are in.
    pub tables: BTreeSet<u32>,
}

impl Routes {
    pub fn on_link(&self, link: &LinkId) -> Vec<Node> {
        self.by_link.get(link).cloned().unwrap_or_default()
    }
}

pub fn classify(
    host: &Host,
    addressing: &BTreeMap<LinkId, Addressing>,
    notes: &mut Notes,
) -> Routes {
    let (mut routes, mut blackholes) = (Routes::default(), BTreeSet::new());
    let mut places = BTreeMap::<_, Vec<&Route>>::new();
    let mut foreign = BTreeMap::<&str, Vec<&Route>>::new();
    let (pods, mut to_pods) = (host.reading.host.pod_network(), 0);
    let will_have = |ip: IpAddr| {
        addressing.values().any(|link| {
            link.dhcp.contains_key(&Family::of(ip))
                || link.fixed.iter().any(|it| it.key.address.addr() == ip)
        })
    };
    for route in host.reading.host.routes.iter().filter(|it| it.protocol != protocol::RA) {
        let (key, what) = (&route.key, || host.words().route(route));
        let is_own = |(link, _): (&LinkId, _)| host.is_own(link);
        let link = host.own.iter().copied().find(|it| key.link.as_ref() == Some(&it.id));
        // IPv6 shows a route that leads nowhere on `lo`.
        let leads_nowhere = key.hops().all(|(link, _)| host.reading.host.name(link) == "lo");
        if !leads_nowhere && !key.hops().any(is_own) {
            // A CNI gives each container a route over a veth of its own.
            let is_a_containers = |it: &&Link| it.facts.kind == "veth" && key.gateway.is_none();
            let over = key.hops().find_map(|(link, _)| host.reading.host.link(link));
            if let Some(link) = over.filter(|it| !is_a_containers(it)) {
                foreign.entry(link.name()).or_default().push(route);
            }
            continue;
        }
        let managed = link.and_then(|link| host.managed(link));
        let is_listed = managed.is_some_and(|it| it.routes.contains(&key.destination));
        let family = key.family();
        if let Some(link) =
            link.filter(|it| is_leased(route, is_listed, &addressing[&it.id], managed))
        {
            let master = link.master.as_ref().and_then(|id| host.reading.host.link(id));
            let own_table = match master.and_then(|it| it.device.as_ref()) {
                Some(Device::Vrf { table }) => *table,
                _ => MAIN_TABLE,
            };
            if key.table != own_table {
                notes.miss(
                    what(),
                    "it comes with a lease, and no document gives a lease's routes a table",
                );
            } else if is_listed && key.destination.prefix_len() > 0 {
                notes.miss(what(), "no document gives a static route the gateway of a lease");
            } else if key.gateway.is_some() {
                let metric =
                    routes.lease_metrics.entry((link.id.clone(), family)).or_insert(key.metric);
                *metric = key.metric.min(*metric);
            }
        } else if !is_listed && pods.is_some_and(|pods| pods.contains(&key.destination)) {
            to_pods += 1;
        } else if key.kind == RouteKind::Blackhole && key.table == MAIN_TABLE {
            if blackholes.insert(key.destination) {
                // A document cannot say 0, and a blackhole discards the same packets under any metric.
                let metric = if key.metric == 0 { DEFAULT_METRIC } else { key.metric };
                let start = Fields::document("BlackholeRouteConfig").text("name", key.destination);
                routes.documents.push(start.unless("metric", metric, DEFAULT_METRIC).into());
            }
        } else if matches!(key.kind, RouteKind::Other | RouteKind::Blackhole)
            || !route.tuning.is_empty()
        {
            notes.miss(what(), "it has a type or an option that no document gives a route");
        } else if !is_listed && route.source.is_some_and(|source| !will_have(source)) {
            notes.leave(what(), "its source address is left out, so it is another program's too");
        } else if !leads_nowhere && !key.hops().all(is_own) {
            notes.miss(what(), "one of its hops is on a link that is left out");
        } else {
            if let Some(Managed { by, .. }) = managed.filter(|_| !is_listed) {
                notes.guess(format!("{} is static, although {by} does not configure it", what()));
            }
            routes.tables.insert(key.table);
            let place = (key.table != MAIN_TABLE, key.table, key.destination, key.metric);
            places.entry(place).or_default().push(route);
        }
    }
    if let Some(pods) = pods.filter(|_| to_pods > 0) {
        notes.guess(format!("the routes into {} are left out as a CNI's", pods.trunc()));
    }
    for (link, over_it) in foreign {
        let Some((first, rest)) = over_it.split_first() else { continue };
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        let why = format!("{link} is left out, so its routes stay with whatever made them");
        notes.leave(host.words().route(first) + &more, why);
    }
    let mut names = BTreeSet::new();
    for rivals in places.into_values() {
        routes.describe(host, &rivals, &mut names, notes);
    }
    note_absent(host, notes);
    routes
}

/// dhclient gives its routes no protocol of their own.
fn is_leased(
    route: &Route,
    is_listed: bool,
    addressing: &Addressing,
    managed: Option<&Managed>,
) -> bool {
    let destination = route.key.destination;
    let family = Family::of(destination.addr());
    let is_belays = managed.is_some_and(Managed::is_belay) && route.protocol == protocol::BELAY;
    let is_in_a_lease = managed.is_some_and(|it| it.leased_routes.contains(&destination));
    let is_dhclients =
        route.protocol == protocol::BOOT && (destination.prefix_len() == 0 || is_in_a_lease);
    route.protocol == protocol::DHCP && addressing.dhcp.contains_key(&family)
        || family == Family::Ipv4
            && addressing.dhcp.contains_key(&family)
            && route.key.table == MAIN_TABLE
            && !is_listed
            && (is_belays || is_dhclients)
}

impl Routes {
    /// `rivals` have the same table, destination and metric.
    fn describe(
        &mut self,
        host: &Host,
        rivals: &[&Route],
        names: &mut BTreeSet<String>,
        notes: &mut Notes,
    ) {
        let Some(first) = rivals.first() else { return };
        if rivals.iter().all(|route| fits_under_its_link(route)) {
            for route in rivals {
                let is_implied =
                    route.key.destination.prefix_len() == 0 && route.key.gateway.is_some();
                let start = Fields::default()
                    .some_text("destination", (!is_implied).then_some(route.key.destination))
                    .some_text("gateway", route.key.gateway);
                let routes =
                    route.key.link.clone().map(|link| self.by_link.entry(link).or_default());
                routes
                    .into_iter()
                    .for_each(|it| it.push(start.clone().join(attributes(route)).into()));
            }
            return;
        }
        // The kernel joins IPv6 routes into one, and of IPv4's it uses the first.
        let (joined, shadowed) =
            rivals.split_at(if first.key.destination.addr().is_ipv6() { rivals.len() } else { 1 });
        for route in shadowed {
            notes.miss(
                host.words().route(route),
                "another route has the same destination and metric",
            );
        }
        let hops = Vec::from_iter(joined.iter().flat_map(|route| hops(route)));
        let destination = first.key.destination;
        let is_of_its_family = |hop: &Nexthop| {
            hop.gateway.is_some_and(|it| it.is_ipv6() == destination.addr().is_ipv6())
        };
        let is_implied = destination.prefix_len() == 0 && hops.iter().all(is_of_its_family);
        let hops = hops.iter().map(|hop| {
            let start = Fields::default().text("link", host.name(&hop.link));
            start.some_text("gateway", hop.gateway).unless("weight", hop.weight, 1)
        });
        let document = Fields::belay_document("RouteConfig")
            .text("name", unique_name(destination, names))
            .some_text("destination", (!is_implied).then_some(destination))
            .join(attributes(first))
            .list("nexthops", hops);
        self.documents.push(document.into());
    }
}

fn fits_under_its_link(Route { key, weight, .. }: &Route) -> bool {
    key.kind == RouteKind::Unicast
        && key.metric != 0
        && weight.is_none_or(|weight| weight == 1)
        && key.gateway.is_none_or(|it| it.is_ipv6() == key.destination.addr().is_ipv6())
}

fn attributes(route: &Route) -> Fields {
    Fields::default()
        .some_text("source", route.source)
        .unless("metric", route.key.metric, DEFAULT_METRIC)
        .some_plain("mtu", route.mtu)
        .table(route.key.table)
}

fn hops(route: &Route) -> Vec<Nexthop> {
    let (gateway, weight) = (route.key.gateway, route.weight.unwrap_or(1));
    let only = route.key.link.clone().map(|link| Nexthop { link, gateway, weight });
    only.into_iter().chain(route.nexthops.iter().map(|it| it.hop.clone())).collect()
}

fn unique_name(destination: IpNet, taken: &mut BTreeSet<String>) -> String {
    let plain = match destination {
        IpNet::V4(_) if destination.prefix_len() == 0 => "default".into(),
        IpNet::V6(_) if destination.prefix_len() == 0 => "default6".into(),
        _ => format!("to-{destination}"),
    };
    let numbered = (2..).map(|number| format!("{plain}-{number}"));
    std::iter::once(plain.clone())
        .chain(numbered)
        .find(|it| taken.insert(it.clone()))
        .unwrap_or_default()
}

/// The routes that a manager would add at the next boot, and that the kernel lacks now.
fn note_absent(host: &Host, notes: &mut Notes) {
    let present = BTreeSet::from_iter(host.reading.host.routes.iter().map(|it| it.key.destination));
    let managed = host.own.iter().filter_map(|link| Some((link.name(), host.managed(link)?)));
    for (name, Managed { by, routes, .. }) in managed {
        for absent in routes.iter().filter(|it| !present.contains(it)) {
            let why = format!("{by} configures it, but the host does not have it now");
            notes.miss(format!("the route to {absent} on {name}"), why);
        }
    }
}
