//! A state to plan towards: what the documents ask for, or what an undo puts back.

use std::collections::BTreeMap;

use belay_documents::Mac;
use belay_documents::model::Rule;
use serde::{Deserialize, Serialize};

use super::Object;
use crate::network::{Address, Device, LinkId, Route};
use crate::settings::{Setting, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Desired {
    pub links: BTreeMap<LinkId, DesiredLink>,
    /// In order: the first of a subnet becomes its primary.
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
    pub rules: Vec<(Rule, u8)>,
    /// Written in order.
    pub settings: Vec<(Setting, Value)>,
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DesiredLink {
    /// What to create under the ID's name, if it is missing.
    pub device: Option<Device>,
    pub up: Option<bool>,
    pub mtu: Option<u32>,
    pub multicast: Option<bool>,
    pub mac: Option<Mac>,
    pub alias: Option<String>,
    pub master: Option<Reference>,
    pub primary: Option<Reference>,
    pub promote_secondaries: Option<bool>,
}

/// Another link, or expressly none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub link: Option<LinkId>,
}

impl From<Option<LinkId>> for Reference {
    fn from(link: Option<LinkId>) -> Self {
        Self { link }
    }
}

impl DesiredLink {
    /// Takes from `other` the settings that are unset here.
    pub fn fill(&mut self, other: Self) {
        self.device = self.device.take().or(other.device);
        self.up = self.up.or(other.up);
        self.mtu = self.mtu.or(other.mtu);
        self.multicast = self.multicast.or(other.multicast);
        self.mac = self.mac.or(other.mac);
        self.alias = self.alias.take().or(other.alias);
        self.master = self.master.take().or(other.master);
        self.primary = self.primary.take().or(other.primary);
        self.promote_secondaries = self.promote_secondaries.or(other.promote_secondaries);
    }

    pub fn master(&self) -> Option<&LinkId> {
        self.master.as_ref()?.link.as_ref()
    }

    pub fn parent(&self) -> Option<&LinkId> {
        match &self.device {
            Some(Device::Vlan { parent, .. }) => Some(parent),
            _ => None,
        }
    }
}

impl Desired {
    /// Everything here that can be owned.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        let links = self.links.iter().flat_map(|(id, link)| {
            [
                link.device.as_ref().map(|_| Object::Link(id.clone())),
                link.alias.as_ref().map(|_| Object::Alias(id.clone())),
                link.master.as_ref().map(|_| Object::Membership(id.clone())),
            ]
        });
        links
            .flatten()
            .chain(self.addresses.iter().map(|address| Object::Address(address.key.clone())))
            .chain(self.routes.iter().map(|route| Object::Route(route.key.clone())))
            .chain(self.rules.iter().map(|(rule, _)| Object::Rule(rule.clone())))
    }

    pub fn setting(&self, setting: &Setting) -> Option<&Value> {
        self.settings.iter().find(|(key, _)| key == setting).map(|(_, value)| value)
    }
}
