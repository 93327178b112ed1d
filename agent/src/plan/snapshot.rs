//! What the planner is told about the host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use belay_documents::model::{LinkFacts, Rule};

use crate::network::{Address, Link, LinkId, Route};
use crate::settings::{Setting, Value};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub links: Vec<Link>,
    pub addresses: Vec<Address>,
    /// The kernel may be too old to keep an address's protocol, so an address without one can still be Belay's.
    pub addresses_lack_tags: bool,
    /// Belay's own, and those of other programs' static routes that bear on the plan.
    pub routes: Vec<Route>,
    /// How many more routes there are of each kind. They are counted and not kept, since they may be a full BGP table.
    pub other_routes: BTreeMap<RouteGroup, usize>,
    pub rules: Vec<(Rule, u8)>,
    pub settings: BTreeMap<Setting, Value>,
}

/// Routes that the kernel would flush together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteGroup {
    pub link: Option<LinkId>,
    pub ipv6: bool,
    pub source: Option<IpAddr>,
    pub protocol: u8,
}

impl RouteGroup {
    pub fn of(route: &Route) -> Self {
        let ipv6 = route.key.destination.addr().is_ipv6();
        Self { link: route.key.link.clone(), ipv6, source: route.source, protocol: route.protocol }
    }
}

impl Snapshot {
    pub fn link(&self, id: &LinkId) -> Option<&Link> {
        self.links.iter().find(|link| link.id == *id)
    }

    pub fn link_named(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name() == name)
    }

    pub fn name<'a>(&'a self, id: &'a LinkId) -> &'a str {
        self.link(id).map_or(id.label(), Link::name)
    }

    pub fn addresses_on<'a>(&'a self, id: &'a LinkId) -> impl Iterator<Item = &'a Address> {
        self.addresses.iter().filter(move |address| address.key.link == *id)
    }

    pub fn facts(&self) -> Vec<LinkFacts> {
        self.links.iter().map(|link| link.facts.clone()).collect()
    }
}
