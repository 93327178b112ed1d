//! Routes and routing rules.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::reader::{Field, Fields};
use crate::Config;
use crate::model::{Blackhole, Family, MAIN_TABLE, Route, Rule, RuleAction};

pub(super) const DEFAULT_METRIC: u32 = 1024;
/// The kernel's own rules, and the one that Talos keeps for KubeSpan.
const RESERVED_PRIORITIES: [u32; 4] = [0, 32500, 32766, 32767];

pub(super) fn metric(fields: &mut Fields, key: &'static str) -> u32 {
    fields.optional(key, Field::nonzero).unwrap_or(DEFAULT_METRIC)
}

pub(super) fn typed_route(item: &Field) -> Option<Route> {
    item.map(|fields| {
        let table = fields.optional("table", Field::table).unwrap_or(MAIN_TABLE);
        let gateway = fields.get("gateway").map(|field| field.ip());
        route(fields, "destination", gateway, table)
    })
}

pub(super) fn legacy_route(item: &Field) -> Option<Route> {
    item.map(|fields| {
        // `route -n` shows "no gateway" as the all-zero address, and Talos takes it so.
        let is_zero = |text: &str| text.parse().is_ok_and(|it: IpAddr| it.is_unspecified());
        let gateway = fields.get("gateway").filter(|it| !it.node.as_str().is_some_and(is_zero));
        if gateway.is_none() {
            fields.require("network");
        }
        route(fields, "network", gateway.map(|field| field.ip()), MAIN_TABLE)
    })
}

/// `gateway` is `Some(None)` if it is given but wrong.
fn route(
    fields: &mut Fields,
    destination_key: &'static str,
    gateway: Option<Option<IpAddr>>,
    table: u32,
) -> Option<Route> {
    let destination = fields.get(destination_key).map(|field| match field.node.as_str() {
        Some("default") => field.refuse("is not a network", "leave it out for the default route"),
        _ => field.network(),
    });
    let source = fields.optional("source", Field::ip);
    let metric = metric(fields, "metric");
    // The kernel would store a larger one as 65520.
    let mtu = fields.optional("mtu", |mtu| mtu.unless_zero(68..=65520));
    if destination == Some(None) || gateway == Some(None) {
        return None;
    }
    let gateway = gateway.flatten();
    let destination = destination.flatten().unwrap_or_else(|| match gateway.or(source) {
        Some(IpAddr::V6(_)) => Ipv6Net::default().into(),
        _ => Ipv4Net::default().into(),
    });
    for (key, address) in [("gateway", gateway), ("source", source)] {
        if address.is_some_and(|address| family(address) != family(destination.addr())) {
            let complaint =
                format_args!("is not of the same family as the destination, {destination}");
            return fields.get(key)?.refuse(complaint, "write one route for IPv4 and one for IPv6");
        }
    }
    Some(Route { destination, gateway, source, metric, table, mtu })
}

fn family(address: IpAddr) -> Family {
    if address.is_ipv4() { Family::Ipv4 } else { Family::Ipv6 }
}

pub(super) fn blackhole(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let destination = fields.required("name", Field::network);
    let blackhole = Blackhole { metric: metric(fields, "metric"), destination: destination? };
    match config.blackholes.insert(blackhole.destination, blackhole) {
        Some(_) => fields
            .map
            .fail(format_args!("{} has two documents", blackhole.destination), "remove one"),
        None => Some(()),
    }
}

pub(super) fn rule(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let priority = fields.required("name", priority);
    let source = fields.optional("src", Field::network);
    let destination = fields.optional("dst", Field::network);
    let input = fields.optional("iifName", Field::link_reference);
    let output = fields.optional("oifName", Field::link_reference);
    let mark = mark(fields);
    let action = action(fields);
    let families = match [source, destination].map(|side| side.map(|side| family(side.addr()))) {
        [None, None] => vec![Family::Ipv4, Family::Ipv6],
        [Some(one), Some(other)] if one != other => {
            return fields
                .get("dst")?
                .refuse("is not of the same family as `src`", "write one rule for each");
        }
        [Some(family), _] | [_, Some(family)] => vec![family],
    };
    let narrows = |network: &IpNet| network.prefix_len() > 0;
    let (source, destination) = (source.filter(narrows), destination.filter(narrows));
    let (priority, action) = (priority?, action?);
    let rule =
        Rule { family: Family::Ipv4, priority, source, destination, input, output, mark, action };
    let rules = families.into_iter().map(|family| Rule { family, ..rule.clone() }).collect();
    match config.rules.insert(priority, rules) {
        Some(_) => {
            fields.map.fail(format_args!("priority {priority} has two documents"), "change one")
        }
        None => Some(()),
    }
}

fn priority(name: &Field) -> Option<u32> {
    match name.text()?.parse() {
        Ok(priority) if RESERVED_PRIORITIES.contains(&priority) => {
            name.refuse("is a reserved priority", "choose another, such as 1000")
        }
        Ok(priority) => Some(priority),
        Err(_) => name.refuse("is not a priority", "name a rule by its priority, such as 1000"),
    }
}

fn mark(fields: &mut Fields) -> Option<(u32, u32)> {
    let mask = fields.optional("fwMask", Field::nonzero);
    match (fields.get("fwMark").map(|mark| mark.number()), mask) {
        (None, Some(_)) => fields.get("fwMask")?.fail("a mask needs a mark", "add `fwMark`"),
        (None | Some(Some(0)), None) => None,
        (Some(mark), mask) => Some((mark?, mask.unwrap_or(u32::MAX))),
    }
}

fn action(fields: &mut Fields) -> Option<RuleAction> {
    const ACTIONS: [(&str, Option<RuleAction>); 4] = [
        ("unicast", None),
        ("blackhole", Some(RuleAction::Blackhole)),
        ("unreachable", Some(RuleAction::Unreachable)),
        ("prohibit", Some(RuleAction::Prohibit)),
    ];
    let table = fields.get("table");
    let Some(action) = fields.get("action").map_or(Some(None), |action| action.choice(&ACTIONS))?
    else {
        return fields.required("table", Field::table).map(RuleAction::Table);
    };
    if let Some(table) = table.filter(|table| table.table().is_some()) {
        table.warn("only a unicast rule looks in a table", "remove it");
    }
    Some(action)
}
