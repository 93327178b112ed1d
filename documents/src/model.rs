//! What the documents mean, whichever dialect they were written in.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Mac;

/// The main routing table's number.
pub const MAIN_TABLE: u32 = 254;

/// The network that a configuration asks of one host. Every link goes by its kernel name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// Links that exist or can be created. Members and parents are here without a document of their own.
    pub links: BTreeMap<String, Link>,
    /// The alias of each link that has one.
    pub aliases: BTreeMap<String, String>,
    pub rules: Vec<Rule>,
    pub blackholes: Vec<Blackhole>,
    /// Links that are named but missing, and those that cannot be made without them.
    pub waiting: Vec<Waiting>,
    /// Why the documents do not fit this hardware, such as an alias that matches two NICs.
    pub conflicts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub name: String,
    pub reason: String,
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    /// What to create; `None` for a link that has to exist already.
    pub device: Option<Device>,
    pub up: Option<bool>,
    pub mtu: Option<u32>,
    pub multicast: Option<bool>,
    pub mac: Option<Mac>,
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
    pub dhcp4: Option<Dhcp>,
    pub dhcp6: Option<Dhcp>,
}

/// Members are in the documents' order, without those that are missing.
#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    Vlan { parent: String, id: u16, mode: VlanMode },
    Bond { members: Vec<String>, primary: Option<String>, settings: BondSettings },
    Bridge { members: Vec<String>, stp: bool, vlan_filtering: bool },
    Vrf { members: Vec<String>, table: u32 },
    Dummy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VlanMode {
    #[serde(rename = "802.1q")]
    Dot1Q,
    #[serde(rename = "802.1ad")]
    Dot1Ad,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BondSettings {
    pub mode: BondMode,
    /// The options that apply in `mode`, defaults included, as the kernel numbers them and reads them back.
    pub options: BTreeMap<BondOption, u32>,
    pub arp_targets: Vec<Ipv4Addr>,
    pub ns_targets: Vec<Ipv6Addr>,
}

/// The discriminants are the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BondMode {
    BalanceRr = 0,
    ActiveBackup = 1,
    BalanceXor = 2,
    Broadcast = 3,
    #[serde(rename = "802.3ad")]
    Lacp = 4,
    BalanceTlb = 5,
    BalanceAlb = 6,
}

/// The discriminants are the kernel's `IFLA_BOND_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BondOption {
    Miimon = 3,
    Updelay = 4,
    Downdelay = 5,
    ArpInterval = 7,
    ArpValidate = 9,
    ArpAllTargets = 10,
    PrimaryReselect = 12,
    FailOverMac = 13,
    XmitHashPolicy = 14,
    ResendIgmp = 15,
    NumPeerNotif = 16,
    AllSlavesActive = 17,
    MinLinks = 18,
    LpInterval = 19,
    PacketsPerSlave = 20,
    LacpRate = 21,
    AdSelect = 22,
    AdActorSysPrio = 24,
    AdUserPortKey = 25,
    TlbDynamicLb = 27,
    PeerNotifDelay = 28,
    AdLacpActive = 29,
    MissedMax = 30,
}

impl BondOption {
    /// Whether the kernel takes this option for a bond in `mode`.
    pub fn applies_in(self, mode: BondMode) -> bool {
        let balances_load = matches!(mode, BondMode::BalanceTlb | BondMode::BalanceAlb);
        match self {
            Self::ArpInterval | Self::ArpValidate | Self::MissedMax => {
                mode != BondMode::Lacp && !balances_load
            }
            Self::LacpRate | Self::AdLacpActive | Self::AdActorSysPrio | Self::AdUserPortKey => {
                mode == BondMode::Lacp
            }
            Self::PacketsPerSlave => mode == BondMode::BalanceRr,
            Self::TlbDynamicLb => balances_load,
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub address: IpNet,
    /// The metric of the connected route.
    pub metric: Option<u32>,
}

/// Defaults are filled in, and `destination` has no host bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metric: u32,
    pub table: u32,
    pub mtu: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blackhole {
    pub destination: IpNet,
    pub metric: u32,
}

/// One rule of one family, in the form that the kernel reads back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub family: Family,
    pub priority: u32,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub input: Option<String>,
    pub output: Option<String>,
    /// The mark and its mask.
    pub mark: Option<(u32, u32)>,
    pub action: RuleAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RuleAction {
    Table(u32),
    Blackhole,
    Unreachable,
    Prohibit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dhcp {
    pub route_metric: u32,
    pub ignore_hostname: bool,
    pub ignore_routes: bool,
    pub client_id: ClientId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientId {
    Mac,
    None,
    Duid(Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolver {
    /// Empty leaves them to DHCP.
    pub nameservers: Vec<IpAddr>,
    /// `None` leaves them to DHCP; an empty list means none.
    pub search_domains: Option<Vec<String>>,
    /// Do not search the hostname's own domain.
    pub disable_default_search: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hostname {
    /// The text after the first dot is the domain.
    Fixed(String),
    /// Derived from the machine's ID, unless DHCP gives one.
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub name: String,
    pub target: ProbeTarget,
    pub timeout: Duration,
    pub interval: Duration,
    pub failure_threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeTarget {
    /// `host:port`.
    Tcp(String),
    Http(http::Uri),
}

/// One interface of the `network:` dialect. `None` leaves a setting as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// Of `interface`.
    pub position: crate::yaml::Position,
    pub label: String,
    pub interface: String,
    /// The complete set.
    pub addresses: Option<Vec<IpNet>>,
    pub mtu: Option<u32>,
    pub up: Option<bool>,
    pub persist: Option<Persist>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persist {
    Networkd,
    Netplan,
    Auto,
}

/// What selectors and references can see of a link. Virtual links are included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkFacts {
    pub name: String,
    pub physical: bool,
    pub index: u32,
    pub link_index: u32,
    pub master_index: u32,
    pub flags: u32,
    pub mtu: u32,
    /// `ARPHRD_*`: 1 is Ethernet.
    pub link_type: u16,
    pub operational_state: u8,
    pub carrier: bool,
    pub hardware_addr: Vec<u8>,
    /// Empty when the link has none.
    pub permanent_addr: Vec<u8>,
    pub broadcast_addr: Vec<u8>,
    pub alias: String,
    pub alt_names: Vec<String>,
    pub kind: String,
    pub slave_kind: String,
    pub queue_disc: String,
    pub speed_megabits: Option<u32>,
    pub port: u8,
    pub duplex: u8,
    pub bus_path: String,
    pub pci_id: String,
    pub driver: String,
    pub driver_version: String,
    pub firmware_version: String,
    pub vendor: String,
    pub vendor_id: String,
    pub product: String,
    pub product_id: String,
}
