//! The record of what Belay added or adopted. Nothing outside it is ever removed.

use std::collections::BTreeMap;

use belay_documents::model::Rule;
use serde::{Deserialize, Serialize};

use crate::network::{AddressKey, LinkId, RouteKey, protocol};
use crate::settings::{Setting, Value};
use crate::store::pairs;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Object {
    /// A virtual link itself.
    Link(LinkId),
    Alias(LinkId),
    /// A link's place in a bond, bridge or VRF.
    Membership(LinkId),
    Address(AddressKey),
    Route(RouteKey),
    Rule(Rule),
}

impl Object {
    pub fn link(&self) -> Option<&LinkId> {
        match self {
            Self::Link(id) | Self::Alias(id) | Self::Membership(id) => Some(id),
            Self::Address(key) => Some(&key.link),
            Self::Route(key) => key.link.as_ref(),
            Self::Rule(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    /// Each with the protocol it carries, which for an adopted object is its first owner's.
    #[serde(with = "pairs")]
    pub objects: BTreeMap<Object, u8>,
    /// What each setting held before Belay wrote it, and holds again when no document names it.
    #[serde(with = "pairs")]
    pub displaced: BTreeMap<Setting, Value>,
}

impl Owned {
    pub fn has(&self, object: &Object) -> bool {
        self.objects.contains_key(object)
    }

    /// The recorded protocol, unless the one `seen` shows that another program has since put its own in that place.
    pub fn claim(&self, object: &Object, seen: u8) -> Option<u8> {
        self.objects
            .get(object)
            .copied()
            .filter(|&recorded| seen == recorded || seen == protocol::UNKNOWN)
    }

    /// Adds what `other` holds. The oldest displaced value is the one to return to.
    pub fn absorb(&mut self, other: &Self) {
        self.objects.extend(other.objects.iter().map(|(object, &tag)| (object.clone(), tag)));
        for (setting, value) in &other.displaced {
            self.displaced.entry(setting.clone()).or_insert_with(|| value.clone());
        }
    }
}
