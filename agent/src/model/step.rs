//! The writes that a plan is made of.

use std::sync::Arc;

use belay_documents::Mac;
use belay_documents::model::{NicSettings, Rule};

use super::{Address, Device, Extras, LinkId, LinkProperty, Route, Sysctl};

/// One write to the kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The new link is down, and its ID is `LinkId::named(name)`.
    CreateLink {
        name: String,
        device: Device,
        mac: Option<Mac>,
        extras: Option<Arc<Extras>>,
    },
    DeleteLink(LinkId),
    ChangeLink(LinkId, LinkProperty),
    /// Sets one part of a link's driver, such as its rings or one VF.
    TuneNic(LinkId, NicSettings),
    AddAddress(Address),
    /// Changes the metric or lifetime of an address in place.
    UpdateAddress(Address),
    DeleteAddress(Address),
    /// Makes an IPv4 address the last of its link, so that traffic does not leave from it. The host keeps it throughout.
    DemoteAddress(Address),
    /// Has the kernel make the route to an address's subnet again.
    RestoreConnectedRoute(Address),
    /// Never replaces a route with the same destination and metric.
    AddRoute(Route),
    /// Matches on every field, the protocol too, so that it cannot hit another program's route.
    DeleteRoute(Route),
    /// The rule and its protocol.
    AddRule(Rule, u8),
    DeleteRule(Rule, u8),
    SetSysctl(Sysctl, String),
}

impl Step {
    pub fn link(&self) -> Option<LinkId> {
        match self {
            Self::CreateLink { name, .. } => Some(LinkId::named(name)),
            Self::DeleteLink(id) | Self::ChangeLink(id, _) | Self::TuneNic(id, _) => {
                Some(id.clone())
            }
            Self::AddAddress(it)
            | Self::UpdateAddress(it)
            | Self::DeleteAddress(it)
            | Self::DemoteAddress(it)
            | Self::RestoreConnectedRoute(it) => Some(it.key.link.clone()),
            Self::AddRoute(it) | Self::DeleteRoute(it) => it.key.link.clone(),
            Self::SetSysctl(it, _) => it.link.clone(),
            Self::AddRule(..) | Self::DeleteRule(..) => None,
        }
    }
}
