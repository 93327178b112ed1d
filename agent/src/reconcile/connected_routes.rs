//! Finds the addresses whose route to their subnet has been deleted, as by `ip route flush`. The kernel makes that
//! route with the address, and does not put it back by itself.

use std::collections::BTreeSet;
use std::net::IpAddr;

use belay_documents::model::{Family, MAIN_TABLE};

use crate::kernel::{Kernel, KernelError};
use crate::model::{
    Address, AddressKey, Desired, Link, Object, Owned, Route, RouteKey, Snapshot, protocol,
};

/// A host may do without such a route on purpose, so only one that is known to have been there counts as missing.
#[derive(Default)]
pub struct ConnectedRoutes {
    /// The addresses whose route this process has seen.
    seen: BTreeSet<AddressKey>,
}

impl ConnectedRoutes {
    /// Those among the wanted addresses, one for each subnet of a link.
    pub fn find_unrouted(
        &mut self,
        kernel: &mut Kernel,
        host: &Snapshot,
        desired: &Desired,
        owned: &Owned,
    ) -> Result<Vec<Address>, KernelError> {
        let present = BTreeSet::from_iter(host.addresses.iter().map(|it| &it.key));
        self.seen.retain(|key| present.contains(key));
        let local = BTreeSet::from_iter(present.iter().map(|key| key.address.addr()));
        let wanted = BTreeSet::from_iter(desired.addresses.iter().map(|it| &it.key));
        let (mut subnets, mut unrouted) = (BTreeSet::new(), Vec::new());
        for address in host.addresses.iter().filter(|it| wanted.contains(&it.key)) {
            let key = &address.key;
            let link = host.link(&key.link).filter(|link| needs_a_route(address, link));
            let Some(link) = link.filter(|_| subnets.insert((&key.link, key.address.trunc())))
            else {
                continue;
            };
            let was_added_by_belay =
                owned.objects.get(&Object::Address(key.clone())) == Some(&protocol::BELAY);
            if is_found_by_a_lookup(kernel, key, link, &local) {
                self.seen.insert(key.clone());
            } else if (was_added_by_belay || self.seen.contains(key))
                && !is_routed_otherwise(kernel, key, desired)?
            {
                unrouted.push(address.clone());
            }
        }
        Ok(unrouted)
    }
}

fn needs_a_route(address: &Address, link: &Link) -> bool {
    let subnet = address.key.address;
    let is_secondary = subnet.addr().is_ipv4() && address.is_secondary();
    address.has_connected_route()
        && !is_secondary
        && !subnet.network().is_unspecified()
        && subnet.prefix_len() < subnet.max_prefix_len()
        && address.peer.is_none()
        && link.name() != "lo"
        && link.up
        && link.has_signal()
}

/// This spares a walk of the table. It proves nothing if it fails, since a rule or a longer prefix may have led elsewhere.
fn is_found_by_a_lookup(
    kernel: &mut Kernel,
    key: &AddressKey,
    link: &Link,
    local: &BTreeSet<IpAddr>,
) -> bool {
    let neighbour = key.address.hosts().rfind(|it| !local.contains(it));
    let found = neighbour.and_then(|it| kernel.look_up(it, Some(link.facts.index)).ok()?);
    found.is_some_and(|it| {
        it.path.link == link.id
            && (it.prefix_len, it.protocol) == (key.address.prefix_len(), protocol::KERNEL)
    })
}

/// Whether the documents or another program have a route into the subnet on this link. An operator may have rewritten the
/// kernel's, moved it to another table, or kept only a way to the gateway, as on a private VLAN.
fn is_routed_otherwise(
    kernel: &mut Kernel,
    AddressKey { link, address: subnet }: &AddressKey,
    desired: &Desired,
) -> Result<bool, KernelError> {
    let leads_into = |route: &Route| {
        let RouteKey { destination, gateway, .. } = &route.key;
        let is_of_another_address = route.is_automatic() && *destination != subnet.trunc();
        let to_gateway = route.onlink && gateway.is_some_and(|it| subnet.contains(&it));
        route.key.uses(link)
            && !is_of_another_address
            && (subnet.contains(destination) || to_gateway)
    };
    if desired.routes.iter().any(|it| it.key.table == MAIN_TABLE && leads_into(it)) {
        return Ok(true);
    }
    let is_foreign = |route: &Route| route.protocol != protocol::BELAY && leads_into(route);
    Ok(!kernel.routes_of(Family::of(subnet.addr()), None, Some(link), is_foreign)?.is_empty())
}
