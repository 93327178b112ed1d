//! What one document says about one link.

use std::fmt;

use sha2::{Digest, Sha256};

use super::DeviceSelector;
use crate::model::{Device, Link};
use crate::yaml::Position;

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub target: Target,
    pub origin: Origin,
    pub position: Position,
    /// Only what is written, with other links named as written.
    pub settings: Link,
    /// More members of a legacy bond or bridge.
    pub member_selectors: Vec<DeviceSelector>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    Named(String),
    Selected(DeviceSelector),
    /// A legacy VLAN, whose name and parent depend on what the selector picks.
    VlanOn(DeviceSelector, u16),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    Kind(&'static str),
    LegacyInterface,
    LegacyVlan,
}

impl Part {
    pub fn new(target: Target, origin: Origin, position: Position, settings: Link) -> Self {
        Self { target, origin, position, settings, member_selectors: Vec::new() }
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        (&self.target, self.origin, &self.settings, &self.member_selectors)
            == (&other.target, other.origin, &other.settings, &other.member_selectors)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => out.write_str(name),
            Self::Selected(selector) => selector.fmt(out),
            Self::VlanOn(selector, id) => write!(out, "{selector}.{id}"),
        }
    }
}

impl Origin {
    pub fn path(self) -> &'static str {
        match self {
            Self::Kind(kind) => kind,
            Self::LegacyInterface => "machine.network.interfaces",
            Self::LegacyVlan => "machine.network.interfaces.vlans",
        }
    }

    /// The kind whose classes apply.
    pub fn twin(self) -> &'static str {
        match self {
            Self::Kind(kind) => kind,
            Self::LegacyInterface => "LinkConfig",
            Self::LegacyVlan => "VLANConfig",
        }
    }

    pub fn is_legacy(self) -> bool {
        !matches!(self, Self::Kind(_))
    }
}

impl Device {
    /// The parent of a VLAN, or the members of a master.
    pub(crate) fn lower_links(&self) -> &[String] {
        match self {
            Self::Vlan { parent, .. } => std::slice::from_ref(parent),
            Self::Bond { members, .. }
            | Self::Bridge { members, .. }
            | Self::Vrf { members, .. } => members,
            Self::Dummy => &[],
        }
    }

    pub(crate) fn members_mut(&mut self) -> Option<&mut Vec<String>> {
        match self {
            Self::Bond { members, .. }
            | Self::Bridge { members, .. }
            | Self::Vrf { members, .. } => Some(members),
            Self::Vlan { .. } | Self::Dummy => None,
        }
    }
}

/// The name that Talos gives a legacy VLAN. A long parent is abbreviated so that any ID fits.
pub(crate) fn vlan_name(parent: &str, id: u16) -> String {
    if parent.len() <= 10 {
        return format!("{parent}.{id}");
    }
    let digest = Sha256::digest(parent);
    let start = &parent[..parent.floor_char_boundary(4)];
    format!("{start}{:02x}{:02x}{:02x}.{id}", digest[0], digest[1], digest[2])
}
