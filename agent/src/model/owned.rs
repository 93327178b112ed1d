//! The record of what Belay added or adopted. Nothing outside it is ever removed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use belay_documents::model::{Family, Rule};
use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};

use super::nic::NicValues;
use super::sysctl::Original;
use super::{
    AddressKey, LinkId, Route, RouteKey, Setting, Snapshot, Sysctl, Value, pairs, protocol,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Object {
    /// A virtual link itself.
    Link(LinkId),
    Alias(LinkId),
    /// A link's place in a bond, bridge or VRF.
    Membership(LinkId),
    /// Which VLANs a bridge or a port has.
    BridgeVlans(LinkId),
    Address(AddressKey),
    Route(RouteKey),
    /// Boxed, so that a hundred thousand routes do not each take the room of a rule.
    Rule(Box<Rule>),
}

impl Object {
    pub fn link(&self) -> Option<&LinkId> {
        match self {
            Self::Link(id) | Self::Alias(id) | Self::Membership(id) => Some(id),
            Self::BridgeVlans(id) => Some(id),
            Self::Address(key) => Some(&key.link),
            Self::Route(key) => key.link.as_ref(),
            Self::Rule(_) => None,
        }
    }

    pub fn route(&self) -> Option<&RouteKey> {
        if let Self::Route(key) = self { Some(key) } else { None }
    }

    /// The protocol that `ip` gives such an object when it is told none.
    fn default_protocol(&self) -> u8 {
        if matches!(self, Self::Route(_)) { protocol::BOOT } else { protocol::UNKNOWN }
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
    #[serde(default, with = "pairs", skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<Sysctl, Original>,
    /// The description that each NIC had where its alias is now. The kernel has one field for both.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub descriptions: BTreeMap<LinkId, String>,
    /// Of the IPv6 routes that have any. The kernel shows them only for the first hop of a multipath route,
    /// and hides the weight of a hop that is alone.
    #[serde(default, with = "pairs")]
    pub attributes: BTreeMap<RouteKey, Attributes>,
    /// As `displaced`, for the settings of NICs' drivers.
    #[serde(default, with = "pairs", skip_serializing_if = "BTreeMap::is_empty")]
    pub nics: NicValues,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    source: Option<IpAddr>,
    mtu: Option<u32>,
    /// `None` for 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weight: Option<u16>,
}

impl Owned {
    pub fn has(&self, object: &Object) -> bool {
        self.objects.contains_key(object)
    }

    pub fn has_routes(&self, family: Family) -> bool {
        let mut routes = self.objects.keys().filter_map(Object::route);
        routes.any(|key| key.family() == family)
    }

    /// The objects that are not among `others`. With many routes, one walk beats a search for each.
    pub fn besides<'a>(&'a self, others: &'a BTreeSet<Object>) -> impl Iterator<Item = &'a Object> {
        self.objects.keys().merge_join_by(others, Ord::cmp).filter_map(EitherOrBoth::just_left)
    }

    /// The recorded protocol, unless the one `seen` shows that another program has since put its own in that place.
    pub fn protocol_if_still_owned(&self, object: &Object, seen: u8) -> Option<u8> {
        self.objects.get(object).copied().filter(|&recorded| protocol::may_be(seen, recorded))
    }

    /// This record, with the protocols that its objects carry after someone has rewritten them by hand.
    ///
    /// `ip address replace` and the like leave the same object without Belay's tag, and it still goes with its document.
    /// One that carries another program's tag has changed hands, and an untagged one beside Belay's is a duplicate.
    pub fn with_retouched(&self, host: &Snapshot) -> Cow<'_, Self> {
        let addresses =
            host.addresses.iter().map(|it| (Object::Address(it.key.clone()), it.protocol));
        let routes = host.routes.iter().map(|it| (Object::Route(it.key.clone()), it.protocol));
        let rules =
            host.rules.iter().map(|(it, protocol)| (Object::Rule(it.clone().into()), *protocol));
        let seen = addresses.chain(routes).chain(rules);
        let lost_its_tag = |(object, seen): &(Object, u8)| {
            *seen == object.default_protocol()
                && self.objects.get(object).is_some_and(|it| it != seen)
        };
        let mut retouched: BTreeMap<Object, u8> = seen.clone().filter(lost_its_tag).collect();
        if retouched.is_empty() || host.follows_own_writes {
            return Cow::Borrowed(self);
        }
        for (intact, _) in seen.filter(|(object, seen)| self.objects.get(object) == Some(seen)) {
            retouched.remove(&intact);
        }
        let mut record = self.clone();
        record.objects.append(&mut retouched);
        Cow::Owned(record)
    }

    /// Gives up the addresses, routes and rules that another program put in place.
    pub fn forget_adopted(&mut self) {
        self.objects.retain(|object, tag| {
            *tag == protocol::BELAY
                || !matches!(object, Object::Address(_) | Object::Route(_) | Object::Rule(_))
        });
    }

    /// Records the attributes that a route is written with.
    pub fn remember(&mut self, route: &Route) {
        let weight = route.weight.filter(|&weight| weight != 1);
        let attributes = Attributes { source: route.source, mtu: route.mtu, weight };
        if route.key.destination.addr().is_ipv6() && attributes != Attributes::default() {
            self.attributes.insert(route.key.clone(), attributes);
        } else {
            self.attributes.remove(&route.key);
        }
    }

    /// Gives a later hop on record its own protocol and attributes, in place of the first hop's, and a
    /// lone hop its weight.
    pub fn complete(&self, route: &mut Route) {
        if route.key.destination.addr().is_ipv4() {
            return;
        }
        let Some(&protocol) = self.objects.get(&Object::Route(route.key.clone())) else { return };
        let attributes = self.attributes.get(&route.key).copied().unwrap_or_default();
        if route.key.has_weight() {
            route.weight.get_or_insert(attributes.weight.unwrap_or(1));
        }
        if route.protocol == protocol::UNKNOWN {
            (route.protocol, route.source, route.mtu) =
                (protocol, attributes.source, attributes.mtu);
        }
    }

    /// Adds what `other` holds. The oldest displaced value is the one to return to.
    pub fn absorb(&mut self, other: &Self) {
        // Collected in order, a map takes half the room of one that has grown by insertion.
        self.objects
            .append(&mut other.objects.iter().map(|(it, &tag)| (it.clone(), tag)).collect());
        self.attributes.retain(|key, _| !other.has(&Object::Route(key.clone())));
        self.attributes.extend(other.attributes.clone());
        for (link, description) in &other.descriptions {
            self.descriptions.entry(link.clone()).or_insert_with(|| description.clone());
        }
        for (sysctl, original) in &other.sysctls {
            self.sysctls.entry(sysctl.clone()).or_insert_with(|| original.clone());
        }
        for (setting, value) in &other.displaced {
            self.displaced.entry(setting.clone()).or_insert_with(|| value.clone());
        }
        for (setting, value) in &other.nics {
            self.nics.entry(setting.clone()).or_insert_with(|| value.clone());
        }
    }
}
