//! Addresses and routes. Each has a key that says which one it is, and attributes that can change.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::LinkId;

/// Who added a route, a rule or an address.
pub mod protocol {
    /// No tag. Also the later hops of an IPv6 multipath route, whose tags the kernel does not show.
    pub const UNKNOWN: u8 = 0;
    pub const BOOT: u8 = 3;
    pub const STATIC: u8 = 4;
    pub const DHCP: u8 = 16;
    /// Belay's own. Neither the kernel nor iproute2 gives this number to anyone.
    pub const BELAY: u8 = 177;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AddressKey {
    pub link: LinkId,
    /// The local address, with its prefix length.
    pub address: IpNet,
}

/// Holds enough to put back an address that another program added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub key: AddressKey,
    /// The metric of the connected route.
    pub metric: Option<u32>,
    pub protocol: u8,
    pub scope: u8,
    /// `IFA_F_*`.
    pub flags: u32,
    pub peer: Option<IpAddr>,
    pub broadcast: Option<Ipv4Addr>,
    /// Only when it is not the link's name.
    pub label: Option<String>,
    /// Seconds for which it stays valid and preferred; `None` for a permanent address.
    pub lifetime: Option<(u32, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteKey {
    pub table: u32,
    pub destination: IpNet,
    pub metric: u32,
    pub kind: RouteKind,
    /// `None` for a blackhole, also an IPv6 one, which the kernel shows on `lo`.
    pub link: Option<LinkId>,
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RouteKind {
    /// Also a route to a multicast group.
    Unicast,
    Blackhole,
    /// Says more than these fields can, such as a TOS or several IPv4 hops: never adopted or put back.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub key: RouteKey,
    pub source: Option<IpAddr>,
    pub mtu: Option<u32>,
    pub onlink: bool,
    pub protocol: u8,
}
