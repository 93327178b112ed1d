//! Asks gateways and other next hops for their MAC. The kernel's cache is neither read nor changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use belay_documents::Mac;

use super::{Target, ask, targets};
use crate::model::{Address, Adjacency, Device, Link, Snapshot, protocol};

/// The hops that answer now, with their MAC. One that needs no resolving, as in a tunnel, counts as
/// answering and has none. This host's own addresses do not answer. Returns at the last answer, or in
/// under 200 ms.
pub fn resolve(host: &Snapshot, hops: &BTreeSet<Adjacency>) -> BTreeMap<Adjacency, Option<Mac>> {
    let (mut answering, mut asked) = (BTreeMap::new(), Vec::new());
    for hop in hops {
        let Some(link) = host.link(&hop.link).filter(|link| !is_a_port(link, host)) else {
            continue;
        };
        match (targets(&[(link, hop.address)]).pop(), source(hop, host)) {
            (None, _) => drop(answering.insert(hop.clone(), None)),
            // Without a source it would look like a claim to the gateway's address.
            (Some(_), None) if hop.address.is_ipv6() => {}
            (Some(target), source) => asked.push(Target { source, ..target }),
        }
    }
    let answers = ask(asked, |_| true).unwrap_or_else(|error| {
        tracing::warn!("cannot ask the gateways whether they are there: {error}");
        Vec::new()
    });
    for (index, answer) in answers {
        let link = host.links.iter().find(|link| link.facts.index == index);
        let hop = link.map(|link| Adjacency { link: link.id.clone(), address: answer.address });
        answering.extend(hop.map(|hop| (hop, Some(answer.holder))));
    }
    answering
}

/// A port's answers go to its bond or bridge, so the kernel can resolve nothing on the port itself.
fn is_a_port(link: &Link, host: &Snapshot) -> bool {
    let master = link.master.as_ref().and_then(|id| host.link(id));
    master.is_some_and(|it| matches!(it.device, Some(Device::Bond(_) | Device::Bridge { .. })))
}

/// A gateway may ignore a question from outside its subnet.
fn source(hop: &Adjacency, host: &Snapshot) -> Option<IpAddr> {
    let same_family = |it: &&Address| it.key.address.addr().is_ipv6() == hop.address.is_ipv6();
    let rank =
        |it: &&Address| (it.key.address.contains(&hop.address), it.protocol == protocol::BELAY);
    let best = host.addresses_on(&hop.link).filter(same_family).max_by_key(rank);
    best.map(|it| it.key.address.addr())
}
