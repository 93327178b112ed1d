//! What waits for a reboot together with a change that needs one.

use belay_documents::compare;

use crate::comparing::changes;
use crate::{config, nics};

const BOND: &str = "BondConfig b links: [eth0, eth1], bondMode: broadcast";

#[test]
fn an_address_stays_until_the_bond_that_takes_it_exists() {
    let running =
        ["LinkConfig eth2 addresses: [{address: 192.0.2.1/24}], routes: [{gateway: 192.0.2.254}]"];
    let next = [
        BOND,
        "VLANConfig v parent: b, vlanID: 1, addresses: [{address: 192.0.2.1/25}]",
        "LinkConfig eth3 mtu: 9000",
    ];
    assert_eq!(
        changes(&running, &next),
        [
            "Add BondConfig b reboot-required held",
            "Add LinkConfig.mtu eth3 live",
            "Add VLANConfig v live held",
            "Add VLANConfig.addresses v live held",
            "Remove LinkConfig.addresses eth2 live held",
            "Remove LinkConfig.routes eth2 live held",
        ]
    );
    let comparison = compare(&config(&running), &config(&next), &nics());
    assert_eq!(Vec::from_iter(&comparison.held), ["link/b", "link/eth2", "link/v"]);
    let removal = comparison.changes.iter().find(|change| change.name == "eth2").unwrap();
    assert_eq!(
        removal.reason.as_deref(),
        Some("tied by a moving address to BondConfig b, which waits for a reboot")
    );
}

#[test]
fn dhcp_stays_on_a_future_member_and_on_a_link_that_it_moves_from() {
    let held = |link: &str| format!("Remove DHCPv4Config {link} live held");
    assert!(changes(&["DHCPv4Config eth0"], &[BOND]).contains(&held("eth0")));
    assert!(changes(&["DHCPv4Config eth2"], &[BOND, "DHCPv4Config b"]).contains(&held("eth2")));
    assert!(!changes(&["DHCPv4Config eth2"], &[BOND]).contains(&held("eth2")));
}

#[test]
fn a_link_keeps_its_default_route_until_the_held_link_that_takes_it_over_exists() {
    let routed = |link: &str, host: u8, route: &str| {
        format!("{link} addresses: [{{address: 192.0.2.{host}/24}}], routes: [{{{route}}}]")
    };
    let on_vlan = |route| routed("VLANConfig v parent: b, vlanID: 1,", 2, route);
    let fixed = routed("LinkConfig eth2", 1, "gateway: 192.0.2.254");
    for (running, next, is_held) in [
        (&*fixed, &*on_vlan("gateway: 192.0.2.253"), true),
        (&fixed, "DHCPv4Config b", true),
        ("DHCPv4Config eth2", &on_vlan("gateway: 192.0.2.254"), true),
        (&fixed, "DHCPv4Config b ignoreRoutes: true", false),
        (&fixed, &on_vlan("gateway: 192.0.2.254, table: 5"), false),
        (&fixed, &on_vlan("gateway: 2001:db8::1"), false),
        (&fixed, &on_vlan("destination: 198.51.100.0/24"), false),
    ] {
        let comparison = compare(&config(&[running]), &config(&[BOND, next]), &nics());
        assert_eq!(comparison.held.contains("link/eth2"), is_held, "{running} -> {next}");
    }
}

#[test]
fn an_untouched_link_passes_no_hold_on() {
    let trunk = "VLANConfig v parent: eth0, vlanID: 1";
    let running = [trunk, "LinkConfig eth0"];
    let next = [trunk, "LinkConfig eth0 mtu: 9000", "BridgeConfig br links: [v]"];
    assert_eq!(
        changes(&running, &next),
        ["Add BridgeConfig br reboot-required held", "Add LinkConfig.mtu eth0 live"]
    );
}

#[test]
fn repointing_an_alias_holds_its_links_and_rules() {
    let documents = |nic: u8, number: u8| {
        [
            format!("alias net0 {nic}"),
            "LinkConfig net0 addresses: [{address: 192.0.2.1/24}]".to_owned(),
            format!("VLANConfig v parent: net0, vlanID: {number}"),
            format!("RoutingRuleConfig 1 iifName: net0, table: {number}"),
            format!("RoutingRuleConfig 2 iifName: eth0, table: {number}"),
        ]
    };
    let (running, next) = (documents(0, 1), documents(1, 2));
    assert_eq!(
        changes(&running.each_ref().map(String::as_str), &next.each_ref().map(String::as_str)),
        [
            "Change LinkAliasConfig.selector.match net0 reboot-required held",
            "Change RoutingRuleConfig.table 1 live held",
            "Change RoutingRuleConfig.table 2 live",
            "Change VLANConfig.vlanID v live held",
        ]
    );
}

#[test]
fn an_alias_is_live_only_when_nothing_leaves_a_nic() {
    let bond = "BondConfig b links: [net0, eth3], bondMode: broadcast";
    let same_nic =
        "LinkAliasConfig net0 selector: {match: mac(link.permanent_addr).endsWith('00')}";
    let selected = "legacy interfaces: [{deviceSelector: {permanentAddr: '*:00'}, mtu: 9000}]";
    for (running, next, action, class) in [
        (&["alias net0 9", bond][..], &["alias net0 1", bond][..], "Change", "live"),
        (&["alias net0 9"], &[], "Remove", "live"),
        (&["alias net0 0"], &[same_nic], "Change", "live"),
        (&[selected], &["alias net0 0", "LinkConfig net0 mtu: 9000"], "Add", "live"),
        (&[], &["alias net0 0"], "Add", "reboot-required held"),
        (&["alias net0 0"], &[], "Remove", "reboot-required held"),
        (&["alias net0 0"], &["alias net0 9"], "Change", "reboot-required held"),
        (
            &["alias net0 9", "alias z 1"],
            &["alias net0 1", "alias z 1"],
            "Change",
            "reboot-required held",
        ),
    ] {
        assert_eq!(
            changes(running, next),
            [format!("{action} LinkAliasConfig.selector.match net0 {class}")]
        );
    }
}
