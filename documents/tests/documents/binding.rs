//! Documents against hardware.

use belay_documents::model::{Device, LinkFacts, Network};

use crate::{config, nics};

fn waiting(network: &Network) -> Vec<&str> {
    network.waiting.iter().map(|waiting| waiting.name.as_str()).collect()
}

fn aliases(network: &Network) -> Vec<String> {
    network.aliases.iter().map(|(link, alias)| format!("{link}={alias}")).collect()
}

fn members(network: &Network, master: &str) -> Vec<String> {
    let Some(Device::Bond { members, .. }) = &network.links[master].device else { panic!() };
    members.clone()
}

#[test]
fn every_kind_of_name_resolves_to_the_kernels() {
    let mut links = nics();
    links[0].name = "enx020000000001".into();
    links[1].alt_names = vec!["enp0s20f0u1u2u3u4".into()];
    links[2].alias = "storage".into();
    let network = config(&[
        "alias net0 0",
        "VLANConfig net0.4094 parent: net0, vlanID: 4094",
        "DHCPv4Config net0.4094",
        "DHCPv6Config enp0s20f0u1u2u3u4",
        "LinkConfig storage",
        "RoutingRuleConfig 1 iifName: net0, table: 1",
    ])
    .network(&links);
    assert_eq!(
        Vec::from_iter(network.links.keys()),
        ["enx020000000001", "eth1", "eth2", "net0.4094"]
    );
    assert!(network.links.values().all(|link| link.up == Some(true)));
    let vlan = &network.links["net0.4094"];
    assert!(
        matches!(&vlan.device, Some(Device::Vlan { parent, .. }) if parent == "enx020000000001")
    );
    assert!(vlan.dhcp4.is_some());
    assert_eq!(network.rules[0].input.as_deref(), Some("enx020000000001"));
    assert!(network.waiting.is_empty() && network.conflicts.is_empty());
}

#[test]
fn documents_that_reach_one_link_overlay_or_conflict() {
    let both = |mtu| {
        let by_name = format!(
            "LinkConfig eth0 mtu: {mtu}, up: false, addresses: [{{address: 192.0.2.1/24}}]"
        );
        let legacy = "legacy interfaces: [{interface: net0, mtu: 9000, addresses: [192.0.2.1/24, 192.0.2.2/24]}]";
        config(&["alias net0 0", &by_name, legacy]).network(&nics())
    };
    let agreed = both(9000);
    assert_eq!((agreed.links["eth0"].addresses.len(), agreed.links["eth0"].up), (2, Some(false)));
    assert!(agreed.conflicts.is_empty());
    assert!(both(1500).conflicts[0].contains("about eth0: its MTU"));
}

#[test]
fn hardware_can_reveal_conflicts() {
    for (documents, expected) in [
        (
            &["alias a 0", "BridgeConfig b links: [a]", "BridgeConfig c links: [eth0]"][..],
            "member of both",
        ),
        (&["BridgeConfig eth0"], "belongs to a link"),
        (&["alias eth1 0"], "kernel's name for another link"),
        (&["alias eth1 9"], "does not select"),
    ] {
        let conflicts = config(documents).network(&nics()).conflicts;
        assert!(conflicts.len() == 1 && conflicts[0].contains(expected), "{conflicts:?}");
    }
}

#[test]
fn missing_links_wait_and_the_rest_goes_on() {
    let mut links = nics();
    links[3].alias = "gone".into();
    let network = config(&[
        "alias gone 8",
        "alias unused 9",
        "VLANConfig v parent: gone, vlanID: 1",
        "BondConfig b links: [v, eth9, eth0], bondMode: active-backup, primary: eth9",
        "RoutingRuleConfig 1 oifName: gone, table: 1",
    ])
    .network(&links);
    assert_eq!(waiting(&network), ["eth9", "gone", "unused", "v"]);
    assert_eq!(Vec::from_iter(network.links.keys()), ["b", "eth0"]);
    assert_eq!(members(&network, "b"), ["eth0"]);
    assert!(matches!(network.links["b"].device, Some(Device::Bond { primary: None, .. })));
    assert!(network.rules.is_empty());
}

#[test]
fn an_alias_for_two_nics_conflicts_unless_one_already_has_it() {
    let mut links = nics();
    links[1].permanent_addr = links[0].permanent_addr.clone();
    let config = config(&["alias net0 0"]);
    let conflict = &config.network(&links).conflicts[0];
    assert!(conflict.contains("eth0 (00:00:5e:00:53:00), eth1 (00:00:5e:00:53:00)"), "{conflict}");
    assert!(conflict.starts_with("f:1:5: LinkAliasConfig: "), "{conflict}");
    links[1].alias = "net0".into();
    let network = config.network(&links);
    assert_eq!((aliases(&network), network.conflicts), (vec!["eth1=net0".to_owned()], vec![]));
}

#[test]
fn a_pattern_numbers_by_mac_and_keeps_the_numbers_it_gave() {
    let config = config(&["alias a 1", "LinkAliasConfig net%d selector: {match: 'true'}"]);
    let mut links = nics();
    links.reverse();
    assert_eq!(aliases(&config.network(&links)), ["eth0=net0", "eth1=a", "eth2=net1", "eth3=net2"]);
    links[0].alias = "net0".into();
    assert_eq!(aliases(&config.network(&links)), ["eth0=net1", "eth1=a", "eth2=net2", "eth3=net0"]);
}

#[test]
fn selectors_find_their_ports_when_a_bond_has_spread_one_mac() {
    let mut bonded = nics();
    let hardware_addr = bonded[0].hardware_addr.clone();
    for nic in &mut bonded[..2] {
        (nic.hardware_addr, nic.slave_kind) = (hardware_addr.clone(), "bond".into());
    }
    for (name, kind) in [("b", "bond"), ("b.5", "vlan")] {
        let hardware_addr = hardware_addr.clone();
        bonded.push(LinkFacts {
            name: name.into(),
            kind: kind.into(),
            hardware_addr,
            ..LinkFacts::default()
        });
    }
    let typed = config(&[
        "LinkAliasConfig x selector: {match: mac(link.hardware_addr) == '00:00:5e:00:53:00'}",
        "LinkAliasConfig y selector: {match: mac(link.hardware_addr) == '00:00:5e:00:53:01'}",
        "BondConfig b links: [x, y], bondMode: broadcast",
    ]);
    let legacy = config(&[
        "legacy interfaces: [{interface: b, vlans: [{vlanId: 5}], bond: {deviceSelectors: [{hardwareAddr: '*:00'}, {hardwareAddr: '*:01'}]}}]",
    ]);
    for config in [typed, legacy] {
        assert_eq!(members(&config.network(&bonded), "b"), ["eth0", "eth1"]);
        assert_eq!(config.network(&bonded), config.network(&nics()));
    }
}
