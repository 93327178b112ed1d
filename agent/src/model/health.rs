//! How well the network works, as a trial measures it before and after a change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{LinkId, ManagementPath, Route, Snapshot};

/// What worked before a change's first write.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Baseline {
    pub links: BTreeMap<LinkId, LinkHealth>,
    pub gateways: Vec<Gateway>,
    /// `None` if the controller was not reached.
    pub controller: Option<Reach>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkHealth {
    pub carrier: bool,
    /// A bond's members or a bridge's ports.
    pub members: usize,
    /// The members of a bond that can carry traffic.
    pub aggregated: usize,
}

/// A route's gateway, and whether it answered ARP or neighbour discovery.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gateway {
    pub table: u32,
    pub destination: IpNet,
    pub metric: u32,
    pub link: LinkId,
    pub address: IpAddr,
    pub answered: bool,
}

/// What is wrong with the way to a controller that has answered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reach {
    /// The link on which full-size packets were lost, with its MTU.
    pub black_hole: Option<(String, u32)>,
    /// What the call relied on that a boot would not have.
    pub leftover: Option<String>,
}

/// What works with the change in place.
pub struct Reading {
    /// Links and addresses.
    pub host: Snapshot,
    /// The declared gateways that answer.
    pub answering: BTreeSet<Adjacency>,
    /// `None` if the controller was not called.
    pub controller: Option<Result<Reach, String>>,
}

/// A gateway or a peer that is reached directly on a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Adjacency {
    pub link: LinkId,
    pub address: IpAddr,
}

impl Adjacency {
    /// One for each of the route's gateways.
    pub fn of(route: &Route) -> impl Iterator<Item = Self> {
        let hops = route.key.hops();
        hops.filter_map(|(link, gateway)| Some(Self { link: link.clone(), address: gateway? }))
    }

    pub fn on(path: &ManagementPath) -> Self {
        Self { link: path.link.clone(), address: path.gateway.unwrap_or(path.peer) }
    }
}

/// The path that the kernel takes to a peer, and the route that it comes from.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub path: ManagementPath,
    pub table: u32,
    pub prefix_len: u8,
    pub protocol: u8,
}
