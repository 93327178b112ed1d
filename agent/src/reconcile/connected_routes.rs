//! Finds the addresses whose route to their subnet has been deleted, as by `ip route flush`. The kernel makes that
//! route with the address, and does not put it back by itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::kernel::{Kernel, KernelError};
use crate::model::{Address, Desired, Link, Snapshot, protocol};

/// Those among the wanted addresses, one for each subnet of a link.
pub fn find_unrouted(
    kernel: &mut Kernel,
    host: &Snapshot,
    desired: &Desired,
) -> Result<Vec<Address>, KernelError> {
    let wanted = BTreeSet::from_iter(desired.addresses.iter().map(|it| &it.key));
    let mut subnets = BTreeMap::new();
    for address in host.addresses.iter().filter(|it| wanted.contains(&it.key)) {
        if let Some(link) = host.link(&address.key.link).filter(|it| needs_a_route(address, it)) {
            subnets
                .entry((link.id.clone(), address.key.address.trunc()))
                .or_insert((address, link));
        }
    }
    subnets.retain(|_, (address, link)| !is_found_by_a_lookup(kernel, address, link));
    if !subnets.is_empty() {
        // An operator may have rewritten the route, or moved it to another table.
        kernel.routes(None, None, |route| {
            if let (Some(link), None) = (&route.key.link, route.key.gateway)
                && route.protocol != protocol::BELAY
            {
                subnets.remove(&(link.clone(), route.key.destination));
            }
            false
        })?;
    }
    Ok(subnets.into_values().map(|(address, _)| address.clone()).collect())
}

fn needs_a_route(address: &Address, link: &Link) -> bool {
    let subnet = address.key.address;
    let shares_a_primarys = subnet.addr().is_ipv4() && address.is_secondary();
    address.has_connected_route()
        && !shares_a_primarys
        && !subnet.network().is_unspecified()
        && subnet.prefix_len() < subnet.max_prefix_len()
        && address.peer.is_none()
        && link.name() != "lo"
        && link.up
        && link.has_signal()
}

/// This spares a walk of the table. It proves nothing if it fails, since a rule or a longer prefix may have led elsewhere.
fn is_found_by_a_lookup(kernel: &mut Kernel, address: &Address, link: &Link) -> bool {
    let subnet = address.key.address;
    let neighbour = subnet.hosts().rfind(|it| *it != subnet.addr());
    let found = neighbour.and_then(|it| kernel.look_up(it, Some(link.facts.index)).ok()?);
    found.is_some_and(|it| (it.prefix_len, it.protocol) == (subnet.prefix_len(), protocol::KERNEL))
}
