//! What a live change leaves is what boots, or else the plan and the status say how the two differ.

use belay_tests::documents::{bridge_port, document, route};
use belay_tests::eventually;

use super::*;

fn planned_risks(host: &Host, documents: &str) -> Vec<String> {
    risks(&host.belay("plan - -o json").stdin(documents).json())
}

fn risks(report: &Value) -> Vec<String> {
    serde_json::from_value(report["bootRisks"].clone()).unwrap()
}

/// Each risk has one of `expected` in it, in any order, and there are no others.
#[track_caller]
fn assert_risks(risks: &[String], expected: &[&str]) {
    let is_listed = |text: &&str| risks.iter().any(|risk| risk.contains(text));
    assert!(risks.len() == expected.len() && expected.iter().all(is_listed), "{risks:#?}");
}

fn bridge(addresses: &[&str], mut fields: Value) -> String {
    fields["links"] = json!(["eth0"]);
    fields["addresses"] = addresses.iter().map(|address| json!({"address": address})).collect();
    document("BridgeConfig", "br0", fields)
}

fn source_for(host: &Host, destination: &str) -> Value {
    host.ip_json(&format!("route get {destination}"))[0]["prefsrc"].clone()
}

/// Starts the daemon after a reboot, and waits until it has nothing left to do.
fn boot(host: &Host) {
    host.reboot();
    let mut daemon = host.daemon();
    eventually("the host has booted", || host.status()["drift"] == json!([]));
    daemon.stop();
}

#[test]
fn each_leftover_is_a_risk_in_the_plan_and_the_status_until_a_reboot_takes_it_away() {
    let (host, _router) = site();
    host.sh("ip link set eth0 mtu 1400
             ip address add 192.0.2.200/24 dev eth0; ip address add 198.51.100.7/24 dev eth0
             ip address add 2001:db8:7::7/64 dev eth0 nodad
             ip route add default via 192.0.2.1; ip route add 10.9.0.0/16 via 192.0.2.3 proto static
             ip link add storage link eth0 up type macvlan; ip address add 203.0.113.7/24 dev storage
             ip link add theirs up type bridge; ip link set eth1 master theirs");
    let documents = uplink("192.0.2.10/24") + &link("eth1", &[], json!({}));
    let expected = [
        "eth0 has MTU 1400 now, and 1500 after a reboot",
        "eth1 is a port of theirs only until a reboot",
        "link storage on eth0 is gone after a reboot",
        "traffic leaves from address 192.0.2.200/24 on eth0 now, and from 192.0.2.10 after",
        "address 198.51.100.7/24 on eth0 is not in the documents",
        "address 2001:db8:7::7/64 on eth0 is not in the documents",
        "route default via 192.0.2.1 dev eth0 outranks Belay's route default via 192.0.2.1",
        "route 10.9.0.0/16 via 192.0.2.3 dev eth0 is not in the documents",
    ];
    assert_risks(&planned_risks(&host, &documents), &expected);
    let staged = host.belay("plan - -o json --mode staged").stdin(&documents).json();
    assert_risks(&risks(&staged), &expected);
    assert_mentions(host.belay("plan -").stdin(&documents).ok(), &["Boot risks", expected[0]]);

    host.apply(&documents).ok();
    assert_risks(&risks(&host.status()), &expected);
    assert_mentions(host.belay("status").ok(), &["Boot risks", expected[0]]);

    boot(&host);
    let booted = ["address eth0 192.0.2.10/24", "link eth0 up mtu 1500", "link eth1 up mtu 1500"];
    assert_eq!(host.state().0, [&booted[..], &[DEFAULT_ROUTE]].concat());
    assert_risks(&risks(&host.status()), &[]);
}

#[test]
fn declaring_a_leftover_or_removing_it_ends_the_risk() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.sh("ip link set eth0 mtu 1400; ip address add 192.0.2.10/24 dev eth0
             ip route add 10.9.0.0/16 via 192.0.2.3 metric 5; ip route add default via 192.0.2.1");
    let routes = json!([
        {"gateway": "192.0.2.1"},
        {"destination": "10.9.0.0/16", "gateway": "192.0.2.3", "metric": 5},
    ]);
    let documents = link("eth0", &["192.0.2.10/24"], json!({"mtu": 1400, "routes": routes}));
    assert_risks(&risks(&host.apply(&documents).json()), &["outranks"]);
    host.ip("route del default via 192.0.2.1 proto boot");
    assert_risks(&risks(&host.status()), &[]);
}

#[test]
fn a_default_route_on_another_link_is_a_risk_only_if_it_outranks_and_no_manager_has_it() {
    let (host, _router) = site();
    host.sh("ip address add 198.51.100.7/24 dev eth1; ip route add default via 198.51.100.1 metric 2000");
    assert_risks(&planned_risks(&host, &uplink("192.0.2.10/24")), &[]);
    host.ip("route add default via 198.51.100.1 metric 100");
    assert_risks(&planned_risks(&host, &uplink("192.0.2.10/24")), &["metric 100 outranks"]);
    host.pretend_networkd_has(&["eth1"]);
    assert_risks(&planned_risks(&host, &uplink("192.0.2.10/24")), &[]);
}

#[test]
fn what_other_programs_bring_back_themselves_is_no_risk() {
    let (host, _router) = site();
    let documents = bridge(&["192.0.2.10/24", "2001:db8::10/64"], json!({}))
        + &link("eth1", &["198.51.100.10/24"], json!({"routes": [{"gateway": "198.51.100.1"}]}));
    host.apply(&documents).ok();
    host.sh("ip address add 192.0.2.50/24 dev br0; ip address add 203.0.113.50/32 dev br0
             ip address add 2001:db8::50/64 dev br0 nodad
             ip address add 2001:db8:1::1234/64 dev br0 nodad valid_lft 600 preferred_lft 600
             ip link add guest master br0 up type veth peer name inside
             ip link add vrrp.51 link eth1 address 00:00:5e:00:01:33 up type macvlan
             ip link add flannel.1 up type vxlan id 1 dev eth1 dstport 8472
             ip link add cni0 up type bridge; ip address add 10.244.0.1/24 dev cni0
             ip route add 10.244.1.0/24 via 198.51.100.11
             ip route add default via 198.51.100.3 proto bgp metric 20
             ip route add default via fe80::1 dev br0 proto ra");
    assert_risks(&risks(&host.status()), &[]);
    assert_eq!(host.apply(&documents).netlink_writes(), [""; 0]);
}

#[test]
fn the_plan_warns_of_the_addresses_that_a_new_port_would_keep() {
    let (host, _router) = site();
    host.sh("ip link set eth0 up; ip address add 192.0.2.10/24 dev eth0
             ip address add 2001:db8::10/64 dev eth0 nodad");
    let warnings = |addresses| {
        let plan = host.belay("plan - -o json").stdin(bridge(addresses, json!({}))).json();
        plan["warnings"].to_string()
    };
    let of_one = warnings(&["192.0.2.10/24"]);
    assert_mentions(&of_one, &["2001:db8::10/64 on eth0 stays on a port of br0"]);
    assert!(!of_one.contains("192.0.2.10"), "{of_one}");
    assert!(!warnings(&["192.0.2.10/24", "2001:db8::10/64"]).contains("stays on a port"));
}

#[test]
fn a_stacked_link_is_a_risk_unless_its_manager_still_makes_it() {
    let (host, _router) = site();
    host.sh("ip link add one link eth0 up type macvlan; ip link add two link eth0 up type macvlan
             ip link add apart link eth1 up type macvlan");
    host.pretend_networkd_has(&["eth0", "one", "eth1", "apart"]);
    std::fs::create_dir_all(host.path("/run/network")).unwrap();
    std::fs::write(host.path("/run/network/ifstate"), "two=two\n").unwrap();
    let risks = planned_risks(&host, &uplink("192.0.2.10/24"));
    assert_risks(&risks, &["link one on eth0 is gone after a reboot"]);
    assert_mentions(&risks[0], &["systemd-networkd no longer creates it"]);
}

#[test]
fn thousands_of_leftover_routes_are_counted() {
    let (host, _router) = site();
    host.apply(&uplink("192.0.2.10/24")).ok();
    let add = |n: u32| format!("route add 10.{}.{}.0/24 via 192.0.2.3\n", n / 256, n % 256);
    host.command("ip -batch -").stdin((0..3000).map(add).collect::<String>()).ok();
    let risks = risks(&host.status());
    assert_eq!(risks[20..], ["and 2980 more routes that are not in the documents"]);
}

#[test]
fn a_ports_address_moves_to_its_bridge_with_its_routes_and_back_by_an_undo_or_a_rollback() {
    let (host, router) = site();
    router.ip("address add 2001:db8::1/64 dev eth0 nodad");
    let _daemon = host.daemon();
    host.apply(&link("eth1", &[], json!({}))).ok();
    host.sh("ip address add 192.0.2.10/24 dev eth0; ip address add 192.0.2.50/24 dev eth0
             ip address add 2001:db8::10/64 dev eth0 nodad; ip address add 198.51.100.7/24 dev eth0
             ip route add default via 192.0.2.1
             ip route add 10.9.0.0/16 via 192.0.2.1 src 192.0.2.10 proto static table 7
             ip route add 10.8.0.0/16 via 198.51.100.1; ip route add 2001:db8:9::/48 via 2001:db8::1");
    let before = host.state();
    let addresses = ["192.0.2.10/24", "2001:db8::10/64"];
    let documents = bridge(&addresses, json!({"routes": [{"gateway": "192.0.2.1"}]}));
    for guard in ["--confirm-within 1h", "--no-trial"] {
        let report = host.apply(&documents).args("--mode now").args(guard).json();
        assert_mentions(&report["steps"], &["remove address 192.0.2.10/24 on eth0"]);
        assert_eq!(host.addresses("eth0"), ["198.51.100.7/24"]);
        assert_eq!(host.addresses("br0"), ["192.0.2.10/24", "192.0.2.50/24", "2001:db8::10/64"]);
        let routes = [
            "route 10.8.0.0/16 via 198.51.100.1 dev eth0 table 254 proto 3",
            "route 10.9.0.0/16 via 192.0.2.1 dev br0 table 7 src 192.0.2.10 proto 4",
            "route 2001:db8:9::/48 via 2001:db8::1 dev br0 table 254 metric 1024",
            "route default via 192.0.2.1 dev br0 table 254 metric 1024 proto 177",
        ];
        assert_eq!(host.state().with("route "), routes);
        let leftovers = ["198.51.100.7/24", "10.8.0.0/16", "10.9.0.0/16", "2001:db8:9::/48"];
        assert_risks(&risks(&report), &leftovers);
        host.ip("neighbour flush all");
        eventually("the router answers", || {
            host.reaches("192.0.2.1") && host.reaches("2001:db8::1")
        });

        host.belay("rollback").ok();
        host.state().assert_is(&before, &format!("after taking back {guard}"));
        assert_eq!(source_for(&host, "192.0.2.1"), "192.0.2.10");
    }
}

#[test]
fn a_port_gives_up_another_address_in_its_bridges_subnet_and_belay_does_not_come_to_own_it() {
    let (host, _router) = site();
    host.sh("ip address add 192.0.2.200/24 dev eth0; ip route add default via 192.0.2.1");
    let documents = bridge(&["192.0.2.10/24"], json!({}));
    host.apply(&documents).ok();
    assert!(host.addresses("eth0").is_empty());
    eventually("the router answers", || host.reaches("192.0.2.1"));
    assert_eq!(source_for(&host, "203.0.113.9"), "192.0.2.10");
    assert_eq!(host.apply(&documents).netlink_writes(), [""; 0]);

    host.apply(&bridge(&["192.0.2.11/24"], json!({}))).ok();
    assert_eq!(host.addresses("br0"), ["192.0.2.11/24", "192.0.2.200/24"]);
    assert_risks(&risks(&host.status()), &["route default via 192.0.2.1 dev br0"]);
}

#[test]
fn belays_own_address_is_not_carried_to_the_bridge_but_the_routes_behind_it_are() {
    let (host, _router) = site();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.ip("route add 10.9.0.0/16 via 192.0.2.3");
    host.apply(&bridge(&["192.0.2.11/24"], json!({}))).args("--mode now").ok();
    let expected =
        ["address br0 192.0.2.11/24", "route 10.9.0.0/16 via 192.0.2.3 dev br0 table 254 proto 3"];
    assert_eq!(host.state().with("192.0.2."), expected);
}

#[test]
fn a_daemon_that_finds_an_address_on_a_port_only_reports_it() {
    let (host, _router) = site();
    host.apply(&bridge(&["192.0.2.10/24"], json!({}))).ok();
    host.ip("address add 192.0.2.10/24 dev eth0");
    let mut daemon = host.start_daemon(host.belay("run").traced());
    assert_risks(&risks(&host.status()), &["address 192.0.2.10/24 on eth0"]);
    daemon.stop();
    assert_eq!(daemon.netlink_writes(), [""; 0]);
}

#[test]
fn a_setting_that_the_documents_drop_goes_back_to_what_a_boot_gives() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    let tuned = link("eth0", &[], json!({"mtu": 9000, "multicast": false}))
        + &link("eth1", &[], json!({"mtu": 9000}));
    host.apply(&tuned).ok();
    let (before, plain) = (host.state(), link("eth0", &[], json!({})));
    let report = host.apply(&plain).args("--confirm-within 1h").json();
    assert_mentions(&report["steps"], &["set eth0 mtu 1500 (was 9000)", "set eth0 multicast on"]);
    assert_risks(&risks(&report), &[]);
    assert_eq!(host.state().0, ["link eth0 up mtu 1500", "link eth1 up mtu 1500"]);
    host.belay("rollback").ok();
    host.state().assert_is(&before, "after the undo");

    host.belay("release").ok();
    host.state().assert_is(&before, "after a release");
}

#[test]
fn links_without_an_mtu_take_the_one_from_below_as_at_boot() {
    let (host, _router) = site();
    let documents = |mtu: u32, of_bridge: Value| {
        let vxlan = json!({"parent": "eth1", "id": 7, "local": "198.51.100.10"});
        let stacked = document("VXLANConfig", "vx7", vxlan)
            + &document("MacVLANConfig", "mv0", json!({"parent": "br0"}));
        link("eth0", &[], json!({"mtu": mtu}))
            + &link("eth1", &["198.51.100.10/24"], json!({"mtu": mtu}))
            + &bridge(&[], of_bridge)
            + &stacked
    };
    // A bridge that has once been given an MTU no longer follows its ports.
    host.apply(&documents(1500, json!({"mtu": 1400}))).ok();
    for mtu in [1500, 9000, 1400] {
        let report = host.apply(&documents(mtu, json!({}))).args("--mode now").json();
        assert_eq!(
            ["br0", "mv0", "vx7"].map(|it| host.link(it)["mtu"].clone()),
            [mtu, mtu, mtu - 50]
        );
        assert_risks(&[risks(&report), risks(&host.status())].concat(), &[]);
    }
    let live = host.state();
    boot(&host);
    host.state().assert_is(&live, "after a boot");
}

#[test]
fn a_ports_flag_goes_with_its_document_and_one_set_by_hand_is_a_risk() {
    let (host, _router) = site();
    let plain = bridge(&["192.0.2.10/24"], json!({}));
    host.apply(&(plain.clone() + &bridge_port("eth0", json!({"hairpin": true})))).ok();
    host.command("bridge link set dev eth0 learning off").ok();
    assert_risks(
        &risks(&host.apply(&plain).json()),
        &["eth0 has learning off only until a reboot"],
    );
    assert_eq!(host.link("eth0")["linkinfo"]["info_slave_data"]["hairpin"], false);
}

#[test]
fn leftover_routes_with_several_hops_or_with_belays_metric_are_risks() {
    let (host, _router) = site();
    host.sh("ip address add 192.0.2.10/24 dev eth0; ip address add 198.51.100.7/24 dev eth1
             ip route add default via 198.51.100.1
             ip route add 10.9.0.0/16 nexthop via 192.0.2.1 nexthop via 198.51.100.1");
    let hops =
        json!([{"link": "eth0", "gateway": "192.0.2.1"}, {"link": "eth0", "gateway": "192.0.2.2"}]);
    let documents = link("eth0", &["192.0.2.10/24"], json!({}))
        + &route("out", json!({"metric": 0, "nexthops": hops}));
    let expected = ["dev eth1 competes with Belay's", "route 10.9.0.0/16"];
    assert_risks(&planned_risks(&host, &documents), &expected);
}

#[test]
fn the_host_speaks_from_its_own_address_beside_a_vip_after_a_change_and_after_its_undo() {
    for (old, vip, new) in [
        ("192.0.2.10/24", "192.0.2.50/24", &["192.0.2.11/24"][..]),
        ("192.0.2.10/24", "192.0.2.50/32", &["192.0.2.11/24"]),
        ("192.0.2.10/24", "192.0.2.50/24", &["192.0.2.11/24", "192.0.2.10/24"]),
        ("192.0.2.10/25", "192.0.2.50/24", &["192.0.2.10/24"]),
        ("192.0.2.10/32", "192.0.2.50/32", &["192.0.2.11/32"]),
        ("192.0.2.10/24", "192.0.2.50/24", &["198.51.100.10/24"]),
    ] {
        let (host, _router) = site();
        let _daemon = host.daemon();
        let documents = |addresses: &[&str]| {
            let gateway = addresses[0].rsplit_once('.').unwrap().0.to_owned() + ".1";
            link("eth0", addresses, json!({"routes": [{"gateway": gateway}]}))
        };
        let speaks_from = |address: &str| {
            let source = source_for(&host, "203.0.113.9");
            assert_eq!(source, address.split('/').next().unwrap(), "{old}, {vip}, {new:?}");
        };
        host.apply(&documents(&[old])).ok();
        host.sh(&format!(
            "ip address add {vip} dev eth0 label eth0:vip
             ip route add 10.9.0.0/16 dev eth0 src 192.0.2.50 proto bgp"
        ));
        let before = host.state();
        for guard in ["--confirm-within 1h", "--no-trial"] {
            host.apply(&documents(new)).args(guard).ok();
            speaks_from(new[0]);
            host.belay("rollback").ok();
            speaks_from(old);
            host.state().assert_is(&before, &format!("{old}, {vip}, {new:?}"));
        }
        assert_mentions(host.ip("address show eth0"), &["eth0:vip"]);
    }
}

#[test]
fn a_tap_that_holds_a_bridges_mtu_down_is_a_risk_until_the_bridge_is_given_one() {
    let (host, _router) = site();
    host.apply(&bridge(&["192.0.2.10/24"], json!({}))).args("--mode now").ok();
    host.sh("ip tuntap add tap0 mode tap; ip link set tap0 master br0 up");
    let jumbo =
        |fields| link("eth0", &[], json!({"mtu": 9000})) + &bridge(&["192.0.2.10/24"], fields);
    let held_down = "br0 has MTU 1500 now, like its port tap0, and 9000 after a reboot";
    assert_risks(&planned_risks(&host, &jumbo(json!({}))), &[held_down]);
    assert_risks(&planned_risks(&host, &jumbo(json!({"mtu": 9000}))), &[]);
}
