//! How documents spell bond modes and options.

use crate::model::{BondMode, BondOption};

pub(crate) const MODES: [(&str, BondMode); 7] = [
    ("balance-rr", BondMode::BalanceRr),
    ("active-backup", BondMode::ActiveBackup),
    ("balance-xor", BondMode::BalanceXor),
    ("broadcast", BondMode::Broadcast),
    ("802.3ad", BondMode::Lacp),
    ("balance-tlb", BondMode::BalanceTlb),
    ("balance-alb", BondMode::BalanceAlb),
];

pub(crate) enum Values {
    UpTo(u32),
    /// Zero stands for the default.
    OneTo(u32),
    /// In the kernel's order.
    Words(&'static [&'static str]),
}

const ANY: u32 = i32::MAX as u32;

/// Each option's key, its values, and its default; without one it is left to the kernel.
#[rustfmt::skip]
pub(crate) const OPTIONS: [(BondOption, &str, Values, Option<u32>); 23] = {
    use {BondOption::*, Values::*};
    [
        (Miimon, "miimon", OneTo(ANY), Some(0)),
        (Updelay, "updelay", UpTo(ANY), Some(0)),
        (Downdelay, "downdelay", UpTo(ANY), Some(0)),
        (PeerNotifDelay, "peerNotifDelay", UpTo(300_000), Some(0)),
        (ArpInterval, "arpInterval", OneTo(ANY), Some(0)),
        (ArpValidate, "arpValidate", Words(&["none", "active", "backup", "all", "filter", "filter-active", "filter-backup"]), Some(0)),
        (ArpAllTargets, "arpAllTargets", Words(&["any", "all"]), Some(0)),
        (MissedMax, "missedMax", OneTo(255), None),
        (PrimaryReselect, "primaryReselect", Words(&["always", "better", "failure"]), Some(0)),
        (FailOverMac, "failOverMac", Words(&["none", "active", "follow"]), Some(0)),
        (XmitHashPolicy, "xmitHashPolicy", Words(&["layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4"]), Some(0)),
        (ResendIgmp, "resendIGMP", OneTo(255), Some(1)),
        (NumPeerNotif, "numPeerNotif", OneTo(255), Some(1)),
        (AllSlavesActive, "allSlavesActive", UpTo(1), Some(0)),
        (MinLinks, "minLinks", UpTo(ANY), Some(0)),
        (LpInterval, "lpInterval", OneTo(ANY), Some(1)),
        (PacketsPerSlave, "packetsPerSlave", OneTo(65535), Some(1)),
        (LacpRate, "lacpRate", Words(&["slow", "fast"]), Some(0)),
        (AdLacpActive, "adLACPActive", Words(&["off", "on"]), None),
        (AdSelect, "adSelect", Words(&["stable", "bandwidth", "count"]), Some(0)),
        (AdActorSysPrio, "adActorSysPrio", OneTo(65535), Some(65535)),
        (AdUserPortKey, "adUserPortKey", UpTo(1023), Some(0)),
        (TlbDynamicLb, "tlbLogicalLb", UpTo(1), None),
    ]
};

/// The legacy dialect's key for a typed field of a bond, bridge or VLAN.
pub(crate) fn legacy_key(key: &'static str) -> &'static str {
    match key {
        "links" => "interfaces",
        "bondMode" => "mode",
        "resendIGMP" => "resendIgmp",
        "tlbLogicalLb" => "tlbDynamicLb",
        "peerNotifDelay" => "peerNotifyDelay",
        "vlanID" => "vlanId",
        "vlan.filtering" => "vlan.vlanFiltering",
        same => same,
    }
}

/// The same for a key of [`OPTIONS`], some of which the legacy dialect lacks.
pub(crate) fn legacy_option(key: &'static str) -> Option<&'static str> {
    (!matches!(key, "adLACPActive" | "missedMax")).then(|| legacy_key(key))
}

pub(crate) fn mode_name(mode: BondMode) -> &'static str {
    MODES[mode as usize].0
}
