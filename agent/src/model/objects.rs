//! Addresses and routes. Each has a key that says which one it is, and attributes that can change.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Not;
use std::sync::Arc;

use belay_documents::Mac;
use belay_documents::model::Family;
use ipnet::IpNet;
use nix::libc::{
    IFA_F_MANAGETEMPADDR, IFA_F_NODAD, IFA_F_NOPREFIXROUTE, IFA_F_SECONDARY, IFA_F_STABLE_PRIVACY,
    IFA_F_TEMPORARY, RT_SCOPE_HOST, RT_SCOPE_LINK,
};
use serde::{Deserialize, Serialize};

use super::{LinkId, Nexthop, NexthopState};

/// Who added a route, a rule or an address.
pub mod protocol {
    /// No tag. Also the later hops of an IPv6 multipath route, whose tags the kernel does not show.
    pub const UNKNOWN: u8 = 0;
    pub const KERNEL: u8 = 2;
    pub const BOOT: u8 = 3;
    pub const STATIC: u8 = 4;
    /// From a router advertisement.
    pub const RA: u8 = 9;
    pub const DHCP: u8 = 16;
    /// Belay's own. Neither the kernel nor iproute2 gives this number to anyone.
    pub const BELAY: u8 = 177;

    /// See [`Route::is_static`](super::Route::is_static).
    pub const OF_STATIC_ROUTES: [u8; 4] = [KERNEL, BOOT, STATIC, DHCP];
    /// Those of the host's own routes. A routing daemon's are left out, since they may be a full table.
    pub const OF_OWN_ROUTES: [u8; 6] = [KERNEL, BOOT, STATIC, DHCP, BELAY, RA];

    /// Whether an object that shows as `seen` can be one that was added with `protocol`.
    pub fn may_be(seen: u8, protocol: u8) -> bool {
        seen == protocol || seen == UNKNOWN
    }

    /// Whether routes with this protocol are put back by whoever added them: router advertisements,
    /// zebra, BIRD, keepalived, Babel, Open/R, and the protocols of FRR.
    pub fn is_a_daemons(protocol: u8) -> bool {
        matches!(protocol, 9 | 11 | 12 | 18 | 42 | 99 | 186..=198)
    }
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
    /// `None` for a blackhole, also an IPv6 one, which the kernel shows on `lo`, and for a
    /// [`RouteKind::Multipath`]. [`Self::hops`] serves every kind.
    pub link: Option<LinkId>,
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RouteKind {
    /// Also a route to a multicast group.
    Unicast,
    Blackhole,
    /// An IPv4 route with several hops, which the kernel adds and removes only as a whole. It takes
    /// those of an IPv6 route singly, so each of them is a `Unicast` route of its own.
    Multipath(Arc<BTreeSet<Nexthop>>),
    /// Says more than these fields can, such as a TOS or a tunnel: never adopted or put back.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub key: RouteKey,
    pub source: Option<IpAddr>,
    pub mtu: Option<u32>,
    pub onlink: bool,
    pub protocol: u8,
    /// Of one hop of an IPv6 route. The kernel shows it only while there are other hops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
    /// Of a [`RouteKind::Multipath`], in the kernel's order. Set them with [`Self::through`].
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub nexthops: Box<[NexthopState]>,
    /// Netlink attributes that no document can set, such as `initcwnd`. They are kept to put the route back whole.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub tuning: Box<[(u16, Vec<u8>)]>,
    /// Add it ahead of IPv4 routes with the same destination and metric, and not behind them.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub ahead: bool,
}

impl Address {
    /// A permanent address of Belay's own.
    pub fn new(link: LinkId, address: IpNet, metric: Option<u32>) -> Self {
        let (broadcast, flags) = match address {
            IpNet::V4(subnet) => ((subnet.prefix_len() < 31).then(|| subnet.broadcast()), 0),
            // Belay probes for a duplicate itself. The kernel's check would keep the address unusable for a second.
            IpNet::V6(_) => (None, IFA_F_NODAD),
        };
        let scope = match address.addr() {
            ip if ip.is_loopback() => RT_SCOPE_HOST,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => RT_SCOPE_LINK,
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

    /// The kernel gives one to every link that is up.
    pub fn is_ipv6_link_local(&self) -> bool {
        self.key.address.addr().is_ipv6() && self.is_link_local()
    }

    /// Made by the kernel, which makes it again: an IPv6 link-local, loopback or SLAAC address.
    pub fn is_automatic(&self) -> bool {
        let IpNet::V6(subnet) = self.key.address else { return false };
        // A router may advertise a prefix for ever. A manager's address in it then has only these flags to tell it by.
        const OF_A_MANAGERS_SLAAC: u32 = IFA_F_MANAGETEMPADDR | IFA_F_NOPREFIXROUTE;
        let is_advertised =
            self.lifetime.is_some() || self.flags & OF_A_MANAGERS_SLAAC == OF_A_MANAGERS_SLAAC;
        self.is_link_local()
            || subnet.addr().is_loopback()
            || is_advertised && subnet.prefix_len() == 64
    }

    /// Another DHCP client's. Belay's own leases are permanent in the kernel.
    pub fn is_leased(&self) -> bool {
        self.lifetime.is_some() && !self.is_automatic()
    }

    /// For a SLAAC address that a manager has made from a secret, the one that the kernel makes from `mac` in its place.
    pub fn kernels_substitute(&self, mac: Mac) -> Option<Ipv6Addr> {
        let IpAddr::V6(own) = self.key.address.addr() else { return None };
        let is_a_managers = self.is_automatic()
            && !self.is_link_local()
            && !own.is_loopback()
            && self.flags & (IFA_F_STABLE_PRIVACY | IFA_F_TEMPORARY) == 0;
        let (mut octets, [a, b, c, d, e, f]) = (own.octets(), mac.0);
        octets[8..].copy_from_slice(&[a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        Some(octets.into()).filter(|it| is_a_managers && *it != own)
    }

    /// Whether another address of its subnet was ahead of it when it was read. For IPv4 only.
    pub fn is_secondary(&self) -> bool {
        self.flags & IFA_F_SECONDARY != 0
    }

    /// A link-local address such as a router's `fe80::1`. The kernel's own are made from the MAC or from a secret.
    pub fn is_handmade_link_local(&self) -> bool {
        let IpAddr::V6(ip) = self.key.address.addr() else { return false };
        ip.is_unicast_link_local()
            && self.protocol == protocol::UNKNOWN
            && self.flags & IFA_F_STABLE_PRIVACY == 0
            && ip.octets()[11..13] != [0xff, 0xfe]
    }

    pub fn has_connected_route(&self) -> bool {
        self.flags & IFA_F_NOPREFIXROUTE == 0
    }
}

impl RouteKey {
    pub fn family(&self) -> Family {
        Family::of(self.destination.addr())
    }

    /// The link and gateway of each way that the route sends packets.
    pub fn hops(&self) -> impl Iterator<Item = (&LinkId, Option<IpAddr>)> {
        let several = if let RouteKind::Multipath(hops) = &self.kind { Some(hops) } else { None };
        let several = several.into_iter().flat_map(|hops| hops.iter());
        let only = self.link.iter().map(|link| (link, self.gateway));
        only.chain(several.map(|hop| (&hop.link, hop.gateway)))
    }

    /// Routes that have this in common compete for the same traffic.
    pub fn place(&self) -> (u32, IpNet, u32) {
        (self.table, self.destination, self.metric)
    }

    pub fn uses(&self, link: &LinkId) -> bool {
        self.hops().any(|(other, _)| other == link)
    }

    pub fn is_multipath(&self) -> bool {
        matches!(self.kind, RouteKind::Multipath(_))
    }

    /// Whether the kernel joins this route to others with the same destination and metric.
    pub fn has_weight(&self) -> bool {
        self.destination.addr().is_ipv6() && self.gateway.is_some()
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
            weight: None,
            nexthops: Box::default(),
            tuning: Box::default(),
            ahead: false,
        }
    }

    /// As [`RouteKey::hops`], in the kernel's order.
    pub fn hops_in_order(&self) -> impl Iterator<Item = (&LinkId, Option<IpAddr>)> {
        let only = self.key.link.iter().map(|link| (link, self.key.gateway));
        only.chain(self.nexthops.iter().map(|it| (&it.hop.link, it.hop.gateway)))
    }

    /// This IPv4 route with other hops; `None` if there are none.
    pub fn through(&self, hops: impl IntoIterator<Item = NexthopState>) -> Option<Self> {
        let mut route = Self { nexthops: hops.into_iter().collect(), ..self.clone() };
        let key = &mut route.key;
        (key.kind, key.link, key.gateway, route.onlink) = if route.nexthops.len() > 1 {
            let hops = route.nexthops.iter().map(|it| it.hop.clone()).collect();
            (RouteKind::Multipath(Arc::new(hops)), None, None, false)
        } else {
            let NexthopState { hop, onlink, .. } =
                std::mem::take(&mut route.nexthops).into_vec().pop()?;
            (RouteKind::Unicast, Some(hop.link), hop.gateway, onlink)
        };
        Some(route)
    }

    /// Whether the kernel has made it for an address or a link. Those have no gateway, which tells them from the
    /// routes that ifupdown2 adds under the kernel's protocol.
    pub fn is_automatic(&self) -> bool {
        let has_gateway = self.key.hops().any(|(_, gateway)| gateway.is_some());
        self.protocol == protocol::KERNEL && (!has_gateway || self.key.kind == RouteKind::Other)
    }

    /// Whether no daemon watches over it: it can be adopted, and only an undo would put it back.
    pub fn is_static(&self) -> bool {
        protocol::OF_STATIC_ROUTES.contains(&self.protocol) && !self.is_automatic()
    }

    /// A weight that is not known counts as the same.
    pub fn same_attributes(&self, other: &Self) -> bool {
        self.source == other.source
            && self.mtu == other.mtu
            && self.weight.zip(other.weight).is_none_or(|(one, other)| one == other)
    }
}
