//! DHCP against a real dnsmasq.

use std::fs;
use std::net::UdpSocket;

use belay_tests::documents::yaml;
use belay_tests::{Host, Process, eventually, wait_for};
use serde_json::Value;

const LEASED: &str = "192.0.2.100/24";
const ONE_ADDRESS: &str = "dhcp-range=192.0.2.100,192.0.2.100,1h";
/// dnsmasq's shortest lease is two minutes, but it can ask to be renewed sooner.
const RENEW_SOON: &str = "dhcp-option=option:T1,3";

struct Lab {
    host: Host,
    switch: Host,
    port: String,
    daemon: Process,
}

impl Lab {
    fn new() -> Self {
        let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
        let port = host.plug("eth0", &switch);
        host.sh("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter");
        Self { daemon: host.daemon(), host, switch, port }
    }

    fn apply(&self, documents: &str) {
        self.host.belay("apply -").stdin(documents).ok();
    }

    #[track_caller]
    fn lease(&self, fields: &str) {
        self.apply(&dhcp(fields));
        self.wait_for_addresses(&[LEASED]);
    }

    #[track_caller]
    fn wait_for_addresses(&self, expected: &[&str]) {
        eventually(&format!("eth0 has {expected:?}"), || self.host.addresses("eth0") == expected);
    }

    fn client(&self) -> Value {
        let status = self.host.status();
        let link = status["links"].as_array().unwrap().iter().find(|link| link["name"] == "eth0");
        link.map_or(Value::Null, |link| link["dhcp"][0].clone())
    }

    #[track_caller]
    fn wait_for_state(&self, state: &str) {
        eventually(&format!("the client is {state}"), || self.client()["state"] == state);
    }

    #[track_caller]
    fn wait_until_status_names(&self, holder: &Host) {
        let mac = holder.mac("eth0");
        let warning = format!("declined 192.0.2.100 from DHCP: {mac} is using it");
        eventually(&warning, || self.host.status()["warnings"].to_string().contains(&warning));
    }

    /// Destination, gateway and metric.
    fn routes(&self) -> Vec<String> {
        let routes = self.host.ip_json("-4 route show table main");
        let line =
            |route: &Value| format!("{} {} {}", route["dst"], route["gateway"], route["metric"]);
        routes.iter().map(|route| line(route).replace('"', "")).collect()
    }

    fn resolv_conf(&self) -> String {
        fs::read_to_string(self.host.path("/etc/resolv.conf")).unwrap_or_default()
    }

    fn hostname(&self) -> String {
        self.host.sh("uname -n").trim().into()
    }
}

fn dhcp(fields: &str) -> String {
    yaml("DHCPv4Config", "eth0", fields)
}

fn fixed_address() -> String {
    let fields = "addresses: [{address: 192.0.2.10/24}]\nroutes: [{gateway: 192.0.2.1}]";
    yaml("LinkConfig", "eth0", fields)
}

#[test]
fn a_lease_brings_its_routes_mtu_resolver_and_hostname_and_takes_them_away_again() {
    let lab = Lab::new();
    let mac = lab.host.mac("eth0");
    let _server = lab.switch.dnsmasq(&format!(
        "{ONE_ADDRESS}\ndhcp-host={mac},db7\ndomain=lab.example\ndhcp-option=option:mtu,1400\n\
         dhcp-option=option:dns-server,192.0.2.53\ndhcp-option=option:domain-search,a.example,b.a.example"
    ));
    lab.lease("routeMetric: 50");
    eventually("the host has its name", || lab.hostname() == "db7");
    eventually("the resolver is set", || {
        lab.resolv_conf()
            .contains("nameserver 192.0.2.53\nsearch a.example b.a.example lab.example\n")
    });
    assert_eq!(lab.routes(), ["default 192.0.2.1 50", "192.0.2.0/24 null 50"]);
    assert_eq!(lab.host.link("eth0")["mtu"], 1400);
    assert!(lab.switch.reaches("192.0.2.100"));
    let client = lab.client();
    assert_eq!(
        [&client["state"], &client["address"], &client["server"]],
        ["bound", LEASED, "192.0.2.1"]
    );

    let own_mtu = yaml("LinkConfig", "eth0", "mtu: 1450");
    lab.apply(&(dhcp("ignoreRoutes: true\nignoreHostname: true") + &own_mtu));
    assert_eq!(lab.routes(), ["192.0.2.0/24 null 1024"]);
    assert_eq!(lab.host.link("eth0")["mtu"], 1450);
    assert_eq!(lab.hostname(), "host");

    lab.apply(&own_mtu);
    assert_eq!((lab.host.addresses("eth0"), lab.routes()), (vec![], vec![]));
    assert_eq!(lab.resolv_conf(), "");
}

#[test]
fn classless_routes_win_over_the_router_whatever_their_order() {
    let lab = Lab::new();
    let _server = lab.switch.dnsmasq(&format!(
        "{ONE_ADDRESS}\ndhcp-option=option:router,192.0.2.1\n\
         dhcp-option=121,203.0.113.0/24,198.51.100.1,198.51.100.1/32,0.0.0.0"
    ));
    lab.lease("");
    let expected =
        ["192.0.2.0/24 null 1024", "198.51.100.1 null 1024", "203.0.113.0/24 198.51.100.1 1024"];
    eventually("the routes are in place", || lab.routes() == expected);
}

#[test]
fn a_lone_address_reaches_a_gateway_outside_it() {
    let lab = Lab::new();
    lab.switch.ip("address add 198.51.100.1/32 dev br0");
    lab.switch.ip("address add 203.0.113.1/32 dev lo");
    let _server = lab.switch.dnsmasq(&format!(
        "{ONE_ADDRESS}\ndhcp-option=option:netmask,255.255.255.255\ndhcp-option=option:router,198.51.100.1"
    ));
    lab.apply(&dhcp(""));
    lab.wait_for_addresses(&["192.0.2.100/32"]);
    eventually("the gateway forwards", || lab.host.reaches("203.0.113.1"));
    lab.apply(&yaml("LinkConfig", "eth0", ""));
    assert_eq!((lab.host.addresses("eth0"), lab.routes()), (vec![], vec![]));
}

#[test]
fn the_client_id_is_as_chosen() {
    for (fields, expected) in [
        ("", "01:02:00:00:00:00:07"),
        ("clientIdentifier: none", "*"),
        ("clientIdentifier: duid\nduidRaw: \"00:02:ab:cd:ef\"", "00:02:ab:cd:ef"),
    ] {
        let lab = Lab::new();
        lab.host.ip("link set eth0 address 02:00:00:00:00:07");
        let _server = lab.switch.dnsmasq(ONE_ADDRESS);
        lab.lease(fields);
        let id = wait_for("the lease is filed", || {
            lab.switch.dhcp_leases().split_whitespace().nth(4).map(str::to_owned)
        });
        assert_eq!(id, expected);
    }
}

#[test]
fn a_lease_outlasts_its_server_a_restart_and_a_reboot_until_a_nak() {
    let mut lab = Lab::new();
    // After a reboot a lease is at least as old as the uptime, which a pretended reboot does not reset.
    let mut server = lab.switch.dnsmasq("dhcp-range=192.0.2.100,192.0.2.100,520w");
    lab.lease("");
    eventually("the default route is in place", || lab.routes().len() == 2);
    server.stop();

    let events = lab.host.watch();
    lab.daemon.kill();
    lab.daemon = lab.host.daemon();
    lab.wait_for_state("selecting");
    assert_eq!(events.take(), [""; 0]);

    lab.daemon.stop();
    lab.host.reboot();
    lab.daemon = lab.host.daemon();
    lab.wait_for_addresses(&[LEASED]);

    // This server has no record of the host, and a wide choice.
    fs::remove_file(lab.switch.path("dnsmasq.leases")).unwrap();
    let mut server =
        lab.switch.dnsmasq(&format!("dhcp-range=192.0.2.20,192.0.2.200,1h\n{RENEW_SOON}"));
    eventually("the lease is renewed twice", || server.log().matches("DHCPACK").count() >= 3);
    assert_eq!(lab.host.addresses("eth0"), [LEASED]);
    server.stop();

    let server = lab.switch.dnsmasq("dhcp-authoritative\ndhcp-range=192.0.2.7,192.0.2.7,1h");
    lab.daemon.stop();
    lab.daemon = lab.host.daemon();
    server.wait_for_log("DHCPNAK");
    lab.wait_for_addresses(&["192.0.2.7/24"]);
}

#[test]
fn renewing_and_rebinding_write_nothing() {
    let lab = Lab::new();
    let server =
        lab.switch.dnsmasq(&format!("{ONE_ADDRESS}\n{RENEW_SOON}\ndhcp-option=option:T2,6"));
    lab.lease("");
    eventually("the default route is in place", || lab.routes().len() == 2);
    let events = lab.host.watch();
    // Counts the renewals, which are unicast, and drops them so that the client has to rebind.
    lab.switch.sh("nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };
         add rule ip t c ip daddr 192.0.2.1 udp dport 67 counter drop'");
    eventually("a renewal is sent", || !lab.switch.sh("nft list ruleset").contains("packets 0 "));
    let acks = || server.log().matches("DHCPACK").count();
    let before = acks();
    eventually("the lease is rebound twice", || acks() >= before + 2);
    assert_eq!(events.take(), [""; 0]);
}

#[test]
fn a_lease_is_kept_without_carrier_and_checked_when_it_returns() {
    let lab = Lab::new();
    let mut server = lab.switch.dnsmasq(ONE_ADDRESS);
    lab.lease("");
    lab.switch.ip(&format!("link set {} down", lab.port));
    lab.wait_for_state("no-carrier");
    assert_eq!(lab.host.addresses("eth0"), [LEASED]);

    server.stop();
    lab.switch.sh("ip address flush dev br0; ip address add 198.51.100.1/24 dev br0");
    let _server = lab.switch.dnsmasq("dhcp-authoritative\ndhcp-range=198.51.100.9,198.51.100.9,1h");
    lab.switch.ip(&format!("link set {} up", lab.port));
    lab.wait_for_addresses(&["198.51.100.9/24"]);
}

#[test]
fn an_address_that_a_neighbour_uses_is_declined() {
    let lab = Lab::new();
    let squatter = Host::new("squatter");
    squatter.plug("eth0", &lab.switch);
    squatter.ip(&format!("address add {LEASED} dev eth0"));
    eventually("the neighbour answers", || lab.switch.reaches("192.0.2.100"));
    let server = lab.switch.dnsmasq(ONE_ADDRESS);
    lab.apply(&dhcp(""));
    server.wait_for_log("DHCPDECLINE(br0) 192.0.2.100");
    assert_eq!(lab.host.addresses("eth0"), [""; 0]);
    lab.wait_until_status_names(&squatter);
}

#[test]
fn a_gateway_that_answers_for_every_address_is_no_conflict_and_hides_none() {
    let lab = Lab::new();
    let squatter = Host::new("squatter");
    squatter.plug("eth0", &lab.switch);
    squatter.ip(&format!("address add {LEASED} dev eth0"));
    let proxy = Host::new("proxy");
    proxy.plug("eth0", &lab.switch);
    proxy.set_sysctl("net.ipv4.conf.all.accept_local", "1");
    proxy.ip("route add local 192.0.2.0/24 dev eth0");
    let server = OddServer::new(&lab.switch);
    let grant = || server.answer(&[51, 4, 0, 0, 9, 0, 1, 4, 255, 255, 255, 0]);
    lab.apply(&dhcp(""));
    eventually("the address is declined", || {
        grant();
        lab.daemon.log().contains("declined")
    });
    lab.wait_until_status_names(&squatter);

    squatter.ip("address flush dev eth0");
    eventually("the lease is taken", || {
        grant();
        lab.host.addresses("eth0") == [LEASED]
    });
    eventually("the warning is gone", || lab.host.status()["warnings"] == serde_json::json!([]));

    // A static address is checked in the same way.
    squatter.ip("address add 192.0.2.10/24 dev eth0");
    let refusal = lab.host.belay("apply -").stdin(fixed_address()).run().exited(1);
    let mac = squatter.mac("eth0");
    assert!(refusal.stderr.contains(&format!("is in use by {mac}")), "{refusal}");
    squatter.ip("address flush dev eth0");
    lab.apply(&fixed_address());
    eventually("the proxy is seen to answer", || {
        lab.host.reaches("192.0.2.77");
        lab.host.ip("neighbour show 192.0.2.77").contains("lladdr")
    });
}

/// A server for the replies that dnsmasq will not send.
struct OddServer(UdpSocket);

impl OddServer {
    fn new(switch: &Host) -> Self {
        let socket = switch.inside(|| UdpSocket::bind("0.0.0.0:67").unwrap());
        socket.set_broadcast(true).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    /// Answers a waiting query, if there is one, with 192.0.2.100 and these options.
    fn answer(&self, options: &[u8]) -> bool {
        let mut message = [0; 1500];
        let Ok(length) = self.0.recv(&mut message) else { return false };
        let is_discover = message[240..length].windows(3).any(|option| option == [53, 1, 1]);
        message[0] = 2;
        message[16..20].copy_from_slice(&[192, 0, 2, 100]);
        let offer_or_ack = [53, 1, if is_discover { 2 } else { 5 }, 54, 4, 192, 0, 2, 1];
        let reply = [&message[..240], &offer_or_ack, options].concat();
        self.0.send_to(&reply, "192.0.2.255:68").unwrap();
        true
    }
}

#[test]
fn a_cut_off_reply_is_dropped_and_counted() {
    let lab = Lab::new();
    let server = OddServer::new(&lab.switch);
    lab.apply(&dhcp(""));
    eventually("the client asks", || server.answer(&[51, 4, 0, 0, 9, 0, 121, 200, 24, 10]));
    eventually("the reply is counted", || lab.client()["malformedReplies"] == 1);
    assert_eq!(lab.client()["state"], "selecting");

    drop(server);
    let _server = lab.switch.dnsmasq(ONE_ADDRESS);
    lab.wait_for_addresses(&[LEASED]);
}

#[test]
fn all_that_a_lease_brought_goes_when_it_ends() {
    let lab = Lab::new();
    let server = OddServer::new(&lab.switch);
    lab.apply(&dhcp(""));
    let five_seconds_router_dns = [51, 4, 0, 0, 0, 5, 3, 4, 192, 0, 2, 1, 6, 4, 192, 0, 2, 53];
    eventually("the lease is in use", || {
        while server.answer(&five_seconds_router_dns) {}
        lab.resolv_conf().contains("192.0.2.53") && lab.routes().len() == 2
    });
    lab.wait_for_addresses(&[]);
    eventually("the rest is gone", || lab.routes().is_empty() && lab.resolv_conf().is_empty());
}

#[test]
fn between_static_and_dhcp_the_link_is_never_without_an_address() {
    let lab = Lab::new();
    lab.apply(&fixed_address());
    let events = lab.host.watch();
    let added_before_removed = |new: &str, old: &str| {
        let seen = events.take();
        let position = |removal: bool, address: &str| {
            let is_it = |line: &String| {
                line.starts_with("Deleted") == removal && line.contains(&format!("inet {address}"))
            };
            seen.iter().position(is_it).unwrap_or_else(|| panic!("{address} in {seen:#?}"))
        };
        assert!(position(false, new) < position(true, old), "{seen:#?}");
        assert_eq!(lab.routes()[0], "default 192.0.2.1 1024");
    };

    let mut apply = lab.host.belay("apply -").stdin(dhcp("")).spawn();
    lab.wait_for_state("selecting");
    assert_eq!(lab.host.addresses("eth0"), ["192.0.2.10/24"]);
    assert_eq!(lab.routes()[0], "default 192.0.2.1 1024");
    let _server = lab.switch.dnsmasq(ONE_ADDRESS);
    apply.wait().exited(0);
    lab.wait_for_addresses(&[LEASED]);
    added_before_removed(LEASED, "192.0.2.10/24");

    lab.apply(&fixed_address());
    assert_eq!(lab.host.addresses("eth0"), ["192.0.2.10/24"]);
    added_before_removed("192.0.2.10/24", LEASED);
}

#[test]
fn an_undo_has_its_lease_back_without_the_server() {
    let lab = Lab::new();
    let mut server =
        lab.switch.dnsmasq(&format!("{ONE_ADDRESS}\ndhcp-option=option:dns-server,192.0.2.53"));
    lab.lease("");
    eventually("the resolver is set", || lab.resolv_conf().contains("192.0.2.53"));
    let before = (lab.routes(), lab.resolv_conf());
    server.stop();

    lab.host.belay("apply - --confirm-within 1h").stdin(fixed_address()).ok();
    assert_eq!(lab.host.addresses("eth0"), ["192.0.2.10/24"]);
    lab.host.belay("rollback").ok();
    assert_eq!(lab.host.addresses("eth0"), [LEASED]);
    assert_eq!((lab.routes(), lab.resolv_conf()), before);
}

#[test]
fn another_clients_lease_is_left_alone_when_other_links_are_named() {
    let lab = Lab::new();
    lab.host.plug("eth1", &lab.switch);
    lab.host.ip("address add 192.0.2.77/24 dev eth1 valid_lft 3600 preferred_lft 3600");
    lab.host.ip("route add default via 192.0.2.1 dev eth1 proto dhcp metric 100");
    let _server = lab.switch.dnsmasq(ONE_ADDRESS);
    lab.lease("");
    lab.apply(&yaml("LinkConfig", "lo", "addresses: [{address: 203.0.113.5/32}]"));
    assert_eq!(lab.host.addresses("eth1"), ["192.0.2.77/24"]);
    assert_eq!(lab.routes(), ["default 192.0.2.1 100", "192.0.2.0/24 null null"]);
}

#[test]
fn dhcpv6_leases_an_address_and_confirms_it_after_a_restart() {
    let mut lab = Lab::new();
    lab.switch.ip("address add 2001:db8::1/64 dev br0 nodad");
    let mac = lab.host.mac("eth0");
    let server = lab.switch.dnsmasq(&format!(
        "enable-ra\ndhcp-range=2001:db8::100,2001:db8::100,64,1h\ndhcp-host=id:00:03:00:01:{mac},db6\n\
         dhcp-option=option6:dns-server,[2001:db8::53]\ndhcp-option=option6:domain-search,six.example"
    ));
    lab.apply(&yaml("DHCPv6Config", "eth0", ""));
    lab.wait_for_addresses(&["2001:db8::100/128"]);
    eventually("the resolver is set", || {
        lab.resolv_conf().contains("nameserver 2001:db8::53\nsearch six.example\n")
    });
    eventually("the host has its name", || lab.hostname() == "db6");
    eventually("the address answers", || lab.switch.reaches("2001:db8::100"));

    lab.daemon.stop();
    let trace = lab.host.file("sockets.trace", "");
    let strace = format!("strace -D -f -e trace=setsockopt -o {}", trace.display());
    lab.daemon = lab.host.start_daemon(lab.host.belay("run").under(&strace));
    server.wait_for_log("DHCPREBIND");
    lab.wait_for_state("bound");
    // Kernels before 5.1 cannot bind a socket to a link by its index.
    let calls = fs::read_to_string(trace).unwrap();
    assert!(calls.contains("SO_BINDTODEVICE") && !calls.contains("SO_BINDTOIFINDEX"), "{calls}");
    assert_eq!(lab.host.addresses("eth0"), ["2001:db8::100/128"]);
}

#[test]
fn the_last_static_address_stays_until_a_server_has_answered() {
    let lab = Lab::new();
    let mut server = lab.switch.dnsmasq(ONE_ADDRESS);
    let fixed = belay_tests::documents::link("eth0", &["192.0.2.10/24"], serde_json::json!({}));
    let to_dhcp_fails = || {
        lab.host.apply(&dhcp("")).args("--confirm-within 1s").run().exited(1);
        assert_eq!(lab.host.addresses("eth0"), ["192.0.2.10/24"]);
    };
    lab.lease("");
    lab.apply(&fixed);
    server.stop();
    // The stored lease is valid by the clock, but nobody vouches for it.
    to_dhcp_fails();

    // Nor does a client that was added earlier, and has never had an answer.
    let unanswered = dhcp("clientIdentifier: none");
    lab.apply(&(unanswered.clone() + &fixed));
    lab.host.apply(&unanswered).args("--confirm-within 1s").run().exited(1);
    assert_eq!(lab.host.addresses("eth0"), ["192.0.2.10/24"]);
}

#[test]
fn damaged_leases_do_not_keep_a_host_off_the_network() {
    let mut lab = Lab::new();
    let _server = lab.switch.dnsmasq(ONE_ADDRESS);
    lab.lease("");
    lab.daemon.stop();
    fs::write(lab.host.path("/var/lib/belay/leases.json"), "").unwrap();
    lab.host.reboot();
    lab.daemon = lab.host.daemon();
    lab.wait_for_addresses(&[LEASED]);
}
