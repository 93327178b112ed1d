//! What the planner is told about the host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use belay_documents::model::{LinkFacts, Rule};
use ipnet::IpNet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::nic::NicState;
use super::{Address, Link, LinkId, Route, RouteOrder, Setting, StaticRoutes, Sysctl, Value};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub links: Vec<Link>,
    pub addresses: Vec<Address>,
    /// The kernel may be too old to keep an address's protocol, so an address without one can still be Belay's.
    pub addresses_lack_tags: bool,
    /// The wanted addresses whose route to their subnet has been deleted.
    pub unrouted: Vec<Address>,
    /// This reading checks writes that Belay has just made. An untagged object in the place of one that it removed is
    /// then another program's: a duplicate, or the work of a manager that has its link back.
    pub follows_own_writes: bool,
    /// Belay's own, and those of other programs' static routes that bear on the plan.
    pub routes: Vec<Route>,
    /// How many more routes there are of each kind. They are counted and not kept, since they may be a full BGP table.
    pub other_routes: BTreeMap<RouteGroup, usize>,
    /// Known only where other programs' routes have been read.
    pub route_order: RouteOrder,
    /// Those that the reading came across, so that finding the boot risks need not walk the routing table again.
    pub static_routes: StaticRoutes,
    pub rules: Vec<(Rule, u8)>,
    /// Those that bear on the plan. For one that its link lacks so far, what it would start with.
    pub sysctls: BTreeMap<Sysctl, String>,
    pub settings: BTreeMap<Setting, Value>,
    /// Only of the links that the plan may tune.
    pub nics: BTreeMap<LinkId, NicState>,
}

/// Routes that the kernel would flush together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteGroup {
    pub link: Option<LinkId>,
    pub ipv6: bool,
    pub source: Option<IpAddr>,
    pub protocol: u8,
}

impl RouteGroup {
    /// A multipath route is in one for each hop.
    pub fn of(route: &Route) -> impl Iterator<Item = Self> {
        let Route { key, source, protocol, .. } = route;
        let only = (!key.is_multipath()).then(|| key.link.clone());
        let links =
            only.into_iter().chain(route.nexthops.iter().map(|it| Some(it.hop.link.clone())));
        let ipv6 = key.destination.addr().is_ipv6();
        links.map(move |link| Self { link, ipv6, source: *source, protocol: *protocol })
    }
}

impl Snapshot {
    pub fn link(&self, id: &LinkId) -> Option<&Link> {
        self.links.iter().find(|link| link.id == *id)
    }

    pub fn link_named(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name() == name)
    }

    /// The ID of the link with this name, or the one that it will have once it is created.
    pub fn id_of(&self, name: &str) -> LinkId {
        self.link_named(name).map_or_else(|| LinkId::named(name), |link| link.id.clone())
    }

    /// The members of a bond or a VRF, or the ports of a bridge.
    pub fn members<'a>(&'a self, master: &'a LinkId) -> impl Iterator<Item = &'a Link> {
        self.links.iter().filter(move |link| link.master.as_ref() == Some(master))
    }

    pub fn name<'a>(&'a self, id: &'a LinkId) -> &'a str {
        self.link(id).map_or(id.label(), Link::name)
    }

    pub fn addresses_on<'a>(&'a self, id: &'a LinkId) -> impl Iterator<Item = &'a Address> {
        self.addresses.iter().filter(move |address| address.key.link == *id)
    }

    /// A CNI that routes without tunnels gives `cni0` the node's share of the pods' network. Its routes to the other
    /// nodes carry no protocol of their own, so only their destinations tell them apart.
    pub fn pod_network(&self) -> Option<IpNet> {
        /// How many bits shorter than one node's prefix that of the whole network usually is.
        const NODE_BITS: u8 = 8;
        let bridge = self.link_named("cni0")?;
        let own = self.addresses_on(&bridge.id).find(|it| !it.is_link_local())?.key.address;
        IpNet::new(own.addr(), own.prefix_len().checked_sub(NODE_BITS)?).ok()
    }

    /// For a message about a link that is not there.
    pub fn list_links(&self) -> String {
        let describe = |link: &Link| match link.permanent_mac() {
            Some(mac) => format!("{} ({mac})", link.name()),
            None => link.name().to_owned(),
        };
        self.links.iter().map(describe).join(", ")
    }

    pub fn facts(&self) -> Vec<LinkFacts> {
        self.links.iter().map(|link| link.facts.clone()).collect()
    }
}
