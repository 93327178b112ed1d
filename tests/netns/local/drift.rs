//! The daemon keeps the running configuration in place.

use std::collections::BTreeSet;

use belay_tests::documents::{alias, document, link, resolver};
use belay_tests::{Process, eventually, process_status};
use nix::sys::signal::Signal;

use super::*;

fn documents() -> String {
    let routes = json!([{"gateway": "192.0.2.1"}, {"gateway": "2001:db8::1"}]);
    alias("net0", MAC0)
        + &link(
            "net0",
            &["192.0.2.10/24", "2001:db8::10/64"],
            json!({"mtu": 9000, "routes": routes}),
        )
        + &document("RoutingRuleConfig", "500", json!({"src": "192.0.2.0/24", "table": "100"}))
}

#[test]
fn whatever_another_program_takes_away_comes_back() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&documents()).ok();
    let wanted = host.state();
    for damage in [
        "address del 192.0.2.10/24 dev eth0",
        "address del 2001:db8::10/64 dev eth0",
        "route del default",
        "-6 route del default",
        "rule del priority 500",
        "link set eth0 mtu 1200",
        "link set eth0 alias other",
        "link set eth0 down",
    ] {
        host.ip(damage);
        eventually(&format!("`ip {damage}` is repaired"), || host.state() == wanted);
    }
    assert_eq!(host.status()["drift"], json!([]));
}

#[test]
fn the_routes_to_the_hosts_own_subnets_come_back_and_the_gateways_with_them() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&documents()).ok();
    let routes = || {
        let text = host
            .sh("ip -4 route show; ip -6 route show root 2001:db8::/32; ip -6 route show default");
        BTreeSet::from_iter(text.lines().map(String::from))
    };
    let wanted = (host.state(), routes());
    for damage in [
        "route flush dev eth0",
        "-4 route flush table all dev eth0",
        "route del 192.0.2.0/24",
        "-6 route del 2001:db8::/64",
        "-6 route flush dev eth0 root 2001:db8::/32",
    ] {
        host.ip(damage);
        eventually(&format!("`ip {damage}` is repaired"), || (host.state(), routes()) == wanted);
    }
}

#[test]
fn a_route_to_a_subnet_is_drift_unless_another_has_its_place() {
    let (host, _router) = site();
    let documents = link("eth0", &["192.0.2.10/24", "192.0.2.11/24"], json!({}));
    host.apply(&documents).ok();
    host.ip("route change 192.0.2.0/24 dev eth0 initcwnd 20");
    assert_eq!(host.status()["drift"], json!([]));
    host.sh("ip route add 192.0.2.0/24 dev eth0 table 7; ip route del 192.0.2.0/24");
    assert_eq!(host.status()["drift"], json!([]));

    host.sh("ip route add 192.0.2.1 dev eth0; ip route flush table 7");
    assert_eq!(host.status()["drift"], json!([]));

    host.ip("route del 192.0.2.1");
    assert_mentions(&host.status()["drift"], &["the subnet 192.0.2.0/24 on eth0"]);
    host.apply(&documents).args("--no-trial").ok();
    assert!(host.reaches("192.0.2.1"));
    assert_eq!(host.apply(&documents).netlink_writes(), [""; 0]);
}

#[test]
fn an_adopted_address_gets_back_only_a_route_to_its_subnet_that_it_had() {
    let (host, _router) = site();
    host.sh("ip link set eth0 up; ip address add 192.0.2.10/24 dev eth0
             ip address add 203.0.113.10/24 dev eth0; ip route del 203.0.113.0/24");
    let _daemon = host.daemon();
    host.apply(&link("eth0", &["192.0.2.10/24", "203.0.113.10/24"], json!({}))).ok();
    host.ip("route flush dev eth0");
    eventually("the route is back", || host.ip("route show").contains("192.0.2.0/24"));
    assert_eq!(host.status()["drift"], json!([]));
    assert_eq!(host.ip("route show 203.0.113.0/24"), "");
}

#[test]
fn a_file_that_another_program_changes_is_put_back_without_a_kernel_event() {
    let (host, _router) = site();
    let daemon = host.daemon();
    host.apply(&resolver("192.0.2.53")).ok();
    let text = || std::fs::read_to_string(host.path("/etc/resolv.conf")).unwrap_or_default();
    let damages = [
        "echo nameserver 203.0.113.9 >root/etc/resolv.conf",
        "echo nameserver 203.0.113.9 >root/etc/new; mv root/etc/new root/etc/resolv.conf",
        "rm root/etc/resolv.conf",
        "ln -sf /nowhere root/etc/resolv.conf",
        "mv root/etc root/old",
        "rm root/etc/resolv.conf",
    ];
    for damage in damages {
        host.sh(damage);
        eventually(&format!("`{damage}` is repaired"), || text().contains("192.0.2.53"));
        assert!(!text().contains("203.0.113.9"));
    }
    daemon.wait_for_log("repairing drift: set /etc/resolv.conf");
}

#[test]
fn report_only_leaves_an_edited_file_even_if_the_hosts_own_lines_changed_too() {
    let (host, _router) = site();
    host.sh("mkdir -p root/etc; echo options ndots:2 >root/etc/resolv.conf");
    let _daemon = host.start_daemon(host.belay("run --drift report"));
    host.apply(&resolver("192.0.2.53")).ok();
    host.sh("echo nameserver 203.0.113.9 >root/etc/new; mv root/etc/new root/etc/resolv.conf");
    // Asking several times gives the daemon time for the pass that the edit causes.
    for _ in 0..10 {
        assert_mentions(&host.status()["drift"], &["resolv.conf"]);
    }
    assert_eq!(host.sh("cat root/etc/resolv.conf").trim(), "nameserver 203.0.113.9");
}

#[test]
fn a_change_that_raises_no_event_is_found_by_the_full_pass() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply("apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: db1\n").ok();
    host.inside(|| nix::unistd::sethostname("other").unwrap());
    eventually("the name is back", || host.sh("uname -n").trim() == "db1");
}

#[test]
fn a_route_that_another_program_replaced_comes_back_beside_the_new_one() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.ip("route replace default via 192.0.2.3 metric 1024 proto bgp");
    eventually("the route is back", || host.state().has(DEFAULT_ROUTE));
    assert_eq!(host.state().with("via 192.0.2.3").len(), 1);
}

#[test]
fn report_only_lists_drift_and_leaves_it_to_the_next_apply() {
    let (host, _router) = site();
    host.apply(&documents()).ok();
    let wanted = host.state();
    let run = || host.start_daemon(host.belay("run --drift report").traced());
    let mut daemon = run();
    host.ip("address del 192.0.2.10/24 dev eth0");
    assert_mentions(&host.status()["drift"], &["192.0.2.10/24", "192.0.2.1 "]);
    assert_eq!(host.status()["links"][0]["state"], "drifted");
    daemon.stop().exited(0);
    let restarted = run();
    assert_eq!([daemon.netlink_writes(), restarted.netlink_writes()].concat(), [""; 0]);

    assert_eq!(host.apply(&documents()).json()["changed"], true);
    host.state().assert_is(&wanted, "after the apply");
}

#[test]
fn a_fight_is_reported_and_won_once_the_other_program_stops() {
    let (host, _router) = site();
    let daemon = host.daemon();
    host.apply(&documents()).ok();
    let wanted = host.state();
    let rival = "while :; do ip link set eth0 mtu 1500; sleep 0.01; done";
    let mut rival = host.command("sh -c").arg(rival).spawn();
    eventually("the status shows the fight", || host.status()["fighting"] == true);
    daemon.wait_for_log("fighting");
    rival.kill();
    eventually("the fight is over", || {
        host.status()["fighting"] == false && host.state() == wanted
    });
}

#[test]
fn a_nic_is_configured_when_it_arrives_returns_or_is_renamed() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    let late = alias("late", "02:00:00:00:00:12") + &link("late", &["198.51.100.7/24"], json!({}));
    host.apply(&(late + &uplink("192.0.2.10/24"))).ok();
    let states = || json!(column(&host.status()["links"], "state"));
    let configured = |name: &str| {
        let lines = [
            format!("address {name} 198.51.100.7/24"),
            format!("link {name} up mtu 1500 alias late"),
        ];
        eventually("the NIC is configured", || host.state().with(name) == lines);
        assert_eq!(states(), json!(["configured", "configured"]));
    };
    for name in ["eth2", "eth3"] {
        assert_eq!(states(), json!(["configured", "waiting"]));
        assert!(host.state().has(DEFAULT_ROUTE));
        host.ip(&format!("link add {name} address 02:00:00:00:00:12 type veth peer name far"));
        configured(name);
        host.ip(&format!("link set {name} down"));
        // Older kernels rename only a link that is down, and the daemon may have been quicker.
        eventually("the NIC is renamed", || {
            host.command("sh -c")
                .arg(format!("ip link set {name} down; ip link set {name} name moved"))
                .run()
                .code
                == 0
        });
        configured("moved");
        host.ip("link del moved");
    }
}

fn resident_kib(process: &Process) -> u64 {
    process_status(process.id(), "RssAnon").unwrap()
}

fn foreign_routes(verb: &str, count: u32, gateway: &str) -> String {
    let destination = |number| std::net::Ipv4Addr::from_bits((10 << 24) + number);
    (0..count)
        .map(|n| format!("route {verb} {} via {gateway} proto bgp\n", destination(n)))
        .collect()
}

#[test]
fn a_full_routing_table_under_churn_costs_no_memory_no_repair_and_no_deadline() {
    let (host, _router) = site();
    let mut daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    let memory = resident_kib(&daemon);
    host.command("ip -batch -").stdin(foreign_routes("add", 500_000, "192.0.2.3")).ok();
    let churn = ["192.0.2.4", "192.0.2.3"].map(|gateway| foreign_routes("replace", 2000, gateway));
    host.file("churn", churn.concat());
    let ours = || host.ip("route show proto 177");
    let wanted = ours();

    // The deletion comes when the frozen daemon's socket is full, so it never hears of it.
    daemon.signal(Signal::SIGSTOP);
    // A reading of this file can miss a socket while other tests open theirs.
    eventually("events are dropped", || {
        !host.sh("ip -batch churn; awk 'NR > 1 && $9 > 0' /proc/net/netlink").is_empty()
    });
    host.ip("route del default");
    daemon.signal(Signal::SIGCONT);
    eventually("the route is back", || ours() == wanted);

    let _churn = host.command("sh -c").arg("while ip -batch churn; do :; done").spawn();
    host.apply(&uplink("192.0.2.11/24")).args("--confirm-within 1s").ok();
    eventually("the trial is undone", || host.last_outcome()["verdict"] == "rolled-back");
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
    assert_mentions(host.ip("route get 10.7.161.31"), &["via 192.0.2.3"]);
    // The routes alone would take over 50 MiB.
    assert!(
        resident_kib(&daemon) < memory + 4096,
        "{memory} KiB grew to {}",
        resident_kib(&daemon)
    );
}
