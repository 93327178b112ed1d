//! An enrolled host takes no revision that would boot out of its controller's reach.

use belay_tests::assert_mentions;
use belay_tests::documents::{document, link};
use serde_json::json;

use super::*;

const REFUSAL: &str = "no route to the controller";
const BROKEN_ALREADY: &str = "with or without this change";

impl Site {
    /// The controller is beyond the switch, which a hand-made default route leads to.
    fn routed(controller: &str) -> Self {
        let (host, switch) = cabled();
        switch.sh("ip address add 203.0.113.1/32 dev lo; ip address add 2001:db8:c::1/128 dev lo
                   ip address add 2001:db8::1/64 dev br0 nodad");
        host.sh("ip address add 2001:db8::10/64 dev eth0 nodad
                 ip route add default via 192.0.2.1; ip route add default via 2001:db8::1");
        let controller = Controller::start(&switch, controller);
        Self { agent: controller.join(&host), controller, host, switch }
    }

    fn would_refuse(&self, documents: &str) -> bool {
        let plan = self.host.belay("plan - -o json").stdin(documents).json();
        plan["warnings"].to_string().contains(REFUSAL)
    }
}

#[test]
fn a_revision_without_a_route_to_the_controller_is_refused_before_any_write_however_it_comes() {
    let site = Site::approved();
    let events = site.host.watch();
    for mode in ["auto", "staged", "now"] {
        let refused = site.change("set", &format!("--address {ASTRAY} --mode {mode}")).run();
        assert_mentions(refused.exited(1).stderr, &["--skip-check boot", REFUSAL, "192.0.2.1"]);
    }
    let held = format!("--nic {} --address {ASTRAY}", site.host.mac("eth1"));
    assert_mentions(site.change("set", &held).run().exited(1).stderr, &[REFUSAL]);
    assert_eq!(site.verdicts()[1..], ["refused"; 4]);

    let own = link("eth0", &[ADDRESS], json!({}));
    for documents in [
        link("eth0", &[ASTRAY], json!({})),
        link("eth0", &[ADDRESS], json!({"up": false})),
        link("eht0", &[ADDRESS], json!({})),
        document("BridgeConfig", "br0", json!({"links": ["eth0"]})),
        own + &document("BlackholeRouteConfig", "192.0.2.1/32", json!({})),
    ] {
        let refused = site.host.apply(&documents).args("--mode now --no-trial").run();
        assert_mentions(refused.exited(1).stderr, &[REFUSAL]);
    }
    assert_eq!(events.take(), [""; 0]);
    assert_eq!(site.host.status()["rebootRequired"], false);
}

#[test]
fn a_leftover_route_is_no_way_to_the_controller_but_whatever_comes_back_at_boot_is() {
    let site = Site::routed("203.0.113.1:7443");
    let without_gateway = link("eth0", &[ADDRESS], json!({}));
    assert!(site.would_refuse(&without_gateway));
    for documents in [
        link("eth0", &[ADDRESS], json!({"routes": [{"gateway": "192.0.2.1"}]})),
        document("DHCPv4Config", "eth0", json!({})),
        link("eth0", &[], json!({"mtu": 1400})),
        link("eth0", &["2001:db8::10/64"], json!({})),
        link("eth1", &["198.51.100.10/24"], json!({})),
    ] {
        assert!(!site.would_refuse(&documents), "{documents}");
    }
    for (way, removal) in [
        ("route add default via 192.0.2.1 metric 20 proto bgp", "route del default proto bgp"),
        ("route add 203.0.113.0/24 dev eth1", "route del 203.0.113.0/24"),
    ] {
        site.host.ip(way);
        assert!(!site.would_refuse(&without_gateway), "{way}");
        site.host.ip(removal);
    }

    // Once it lets go of the link, networkd gives it no address.
    site.host.pretend_networkd_has(&["eth0"]);
    assert!(site.would_refuse(&link("eth0", &[], json!({"mtu": 1400}))));
}

#[test]
fn a_router_advertisement_is_a_way_to_the_controller() {
    let site = Site::routed("[2001:db8:c::1]:7443");
    let documents = link("eth0", &["2001:db8::10/64"], json!({}));
    assert!(site.would_refuse(&documents));
    site.host.ip("route add default via fe80::1 dev eth0 proto ra metric 2000 expires 600");
    assert!(!site.would_refuse(&documents));
    let bridged = json!({"links": ["eth0"], "addresses": [{"address": "2001:db8::10/64"}]});
    assert!(!site.would_refuse(&document("BridgeConfig", "br0", bridged)));
}

#[test]
fn a_link_that_networkd_makes_on_a_claimed_one_is_no_way_to_the_controller() {
    let site = Site::pending();
    site.host.sh("ip link add mgmt link eth0 up type macvlan
                  ip address del 192.0.2.10/24 dev eth0; ip address add 192.0.2.10/24 dev mgmt");
    let documents = link("eth0", &[], json!({"mtu": 1400}));
    assert!(!site.would_refuse(&documents));
    site.host.pretend_networkd_has(&["eth0", "mgmt"]);
    assert!(site.would_refuse(&documents));
}

#[test]
fn a_bridge_whose_port_nothing_attaches_at_boot_is_no_way_to_the_controller() {
    let site = Site::pending();
    site.host.sh("ip link add br0 up type bridge; ip link set eth0 master br0
                  ip address del 192.0.2.10/24 dev eth0; ip address add 192.0.2.10/24 dev br0");
    let unplugged = site.host.plug("eth2", &site.switch);
    site.switch.ip(&format!("link set {unplugged} down"));
    let bridge = |port| {
        document(
            "BridgeConfig",
            "br0",
            json!({"links": [port], "addresses": [{"address": ADDRESS}]}),
        )
    };
    assert!(site.would_refuse(&bridge("eth2")) && !site.would_refuse(&bridge("eth0")));
    let port_only = link("eth0", &[], json!({"mtu": 1400}));
    let on_top = json!({"parent": "br0", "addresses": [{"address": "192.0.2.11/24"}]});
    let on_top =
        link("br0", &["198.51.100.10/24"], json!({})) + &document("MacVLANConfig", "mv0", on_top);
    assert!(!site.would_refuse(&port_only) && !site.would_refuse(&on_top));
    site.host.pretend_networkd_has(&["eth0", "br0"]);
    assert!(site.would_refuse(&port_only));
}

#[test]
fn the_check_can_be_skipped_and_then_only_warns_of_what_is_broken_already() {
    let site = Site::routed("203.0.113.1:7443");
    let documents = |mtu| link("eth0", &[ADDRESS], json!({"mtu": mtu}));
    site.host.apply(&documents(1500)).args("--no-trial").run().exited(1);
    let forced = site.host.apply(&documents(1500)).args("--no-trial --skip-check boot").json();
    assert_mentions(&forced["bootRisks"], &[REFUSAL]);
    let later = site.host.apply(&documents(1400)).args("--no-trial").json();
    assert_mentions(&later["warnings"], &[BROKEN_ALREADY]);
}

#[test]
fn the_controller_shows_a_hosts_boot_risks_in_plans_and_afterwards() {
    let site = Site::pending();
    site.host.sh("ip route add default via 192.0.2.1; ip address add 198.51.100.7/24 dev eth0");
    let flags = format!("--name db1 --nic {} --address {ADDRESS}", site.host.mac("eth0"));
    site.change("approve", &flags).args("--gateway 192.0.2.1").ok();
    let expected = ["dev eth0 outranks Belay's", "address 198.51.100.7/24 on eth0"];
    assert_mentions(&site.machine()["status"]["bootRisks"], &expected);
    assert_mentions(site.ctl("show", "").ok(), &["Boot risks", expected[0]]);

    site.switch.file("c/topf.yaml", "clusterName: lab\n");
    site.switch.file("c/all/mtu.yaml", link("net0", &[], json!({"mtu": 1400})));
    let plan = site.controller.ctl("rollout plan c -o json").json();
    assert_mentions(&plan["groups"][0]["plan"]["bootRisks"], &expected);
    assert_mentions(site.controller.ctl("rollout plan c").ok(), &["Boot risks", expected[0]]);

    site.host.sh("ip route del default proto boot; ip address del 198.51.100.7/24 dev eth0");
    eventually("the risks are gone", || site.machine()["status"]["bootRisks"] == json!([]));
}

#[test]
fn a_bridge_over_the_uplink_is_confirmed_and_outlasts_its_neighbour_entries() {
    let site = Site::pending();
    site.change("approve", "--name db1").ok();
    let fields = json!({"links": ["eth0"], "addresses": [{"address": ADDRESS}]});
    site.change("apply", "- --mode now").stdin(document("BridgeConfig", "br0", fields)).ok();
    assert!(site.host.addresses("eth0").is_empty());
    [&site.host, &site.switch].iter().for_each(|it| drop(it.ip("neighbour flush all")));
    eventually("the controller's host answers", || site.host.reaches("192.0.2.1"));
    assert_eq!(site.host.ip_json("route get 192.0.2.1")[0]["dev"], "br0");
}
