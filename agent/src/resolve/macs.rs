//! Gives a bond or a bridge one MAC for life. Left to the kernel, it would take that of whichever member came first.

use std::collections::BTreeMap;

use belay_documents::Mac;
use belay_documents::model::{BondMode, BondOption};

use crate::dhcp::Leases;
use crate::network::{Device, Link};
use crate::plan::Snapshot;

/// The MAC chosen for each bond and bridge, by name.
pub type Macs = BTreeMap<String, Mac>;

const FAIL_OVER_MAC_ACTIVE: u32 = 1;

pub fn choose(
    name: &str,
    device: &Device,
    members: &[String],
    host: &Snapshot,
    leases: &Leases,
    remembered: &Macs,
) -> Option<Mac> {
    let has_own_mac = match device {
        Device::Bond(bond) => {
            bond.mode != BondMode::ActiveBackup
                || bond.options.get(&BondOption::FailOverMac) != Some(&FAIL_OVER_MAC_ACTIVE)
        }
        Device::Bridge { .. } => true,
        _ => false,
    };
    if !has_own_mac {
        return None;
    }
    let members: Vec<&Link> = members.iter().filter_map(|member| host.link_named(member)).collect();
    // A NIC that has left for other work takes its MAC with it.
    let is_free = |mac: &Mac| {
        let owner = host
            .links
            .iter()
            .find(|link| link.facts.physical && link.permanent_mac() == Some(*mac));
        owner.is_none_or(|owner| {
            members.iter().any(|member| member.id == owner.id || member.mac() == Some(*mac))
        })
    };
    let present = host
        .link_named(name)
        .filter(|link| host.links.iter().any(|it| it.master.as_ref() == Some(&link.id)));
    let kept = remembered.get(name).copied().or_else(|| present?.mac()).filter(is_free);
    // The member that has addresses now passes on its MAC, and with it its lease and its neighbours' caches.
    let in_use = members
        .iter()
        .find(|member| host.addresses_on(&member.id).any(|address| !address.is_link_local()));
    // At boot none has addresses yet. Without any lease, this is the first member.
    let last_leased = members.iter().rev().max_by_key(|member| leases.last_granted_to(&member.id));
    kept.or_else(|| {
        in_use.or(last_leased).and_then(|member| member.permanent_mac().or(member.mac()))
    })
}
