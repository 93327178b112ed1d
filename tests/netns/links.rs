//! Bridges, routing rules, blackholes, LLDP and the legacy dialect.

use belay_tests::documents::yaml;
use belay_tests::{Controller, Host, cable, eventually, wait_for};

fn hosts() -> (Host, Host) {
    let (host, peer) = (Host::new("host"), Host::new("peer"));
    cable((&host, "eth0"), (&peer, "eth0"));
    cable((&host, "eth1"), (&peer, "eth1"));
    peer.ip("address add 192.0.2.1/24 dev eth0");
    (host, peer)
}

fn bridge(fields: &str) -> String {
    yaml("BridgeConfig", "br0", fields)
}

#[test]
fn a_bridge_takes_new_addresses_live_and_new_members_only_when_told() {
    let (host, peer) = hosts();
    host.belay("apply -")
        .stdin(bridge("links: [eth0]\naddresses: [{address: 192.0.2.10/24}]"))
        .ok();
    eventually("the bridge answers", || peer.reaches("192.0.2.10"));
    let mac = host.link("br0")["address"].clone();

    let readdressed = bridge("links: [eth0]\naddresses: [{address: 192.0.2.11/24}]");
    let events = host.watch();
    host.belay("apply -").stdin(&readdressed).ok();
    let seen = events.take();
    assert!(!seen.iter().any(|line| line.contains("DOWN")), "{seen:#?}");
    assert!(peer.reaches("192.0.2.11"));

    let wider = readdressed.replace("[eth0]", "[eth0, eth1]");
    assert_eq!(host.belay("apply - -o json").stdin(&wider).json()["rebootRequired"], true);
    assert!(host.link("eth1")["master"].is_null());
    host.belay("apply - --mode now").stdin(&wider).ok();
    assert_eq!(host.link("eth1")["master"], "br0");
    assert_eq!(host.link("br0")["address"], mac);
    assert_eq!(host.belay("apply -").stdin(&wider).netlink_writes(), [""; 0]);

    host.belay("apply - --mode now").stdin(yaml("LinkConfig", "eth0", "")).ok();
    assert!(!host.ip("link show").contains("br0"));
}

#[test]
fn dhcp_runs_on_a_bridge() {
    let (host, peer) = hosts();
    let _server = peer.dnsmasq("dhcp-range=192.0.2.100,192.0.2.100,1h");
    let _daemon = host.daemon();
    host.belay("apply -").stdin(bridge("links: [eth0]") + &yaml("DHCPv4Config", "br0", "")).ok();
    eventually("the bridge has a lease", || host.addresses("br0") == ["192.0.2.100/24"]);
}

#[test]
fn rules_and_blackholes_steer_packets_and_go_with_their_documents() {
    let (host, _peer) = hosts();
    host.ip("rule add priority 900 from 203.0.113.0/24 table 7");
    let kernel = || {
        host.sh("ip rule; ip -6 rule; ip route show table 100 2>&- || :; ip route show type blackhole; ip -6 route show type blackhole")
    };
    let before = kernel();
    let link = yaml("LinkConfig", "eth0", "addresses: [{address: 192.0.2.10/24}]");
    let all = [
        link.clone() + "routes: [{gateway: 192.0.2.1, table: \"100\"}]\n",
        yaml("RoutingRuleConfig", "1000", "src: 192.0.2.10/32\ntable: \"100\""),
        yaml("RoutingRuleConfig", "999", "fwMark: 5\naction: prohibit"),
        yaml("BlackholeRouteConfig", "198.51.100.0/24", ""),
        yaml("BlackholeRouteConfig", "2001:db8:dead::/48", "metric: 7"),
    ]
    .concat();
    host.belay("apply -").stdin(&all).ok();
    assert!(host.ip("route get 203.0.113.1 from 192.0.2.10").contains("via 192.0.2.1"));
    let refused = |query: &str| host.command("ip route get").args(query).run().exited(2).stderr;
    assert!(refused("203.0.113.1 from 192.0.2.10 mark 5").contains("Permission denied"));
    assert!(refused("2001:db8::1 mark 5").contains("Permission denied"));
    assert!(refused("198.51.100.1").contains("Invalid argument"));
    assert!(refused("2001:db8:dead::1").contains("Invalid argument"));
    assert_eq!(host.belay("apply -").stdin(&all).netlink_writes(), [""; 0]);

    host.belay("apply -").stdin(link).ok();
    assert_eq!(kernel(), before);
}

#[test]
fn a_legacy_configuration_rewritten_as_typed_documents_changes_nothing() {
    let (host, _peer) = hosts();
    let mac = host.link("eth0")["address"].clone();
    let legacy = format!(
        "machine:
  network:
    hostname: db1
    nameservers: [192.0.2.53]
    searchDomains: [a.example]
    interfaces:
      - deviceSelector: {{permanentAddr: {mac}}}
        mtu: 1400
        addresses: [192.0.2.10/24, '2001:db8::10']
        routes: [{{network: 0.0.0.0/0, gateway: 192.0.2.1}}]
      - interface: br0
        bridge: {{interfaces: [eth1], stp: {{enabled: false}}}}
        addresses: [198.51.100.10/24]
"
    );
    host.belay("apply -").stdin(legacy).ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24", "2001:db8::10/128"]);
    assert_eq!(host.link("eth1")["master"], "br0");

    let typed = [
        bridge("links: [eth1]\naddresses: [{address: 198.51.100.10/24}]"),
        yaml(
            "LinkConfig",
            "eth0",
            "mtu: 1400\nroutes: [{gateway: 192.0.2.1}]\n\
             addresses: [{address: '2001:db8::10/128'}, {address: 192.0.2.10/24}]",
        ),
        yaml("HostnameConfig", "", "hostname: db1"),
        yaml(
            "ResolverConfig",
            "",
            "nameservers: [{address: 192.0.2.53}]\nsearchDomains: {domains: [a.example]}",
        ),
    ]
    .concat();
    let plan = host.belay("plan - -o json").stdin(&typed).json();
    assert!(plan["steps"].as_array().unwrap().is_empty(), "{plan:#}");
    assert_eq!(host.belay("apply -").stdin(&typed).netlink_writes(), [""; 0]);
    assert_eq!(host.status()["rebootRequired"], false);
}

#[test]
fn the_inventory_shows_the_switch_port_while_lldpd_speaks() {
    let (host, switch) = (Host::new("host"), Host::switch("tor-1", "192.0.2.1/24"));
    host.plug("eth0", &switch);
    host.ip("address add 192.0.2.10/24 dev eth0");
    cable((&host, "eth1"), (&switch, "swp7"));
    host.sh("ip link add br0 up type bridge; ip link set eth1 master br0");
    let controller = Controller::start(&switch, "192.0.2.1:7443");
    let agent = controller.join(&host);
    let port_vlan_100 = "configure lldp custom-tlv oui 00,80,c2 subtype 1 oui-info 00,64";
    let mut lldpd = switch.lldpd(port_vlan_100);

    let neighbour = || {
        let machine = controller.machine(&agent.id);
        let links = machine["inventory"]["links"].as_array()?;
        Some(links.iter().find(|link| link["name"] == "eth1")?["lldp"].clone())
    };
    let seen = wait_for("the switch is seen", || neighbour().filter(|it| it["vlan"] == 100));
    assert_eq!([&seen["systemName"], &seen["portId"]], ["tor-1", "swp7"]);
    lldpd.stop();
    eventually("the switch is forgotten", || neighbour().is_some_and(|it| it.is_null()));
}
