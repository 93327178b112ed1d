//! Tells a host that is cut off from one whose controller is merely down.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use super::Reconciler;
use crate::kernel::KernelError;
use crate::kernel::neighbours::next_hops;
use crate::model::{Adjacency, LinkId, Route, Snapshot};
use crate::uplink;

/// A router that is busy may drop a request or two.
const TRIES: usize = 5;

/// On a larger subnet, only the addresses that share this much with the host's own are asked.
const NEARBY_PREFIX: u8 = 24;

/// What on this host's side keeps it from the controller; `None` when in doubt. It blocks while it
/// asks the neighbours.
pub fn find_local_fault(reconciler: &mut Reconciler) -> Result<Option<String>, KernelError> {
    let controller = uplink::whereabouts(&reconciler.paths);
    let host = reconciler.read_links()?;
    let mut faults = Vec::new();
    for address in controller.addresses.iter().filter(|_| controller.is_enrolled) {
        match fault_towards(reconciler, &host, address.to_canonical())? {
            Some(fault) => faults.push(fault),
            None => return Ok(None),
        }
    }
    Ok(faults.into_iter().next())
}

fn fault_towards(
    reconciler: &mut Reconciler,
    host: &Snapshot,
    controller: IpAddr,
) -> Result<Option<String>, KernelError> {
    let is_own = |address| host.addresses.iter().any(|it| it.key.address.addr() == address);
    if controller.is_loopback() || is_own(controller) {
        return Ok(None);
    }
    let Some(path) = reconciler.kernel.look_up(controller, None)?.map(|it| it.path) else {
        return Ok(Some(format!("there is no route to {controller}")));
    };
    let Some(link) = host.link(&path.link) else { return Ok(None) };
    let name = link.name();
    if !link.facts.carrier {
        return Ok(Some(format!("{name} has no carrier")));
    }
    if let Some(gateway) = path.gateway {
        let fault = format!("the gateway {gateway} does not answer on {name}");
        return Ok(is_silent(host, &path.link, [gateway]).then_some(fault));
    }
    let own = host.addresses_on(&path.link).map(|address| address.key.address);
    let subnets: Vec<IpNet> = own.filter(|subnet| subnet.contains(&controller)).collect();
    let known = known_neighbours(reconciler, &path.link, &subnets)?.into_iter().chain([controller]);
    let others = subnets.iter().flat_map(nearby).map(IpAddr::from);
    // Asking a whole subnet comes last, since every host may be doing so at once.
    let is_alone = is_silent(host, &path.link, known.filter(|&it| !is_own(it)))
        && is_silent(host, &path.link, others.filter(|&it| !is_own(it)));
    Ok(is_alone.then(|| format!("neither {controller} nor any other neighbour answers on {name}")))
}

/// The link's default gateways, and those in its `subnets` that the kernel has heard of.
fn known_neighbours(
    reconciler: &mut Reconciler,
    link: &LinkId,
    subnets: &[IpNet],
) -> Result<Vec<IpAddr>, KernelError> {
    let is_default = |route: &Route| route.key.destination.prefix_len() == 0;
    let defaults = reconciler.kernel.routes(None, Some(link), is_default)?;
    let known = reconciler.kernel.known_neighbours()?.into_iter().map(|it| it.hop);
    let near = known.filter(|hop| subnets.iter().any(|subnet| subnet.contains(&hop.address)));
    let all = near.chain(defaults.iter().flat_map(Adjacency::of));
    Ok(all.filter(|hop| hop.link == *link).map(|hop| hop.address).collect())
}

fn nearby(own: &IpNet) -> impl Iterator<Item = Ipv4Addr> + use<> {
    let part = match own {
        IpNet::V4(own) => Ipv4Net::new(own.addr(), own.prefix_len().max(NEARBY_PREFIX)).ok(),
        IpNet::V6(_) => None,
    };
    part.into_iter().flat_map(|part| part.hosts())
}

fn is_silent(host: &Snapshot, link: &LinkId, addresses: impl IntoIterator<Item = IpAddr>) -> bool {
    let hops =
        addresses.into_iter().map(|address| Adjacency { link: link.clone(), address }).collect();
    (0..TRIES).all(|_| next_hops::resolve(host, &hops).is_empty())
}
