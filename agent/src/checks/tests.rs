//! Changes that the checks have to tell apart, where a real network would add nothing.

use belay_documents::model::{LinkFacts, MAIN_TABLE, Network};
use belay_documents::{Input, parse};

use super::*;
use crate::model::{Adjacency, Gateway, Link, Route, RouteKey, RouteKind, Snapshot};

const GOOD: &str = "192.0.2.1";
const DEAD: &str = "192.0.2.254";
const DEFAULT: &str = "0.0.0.0/0";

/// A destination, a metric and a gateway.
type Row = (&'static str, u32, &'static str);

fn facts(name: &str) -> LinkFacts {
    LinkFacts { name: name.into(), physical: true, ..LinkFacts::default() }
}

fn gateways_pass(before: &[Row], after: &[Row]) -> bool {
    let link = LinkId::named("eth0");
    let gateway = |&(destination, metric, address): &Row| Gateway {
        table: MAIN_TABLE,
        destination: destination.parse().unwrap(),
        metric,
        link: link.clone(),
        address: address.parse().unwrap(),
        answered: address == GOOD,
    };
    let route = |Gateway { table, destination, metric, address, .. }| {
        let (kind, link, gateway) = (RouteKind::Unicast, Some(link.clone()), Some(address));
        Route::new(RouteKey { table, destination, metric, kind, link, gateway }, None, None)
    };
    let baseline =
        Baseline { gateways: before.iter().map(gateway).collect(), ..Baseline::default() };
    let desired =
        Desired { routes: after.iter().map(gateway).map(route).collect(), ..Desired::default() };
    let now = Reading {
        host: Snapshot { links: vec![Link::plain(facts("eth0"))], ..Snapshot::default() },
        answering: [Adjacency { link: link.clone(), address: GOOD.parse().unwrap() }].into(),
        controller: None,
    };
    Checks { baseline, skipped: BTreeSet::new(), only: None }.judge(&desired, &now).is_ok()
}

#[test]
fn a_silent_gateway_fails_only_where_it_takes_the_place_of_one_that_answered() {
    let (main, dead) = ((DEFAULT, 100, GOOD), (DEFAULT, 100, DEAD));
    for (why, before, after, passes) in [
        ("replaced", &[main][..], &[dead][..], false),
        ("behind the installer's", &[(DEFAULT, 0, GOOD)], &[dead], false),
        ("ahead of the working one", &[main], &[main, (DEFAULT, 50, DEAD)], false),
        ("takes part of its traffic", &[main], &[main, ("10.0.0.0/8", 100, DEAD)], false),
        ("a standby dies", &[main, (DEFAULT, 200, GOOD)], &[main, (DEFAULT, 200, DEAD)], false),
        ("a new standby", &[main], &[main, (DEFAULT, 200, DEAD)], true),
        ("there was none", &[("10.0.0.0/8", 100, GOOD)], &[dead], true),
        ("dead already", &[(DEFAULT, 0, GOOD), dead], &[dead], true),
        ("a new hop", &[main], &[main, dead], false),
        ("a hop that was dead already", &[main, dead], &[main, dead], true),
        ("dropped", &[main], &[], true),
    ] {
        assert_eq!(gateways_pass(before, after), passes, "{why}");
    }
}

fn network(documents: &[&str]) -> Network {
    let typed = |fields: &&str| {
        let is_belays = ["kind: Route", "kind: BridgePort"].iter().any(|it| fields.starts_with(it));
        let group = if is_belays { "belay/" } else { "" };
        format!("---\n{{apiVersion: {group}v1alpha1, {fields}}}\n")
    };
    let text: String = documents.iter().map(typed).collect();
    let Input::Talos(config) = parse("f", text.as_bytes()).unwrap().input else { unreachable!() };
    config.network(&[facts("eth0"), facts("eth1")])
}

#[test]
fn a_missing_link_is_a_typo_only_if_it_is_new_and_another_loses_something() {
    let storage = "kind: LinkConfig, name: eth1, addresses: [{address: 192.0.2.1/24}]";
    let renumbered = "kind: LinkConfig, name: eth1, addresses: [{address: 192.0.2.2/24}]";
    let (bare, missing) = ("kind: LinkConfig, name: eth1", "kind: LinkConfig, name: eht1");
    let bridge = "kind: BridgeConfig, name: br0, links: [eth0, eth1]";
    let port_astray = "kind: BridgeConfig, name: br0, links: [eth0, eht1]";
    let route = "kind: RouteConfig, name: out, nexthops: [{link: eth0, gateway: 192.0.2.1}, \
                 {link: eth1, gateway: 198.51.100.1}]";
    let rings = "kind: EthernetConfig, name: eth1, rings: {rx: 512}";
    let port = "kind: BridgePortConfig, name: eth1, pvid: 7";
    let astray = |document: &str| document.replace("eth1", "eht1");
    for (before, after, loses) in [
        (&[storage][..], &[missing][..], Some("eth1 loses 192.0.2.1/24")),
        (&[storage], &[bare, missing], Some("eth1 loses 192.0.2.1/24")),
        (&["kind: DHCPv4Config, name: eth1"], &["kind: DHCPv4Config, name: eht1"], Some("DHCP")),
        (&[bridge], &[port_astray], Some("br0 loses a member")),
        (&[route], &[&astray(route)], Some("eth1 loses the route out")),
        (&[rings], &[&astray(rings)], Some("eth1 loses its NIC settings")),
        (&[bridge, port], &[bridge, &astray(port)], Some("eth1 loses its bridge VLANs")),
        (&[storage], &[storage, missing], None),
        (&[storage], &[renumbered, missing], None),
        (&[storage, missing], &[missing], None),
        (&[storage], &[bare], None),
    ] {
        let found = links::misspelt(&network(before), &network(after));
        let is_right = loses.map_or(found.is_none(), |it| found.iter().any(|why| why.contains(it)));
        assert!(is_right, "{before:?} to {after:?}: {found:?}");
    }
}
