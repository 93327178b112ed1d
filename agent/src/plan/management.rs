//! Which steps touch the path to the controller or to an open SSH connection.

use std::collections::BTreeSet;

use super::{Snapshot, Write};
use crate::kernel::ManagementPath;
use crate::network::{LinkChange, LinkId, Step};
use crate::settings::Setting;

/// `by_name` says that the controller is found through DNS.
pub fn may_cut(write: &Write, paths: &[ManagementPath], by_name: bool, host: &Snapshot) -> bool {
    match write {
        Write::Kernel(step) => paths.iter().any(|path| touches(step, path, host)),
        Write::Setting(Setting::Hostname, _) => false,
        Write::Setting(Setting::Claim { link, .. }, _) => {
            paths.iter().any(|path| carriers(&path.link, host).contains(link))
        }
        Write::Setting(..) => by_name,
    }
}

fn touches(step: &Step, path: &ManagementPath, host: &Snapshot) -> bool {
    let next_hop = path.gateway.unwrap_or(path.peer);
    match step {
        Step::CreateLink { .. } | Step::UpdateAddress(_) => false,
        Step::ChangeLink(
            _,
            LinkChange::Alias(_) | LinkChange::PromoteSecondaries(_) | LinkChange::Up(true),
        ) => false,
        Step::ChangeLink(_, LinkChange::Master(Some(master)))
            if carriers(&path.link, host).contains(master) =>
        {
            true
        }
        Step::ChangeLink(link, _) | Step::DeleteLink(link) => {
            carriers(&path.link, host).contains(link)
        }
        // A new subnet can draw the traffic away, unless it is the one that the traffic uses now.
        Step::AddAddress(new) => {
            let (subnet, same_link) = (new.key.address, new.key.link == path.link);
            subnet.addr() == next_hop
                || subnet.contains(&path.peer) && (!same_link || path.gateway.is_some())
        }
        Step::DeleteAddress(old) => {
            let subnet = old.key.address;
            let covered_by_source = path.local.is_some_and(|local| {
                host.addresses_on(&path.link)
                    .any(|it| it.key.address.addr() == local && it.key.address.contains(&next_hop))
            });
            path.local == Some(subnet.addr())
                || old.key.link == path.link && subnet.contains(&next_hop) && !covered_by_source
        }
        // A default route cannot take traffic from a peer that is reached directly.
        Step::AddRoute(route) | Step::DeleteRoute(route) => {
            let destination = route.key.destination;
            let outranked = destination.prefix_len() == 0
                && path.gateway.is_none()
                && host.addresses_on(&path.link).any(|it| it.key.address.contains(&path.peer));
            let main = route.key.table == belay_documents::model::MAIN_TABLE;
            destination.contains(&path.peer) && !(outranked && main)
        }
        Step::AddRule(rule, _) | Step::DeleteRule(rule, _) => {
            (rule.family == belay_documents::model::Family::Ipv6) == path.peer.is_ipv6()
                && rule.destination.is_none_or(|destination| destination.contains(&path.peer))
                && rule.source.zip(path.local).is_none_or(|(source, local)| source.contains(&local))
        }
    }
}

/// A link and all the links under it.
pub fn carriers<'a>(top: &'a LinkId, host: &'a Snapshot) -> BTreeSet<&'a LinkId> {
    let (mut found, mut next) = (BTreeSet::new(), vec![top]);
    while let Some(id) = next.pop() {
        if found.insert(id) {
            next.extend(host.link(id).and_then(|link| link.lower.as_ref()));
            next.extend(
                host.links
                    .iter()
                    .filter(|link| link.master.as_ref() == Some(id))
                    .map(|link| &link.id),
            );
        }
    }
    found
}
