//! The record of what Belay added or adopted. Nothing outside it is ever removed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use belay_documents::model::Rule;
use serde::{Deserialize, Serialize};

use crate::network::{AddressKey, LinkId, Route, RouteKey, protocol};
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
    /// Of the IPv6 routes that have any. The kernel shows them only for the first hop of a multipath route.
    #[serde(default, with = "pairs")]
    pub attributes: BTreeMap<RouteKey, Attributes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    source: Option<IpAddr>,
    mtu: Option<u32>,
}

impl Owned {
    pub fn has(&self, object: &Object) -> bool {
        self.objects.contains_key(object)
    }

    pub fn has_routes(&self) -> bool {
        self.objects.keys().any(|object| matches!(object, Object::Route(_)))
    }

    /// The recorded protocol, unless the one `seen` shows that another program has since put its own in that place.
    pub fn claim(&self, object: &Object, seen: u8) -> Option<u8> {
        self.objects
            .get(object)
            .copied()
            .filter(|&recorded| seen == recorded || seen == protocol::UNKNOWN)
    }

    /// Records the attributes that a route is written with.
    pub fn remember(&mut self, route: &Route) {
        let attributes = Attributes { source: route.source, mtu: route.mtu };
        if route.key.destination.addr().is_ipv6() && attributes != Attributes::default() {
            self.attributes.insert(route.key.clone(), attributes);
        } else {
            self.attributes.remove(&route.key);
        }
    }

    /// Gives a later hop on record its own protocol and attributes, in place of the first hop's.
    pub fn complete(&self, route: &mut Route) {
        let later_hop =
            route.protocol == protocol::UNKNOWN && route.key.destination.addr().is_ipv6();
        if later_hop && let Some(&protocol) = self.objects.get(&Object::Route(route.key.clone())) {
            let attributes = self.attributes.get(&route.key).copied().unwrap_or_default();
            (route.protocol, route.source, route.mtu) =
                (protocol, attributes.source, attributes.mtu);
        }
    }

    /// Adds what `other` holds. The oldest displaced value is the one to return to.
    pub fn absorb(&mut self, other: &Self) {
        self.objects.append(&mut other.objects.clone());
        self.attributes.retain(|key, _| !other.has(&Object::Route(key.clone())));
        self.attributes.extend(other.attributes.clone());
        for (setting, value) in &other.displaced {
            self.displaced.entry(setting.clone()).or_insert_with(|| value.clone());
        }
    }
}
