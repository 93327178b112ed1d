//! Addresses and routes. Each has a key that says which one it is, and attributes that can change.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::LinkId;

/// Who added a route, a rule or an address.
pub mod protocol {
    /// No tag. Also the later hops of an IPv6 multipath route, whose tags the kernel does not show.
    pub const UNKNOWN: u8 = 0;
    pub const KERNEL: u8 = 2;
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
    /// Netlink attributes that no document can set, such as `initcwnd`. They are kept to put the route back whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tuning: Vec<(u16, Vec<u8>)>,
    /// Add it ahead of IPv4 routes with the same destination and metric, and not behind them.
    #[serde(skip)]
    pub ahead: bool,
}

const IFA_F_NODAD: u32 = 0x02;
const IFA_F_NOPREFIXROUTE: u32 = 0x200;
const SCOPE_LINK: u8 = 253;
const SCOPE_HOST: u8 = 254;

impl Address {
    /// A permanent address of Belay's own.
    pub fn new(link: LinkId, address: IpNet, metric: Option<u32>) -> Self {
        let (broadcast, flags) = match address {
            IpNet::V4(subnet) => ((subnet.prefix_len() < 31).then(|| subnet.broadcast()), 0),
            // Belay probes for a duplicate itself. The kernel's check would keep the address unusable for a second.
            IpNet::V6(_) => (None, IFA_F_NODAD),
        };
        let scope = match address.addr() {
            ip if ip.is_loopback() => SCOPE_HOST,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => SCOPE_LINK,
            _ => 0,
        };
        let key = AddressKey { link, address };
        Self {
            key,
            metric,
            protocol: protocol::BELAY,
            scope,
            flags,
            peer: None,
            broadcast,
            label: None,
            lifetime: None,
        }
    }

    pub fn is_link_local(&self) -> bool {
        match self.key.address.addr() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }

    /// Made by the kernel, which makes it again: an IPv6 link-local, loopback or SLAAC address.
    pub fn is_automatic(&self) -> bool {
        let IpNet::V6(subnet) = self.key.address else { return false };
        self.is_link_local()
            || subnet.addr().is_loopback()
            || self.lifetime.is_some() && subnet.prefix_len() == 64
    }

    pub fn has_connected_route(&self) -> bool {
        self.flags & IFA_F_NOPREFIXROUTE == 0
    }
}

impl Route {
    /// A route of Belay's own.
    pub fn new(key: RouteKey, source: Option<IpAddr>, mtu: Option<u32>) -> Self {
        Self {
            key,
            source,
            mtu,
            onlink: false,
            protocol: protocol::BELAY,
            tuning: Vec::new(),
            ahead: false,
        }
    }

    pub fn same_attributes(&self, other: &Self) -> bool {
        self.source == other.source && self.mtu == other.mtu
    }
}
