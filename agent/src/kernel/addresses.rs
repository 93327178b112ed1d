//! Addresses, to and from netlink.

#[cfg(feature = "fuzzing")]
pub mod fuzz;

use std::net::Ipv4Addr;

use nix::errno::Errno;
use nix::libc;

use super::identity::Indexes;
use super::wire::{self, Attributes, Request, field, u32_at, unreadable};
use super::{Kernel, KernelError};
use crate::network::{Address, AddressKey};

const HEADER: usize = 8;
const IFA_RT_PRIORITY: u16 = 9;
const IFA_PROTO: u16 = 11;
const FOREVER: u32 = u32::MAX;
/// The rest, such as secondary and tentative, are the kernel's to set.
const SETTABLE_FLAGS: u32 = libc::IFA_F_NODAD
    | libc::IFA_F_HOMEADDRESS
    | libc::IFA_F_MANAGETEMPADDR
    | libc::IFA_F_NOPREFIXROUTE
    | libc::IFA_F_MCAUTOJOIN;

impl Kernel {
    /// In the kernel's order, in which a primary address comes before its secondaries.
    pub fn addresses(&mut self) -> Result<Vec<Address>, KernelError> {
        self.netlink.dump(&Request::new(libc::RTM_GETADDR, 0, &[0; HEADER]), |message, all| {
            all.extend(decode(message, &self.indexes)?);
            Ok(())
        })
    }
}

fn decode(message: &[u8], indexes: &Indexes) -> Result<Option<Address>, KernelError> {
    let [family, prefix_length, old_flags, scope] = field(message, 0)?;
    let index = u32_at(message, 4)?;
    let (Some(_), Some(link)) = (wire::ip_family(family), indexes.id(index)) else {
        return Ok(None);
    };
    let attributes = Attributes::after(message, HEADER)?;
    let remote = attributes.ip(libc::IFA_ADDRESS)?;
    let local = attributes.ip(libc::IFA_LOCAL)?.or(remote);
    let local = local.ok_or_else(|| unreadable("an address has no value"))?;
    let lifetime = match attributes.get(libc::IFA_CACHEINFO) {
        Some(times) => Some((u32_at(times, 4)?, u32_at(times, 0)?)),
        None => None,
    };
    Ok(Some(Address {
        key: AddressKey { link, address: wire::prefix(local, prefix_length)? },
        metric: attributes.u32(IFA_RT_PRIORITY)?.filter(|&metric| metric != 0),
        protocol: attributes.u8(IFA_PROTO)?.unwrap_or_default(),
        scope,
        flags: attributes.u32(libc::IFA_FLAGS)?.unwrap_or(old_flags.into()),
        peer: remote.filter(|&remote| remote != local),
        broadcast: attributes.fixed(libc::IFA_BROADCAST)?.map(Ipv4Addr::from),
        label: attributes
            .text(libc::IFA_LABEL)
            .filter(|label| Some(&**label) != indexes.name(index)),
        lifetime: lifetime.filter(|&(valid, _)| valid != FOREVER),
    }))
}

/// Leaves an address that is already there as it is, with its owner's tag.
pub fn add(address: &Address, indexes: &Indexes) -> Result<Request, KernelError> {
    Ok(put(address, wire::CREATE_NEW, indexes)?.tolerating(&[Errno::EEXIST]))
}

pub fn update(address: &Address, indexes: &Indexes) -> Result<Request, KernelError> {
    put(address, libc::NLM_F_REPLACE as u16, indexes)
}

pub fn delete(address: &Address, indexes: &Indexes) -> Result<Request, KernelError> {
    // ENXIO: the link has lost IPv6 altogether.
    let gone = &[Errno::EADDRNOTAVAIL, Errno::ENODEV, Errno::ENXIO];
    Ok(identify(libc::RTM_DELADDR, 0, address, indexes)?.tolerating(gone))
}

fn identify(
    kind: u16,
    flags: u16,
    address: &Address,
    indexes: &Indexes,
) -> Result<Request, KernelError> {
    let local = address.key.address.addr();
    let start = [wire::family_of(local), address.key.address.prefix_len(), 0, address.scope];
    let header = [start, indexes.index(&address.key.link)?.to_ne_bytes()];
    Ok(Request::new(kind, flags, header.as_flattened())
        .ip(libc::IFA_LOCAL, local)
        .ip(libc::IFA_ADDRESS, address.peer.unwrap_or(local)))
}

fn put(address: &Address, flags: u16, indexes: &Indexes) -> Result<Request, KernelError> {
    let deprecated = address.flags & libc::IFA_F_DEPRECATED != 0;
    let lifetime = address.lifetime.or(deprecated.then_some((FOREVER, 0)));
    // The kernel shows 0 in an address's last second, but does not take it.
    let times = lifetime.map(|(valid, preferred)| [preferred.min(valid), valid.max(1), 0, 0]);
    Ok(identify(libc::RTM_NEWADDR, flags, address, indexes)?
        .u32(libc::IFA_FLAGS, address.flags & SETTABLE_FLAGS)
        .bytes(IFA_PROTO, &[address.protocol])
        .optional(IFA_RT_PRIORITY, address.metric, Request::u32)
        .optional(libc::IFA_BROADCAST, address.broadcast.map(Into::into), Request::ip)
        .optional(libc::IFA_LABEL, address.label.as_deref(), Request::text)
        .optional(libc::IFA_CACHEINFO, times, |request, kind, times| {
            request.bytes(kind, times.map(u32::to_ne_bytes).as_flattened())
        }))
}
