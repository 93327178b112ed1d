//! Addresses, to and from netlink.

#[cfg(feature = "fuzzing")]
pub mod fuzz;

use netlink_packet_core::{NLM_F_REPLACE, Parseable};
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressHeader, AddressMessage, CacheInfo,
};
use nix::errno::Errno;
use nix::libc;

use super::identity::Indexes;
use super::message::{self, CREATE_NEW, Request, attributes_after, unreadable};
use super::{Kernel, KernelError};
use crate::model::{Address, AddressKey, protocol};

const FOREVER: u32 = u32::MAX;
/// The rest, such as secondary and tentative, are the kernel's to set.
const SETTABLE_FLAGS: AddressFlags = AddressFlags::Nodad
    .union(AddressFlags::Homeaddress)
    .union(AddressFlags::Managetempaddr)
    .union(AddressFlags::Noprefixroute)
    .union(AddressFlags::Mcautojoin);

impl Kernel {
    /// In the kernel's order, in which a primary address comes before its secondaries.
    pub fn addresses(&mut self) -> Result<Vec<Address>, KernelError> {
        self.addresses_at(None)
    }

    /// Those of the link with this index, or of all links.
    pub fn addresses_at(&mut self, index: Option<u32>) -> Result<Vec<Address>, KernelError> {
        let mut filter = AddressMessage::default();
        filter.header.index = index.unwrap_or(0);
        self.netlink.dump(&Request::new(libc::RTM_GETADDR, 0, &filter), |message, kept| {
            // An old kernel does not filter.
            if index.is_none() || index == Some(AddressHeader::parse(message)?.index) {
                kept.extend(decode(message, &self.indexes)?);
            }
            Ok(())
        })
    }

    /// The requests that put an address behind the others of its link. The kernel can only remove it and add it again.
    pub(super) fn demote_address(&mut self, key: &AddressKey) -> Result<Vec<Request>, KernelError> {
        // A VIP may have left since the plan was made, and must not come back.
        let all = self.addresses()?;
        let Some(address) = all.iter().find(|it| it.key == *key) else { return Ok(Vec::new()) };
        add_anew(std::slice::from_ref(address), &all, &self.indexes)
    }

    /// IPv6 makes a missing route at any update of its address. IPv4 does at a change of the metric, and only if the
    /// address still has its `local` route, which a stand-in brings back.
    pub(super) fn restore_connected_route(
        &mut self,
        address: &Address,
    ) -> Result<Vec<Request>, KernelError> {
        if address.key.address.addr().is_ipv6() {
            return Ok(vec![update(address, &self.indexes)?]);
        }
        let stand_in = stand_ins(std::slice::from_ref(address), &self.addresses()?)?;
        let detour = Address { metric: Some(address.metric.unwrap_or(0) ^ 1), ..address.clone() };
        (stand_in.iter().map(|it| add(it, &self.indexes)))
            .chain([&detour, address].map(|it| update(it, &self.indexes)))
            .chain(stand_in.iter().map(|it| delete(it, &self.indexes)))
            .collect()
    }
}

/// The requests that remove some of `all` the host's IPv4 addresses, and add them again in this order.
///
/// They must go in one send, which the kernel works through even if this process is killed. Meanwhile a stand-in with
/// another prefix length keeps each address on the host, and with it the routes that have it as their source.
pub fn add_anew(
    addresses: &[Address],
    all: &[Address],
    indexes: &Indexes,
) -> Result<Vec<Request>, KernelError> {
    let stand_ins = stand_ins(addresses, all)?;
    (stand_ins.iter().map(|it| add(it, indexes)))
        .chain(addresses.iter().rev().map(|it| delete(it, indexes)))
        .chain(addresses.iter().map(|it| add(it, indexes)))
        .chain(stand_ins.iter().map(|it| delete(it, indexes)))
        .collect()
}

/// For each of `addresses` that the host has only once, the same address with another prefix length.
fn stand_ins(addresses: &[Address], all: &[Address]) -> Result<Vec<Address>, KernelError> {
    let mut stand_ins = Vec::new();
    for Address { key, .. } in addresses {
        let ip = key.address.addr();
        if !all.iter().any(|it| it.key != *key && it.key.address.addr() == ip) {
            let length = if key.address.prefix_len() == 32 { 31 } else { 32 };
            stand_ins.push(Address {
                flags: AddressFlags::Noprefixroute.bits(),
                scope: libc::RT_SCOPE_HOST,
                ..Address::new(key.link.clone(), message::prefix(ip, length)?, None)
            });
        }
    }
    Ok(stand_ins)
}

/// `None` for an address that is not IP, or whose link has appeared since the links were read.
fn decode(message: &[u8], indexes: &Indexes) -> Result<Option<Address>, KernelError> {
    let header = AddressHeader::parse(message)?;
    let (Some(_), Some(link)) = (message::ip_family(header.family), indexes.id(header.index))
    else {
        return Ok(None);
    };
    let (mut local, mut remote, mut broadcast) = (None, None, None);
    let (mut metric, mut label, mut lifetime) = (None, None, None);
    let (mut protocol, mut flags) = (protocol::UNKNOWN, header.flags.bits().into());
    for attribute in attributes_after(&header, message) {
        let attribute = attribute?;
        if attribute.kind() == libc::IFA_LABEL {
            label = Some(message::text(attribute.value()));
            continue;
        }
        match AddressAttribute::parse(&attribute)? {
            AddressAttribute::Local(ip) => local = Some(ip),
            AddressAttribute::Address(ip) => remote = Some(ip),
            AddressAttribute::Broadcast(ip) => broadcast = Some(ip),
            AddressAttribute::RoutePriority(value) => metric = Some(value),
            AddressAttribute::Protocol(value) => protocol = value.into(),
            AddressAttribute::Flags(value) => flags = value.bits(),
            AddressAttribute::CacheInfo(it) => lifetime = Some((it.ifa_valid, it.ifa_preferred)),
            _ => {}
        }
    }
    let local = local.or(remote).ok_or_else(|| unreadable("an address has no value"))?;
    Ok(Some(Address {
        key: AddressKey { link, address: message::prefix(local, header.prefix_len)? },
        metric: metric.filter(|&metric| metric != 0),
        protocol,
        scope: header.scope.into(),
        flags,
        peer: remote.filter(|&remote| remote != local),
        broadcast,
        label: label.filter(|label| Some(label.as_str()) != indexes.name(header.index)),
        lifetime: lifetime.filter(|&(valid, _)| valid != FOREVER),
    }))
}

/// Leaves an address that is already there as it is, with its owner's protocol.
pub fn add(address: &Address, indexes: &Indexes) -> Result<Request, KernelError> {
    let request = Request::new(libc::RTM_NEWADDR, CREATE_NEW, &describe(address, indexes)?);
    Ok(request.tolerating(&[Errno::EEXIST]))
}

pub fn update(address: &Address, indexes: &Indexes) -> Result<Request, KernelError> {
    Ok(Request::new(libc::RTM_NEWADDR, NLM_F_REPLACE, &describe(address, indexes)?))
}

pub fn delete(address: &Address, indexes: &Indexes) -> Result<Request, KernelError> {
    // ENXIO: the link has lost IPv6 altogether.
    let gone = &[Errno::EADDRNOTAVAIL, Errno::ENODEV, Errno::ENXIO];
    Ok(Request::new(libc::RTM_DELADDR, 0, &identify(address, indexes)?).tolerating(gone))
}

/// Says which address is meant. rtnetlink's builder cannot: it knows no peer, and always adds a broadcast address.
fn identify(address: &Address, indexes: &Indexes) -> Result<AddressMessage, KernelError> {
    let local = address.key.address.addr();
    let mut message = AddressMessage::default();
    message.header = AddressHeader {
        family: message::family_of(local),
        prefix_len: address.key.address.prefix_len(),
        scope: address.scope.into(),
        index: indexes.index(&address.key.link)?,
        ..AddressHeader::default()
    };
    message.attributes = vec![
        AddressAttribute::Local(local),
        AddressAttribute::Address(address.peer.unwrap_or(local)),
    ];
    Ok(message)
}

fn describe(address: &Address, indexes: &Indexes) -> Result<AddressMessage, KernelError> {
    let flags = AddressFlags::from_bits_retain(address.flags);
    let deprecated = flags.contains(AddressFlags::Deprecated);
    let lifetime = address.lifetime.or(deprecated.then_some((FOREVER, 0)));
    let attributes = [
        Some(AddressAttribute::Flags(flags & SETTABLE_FLAGS)),
        Some(AddressAttribute::Protocol(address.protocol.into())),
        address.metric.map(AddressAttribute::RoutePriority),
        address.broadcast.map(AddressAttribute::Broadcast),
        address.label.clone().map(AddressAttribute::Label),
        lifetime.map(|(valid, preferred)| {
            let mut times = CacheInfo::default();
            // The kernel shows 0 in an address's last second, but does not take it.
            (times.ifa_valid, times.ifa_preferred) = (valid.max(1), preferred.min(valid));
            AddressAttribute::CacheInfo(times)
        }),
    ];
    let mut message = identify(address, indexes)?;
    message.attributes.extend(attributes.into_iter().flatten());
    Ok(message)
}
