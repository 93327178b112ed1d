//! A change that reaches the controller is undone all the same if it leaves the host worse off.

use belay_tests::documents::{document, link, route};
use belay_tests::{Controller, Host, assert_mentions, eventually};
use serde_json::json;

use super::Site;

/// The addresses of a test, in one family.
#[derive(Clone, Copy)]
struct Net {
    /// The start of each address on the switch.
    near: &'static str,
    /// The same for a subnet that nothing has.
    astray: &'static str,
    /// An address of the switch that only a gateway leads to.
    far: &'static str,
    length: u8,
}

const IPV4: Net = Net { near: "192.0.2.", astray: "203.0.113.", far: "198.51.100.1", length: 24 };
const IPV6: Net =
    Net { near: "2001:db8::", astray: "2001:db8:bad::", far: "2001:db8:fa::1", length: 64 };

impl Net {
    fn ip(self, host: u8) -> String {
        format!("{}{host}", self.near)
    }

    fn cidr(self, host: u8) -> String {
        format!("{}/{}", self.ip(host), self.length)
    }

    fn add(self, host: &Host, address: &str, link: &str) {
        let nodad = if address.contains(':') { "nodad" } else { "" };
        host.ip(&format!("address add {address} dev {link} {nodad}"));
    }

    /// A host as an installer left it: address 200, and a default route through the switch at 1 that
    /// outranks Belay's. It is approved with no network, by a controller at `controller`.
    fn site(self, controller: &str) -> (Site, String) {
        let (host, switch) = (Host::new("host"), Host::switch("switch", "10.255.0.1/32"));
        let port = host.plug("eth0", &switch);
        self.add(&switch, &self.cidr(1), "br0");
        self.add(&switch, self.far, "lo");
        self.add(&host, &self.cidr(200), "eth0");
        host.ip(&format!("route add default via {} metric 1", self.ip(1)));
        // Otherwise a veth passes whole bursts, whatever its MTU.
        switch.ip("link set br0 mtu 9000 gso_max_segs 1");
        host.ip("link set eth0 gso_max_segs 1");
        let listen = std::net::SocketAddr::new(controller.parse().unwrap(), 7443);
        let controller = Controller::start(&switch, &listen.to_string());
        let site = Site { agent: controller.join(&host), controller, host, switch };
        site.change("approve", "").ok();
        (site, port)
    }

    fn uplink(self, host: u8, gateway: u8) -> String {
        link("eth0", &[&self.cidr(host)], json!({"routes": [{"gateway": self.ip(gateway)}]}))
    }
}

impl Site {
    /// Gives the outcome's warnings.
    #[track_caller]
    fn keeps(&self, documents: &str, flags: &str) -> String {
        self.change("apply", &format!("- --mode now {flags}")).stdin(documents).ok();
        self.host.last_outcome()["reason"].as_str().unwrap().into()
    }

    /// The window has room for a check that waits out all its time-outs.
    #[track_caller]
    fn undoes(&self, documents: &str, reason: &[&str]) {
        let before = self.host.addresses("eth0");
        let apply = self.change("apply", "- --mode now --confirm-within 7s").stdin(documents);
        assert_mentions(apply.run().exited(1).stderr, &["rolled the change back"]);
        assert_mentions(&self.host.last_outcome()["reason"], reason);
        assert_eq!(self.host.addresses("eth0"), before);
    }
}

/// Makes a test for each family.
macro_rules! in_both_families {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn ipv4() {
                super::$name(super::IPV4);
            }

            #[test]
            fn ipv6() {
                super::$name(super::IPV6);
            }
        }
    )*};
}

in_both_families! {
    an_undeclared_address_cannot_vouch_for_a_wrong_one,
    a_route_that_outranks_belays_cannot_vouch_for_its_gateway,
    an_mtu_that_the_switch_does_not_carry_is_undone,
}

fn an_undeclared_address_cannot_vouch_for_a_wrong_one(net: Net) {
    let (site, _) = net.site(&net.ip(1));
    let (wrong, gateway) = (format!("{}10/{}", net.astray, net.length), format!("{}1", net.astray));
    let through = link("eth0", &[&wrong], json!({"routes": [{"gateway": gateway}]}));
    site.undoes(&through, &["the boot check fails", &net.ip(200), "eth0", &gateway]);

    // The subnet is right, but the far side cannot answer this address.
    site.switch.ip(&format!("route add blackhole {}", net.ip(11)));
    site.host.ip(&format!("route add {} dev eth0 src {}", net.ip(1), net.ip(200)));
    site.undoes(&link("eth0", &[&net.cidr(11)], json!({})), &["the boot check fails", &net.ip(11)]);

    assert_eq!(site.keeps(&net.uplink(10, 1), ""), "");
}

fn a_route_that_outranks_belays_cannot_vouch_for_its_gateway(net: Net) {
    let (site, _) = net.site(net.far);
    assert_eq!(site.keeps(&net.uplink(200, 1), ""), "");
    let (old, new) = (net.ip(1), net.ip(254));
    site.undoes(&net.uplink(200, 254), &["the gateways check fails", &old, &new, "eth0"]);

    // Now something answers there, but it is no router.
    let router = Host::new("router");
    router.plug("eth0", &site.switch);
    net.add(&router, &net.cidr(254), "eth0");
    router.ip(&format!("route add default via {old}"));
    let forward = |on: u8| {
        router.sh(&format!("cd /proc/sys/net; echo {on} | tee ipv[46]/conf/all/forwarding"));
    };
    forward(0);
    site.undoes(&net.uplink(200, 254), &["the boot check fails", &old, &new]);
    forward(1);
    assert_eq!(site.keeps(&net.uplink(200, 254), ""), "");
}

fn an_mtu_that_the_switch_does_not_carry_is_undone(net: Net) {
    let (site, port) = net.site(&net.ip(1));
    let jumbo = link("eth0", &[&net.cidr(200)], json!({"mtu": 9000}));
    site.undoes(&jumbo, &["the mtu check fails", "eth0", "9000", "passed before"]);
    assert_eq!(site.host.link("eth0")["mtu"], 1500);

    // Only the way back is too narrow.
    site.switch.ip(&format!("link set {port} mtu 9000"));
    site.host.firewall("inet narrow", "input", "meta length > 1500 drop");
    site.undoes(&jumbo, &["the mtu check fails"]);

    site.keeps(&jumbo, "--skip-check mtu");
    let another = link("eth0", &[&net.cidr(200), &net.cidr(201)], json!({"mtu": 9000}));
    assert_mentions(site.keeps(&another, ""), &["warning", "lost before the change"]);
    site.host.command("nft delete table inet narrow").ok();
    assert_eq!(site.keeps(&jumbo, ""), "");
}

#[test]
fn an_old_neighbour_entry_cannot_vouch_for_a_bridge() {
    let (site, _) = IPV4.site("192.0.2.1");
    // The port keeps its address and the route to the controller, and can resolve nothing any more.
    site.host.ip("route add 192.0.2.1 dev eth0");
    site.host.ip("neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:fe dev eth0 nud reachable");
    let bridge = document("BridgeConfig", "br0", json!({"links": ["eth0"]}));
    let apply = site.change("apply", "- --mode now --confirm-within 7s").stdin(bridge);
    apply.run().exited(1);
    assert_mentions(&site.host.last_outcome()["reason"], &["the boot check fails"]);
    assert!(site.host.link("eth0")["master"].is_null());
}

#[test]
fn management_that_is_left_to_others_may_take_any_path() {
    let (site, _) = IPV4.site(IPV4.far);
    site.host.plug("eth1", &site.switch);
    assert_eq!(site.keeps(&link("eth1", &["203.0.113.10/24"], json!({})), ""), "");

    // A routing daemon's route is back after a boot.
    site.host.ip("route add 198.51.100.0/24 via 192.0.2.1 proto bgp");
    assert_eq!(site.keeps(&link("eth0", &["192.0.2.200/24"], json!({})), ""), "");
}

#[test]
fn the_installers_nic_cannot_vouch_for_another_in_the_controllers_subnet() {
    let (site, _) = IPV4.site("192.0.2.1");
    let port = site.host.plug("eth1", &site.switch);
    let moved = link("eth1", &["192.0.2.10/24"], json!({}));
    site.switch.ip(&format!("link set {port} nomaster arp off"));
    site.undoes(&moved, &["the boot check fails", "192.0.2.10 on eth1"]);
    site.switch.ip(&format!("link set {port} master br0"));
    assert_eq!(site.keeps(&moved, ""), "");
}

#[test]
fn every_kind_of_declared_route_can_carry_the_check() {
    let (site, _) = IPV4.site(IPV4.far);
    let port = site.host.plug("eth1", &site.switch);
    site.switch.sh("ip address add 192.0.2.2/24 dev br0; ip address add 10.1.0.1/32 dev br0
                    ip address add fe80::1/64 dev br0 nodad");
    site.host.sh("echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter");
    let over = |hops: &[(&str, &str)]| {
        let hops = hops.iter().map(|(link, gateway)| json!({"link": link, "gateway": gateway}));
        let fields = json!({"destination": "0.0.0.0/0", "nexthops": Vec::from_iter(hops)});
        link("eth0", &["192.0.2.200/24"], json!({})) + &route("out", fields)
    };
    let two = over(&[("eth0", "192.0.2.1"), ("eth0", "192.0.2.2")]);
    let off_subnet = over(&[("eth0", "10.1.0.1")]);
    let unnumbered = over(&[("eth0", "fe80::1")]);
    // First behind the installer's route, and then alone.
    for documents in [&off_subnet, &unnumbered, &two] {
        assert_eq!(site.keeps(documents, ""), "", "{documents}");
    }
    site.host.ip("route del default metric 1");
    for documents in [&off_subnet, &unnumbered, &two] {
        assert_eq!(site.keeps(documents, ""), "", "{documents}");
    }

    // The kernel sends nothing to a preferred uplink that has yet to be cabled.
    site.switch.ip(&format!("link set {port} down"));
    let hop = json!([{"link": "eth1", "gateway": "203.0.113.1"}]);
    let preferred = link("eth1", &["203.0.113.10/24"], json!({}))
        + &route("preferred", json!({"metric": 5, "nexthops": hop}));
    assert_mentions(site.keeps(&(two + &preferred), ""), &["warning: eth1 has no carrier"]);
}

#[test]
fn a_route_that_moves_to_a_bridge_cannot_vouch_for_the_bridges_gateway() {
    let (site, _) = IPV4.site(IPV4.far);
    site.host.ip("route add 198.51.100.0/24 via 192.0.2.1");
    let no_router = Host::new("neighbour");
    no_router.plug("eth0", &site.switch);
    no_router.sh("ip address add 192.0.2.254/24 dev eth0; echo 0 >/proc/sys/net/ipv4/ip_forward");
    let bridge = |gateway| {
        let (addresses, routes) =
            ([json!({"address": "192.0.2.200/24"})], [json!({"gateway": gateway})]);
        let fields = json!({"links": ["eth0"], "addresses": addresses, "routes": routes});
        document("BridgeConfig", "br0", fields)
    };
    site.undoes(&bridge("192.0.2.254"), &["the boot check fails", "192.0.2.254"]);
    assert_eq!(site.keeps(&bridge("192.0.2.1"), ""), "");
}

#[test]
fn a_misspelt_link_takes_nothing_away() {
    let site = Site::approved();
    let storage = |name| link(name, &["198.51.100.10/24"], json!({}));
    site.keeps(&storage("eth1"), "");
    let refused = site.change("apply", "-").stdin(storage("eht1")).run().exited(1);
    assert_mentions(refused.stderr, &["the links check fails", "eth1", "198.51.100.10/24", "eht1"]);
    assert_eq!(site.host.addresses("eth1"), ["198.51.100.10/24"]);

    // A link that has yet to arrive is no typo while nothing is lost.
    site.keeps(&(storage("eth1") + &link("eth7", &["203.0.113.10/24"], json!({}))), "");
    site.keeps(&storage("eht1"), "--skip-check links");
    assert_eq!(site.host.addresses("eth1"), [""; 0]);
}

#[test]
fn a_staged_revision_is_held_against_what_worked_when_it_was_staged() {
    let mut site = Site::approved();
    site.change("set", "--gateway 192.0.2.1").ok();
    site.change("set", "--gateway 192.0.2.254 --mode staged --confirm-within 5s").ok();
    site.reboot();
    eventually("it falls back", || site.machine()["condition"] == "rolled-back");
    assert_mentions(site.host.last_outcome(), &["the gateways check fails", "192.0.2.254"]);
    eventually("the gateway is back", || site.host.ip("route").contains("default via 192.0.2.1 "));
}

#[test]
fn skipped_checks_are_in_both_histories_and_last_until_a_staged_revision_boots() {
    let mut site = Site::approved();
    let unknown = site.change("set", "--gateway 192.0.2.1 --skip-check gateway").run().exited(2);
    assert_mentions(&unknown.stderr, &["gateways", "links", "mtu", "boot"]);

    let skips = "--skip-check mtu --skip-check gateways";
    site.change("set", &format!("--gateway 192.0.2.254 --mode staged {skips}")).ok();
    site.reboot();
    eventually("it has booted", || site.verdicts() == ["applied", "staged", "applied"]);
    let (outcome, history) = (site.host.last_outcome(), site.ctl("history", "-o json").json());
    assert_eq!(outcome["atBoot"], true);
    for entry in [&outcome, &history[1], &history[2]] {
        assert_eq!(entry["skippedChecks"], json!(["gateways", "mtu"]));
    }
    assert_mentions(site.ctl("history", "").ok(), &["skipped checks: gateways, mtu"]);

    site.change("set", "--gateway 192.0.2.1").ok();
    assert_eq!(site.host.last_outcome()["skippedChecks"], json!([]));
    site.host.belay("rollback --no-trial --skip-check links").ok();
    assert_mentions(site.host.belay("history").ok(), &["skipped checks: links"]);
    eventually("the controller hears of it", || {
        site.ctl("history", "").ok().contains("skipped checks: links")
    });
}
