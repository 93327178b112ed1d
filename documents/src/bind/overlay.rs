//! Lays the documents that reach one link over each other.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use super::{Site, problem};
use crate::Problem;
use crate::config::Part;
use crate::model::{Device, Link};
use crate::problem::MAX_PROBLEMS;

/// Adds a part to a site, with all but its addresses and routes.
pub(super) fn settings<'a>(
    key: &str,
    site: &mut Site<'a>,
    part: &'a Part,
    device: Option<Device>,
    problems: &mut Vec<Problem>,
) {
    let (link, new) = (&mut site.link, &part.settings);
    let agreements = [
        ("", "what kind of link it is", agree(&mut link.device, &device)),
        ("up", "`up`", agree(&mut link.up, &new.up)),
        ("mtu", "its MTU", agree(&mut link.mtu, &new.mtu)),
        ("multicast", "`multicast`", agree(&mut link.multicast, &new.multicast)),
        ("hardwareAddr", "its MAC address", agree(&mut link.mac, &new.mac)),
        ("", "DHCPv4", agree(&mut link.dhcp4, &new.dhcp4)),
        ("", "DHCPv6", agree(&mut link.dhcp6, &new.dhcp6)),
    ];
    for (field, what, _) in agreements.into_iter().filter(|(_, _, agrees)| !agrees) {
        let name = |part: &&Part| format!("{} {}", part.origin.path(), part.target);
        let others = site.parts.iter().take(3).map(name).collect::<Vec<_>>().join(", ");
        let message = format!("{} disagrees with {others} about {key}: {what}", name(&part));
        problems.push(problem(part, field, message, "say it in one place"));
    }
    site.parts.push(part);
}

fn agree<T: Clone + PartialEq>(so_far: &mut Option<T>, new: &Option<T>) -> bool {
    new.as_ref().is_none_or(|new| so_far.get_or_insert_with(|| new.clone()) == new)
}

/// Gathers the addresses and routes of all the site's parts.
pub(super) fn lists(key: &str, site: &mut Site, problems: &mut Vec<Problem>) {
    // The kernel holds an IPv4 address once for each prefix length, and an IPv6 one only once.
    site.link.addresses = gather(
        &site.parts,
        |link| &link.addresses,
        |it| (it.address.addr(), it.address.addr().is_ipv4().then(|| it.address.prefix_len())),
        |part, it| {
            let message = format!("{key} is given {} twice, in different ways", it.address.addr());
            problem(part, "addresses", message, "keep one of the two")
        },
        problems,
    );
    site.link.routes = gather(
        &site.parts,
        |link| &link.routes,
        |it| (it.table, it.destination, it.metric, it.gateway),
        |part, it| {
            let message = format!(
                "{key} has two routes to {} that differ only in `source` or `mtu`",
                it.destination
            );
            problem(part, "routes", message, "keep one, or give them different metrics")
        },
        problems,
    );
}

/// Exact repeats collapse; items with one identity that differ otherwise clash.
fn gather<T: Copy + PartialEq, K: Hash + Eq>(
    parts: &[&Part],
    list: impl Fn(&Link) -> &Vec<T>,
    identity: impl Fn(&T) -> K,
    clash: impl Fn(&Part, &T) -> Problem,
    problems: &mut Vec<Problem>,
) -> Vec<T> {
    let most = parts.iter().map(|part| list(&part.settings).len()).sum();
    let mut seen = HashMap::with_capacity(most);
    let mut items = Vec::with_capacity(most);
    for part in parts {
        for item in list(&part.settings) {
            match seen.entry(identity(item)) {
                Entry::Vacant(entry) => items.push(**entry.insert(item)),
                Entry::Occupied(first) if *first.get() == item || problems.len() > MAX_PROBLEMS => {
                }
                Entry::Occupied(_) => problems.push(clash(part, item)),
            }
        }
    }
    items
}
