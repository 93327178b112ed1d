//! A bond's options and state.

use std::collections::BTreeMap;
use std::net::IpAddr;

use belay_documents::Mac;
use belay_documents::model::BondOption::{self, *};
use belay_documents::model::{BondMode, BondSettings};

use super::devices::with_data;
use super::identity::Indexes;
use super::wire::{Attributes, Request, field, unreadable};
use super::{KernelError, links};
use crate::network::{BondState, MemberState};

const IFLA_BOND_MODE: u16 = 1;
const IFLA_BOND_ACTIVE_SLAVE: u16 = 2;
const IFLA_BOND_ARP_IP_TARGET: u16 = 8;
const IFLA_BOND_PRIMARY: u16 = 11;
const IFLA_BOND_AD_INFO: u16 = 23;
const IFLA_BOND_NS_IP6_TARGET: u16 = 31;
const IFLA_BOND_AD_INFO_AGGREGATOR: u16 = 1;
const IFLA_BOND_AD_INFO_PARTNER_MAC: u16 = 5;
const IFLA_BOND_SLAVE_STATE: u16 = 1;
const IFLA_BOND_SLAVE_MII_STATUS: u16 = 2;
const IFLA_BOND_SLAVE_PERM_HWADDR: u16 = 4;
const IFLA_BOND_SLAVE_AD_AGGREGATOR_ID: u16 = 6;

const MODES: [BondMode; 7] = [
    BondMode::BalanceRr,
    BondMode::ActiveBackup,
    BondMode::BalanceXor,
    BondMode::Broadcast,
    BondMode::Lacp,
    BondMode::BalanceTlb,
    BondMode::BalanceAlb,
];

const ONE_BYTE: [BondOption; 10] = [
    PrimaryReselect,
    FailOverMac,
    XmitHashPolicy,
    NumPeerNotif,
    AllSlavesActive,
    LacpRate,
    AdSelect,
    TlbDynamicLb,
    AdLacpActive,
    MissedMax,
];
const TWO_BYTES: [BondOption; 2] = [AdActorSysPrio, AdUserPortKey];
const FOUR_BYTES: [BondOption; 11] = [
    Miimon,
    Updelay,
    Downdelay,
    ArpInterval,
    ArpValidate,
    ArpAllTargets,
    ResendIgmp,
    MinLinks,
    LpInterval,
    PacketsPerSlave,
    PeerNotifDelay,
];

/// The kernel keeps these as multiples of `miimon`, and refuses them while that is 0.
const DELAYS: [BondOption; 3] = [Updelay, Downdelay, PeerNotifDelay];
/// Turning one monitor on turns the other off.
const MONITORS: [BondOption; 3] = [Miimon, ArpInterval, ArpValidate];
/// How a kernel behaves that is too old to have these options.
const BUILT_IN: [(BondOption, u32); 3] = [(PeerNotifDelay, 0), (AdLacpActive, 1), (MissedMax, 2)];

/// `None` for a mode that Belay does not know.
pub fn settings(data: Attributes<'_>) -> Result<Option<BondSettings>, KernelError> {
    let number = data.u8(IFLA_BOND_MODE)?.ok_or_else(|| unreadable("a bond has no mode"))?;
    let Some(mode) = MODES.into_iter().find(|&mode| mode as u8 == number) else { return Ok(None) };
    let mut options = BTreeMap::from(BUILT_IN);
    for &option in ONE_BYTE.iter().chain(&TWO_BYTES).chain(&FOUR_BYTES) {
        options.extend(read_option(data, option)?.map(|value| (option, value)));
    }
    options.retain(|option, _| option.applies_in(mode));
    Ok(Some(BondSettings {
        mode,
        options,
        arp_targets: read_targets::<4, _>(data.nested(IFLA_BOND_ARP_IP_TARGET)?)?,
        ns_targets: read_targets::<16, _>(data.nested(IFLA_BOND_NS_IP6_TARGET)?)?,
    }))
}

fn read_option(data: Attributes<'_>, option: BondOption) -> Result<Option<u32>, KernelError> {
    if ONE_BYTE.contains(&option) {
        Ok(data.u8(option as u16)?.map(u32::from))
    } else if TWO_BYTES.contains(&option) {
        Ok(data.u16(option as u16)?.map(u32::from))
    } else {
        data.u32(option as u16)
    }
}

fn read_targets<const N: usize, T: From<[u8; N]>>(
    list: Attributes<'_>,
) -> Result<Vec<T>, KernelError> {
    list.map(|(_, target)| field(target, 0).map(T::from)).collect()
}

pub fn state(data: Attributes<'_>, indexes: &Indexes) -> Result<BondState, KernelError> {
    let lacp = data.nested(IFLA_BOND_AD_INFO)?;
    Ok(BondState {
        primary: data.u32(IFLA_BOND_PRIMARY)?.and_then(|index| indexes.id(index)),
        active_member: data.u32(IFLA_BOND_ACTIVE_SLAVE)?.and_then(|index| indexes.id(index)),
        aggregator: lacp.u16(IFLA_BOND_AD_INFO_AGGREGATOR)?,
        partner: lacp.fixed(IFLA_BOND_AD_INFO_PARTNER_MAC)?.map(Mac).filter(|mac| !mac.is_zero()),
    })
}

pub fn member_state(data: Attributes<'_>) -> Result<MemberState, KernelError> {
    Ok(MemberState {
        up: data.u8(IFLA_BOND_SLAVE_MII_STATUS)? == Some(0),
        active: data.u8(IFLA_BOND_SLAVE_STATE)? == Some(0),
        aggregator: data.u16(IFLA_BOND_SLAVE_AD_AGGREGATOR_ID)?,
    })
}

pub fn original_address(member_data: Attributes<'_>) -> Option<&[u8]> {
    member_data.get(IFLA_BOND_SLAVE_PERM_HWADDR)
}

pub fn set_primary(link: Request, member: u32) -> Request {
    with_data(link, "bond", |data| data.u32(IFLA_BOND_PRIMARY, member))
}

pub fn change(index: u32, from: &BondSettings, to: &BondSettings) -> Vec<Request> {
    let first = configure(links::edit(index), Some(from), to);
    std::iter::once(first).chain(finish(index, to)).collect()
}

/// Adds all that one request can carry. The kernel takes the mode first, then the options in an order that works.
pub fn configure(link: Request, from: Option<&BondSettings>, to: &BondSettings) -> Request {
    with_data(link, "bond", |mut data| {
        if from.is_none_or(|from| from.mode != to.mode) {
            data = data.bytes(IFLA_BOND_MODE, &[to.mode as u8]);
        }
        data = options_to_send(from, to).fold(data, put_option);
        if from.map_or(&[][..], |from| &from.arp_targets) != to.arp_targets {
            data = put_targets(data, IFLA_BOND_ARP_IP_TARGET, &to.arp_targets);
        }
        if from.map_or(&[][..], |from| &from.ns_targets) != to.ns_targets {
            data = put_targets(data, IFLA_BOND_NS_IP6_TARGET, &to.ns_targets);
        }
        data
    })
}

/// What has to follow [`configure`]: the kernel takes `arp_validate` beside `miimon`, but not in one request.
pub fn finish(index: u32, to: &BondSettings) -> Option<Request> {
    validates_beside_miimon(to).then(|| {
        with_data(links::edit(index), "bond", |data| {
            put_option(data, (ArpValidate, value(to, ArpValidate)))
        })
    })
}

fn value(settings: &BondSettings, option: BondOption) -> u32 {
    settings.options.get(&option).copied().unwrap_or_default()
}

fn validates_beside_miimon(settings: &BondSettings) -> bool {
    ArpValidate.applies_in(settings.mode)
        && value(settings, Miimon) != 0
        && value(settings, ArpValidate) != 0
}

fn options_to_send(
    from: Option<&BondSettings>,
    to: &BondSettings,
) -> impl Iterator<Item = (BondOption, u32)> {
    let from = from.filter(|from| from.mode == to.mode);
    let differs =
        move |option| from.is_none_or(|from| from.options.get(&option) != to.options.get(&option));
    let monitor_changes = differs(Miimon) || differs(ArpInterval);
    to.options.iter().map(|(&option, &value)| (option, value)).filter(move |&(option, _)| {
        let disturbed = monitor_changes && (DELAYS.contains(&option) || MONITORS.contains(&option));
        let refused = !option.applies_in(to.mode)
            || (DELAYS.contains(&option) && value(to, Miimon) == 0)
            || (option == ArpValidate && validates_beside_miimon(to));
        (differs(option) || disturbed) && !refused
    })
}

/// A value too large for its field becomes the largest, which is then refused or read back as different.
fn put_option(data: Request, (option, value): (BondOption, u32)) -> Request {
    if ONE_BYTE.contains(&option) {
        data.bytes(option as u16, &[u8::try_from(value).unwrap_or(u8::MAX)])
    } else if TWO_BYTES.contains(&option) {
        data.bytes(option as u16, &u16::try_from(value).unwrap_or(u16::MAX).to_ne_bytes())
    } else {
        data.u32(option as u16, value)
    }
}

fn put_targets(data: Request, kind: u16, targets: &[impl Into<IpAddr> + Copy]) -> Request {
    data.nested(kind, |list| {
        (0..).zip(targets).fold(list, |list, (position, &target)| list.ip(position, target.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bond(mode: BondMode, miimon: u32, min_links: u32) -> BondSettings {
        let options = [(Miimon, miimon), (Updelay, 2 * miimon.min(100)), (MinLinks, min_links)];
        BondSettings { mode, options: options.into(), arp_targets: vec![], ns_targets: vec![] }
    }

    fn sent(from: &BondSettings, to: &BondSettings) -> Vec<BondOption> {
        options_to_send(Some(from), to).map(|(option, _)| option).collect()
    }

    #[test]
    fn only_what_differs_or_would_be_disturbed_is_sent() {
        let running = bond(BondMode::Lacp, 100, 1);
        assert_eq!(sent(&running, &bond(BondMode::Lacp, 100, 2)), [MinLinks]);
        assert_eq!(sent(&running, &bond(BondMode::Lacp, 200, 1)), [Miimon, Updelay]);
        assert_eq!(sent(&running, &bond(BondMode::Lacp, 0, 1)), [Miimon]);
        assert_eq!(sent(&running, &bond(BondMode::Broadcast, 100, 1)), [Miimon, Updelay, MinLinks]);
    }
}
