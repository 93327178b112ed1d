//! What `belay confirm` checks, and the probes that send packets of a given size.

use belay_tests::documents::{document, ping, route};
use belay_tests::{entry, eventually};

use super::*;

const ADDRESS: &str = "192.0.2.10/24";
const TRIAL: &str = "--confirm-within 1h";

#[track_caller]
fn refuses_to_confirm(host: &Host, reason: &[&str]) {
    assert_mentions(host.belay("confirm").run().exited(1).stderr, reason);
}

#[test]
fn confirm_is_refused_for_a_dead_gateway_or_a_lost_carrier() {
    let (host, router) = site();
    let _daemon = host.daemon();
    let storage = link("eth1", &["198.51.100.10/24"], json!({}));
    let through =
        |gateway| link("eth0", &[ADDRESS], json!({"routes": [{"gateway": gateway}]})) + &storage;
    host.apply(&through("192.0.2.1")).ok();
    // An entry in the cache is no answer.
    host.ip("neighbour add 192.0.2.254 lladdr 02:00:00:00:00:99 dev eth0 nud reachable");
    host.apply(&through("192.0.2.254")).args(TRIAL).ok();
    router.ip("link set eth1 down");
    refuses_to_confirm(
        &host,
        &["gateways check", "192.0.2.1,", "192.0.2.254 on eth0", "links check", "eth1 had carrier"],
    );
    host.belay("confirm --force").ok();

    // Neither is held against the next change.
    host.apply(&(through("192.0.2.254") + &link("lo", &["203.0.113.1/32"], json!({}))))
        .args(TRIAL)
        .ok();
    host.belay("confirm").ok();
    assert_mentions(
        &host.last_outcome()["reason"],
        &["warning: eth1 has no carrier", "warning: the gateway 192.0.2.254 on eth0"],
    );
}

#[test]
fn a_gateway_that_is_silent_for_a_moment_before_a_trial_still_counts_as_working() {
    let loses_twenty = "meta protocol arp numgen inc mod 1000 < 20 drop";
    for is_lost_on_the_host in [false, true] {
        let (host, router) = site();
        let _daemon = host.daemon();
        let through = |gateway| link("eth0", &[ADDRESS], json!({"routes": [{"gateway": gateway}]}));
        host.apply(&through("192.0.2.1")).ok();
        eventually("the gateway answers", || host.reaches("192.0.2.1"));
        if is_lost_on_the_host {
            // The sender is told, as it is by a full queue or a bond that is between members.
            host.firewall("netdev lossy", "egress device eth0", loses_twenty);
        } else {
            router.firewall("arp lossy", "input", loses_twenty);
        }
        host.apply(&through("192.0.2.254")).args(TRIAL).ok();
        refuses_to_confirm(&host, &["gateways check", "192.0.2.1, which answered"]);
    }
}

#[test]
fn a_dead_gateway_cannot_take_the_traffic_of_a_routing_daemons_route() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    let through = |routes| link("eth0", &[ADDRESS], json!({"routes": routes}));
    host.apply(&through(json!([]))).ok();
    host.sh("ip route flush default; ip route add default via 192.0.2.1 proto bird metric 2000
        ip route add 10.0.0.0/8 via 192.0.2.1 proto 200 metric 2000");
    for destination in ["0.0.0.0/0", "10.1.0.0/16"] {
        let dead = json!([{"destination": destination, "gateway": "192.0.2.254"}]);
        host.apply(&through(dead)).args(TRIAL).ok();
        refuses_to_confirm(&host, &["gateways check", "192.0.2.1, which answered"]);
        host.belay("rollback").ok();
    }
}

#[test]
fn each_hop_of_a_route_has_to_answer_and_the_host_itself_is_no_gateway() {
    let (host, router) = site();
    router.sh("ip address add 192.0.2.2/24 dev eth0; ip address add fe80::1/64 dev eth0 nodad");
    let _daemon = host.daemon();
    let over = |hops: &[(&str, &str)]| {
        let hops = hops.iter().map(|(link, gateway)| json!({"link": link, "gateway": gateway}));
        let fields = json!({"destination": "0.0.0.0/0", "nexthops": Vec::from_iter(hops)});
        link("eth0", &[ADDRESS], json!({})) + &route("out", fields)
    };
    let (good, dead) = (("eth0", "fe80::1"), ("eth1", "fe80::1"));
    host.apply(&over(&[good, ("eth0", "192.0.2.1")])).ok();
    let itself = [json!({"link": "eth0", "gateway": "192.0.2.10"})];
    let own = route("own", json!({"destination": "10.0.0.0/8", "nexthops": itself}));
    host.apply(&(over(&[good, dead]) + &own)).args(TRIAL).ok();
    refuses_to_confirm(&host, &["gateways check", "fe80::1 on eth1", "192.0.2.10 on eth0"]);
    host.belay("rollback").ok();

    host.apply(&over(&[good, dead])).ok();
    host.apply(&over(&[good, dead, ("eth0", "192.0.2.2")])).args(TRIAL).ok();
    host.belay("confirm").ok();
    assert_mentions(&host.last_outcome()["reason"], &["warning: the gateway fe80::1 on eth1"]);
}

#[test]
fn only_a_trial_that_does_not_skip_the_check_asks_the_gateway() {
    let (host, _router) = site();
    let dead = link("eth0", &[ADDRESS], json!({"routes": [{"gateway": "192.0.2.254"}]}));
    host.apply(&uplink(ADDRESS)).ok();
    host.apply(&dead).ok();
    host.apply(&uplink(ADDRESS)).ok();

    // Without the daemon.
    for (flags, code) in [("", 1), ("--skip-check gateways", 0)] {
        let mut trial = host.apply(&dead).args(TRIAL).args(flags).spawn();
        trial.wait_for_log("on trial");
        host.belay("confirm").run().exited(code);
        if code != 0 {
            host.belay("rollback").ok();
        }
        trial.wait().exited(code);
    }
}

#[test]
fn a_ping_probe_finds_the_switch_port_that_drops_jumbo_frames() {
    for (own, far) in
        [("198.51.100.10/24", "198.51.100.1/24"), ("2001:db8::10/64", "2001:db8::1/64")]
    {
        let (host, router) = site();
        router.ip(&format!(
            "address add {far} dev eth1 {}",
            if far.contains(':') { "nodad" } else { "" }
        ));
        let _daemon = host.daemon();
        let jumbo = link("eth1", &[own], json!({"mtu": 9000}));
        let target = far.split('/').next();
        let probe = |size: Value| ping("storage", json!({"target": target, "size": size}));
        let warns = |documents: &str| host.belay("plan -").stdin(documents).ok().contains("raises");
        assert!(warns(&jumbo) && warns(&(jumbo.clone() + &probe(1500.into()))));
        assert!(!warns(&(jumbo.clone() + &probe("mtu".into()))));

        host.apply(&(jumbo.clone() + &probe("mtu".into()))).args(TRIAL).ok();
        refuses_to_confirm(
            &host,
            &["probe storage fails", "small packets, but none of 9000 bytes"],
        );
        router.ip("link set eth1 mtu 9000");
        host.belay("confirm").ok();

        // It would pass in fragments.
        host.apply(&(jumbo + &probe(9001.into()))).args(TRIAL).ok();
        refuses_to_confirm(&host, &["none of 9001 bytes"]);
    }
}

#[test]
fn probes_go_on_between_trials_and_undo_nothing() {
    let (host, router) = site();
    let _daemon = host.start_daemon(host.belay("run --metrics 127.0.0.1:9743"));
    let on = |name, link| ping(name, json!({"target": "192.0.2.1", "link": link, "timeout": "2s"}));
    let named = belay_tests::documents::alias("net0", MAC0);
    host.apply(&uplink(ADDRESS)).ok();
    host.apply(&(named + &uplink(ADDRESS) + &on("gateway", "net0") + &on("typo", "eht0")))
        .args("--mode now")
        .ok();
    let probe = |name| entry(&host.status()["probes"], "name", name).clone();
    let metrics = || host.curl("http://127.0.0.1:9743/metrics").ok();
    eventually("both have run", || {
        probe("gateway")["state"] == "passing" && probe("typo")["state"] == "failing"
    });
    assert_mentions(host.belay("status").ok(), &["gateway", "passing", "there is no link eht0"]);
    let series = r#"belay_probe_success{probe="gateway",kind="ping"}"#;
    eventually("it is in the metrics", || metrics().contains(&format!("{series} 1")));

    let outcome = host.last_outcome();
    router.ip("address flush dev eth0");
    eventually("it fails", || metrics().contains(&format!("{series} 0")));
    assert_mentions(&probe("gateway")["reason"], &["192.0.2.1 on eth0 does not answer"]);
    assert_eq!((host.last_outcome(), host.addresses("eth0")), (outcome, vec![ADDRESS.into()]));
}

#[test]
fn a_nic_does_not_join_a_bridge_beside_an_uplink_that_the_documents_leave_out() {
    let (host, _router) = site();
    host.sh("ip link add br0 up type bridge; ip link set eth0 master br0
             ip tuntap add tap0 mode tap; ip link set tap0 master br0 up");
    let before = host.state();
    let bridge = |fields| document("BridgeConfig", "br0", fields);
    let swap = bridge(json!({"links": ["eth1"]}));
    let refusal = host.apply(&swap).args("--mode now").run().exited(1).stderr;
    assert_mentions(refusal, &["links check", "eth1 would join br0 beside eth0", "loop"]);
    host.state().assert_is(&before, "after the refusal");

    let plan = |documents: &str, flags| {
        host.belay("plan - --mode now -o json").args(flags).stdin(documents).json()["warnings"]
            .to_string()
    };
    assert_mentions(plan(&swap, "--skip-check links"), &["loop"]);
    assert!(
        !plan(&bridge(json!({"links": ["eth1"], "stp": {"enabled": true}})), "").contains("loop")
    );

    // Once the documents have listed the old port, it leaves before the new one joins.
    host.apply(&bridge(json!({"links": ["eth0"]}))).args("--mode now").ok();
    host.apply(&swap).args("--mode now").ok();
    let masters = ["eth0", "eth1", "tap0"].map(|port| host.link(port)["master"].clone());
    assert_eq!(masters, [json!(null), json!("br0"), json!("br0")]);
}
