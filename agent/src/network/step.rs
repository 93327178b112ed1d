//! The writes that a plan is made of.

use belay_documents::Mac;
use belay_documents::model::{BondSettings, Rule};

use super::{Address, Device, LinkId, Route};

/// One netlink request.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The new link is down, and its ID is `LinkId::named(name)`.
    CreateLink {
        name: String,
        device: Device,
        mac: Option<Mac>,
    },
    DeleteLink(LinkId),
    ChangeLink(LinkId, LinkChange),
    AddAddress(Address),
    /// Changes the metric or lifetime of an address in place.
    UpdateAddress(Address),
    DeleteAddress(Address),
    /// Never replaces a route with the same destination and metric.
    AddRoute(Route),
    /// Matches on every field, the protocol too, so that it cannot hit another program's route.
    DeleteRoute(Route),
    /// The rule and its protocol.
    AddRule(Rule, u8),
    DeleteRule(Rule, u8),
}

impl Step {
    pub fn link(&self) -> Option<LinkId> {
        match self {
            Self::CreateLink { name, .. } => Some(LinkId::named(name)),
            Self::DeleteLink(id) | Self::ChangeLink(id, _) => Some(id.clone()),
            Self::AddAddress(it) | Self::UpdateAddress(it) | Self::DeleteAddress(it) => {
                Some(it.key.link.clone())
            }
            Self::AddRoute(it) | Self::DeleteRoute(it) => it.key.link.clone(),
            Self::AddRule(..) | Self::DeleteRule(..) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum LinkChange {
    Up(bool),
    Mtu(u32),
    Multicast(bool),
    Mac(Mac),
    /// Empty removes it.
    Alias(String),
    Master(Option<LinkId>),
    PromoteSecondaries(bool),
    /// Only what differs between the two is sent, since the kernel refuses some options on a running bond.
    Bond {
        from: Box<BondSettings>,
        to: Box<BondSettings>,
    },
    BondPrimary(Option<LinkId>),
    Bridge {
        stp: bool,
        vlan_filtering: bool,
    },
}
