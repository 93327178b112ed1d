//! The legacy `machine.network.interfaces`.

use ipnet::IpNet;

use super::notes::Limit;
use super::reader::{Field, Fields};
use super::{bond, links, routing};
use crate::config::{DeviceSelector, Origin, Part, Target, vlan_name};
use crate::model::{Address, ClientId, Device, Dhcp, Link, VlanMode};
use crate::yaml::Node;
use crate::{Config, Mac};

#[rustfmt::skip]
const KEYS: [&str; 14] = [
    "interface", "deviceSelector", "addresses", "cidr", "routes", "mtu", "dhcp", "dhcpOptions",
    "vlans", "bond", "bridge", "bridgePort", "dummy", "vip",
];

pub(super) fn read(list: &Field, config: &mut Config) {
    let ports = list.list(|item| {
        let owner = item.node.get("interface").and_then(Node::as_str).unwrap_or_default();
        Field { owner, ..item.clone() }.map(|fields| interface(fields, config))
    });
    for (port, master) in ports {
        join_bridge(port, &master, config);
    }
}

/// Gives the link and its `bridgePort.master`, if it has one.
fn interface<'a>(fields: &mut Fields<'_, 'a>, config: &mut Config) -> Option<(Target, Field<'a>)> {
    fields.map.count(Limit::Links, 1)?;
    let wireguard = fields.get("wireguard");
    if fields.flag("ignore") {
        let name = fields.get("interface").and_then(|name| name.node.as_str());
        config.ignored.extend(name.map(|name| Target::Named(name.into())));
        config
            .ignored
            .extend(fields.optional("deviceSelector", device_selector).map(Target::Selected));
        fields.skip(&KEYS);
        return None;
    }
    if let Some(wireguard) = wireguard {
        // Belay will not create this link, so none of its settings can apply.
        Field { node: fields.map.node, ..wireguard }.set_aside();
        fields.skip(&KEYS);
        return None;
    }
    let (device, member_selectors) = device(fields).unzip();
    let target = target(fields, device.is_some());
    let settings = Link { device, ..shared(fields) };
    let vlans = fields.list("vlans", |item| item.map(|fields| vlan(fields, target.as_ref())));
    let master = fields.block("bridgePort", |port| port.require("master"));
    let part = Part::new(target.clone()?, Origin::LegacyInterface, fields.position(), settings);
    config.add_part(Part { member_selectors: member_selectors.unwrap_or_default(), ..part });
    vlans.into_iter().for_each(|vlan| config.add_part(vlan));
    target.zip(master)
}

fn target(fields: &mut Fields, creates: bool) -> Option<Target> {
    match (fields.get("interface"), fields.get("deviceSelector")) {
        (Some(name), None) if creates => name.kernel_name().map(Target::Named),
        (Some(name), None) => name.link_reference().map(Target::Named),
        (None, Some(selector)) if creates => {
            selector.fail("a bond, bridge or dummy link needs a name", "use `interface` instead")
        }
        (None, Some(selector)) => device_selector(&selector).map(Target::Selected),
        (Some(_), Some(selector)) => {
            selector.fail("`interface` already names the link", "keep one of the two")
        }
        (None, None) => fields.map.fail("no link is named", "add `interface` or `deviceSelector`"),
    }
}

fn device_selector(field: &Field) -> Option<DeviceSelector> {
    let selector = field.map(|fields| {
        let read = |key| Some((key, fields.optional(key, |field| pattern(field, key))?));
        let globs = DeviceSelector::KEYS.into_iter().filter_map(read).collect();
        Some(DeviceSelector { globs, physical: fields.optional("physical", Field::boolean) })
    })?;
    let is_blank = |node: &Node| node.is_null() || node.as_str() == Some("");
    if field.entries()?.iter().all(|entry| is_blank(&entry.value)) {
        return field.fail("this selector is empty", "add a condition, such as `permanentAddr`");
    }
    Some(selector)
}

/// MAC addresses are respelt as they are compared: in lower case, with colons.
fn pattern(field: &Field, key: &str) -> Option<String> {
    let text = field.text()?;
    match key {
        _ if text.len() > 255 => field.refuse("is longer than the limit of 255 bytes", "use `*`"),
        "hardwareAddr" | "permanentAddr" if text.contains('*') || text.len() > 17 => {
            Some(text.to_lowercase().replace('-', ":"))
        }
        "hardwareAddr" | "permanentAddr" => field.parse_with(str::parse::<Mac>).map(String::from),
        _ => Some(text.to_owned()),
    }
}

fn device(fields: &mut Fields) -> Option<(Device, Vec<DeviceSelector>)> {
    let bond = fields.block("bond", |fields| {
        let (names, selectors) = (fields.get("interfaces"), fields.get("deviceSelectors"));
        let is_empty = |list: &Option<Field>| {
            list.as_ref().is_none_or(|list| list.node.as_list() == Some(&[]))
        };
        if is_empty(&names) == is_empty(&selectors) {
            fields.map.error(
                "a bond needs one list of members",
                "give `interfaces` or `deviceSelectors`",
            );
        }
        let members = names.map(|names| links::members(&names)).unwrap_or_default();
        let read = |item: &Field| item.count(Limit::Links, 1).and_then(|()| device_selector(item));
        let selectors = selectors.map(|list| list.list(read)).unwrap_or_default();
        Some((bond::legacy(fields, members, !selectors.is_empty())?, selectors))
    });
    let bridge = fields.block("bridge", |fields| {
        let members =
            fields.get("interfaces").map(|list| links::members(&list)).unwrap_or_default();
        let stp =
            fields.block("stp", |stp| stp.optional("enabled", Field::boolean)).unwrap_or(true);
        let vlan_filtering =
            fields.block("vlan", |vlan| Some(vlan.flag("vlanFiltering"))).unwrap_or(false);
        Some((Device::Bridge { members, stp, vlan_filtering }, Vec::new()))
    });
    let dummy = fields.flag("dummy").then(|| (Device::Dummy, Vec::new()));
    let mut devices = [bond, bridge, dummy].into_iter().flatten();
    let device = devices.next();
    if devices.next().is_some() {
        fields.map.error(
            "a link can be only one of `bond`, `bridge` and `dummy`",
            "give each an entry of its own",
        );
    }
    device
}

fn vlan(fields: &mut Fields, parent: Option<&Target>) -> Option<Part> {
    fields.map.count(Limit::Links, 1)?;
    let id = fields.required("vlanId", Field::vlan_id);
    let settings = shared(fields);
    let id = id?;
    let (target, parent) = match parent? {
        Target::Named(name) => (Target::Named(vlan_name(name, id)), name.clone()),
        Target::Selected(selector) | Target::VlanOn(selector, _) => {
            (Target::VlanOn(selector.clone(), id), String::new())
        }
    };
    let device = Some(Device::Vlan { parent, id, mode: VlanMode::Dot1Q });
    Some(Part::new(target, Origin::LegacyVlan, fields.position(), Link { device, ..settings }))
}

/// The fields that interfaces and their VLANs both have.
fn shared(fields: &mut Fields) -> Link {
    let mut addresses = fields.list("addresses", address);
    if let Some(cidr) = fields.get("cidr") {
        if !addresses.is_empty() {
            cidr.error("this cannot be used beside `addresses`", "move it into that list");
        }
        addresses.extend(address(&cidr));
    }
    fields.set_aside(&["vip"]);
    let mtu = fields.optional("mtu", Field::link_mtu);
    let routes = fields.list("routes", routing::legacy_route);
    let (dhcp4, dhcp6) = dhcp(fields);
    Link { mtu, addresses, routes, dhcp4, dhcp6, ..Link::default() }
}

fn address(field: &Field) -> Option<Address> {
    let address =
        if field.text()?.contains('/') { field.link_address()? } else { IpNet::from(field.ip()?) };
    Some(Address { address, metric: None })
}

fn dhcp(fields: &mut Fields) -> (Option<Dhcp>, Option<Dhcp>) {
    let client = |route_metric, client_id| Dhcp {
        route_metric,
        ignore_hostname: false,
        ignore_routes: false,
        client_id,
    };
    let enabled = fields.flag("dhcp");
    let clients = fields.block("dhcpOptions", |options| {
        if !enabled {
            options.map.warn("this has no effect without `dhcp: true`", "add that, or remove this");
        }
        let metric = routing::metric(options, "routeMetric");
        let duid = options.optional("duidv6", Field::duid).map_or(ClientId::Mac, ClientId::Duid);
        let v4 = options.optional("ipv4", Field::boolean).unwrap_or(true);
        Some((
            v4.then(|| client(metric, ClientId::None)),
            options.flag("ipv6").then(|| client(metric, duid)),
        ))
    });
    if !enabled {
        return (None, None);
    }
    clients.unwrap_or_else(|| (Some(client(routing::DEFAULT_METRIC, ClientId::None)), None))
}

fn join_bridge(port: Target, master: &Field, config: &mut Config) -> Option<()> {
    let mut parts = config.links.get_mut(master.text()?).into_iter().flatten();
    let Some(bridge) =
        parts.find(|part| matches!(part.settings.device, Some(Device::Bridge { .. })))
    else {
        return master
            .refuse("is not a bridge in these documents", "declare it, or correct the name");
    };
    let members = bridge.settings.device.as_mut()?.members_mut()?;
    match port {
        Target::Named(name) if members.contains(&name) => {}
        Target::Named(name) => members.push(name),
        Target::Selected(selector) | Target::VlanOn(selector, _) => {
            bridge.member_selectors.push(selector)
        }
    }
    Some(())
}
