//! Routes, to and from netlink.

#[cfg(feature = "fuzzing")]
pub mod fuzz;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread;

use belay_documents::model::Family;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::errno::Errno;
use nix::libc;

use super::identity::Indexes;
use super::socket::Netlink;
use super::wire::{self, Attributes, INET, INET6, Request, field, u32_at, unreadable};
use super::{Kernel, KernelError};
use crate::network::{LinkId, Route, RouteKey, RouteKind, protocol};

pub const HEADER: usize = 12;
const HOP_HEADER: usize = 8;
/// Walking this many routes takes less time than starting threads.
const FEW: usize = 500;
const RTA_NH_ID: u16 = 30;
const RTAX_MTU: u16 = 2;
const RTNH_F_ONLINK: u8 = 4;
const RT_TABLE_LOCAL: u32 = libc::RT_TABLE_LOCAL as u32;

/// `struct rtmsg`.
#[derive(Clone, Copy, Default)]
pub struct Header {
    pub family: u8,
    pub destination_length: u8,
    pub source_length: u8,
    pub tos: u8,
    pub table: u8,
    pub protocol: u8,
    pub scope: u8,
    pub kind: u8,
    pub flags: u32,
}

impl Header {
    pub fn decode(message: &[u8]) -> Result<Self, KernelError> {
        let [family, destination_length, source_length, tos, table, protocol, scope, kind] =
            field(message, 0)?;
        let flags = u32_at(message, 8)?;
        Ok(Self {
            family,
            destination_length,
            source_length,
            tos,
            table,
            protocol,
            scope,
            kind,
            flags,
        })
    }

    pub fn request(self, kind: u16, flags: u16) -> Request {
        let header = [
            [self.family, self.destination_length, self.source_length, self.tos],
            [self.table, self.protocol, self.scope, self.kind],
            self.flags.to_ne_bytes(),
        ];
        Request::new(kind, flags, header.as_flattened())
    }
}

impl Kernel {
    /// The routes of both families and all tables that `keep` wants; the others cost no memory.
    ///
    /// A multipath route gives one `Route` for each hop. The kernel knows an IPv6 one by the protocol
    /// of its first hop, so `protocol` finds all of its hops or none.
    pub fn routes(
        &mut self,
        protocol: Option<u8>,
        link: Option<&LinkId>,
        mut keep: impl FnMut(&Route) -> bool,
    ) -> Result<Vec<Route>, KernelError> {
        let mut routes = self.routes_of(Family::Ipv4, protocol, link, &mut keep)?;
        routes.append(&mut self.routes_of(Family::Ipv6, protocol, link, keep)?);
        Ok(routes)
    }

    /// Like [`Kernel::routes`], without walking the other family's tables.
    pub fn routes_of(
        &mut self,
        family: Family,
        protocol: Option<u8>,
        link: Option<&LinkId>,
        keep: impl FnMut(&Route) -> bool,
    ) -> Result<Vec<Route>, KernelError> {
        dump(&mut self.netlink, &self.indexes, family, protocol, link, keep)
    }

    /// The kernel filters by one protocol at a time, and walks its whole table for each. So on a large table the walks
    /// run side by side.
    pub fn routes_by(
        &mut self,
        family: Family,
        protocols: &[u8],
        mut keep: impl FnMut(&Route) -> bool + Send,
    ) -> Result<Vec<Route>, KernelError> {
        let all = Header { family: wire::family_number(family), ..Header::default() };
        if !Netlink::open(NETLINK_ROUTE)?
            .dumps_more_than(FEW, &all.request(libc::RTM_GETROUTE, 0))?
        {
            let walk = |&protocol| self.routes_of(family, Some(protocol), None, &mut keep);
            return Ok(protocols.iter().map(walk).collect::<Result<Vec<_>, _>>()?.concat());
        }
        let (indexes, keep) = (&self.indexes, &Mutex::new(keep));
        let walk = |protocol| {
            let keep = |route: &Route| keep.lock().is_ok_and(|mut keep| keep(route));
            dump(&mut Netlink::open(NETLINK_ROUTE)?, indexes, family, Some(protocol), None, keep)
        };
        thread::scope(|scope| {
            let start =
                |&protocol| thread::Builder::new().spawn_scoped(scope, move || walk(protocol));
            let mut routes = Vec::new();
            for walk in protocols.iter().map(start).collect::<Vec<_>>() {
                routes.extend(walk?.join().unwrap_or_else(|why| resume_unwind(why))?);
            }
            Ok(routes)
        })
    }
}

fn dump(
    netlink: &mut Netlink,
    indexes: &Indexes,
    family: Family,
    protocol: Option<u8>,
    link: Option<&LinkId>,
    mut keep: impl FnMut(&Route) -> bool,
) -> Result<Vec<Route>, KernelError> {
    let Ok(index) = link.map(|link| indexes.index(link)).transpose() else {
        return Ok(Vec::new());
    };
    let family = wire::family_number(family);
    let filter = Header { family, protocol: protocol.unwrap_or(0), ..Header::default() };
    let request =
        filter.request(libc::RTM_GETROUTE, 0).optional(libc::RTA_OIF, index, Request::u32);
    let dump = netlink.dump(&request, |message, kept| {
        let header = Header::decode(message)?;
        // A kernel without IPv6 answers for every family, and an old one does not filter.
        if header.family != family || protocol.is_some_and(|only| only != header.protocol) {
            return Ok(());
        }
        decode(header, message, indexes, |route| {
            if (link.is_none() || route.key.link.as_ref() == link) && keep(&route) {
                kept.push(route);
            }
        })
    });
    match dump {
        Err(error) if error.is_any_of(&[Errno::ENODEV, Errno::EAFNOSUPPORT]) => Ok(Vec::new()),
        dump => dump,
    }
}

struct Hop<'a> {
    index: u32,
    flags: u8,
    weighted: bool,
    attributes: Attributes<'a>,
}

fn decode(
    header: Header,
    message: &[u8],
    indexes: &Indexes,
    mut emit: impl FnMut(Route),
) -> Result<(), KernelError> {
    let attributes = Attributes::after(message, HEADER)?;
    let table = attributes.u32(libc::RTA_TABLE)?.unwrap_or(header.table.into());
    let kernels_own = table == RT_TABLE_LOCAL && header.protocol == libc::RTPROT_KERNEL;
    if kernels_own || header.flags & libc::RTM_F_CLONED != 0 {
        return Ok(());
    }
    let destination = attributes.ip(libc::RTA_DST)?.unwrap_or(unspecified(header.family));
    let mut route = Route {
        key: RouteKey {
            table,
            destination: wire::prefix(destination, header.destination_length)?,
            metric: attributes.u32(libc::RTA_PRIORITY)?.unwrap_or_default(),
            kind: kind(header, attributes)?,
            link: None,
            gateway: None,
        },
        source: attributes.ip(libc::RTA_PREFSRC)?,
        mtu: attributes.nested(libc::RTA_METRICS)?.u32(RTAX_MTU)?,
        onlink: false,
        protocol: header.protocol,
        tuning: tuning(attributes)?,
        ahead: false,
    };
    let Some(mut hops) = attributes.get(libc::RTA_MULTIPATH) else {
        let index = attributes.u32(libc::RTA_OIF)?.filter(|_| header.kind != libc::RTN_BLACKHOLE);
        let flags = header.flags as u8;
        let hop = Hop { index: index.unwrap_or(0), flags, weighted: false, attributes };
        through(route, &hop, indexes)?.map(emit);
        return Ok(());
    };
    while !hops.is_empty() {
        through(route.clone(), &take_hop(&mut hops)?, indexes)?.map(&mut emit);
        if header.family == INET6 {
            route.protocol = protocol::UNKNOWN;
        }
    }
    Ok(())
}

fn unspecified(family: u8) -> IpAddr {
    if family == INET { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

fn kind(header: Header, attributes: Attributes<'_>) -> Result<RouteKind, KernelError> {
    let expires = attributes.get(libc::RTA_CACHEINFO).map(|info| u32_at(info, 8)).transpose()?;
    let says_more = header.tos != 0
        || header.source_length != 0
        || expires.is_some_and(|time| time != 0)
        || { attributes }.any(|(kind, _)| match kind {
            RTA_NH_ID => true,
            libc::RTA_MULTIPATH => header.family == INET,
            _ => false,
        });
    Ok(match header.kind {
        libc::RTN_UNICAST | libc::RTN_MULTICAST if !says_more => RouteKind::Unicast,
        libc::RTN_BLACKHOLE if !says_more => RouteKind::Blackhole,
        _ => RouteKind::Other,
    })
}

fn tuning(attributes: Attributes<'_>) -> Result<Vec<(u16, Vec<u8>)>, KernelError> {
    let more_than_an_mtu =
        attributes.nested(libc::RTA_METRICS)?.any(|(metric, _)| metric != RTAX_MTU);
    let tuning = attributes.filter(|&(kind, value)| match kind {
        libc::RTA_METRICS => more_than_an_mtu,
        libc::RTA_FLOW => true,
        libc::RTA_PREF => value != [0],
        _ => false,
    });
    Ok(tuning.map(|(kind, value)| (kind, value.to_vec())).collect())
}

fn take_hop<'a>(hops: &mut &'a [u8]) -> Result<Hop<'a>, KernelError> {
    let [low, high, flags, extra_weight] = field(hops, 0)?;
    let hop = wire::take_record(hops, u16::from_ne_bytes([low, high]).into(), HOP_HEADER)
        .ok_or_else(|| unreadable("a route's hop is cut short"))?;
    let attributes = Attributes::after(hop, HOP_HEADER)?;
    Ok(Hop { index: u32_at(hop, 4)?, flags, weighted: extra_weight != 0, attributes })
}

/// `None` when the hop's link has appeared since the links were read.
fn through(
    mut route: Route,
    hop: &Hop<'_>,
    indexes: &Indexes,
) -> Result<Option<Route>, KernelError> {
    route.key.link = indexes.id(hop.index);
    route.key.gateway = gateway(hop.attributes)?;
    route.onlink = hop.flags & RTNH_F_ONLINK != 0;
    if hop.weighted || hop.attributes.get(libc::RTA_ENCAP).is_some() {
        route.key.kind = RouteKind::Other;
    }
    Ok((hop.index == 0 || route.key.link.is_some()).then_some(route))
}

pub fn gateway(attributes: Attributes<'_>) -> Result<Option<IpAddr>, KernelError> {
    match attributes.get(libc::RTA_VIA) {
        Some(via) => wire::ip(via.get(2..).unwrap_or_default()).map(Some),
        None => attributes.ip(libc::RTA_GATEWAY),
    }
}

pub fn add(route: &Route, indexes: &Indexes) -> Result<Request, KernelError> {
    let flags = (libc::NLM_F_CREATE | if route.ahead { 0 } else { libc::NLM_F_APPEND }) as u16;
    let request = header(route).request(libc::RTM_NEWROUTE, flags);
    // Of two attributes of a kind the kernel takes the last, so these metrics stand in for the plain MTU.
    let tuned =
        route.tuning.iter().fold(describe(request, route, indexes)?, |request, (kind, value)| {
            request.bytes(*kind, value)
        });
    Ok(tuned.tolerating(&[Errno::EEXIST]))
}

pub fn delete(route: &Route, indexes: &Indexes) -> Result<Request, KernelError> {
    let mut header = header(route);
    // Another program may have chosen these otherwise. In our own routes the scope is what tells
    // "no gateway" from "any gateway".
    if route.protocol != protocol::BELAY {
        header.scope = libc::RT_SCOPE_NOWHERE;
        if route.key.kind != RouteKind::Blackhole {
            header.kind = libc::RTN_UNSPEC;
        }
    }
    let mut request = describe(header.request(libc::RTM_DELROUTE, 0), route, indexes)?;
    // Without a gateway IPv6 takes the first route that fits, and all its sibling hops with it.
    if header.family == INET6 && route.key.gateway.is_none() {
        request = request.ip(libc::RTA_GATEWAY, unspecified(INET6));
    }
    Ok(request.tolerating(&[Errno::ESRCH, Errno::ENODEV]))
}

fn header(route: &Route) -> Header {
    let destination = route.key.destination.addr();
    let kind = match route.key.kind {
        RouteKind::Blackhole => libc::RTN_BLACKHOLE,
        _ if destination.is_multicast() => libc::RTN_MULTICAST,
        _ => libc::RTN_UNICAST,
    };
    let scope = match route.key.gateway {
        None if kind == libc::RTN_BLACKHOLE => libc::RT_SCOPE_UNIVERSE,
        None if destination.is_loopback() => libc::RT_SCOPE_HOST,
        None => libc::RT_SCOPE_LINK,
        Some(_) => libc::RT_SCOPE_UNIVERSE,
    };
    Header {
        family: wire::family_of(destination),
        destination_length: route.key.destination.prefix_len(),
        protocol: route.protocol,
        scope,
        kind,
        flags: if route.onlink { RTNH_F_ONLINK.into() } else { 0 },
        ..Header::default()
    }
}

fn describe(request: Request, route: &Route, indexes: &Indexes) -> Result<Request, KernelError> {
    let key = &route.key;
    let index = key.link.as_ref().map(|link| indexes.index(link)).transpose()?;
    let request = request
        .u32(libc::RTA_TABLE, key.table)
        .ip(libc::RTA_DST, key.destination.addr())
        .u32(libc::RTA_PRIORITY, key.metric)
        .optional(libc::RTA_OIF, index, Request::u32)
        .optional(libc::RTA_PREFSRC, route.source, Request::ip)
        .optional(libc::RTA_METRICS, route.mtu, |request, kind, mtu| {
            request.nested(kind, |metrics| metrics.u32(RTAX_MTU, mtu))
        });
    Ok(match key.gateway {
        Some(IpAddr::V6(gateway)) if key.destination.addr().is_ipv4() => {
            let via = [&u16::from(INET6).to_ne_bytes()[..], &gateway.octets()].concat();
            request.bytes(libc::RTA_VIA, &via)
        }
        gateway => request.optional(libc::RTA_GATEWAY, gateway, Request::ip),
    })
}
