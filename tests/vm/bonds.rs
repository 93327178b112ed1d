//! Bonds and the other links that need a stock kernel's drivers.

use belay_tests::documents::{alias, document, yaml};
use belay_tests::guest::{self, Guest};
use belay_tests::{Controller, Host, assert_mentions, eventually};
use serde_json::Value;

const FAR_BOND: &str = "02:00:00:00:00:fb";
const LACP: &str = "bondMode: 802.3ad\nmiimon: 100\nlacpRate: fast";

/// `eth0` and `eth1` of each are the two ends of cables 1 and 2.
fn hosts(guest: &Guest) -> (Host, Host) {
    let (host, switch) = (Host::new("host"), Host::new("switch"));
    guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
    guest.cable(2, (&host, "eth1"), (&switch, "eth1"));
    (host, switch)
}

/// Makes both of the switch's ports one LACP bond, with 198.51.100.1 on VLAN 100.
fn bond_far_side(switch: &Host) {
    switch.sh(&format!(
        "ip link add bond0 address {FAR_BOND} up type bond mode 802.3ad miimon 100 lacp_rate fast
         for port in eth0 eth1; do ip link set $port down; ip link set $port master bond0; done
         ip link add tagged link bond0 up type vlan id 100
         ip address add 198.51.100.1/24 dev tagged"
    ));
}

fn aliases() -> String {
    alias("net0", &guest::mac(1)) + &alias("net1", &guest::mac(2))
}

fn bond(fields: &str) -> String {
    aliases() + &yaml("BondConfig", "bond0", &format!("links: [net0, net1]\n{fields}"))
}

fn vlan(id: u16, fields: &str) -> String {
    yaml("VLANConfig", "tagged", &format!("parent: bond0\nvlanID: {id}\n{fields}"))
}

fn bond_status(host: &Host) -> Value {
    let status = host.status();
    let link = status["links"].as_array().unwrap().iter().find(|link| link["name"] == "bond0");
    link.map_or(Value::Null, |link| link["bond"].clone())
}

/// Asks both the kernel and Belay for the partner and the ports.
#[track_caller]
fn wait_for_aggregation(host: &Host) {
    host.wait_for_lacp("bond0");
    eventually("both ports are aggregated", || {
        let aggregator = &host.link("bond0")["linkinfo"]["info_data"]["ad_info"];
        let status = bond_status(host);
        aggregator["partner_mac"] == FAR_BOND
            && aggregator["num_ports"] == 2
            && status["lacpPartner"] == FAR_BOND
            && [0, 1].iter().all(|&member| status["members"][member]["aggregated"] == true)
    });
}

#[test]
fn a_trial_is_not_confirmed_while_a_bond_has_lost_a_member() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        bond_far_side(&switch);
        let _daemon = host.daemon();
        let routed = "addresses: [{address: 198.51.100.10/24}]\nroutes: [{gateway: 198.51.100.1}]";
        host.apply(&(bond(LACP) + &vlan(100, routed))).ok();
        wait_for_aggregation(&host);
        eventually("the gateway answers", || host.reaches("198.51.100.1"));
        let try_out = |documents: String| {
            host.apply(&documents).args("--mode now --confirm-within 1h").ok();
        };

        try_out(bond(LACP) + &vlan(200, routed));
        let refused = host.belay("confirm").run().exited(1);
        assert_mentions(refused.stderr, &["the gateways check fails", "198.51.100.1 on tagged"]);
        host.belay("rollback").ok();

        try_out(bond(LACP) + &vlan(100, &format!("{routed}\nmtu: 1400")));
        guest.set_cable(2, false);
        eventually("the member is down", || bond_status(&host)["members"][1]["up"] == false);
        let refused = host.belay("confirm").run().exited(1);
        assert_mentions(refused.stderr, &["bond0 had 2 members aggregated, and now has 1"]);
        guest.set_cable(2, true);
        wait_for_aggregation(&host);
        eventually("it is confirmed", || host.belay("confirm").run().code == 0);
        assert_eq!(host.last_outcome()["reason"], "");
    });
}

#[test]
fn a_bond_is_not_built_over_a_wrong_cable_and_a_member_that_leaves_is_a_problem() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        let _daemon = host.daemon();
        let documents = |port: &str| {
            bond(LACP) + &document("CablingConfig", "net1", serde_json::json!({"port": port}))
        };
        host.sh("ip link set eth0 up; ip link set eth1 up");
        bond_far_side(&switch);
        let _lldpd = switch.lldpd("");
        eventually("the switch is heard", || {
            host.belay("discover -o json").json()["links"][1]["lldp"]["portId"] == "eth1"
        });
        let refused = host.apply(&documents("eth7")).run().exited(1);
        assert_mentions(refused.stderr, &["the cabling check fails", "belongs on port eth7"]);
        assert_eq!(host.link("eth1")["master"], Value::Null);
        host.apply(&documents("eth1")).ok();
        wait_for_aggregation(&host);
        host.wait_for_problems(&[]);

        // The port leaves the port-channel, and keeps its carrier.
        switch.sh("ip link set eth1 nomaster; ip link set eth1 up");
        let problems = host.wait_for_problems(&["bond-member eth1"]);
        assert_mentions(&problems[0]["message"], &["has carrier, but is out of the aggregator"]);
        switch.sh("ip link set eth1 down; ip link set eth1 master bond0");
        host.wait_for_problems(&[]);
    });
}

/// A host that reaches its controller by DHCP on `eth0`, and is then sent to the bond.
fn move_to_the_bond(guest: &Guest, reboot: bool) {
    let (host, switch) = hosts(guest);
    bond_far_side(&switch);
    // Stands in for a switch's fallback: an LACP port with no partner serves untagged traffic.
    switch.sh("ip address add 192.0.2.1/24 dev bond0; ip address add 203.0.113.1/32 dev lo");
    let _server = switch.dnsmasq("dhcp-range=192.0.2.100,192.0.2.100,1h");
    host.ip("link set eth1 down");
    switch.ip("link set eth1 down");
    let controller = Controller::start(&switch, "203.0.113.1:7443");
    let run = format!("run --controller {} --token {}", controller.url(), controller.token());
    let mut daemon = host.daemon();
    let on_dhcp = yaml("DHCPv4Config", "eth0", "");
    host.belay("apply -").stdin(on_dhcp).ok();
    daemon.stop();
    daemon = host.start_daemon(host.belay(&run));
    host.wait_until_connected();
    let id = host.status()["controller"]["machineId"].as_str().unwrap().to_owned();
    controller
        .ctl(&format!("machine approve {id} --yes --hold 100ms --mode now --nic {}", guest::mac(1)))
        .ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.100/24"]);

    let set = |vlan: u16, flags: &str| {
        let (first, second) = (guest::mac(1), guest::mac(2));
        controller.ctl(&format!(
            "machine set {id} --yes --nic {first} --nic {second} --bond-mode 802.3ad --vlan {vlan} \
             --address 198.51.100.10/24 --gateway 198.51.100.1 --hold 100ms {flags}"
        ))
    };
    if reboot {
        set(100, "--confirm-within 3m").ok();
        assert_eq!(host.status()["rebootRequired"], true);
        assert_eq!(host.addresses("eth0"), ["192.0.2.100/24"]);
        daemon.stop();
        host.reboot();
        daemon = host.daemon();
    } else {
        // The undone network gets the same window to reach the controller, and needs some 10 s of it,
        // since the far bond first has to give up on LACP.
        set(101, "--mode now --confirm-within 30s").run().exited(1);
        assert_eq!(host.addresses("eth0"), ["192.0.2.100/24"]);
        assert_eq!(host.link("eth0")["address"], guest::mac(1));
        assert!(!host.ip("link show").contains("bond0"));
        set(100, "--mode now --confirm-within 3m").ok();
    }
    switch.ip("link set eth1 up");
    eventually("the change is confirmed", || {
        let status = host.status();
        status["rebootRequired"] == false && status["trial"].is_null()
    });
    assert_eq!(host.addresses("bond0.100"), ["198.51.100.10/24"]);
    assert_eq!(host.addresses("eth0"), [""; 0]);
    wait_for_aggregation(&host);

    if !reboot {
        let events = host.watch();
        for cable in [1, 2] {
            guest.set_cable(cable, false);
            let member = usize::from(cable - 1);
            eventually("the member is down", || {
                bond_status(&host)["members"][member]["up"] == false
            });
            eventually("the other member carries on", || switch.reaches("198.51.100.10"));
            guest.set_cable(cable, true);
            wait_for_aggregation(&host);
        }
        let seen = events.take();
        let interrupts = |line: &String| {
            line.contains("bond0.100")
                && (line.contains("NO-CARRIER") || line.starts_with("Deleted"))
        };
        assert!(!seen.iter().any(interrupts), "{seen:#?}");
    }
    assert!(daemon.is_running());
}

#[test]
fn a_host_moves_from_dhcp_to_a_vlan_on_an_lacp_bond_and_comes_back_from_a_wrong_vlan() {
    guest::run(|guest| move_to_the_bond(guest, false));
}

#[test]
fn a_move_to_a_bond_is_held_for_the_reboot() {
    guest::run(|guest| move_to_the_bond(guest, true));
}

#[test]
fn a_bond_is_not_disturbed_by_a_restart_or_a_new_address() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        let config = |address: &str| {
            bond(&format!("{LACP}\naddresses: [{{address: {address}}}]"))
                + &vlan(100, "")
                + &yaml("DHCPv4Config", "tagged", "")
        };
        bond_far_side(&switch);
        let _server = switch.dnsmasq("dhcp-range=198.51.100.100,198.51.100.100,1h");
        let mut daemon = host.daemon();
        host.belay("apply -").stdin(config("192.0.2.10/24")).ok();
        wait_for_aggregation(&host);
        eventually("the VLAN has a lease", || host.addresses("tagged") == ["198.51.100.100/24"]);
        for link in ["eth0", "eth1", "bond0", "tagged"] {
            assert_eq!(host.link(link)["address"], guest::mac(1));
        }

        daemon.stop();
        let daemon = host.start_daemon(host.belay("run").traced());
        assert_eq!(
            host.belay("apply - -o json").stdin(config("192.0.2.10/24")).json()["changed"],
            false
        );
        assert_eq!(daemon.netlink_writes(), [""; 0]);

        let events = host.watch();
        host.belay("apply -").stdin(config("192.0.2.11/24")).ok();
        assert_eq!(host.addresses("bond0"), ["192.0.2.11/24"]);
        let seen = events.take();
        assert!(
            !seen.iter().any(|line| line.contains("DOWN") || line.contains("NO-CARRIER")),
            "{seen:#?}"
        );
    });
}

#[test]
fn bond_options_are_read_back_or_held() {
    guest::run(|guest| {
        let (host, _switch) = hosts(guest);
        let kernel = || host.link("bond0")["linkinfo"]["info_data"].clone();
        let silent = host.belay("apply -").stdin(bond("bondMode: 802.3ad") + &vlan(100, "")).run();
        assert!(silent.exited(0).to_string().contains("miimon"));
        let status = bond_status(&host);
        assert!(
            status["lacpPartner"].is_null() && status["members"][1]["name"] == "eth1",
            "{status}"
        );

        let backup =
            "bondMode: active-backup\nprimary: net1\nprimaryReselect: better\nnumPeerNotif: 3";
        let held = host.belay("apply - -o json").stdin(bond(backup) + &vlan(100, "")).json();
        assert_eq!((&held["rebootRequired"], &kernel()["mode"]), (&true.into(), &"802.3ad".into()));

        let monitored = format!("{backup}\nmiimon: 200\nupdelay: 400\ndowndelay: 200");
        let by_arp = format!(
            "{backup}\narpInterval: 500\narpIpTargets: [192.0.2.1]\narpValidate: all\nmissedMax: 4"
        );
        let tuned = format!(
            "{LACP}\nxmitHashPolicy: layer3+4\nadSelect: count\nminLinks: 1\nadActorSysPrio: 7"
        );
        for (fields, expected) in [
            (
                &monitored,
                r#"{"mode":"active-backup","primary":"eth1","primary_reselect":"better","miimon":200,"updelay":400,"num_peer_notif":3}"#,
            ),
            (
                &by_arp,
                r#"{"miimon":0,"arp_interval":500,"arp_ip_target":["192.0.2.1"],"arp_validate":"all","arp_missed_max":4}"#,
            ),
            (
                &tuned,
                r#"{"mode":"802.3ad","xmit_hash_policy":"layer3+4","ad_select":"count","min_links":1,"ad_lacp_rate":"fast","ad_actor_sys_prio":7}"#,
            ),
        ] {
            let documents = bond(fields) + &vlan(200, "");
            let report = host.belay("apply - --mode now").stdin(&documents).ok();
            // The first and the last change the mode.
            assert!(*fields == by_arp || report.contains("! drops packets"), "{report}");
            let (found, expected) = (kernel(), serde_json::from_str::<Value>(expected).unwrap());
            assert!(
                expected.as_object().unwrap().iter().all(|(key, value)| found[key] == *value),
                "{found}"
            );
            assert_eq!(host.belay("apply - -o json").stdin(&documents).json()["changed"], false);
            assert_eq!(host.link("bond0")["address"], guest::mac(1));
        }
        assert_eq!(host.link("tagged")["linkinfo"]["info_data"]["id"], 200);
    });
}

#[test]
fn an_uplink_keeps_its_mac_and_lease_in_a_bond_whichever_member_comes_first() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        switch.sh("ip link add br0 up type bridge; ip address add 192.0.2.1/24 dev br0
             ip link set eth0 master br0; ip link set eth1 master br0");
        let mut server = switch.dnsmasq("dhcp-range=192.0.2.20,192.0.2.200,1h");
        let mut daemon = host.daemon();
        host.belay("apply -").stdin(yaml("DHCPv4Config", "eth1", "")).ok();
        eventually("the uplink has a lease", || !host.addresses("eth1").is_empty());
        let leased = host.addresses("eth1");
        server.stop();

        let bonded =
            bond("bondMode: active-backup\nmiimon: 100") + &yaml("DHCPv4Config", "bond0", "");
        assert_eq!(host.belay("apply - -o json").stdin(bonded).json()["rebootRequired"], true);
        for late in [None, Some("eth1")] {
            daemon.stop();
            host.reboot();
            if let Some(link) = late {
                host.sh(&format!("ip netns add away; ip link set {link} netns away"));
            }
            daemon = host.daemon();
            eventually("the bond has the lease", || {
                host.ip("address").contains(&leased[0]) && host.status()["trial"].is_null()
            });
            assert_eq!(host.addresses("bond0"), leased);
            assert_eq!(host.link("bond0")["address"], guest::mac(2));
        }
        assert_eq!(bond_status(&host)["activeMember"], "eth0");
        host.sh("ip -n away link set eth1 netns 1");
        eventually("the late member joins", || host.link("eth1")["master"] == "bond0");
        assert_eq!(host.link("bond0")["address"], guest::mac(2));
    });
}

#[test]
fn a_member_that_leaves_takes_its_mac_along_and_an_undo_lends_it_again() {
    guest::run(|guest| {
        let (host, _switch) = hosts(guest);
        let _daemon = host.daemon();
        let stack = |members: &str| {
            let fields = format!("links: [{members}]\nbondMode: active-backup\nmiimon: 100");
            yaml("BondConfig", "bond0", &fields) + &yaml("BridgeConfig", "br0", "links: [bond0]")
        };
        let macs = || ["eth0", "eth1", "bond0", "br0"].map(|it| host.link(it)["address"].clone());
        let [first, second] = [1, 2].map(guest::mac);
        host.apply(&stack("eth0, eth1")).ok();
        assert_eq!(macs(), [first.as_str(); 4]);

        let apart = stack("eth1") + &yaml("LinkConfig", "eth0", "");
        let distinct = [first.as_str(), &second, &second, &second];
        host.apply(&apart).args("--mode now --confirm-within 1h").ok();
        assert_eq!(macs(), distinct);
        host.belay("rollback").ok();
        assert_eq!(macs(), [first.as_str(); 4]);
        host.apply(&apart).args("--mode now").ok();
        assert_eq!(macs(), distinct);
    });
}

#[test]
fn a_lease_does_not_follow_its_link_to_another_vlan() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        switch.sh(
            "ip link add v100 link eth0 up type vlan id 100; ip address add 192.0.2.1/24 dev v100",
        );
        let _server = switch.dnsmasq("dhcp-range=192.0.2.100,192.0.2.100,1h");
        let on_vlan = |id: u16| {
            yaml("VLANConfig", "uplink", &format!("parent: eth0\nvlanID: {id}"))
                + &yaml("DHCPv4Config", "uplink", "")
        };
        let _daemon = host.daemon();
        host.belay("apply -").stdin(on_vlan(100)).ok();
        eventually("the VLAN has a lease", || host.addresses("uplink") == ["192.0.2.100/24"]);
        let _apply =
            host.belay("apply - --mode now --confirm-within 1h").stdin(on_vlan(101)).spawn();
        eventually("the client looks for a server", || {
            host.status().to_string().contains("selecting")
        });
        assert_eq!(host.addresses("uplink"), [""; 0]);
        host.belay("rollback").ok();
        assert_eq!(host.link("uplink")["linkinfo"]["info_data"]["id"], 100);
        assert_eq!(host.addresses("uplink"), ["192.0.2.100/24"]);
    });
}

#[test]
fn a_vrf_holds_a_dummy_and_a_bridge_on_a_vlan() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        switch.sh(
            "ip link add v100 link eth0 up type vlan id 100; ip address add 192.0.2.1/24 dev v100",
        );
        let documents = [
            yaml("VLANConfig", "eth0.100", "parent: eth0\nvlanID: 100"),
            yaml("BridgeConfig", "br0", "links: [eth0.100]\naddresses: [{address: 192.0.2.10/24}]\nroutes: [{gateway: 192.0.2.1, table: \"10\"}]"),
            yaml("DummyLinkConfig", "service", "hardwareAddr: 02:00:00:00:00:0d\naddresses: [{address: 203.0.113.7/32}, {address: '2001:db8::7/128'}]"),
            yaml("VRFConfig", "blue", "table: \"10\"\nlinks: [br0, service]"),
        ]
        .concat();
        host.belay("apply -").stdin(&documents).ok();
        switch.ip("route add 203.0.113.7 via 192.0.2.10");
        eventually("the dummy answers through the bridge", || switch.reaches("203.0.113.7"));
        assert_eq!(host.link("service")["address"], "02:00:00:00:00:0d");
        assert_eq!(host.addresses("service"), ["2001:db8::7/128", "203.0.113.7/32"]);
        assert_eq!(host.ip("-4 route show table main"), "");
        assert_eq!(host.belay("apply -").stdin(&documents).netlink_writes(), [""; 0]);

        host.belay("apply - --mode now").stdin(yaml("LinkConfig", "eth0", "")).ok();
        assert_eq!(host.ip_json("link show").len(), ["lo", "eth0", "eth1"].len());
    });
}

#[test]
fn lldp_is_heard_on_each_member_of_a_bond() {
    guest::run(|guest| {
        let (host, switch) = hosts(guest);
        let _daemon = host.daemon();
        host.belay("apply -").stdin(bond("bondMode: active-backup\nmiimon: 100")).ok();
        let _lldpd = switch.lldpd("");
        eventually("each member knows its port", || {
            let inventory = host.belay("discover -o json").json();
            let links = inventory["links"].as_array().unwrap();
            links.len() == 2 && links.iter().all(|link| link["lldp"]["portId"] == link["name"])
        });
    });
}
