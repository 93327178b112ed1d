//! The typed documents about links.

use super::notes::Limit;
use super::reader::{Field, Fields};
use super::routing;
use crate::Config;
use crate::config::{Alias, Origin, Part, Target};
use crate::model::{Address, ClientId, Device, Dhcp, Link, VlanMode};

pub(super) fn alias(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let name = fields.required("name", alias_name);
    let selector = fields.required("selector", super::volumes::selector);
    config.aliases.insert(name?, Alias { selector: selector?, position: fields.position() });
    Some(())
}

fn alias_name(field: &Field) -> Option<String> {
    let name = field.link_reference()?;
    let prefix = name.strip_suffix("%d").unwrap_or(&name);
    if prefix.is_empty() || prefix.contains('%') || (prefix.len() > 245 && prefix != name) {
        return field
            .refuse("is not a valid pattern", "write a prefix and one final `%d`, like net%d");
    }
    Some(name)
}

pub(super) fn link(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    let name = fields.required("name", Field::link_reference);
    let settings = shared(fields);
    add(fields, kind, name?, settings, config)
}

pub(super) fn vlan(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    const MODES: [(&str, VlanMode); 2] =
        [("802.1q", VlanMode::Dot1Q), ("802.1ad", VlanMode::Dot1Ad)];
    let name = fields.required("name", Field::kernel_name);
    let id = fields.required("vlanID", Field::vlan_id);
    let parent = fields.required("parent", Field::link_reference);
    let mode = fields.optional("vlanMode", |it| it.choice(&MODES)).unwrap_or(VlanMode::Dot1Q);
    let settings = shared(fields);
    let device = Some(Device::Vlan { parent: parent?, id: id?, mode });
    add(fields, kind, name?, Link { device, ..settings }, config)
}

pub(super) fn bond(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    let links = fields.require("links");
    if let Some(links) = links.as_ref().filter(|links| links.node.as_list() == Some(&[])) {
        links.error("a bond needs a member", "list one or more links");
    }
    let members = links.map(|links| members(&links)).unwrap_or_default();
    let device = super::bond::typed(fields, members);
    created(fields, kind, device, config)
}

pub(super) fn bridge(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    let members = fields.get("links").map(|links| members(&links)).unwrap_or_default();
    let stp = fields.block("stp", |stp| Some(stp.flag("enabled"))).unwrap_or(false);
    let vlan_filtering = fields.block("vlan", |vlan| Some(vlan.flag("filtering"))).unwrap_or(false);
    created(fields, kind, Some(Device::Bridge { members, stp, vlan_filtering }), config)
}

pub(super) fn dummy(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    created(fields, kind, Some(Device::Dummy), config)
}

pub(super) fn vrf(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    let members = fields.get("links").map(|links| members(&links)).unwrap_or_default();
    let table = fields.required("table", |table| table.number_in(1..=252));
    created(fields, kind, table.map(|table| Device::Vrf { members, table }), config)
}

pub(super) fn members(list: &Field) -> Vec<String> {
    list.list(|member| member.count(Limit::Links, 1).and_then(|()| member.link_reference()))
}

fn created(
    fields: &mut Fields,
    kind: &'static str,
    device: Option<Device>,
    config: &mut Config,
) -> Option<()> {
    let name = fields.required("name", Field::kernel_name);
    let mac = fields.optional("hardwareAddr", Field::link_mac);
    let settings = shared(fields);
    add(fields, kind, name?, Link { device: Some(device?), mac, ..settings }, config)
}

fn shared(fields: &mut Fields) -> Link {
    Link {
        up: fields.optional("up", Field::boolean),
        mtu: fields.optional("mtu", Field::link_mtu),
        multicast: fields.optional("multicast", Field::boolean),
        addresses: fields.list("addresses", address),
        routes: fields.list("routes", routing::typed_route),
        ..Link::default()
    }
}

fn address(item: &Field) -> Option<Address> {
    if item.node.as_str().is_some() {
        return item.wrong_shape("a map", "write each item like `- address: 192.0.2.10/24`");
    }
    item.map(|fields| {
        let address = fields.required("address", Field::link_address);
        let metric = fields.optional("routePriority", Field::nonzero);
        Some(Address { address: address?, metric })
    })
}

pub(super) fn dhcp(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    let is_v4 = kind == "DHCPv4Config";
    let name = fields.required("name", Field::link_reference);
    let dhcp = Some(Dhcp {
        route_metric: routing::metric(fields, "routeMetric"),
        ignore_hostname: fields.flag("ignoreHostname"),
        ignore_routes: is_v4 && fields.flag("ignoreRoutes"),
        client_id: client_id(fields)?,
    });
    let (dhcp4, dhcp6) = if is_v4 { (dhcp, None) } else { (None, dhcp) };
    add(fields, kind, name?, Link { dhcp4, dhcp6, ..Link::default() }, config)
}

fn client_id(fields: &mut Fields) -> Option<ClientId> {
    const WORDS: [&str; 3] = ["mac", "none", "duid"];
    let raw = fields.get("duidRaw");
    let word = fields.get("clientIdentifier").map_or(Some(0), |field| field.word(&WORDS))?;
    match (WORDS[word], raw) {
        ("duid", _) => fields.required("duidRaw", Field::duid).map(ClientId::Duid),
        (_, Some(raw)) => {
            raw.fail("this would not be used", "add `clientIdentifier: duid`, or remove it")
        }
        ("none", None) => Some(ClientId::None),
        (_, None) => Some(ClientId::Mac),
    }
}

fn add(
    fields: &Fields,
    kind: &'static str,
    name: String,
    settings: Link,
    config: &mut Config,
) -> Option<()> {
    fields.map.count(Limit::Links, 1)?;
    config.add_part(Part::new(
        Target::Named(name),
        Origin::Kind(kind),
        fields.position(),
        settings,
    ));
    Some(())
}
