//! What is not Belay's stays as it is.

use std::net::SocketAddrV6;
use std::os::fd::AsRawFd;

use belay_tests::documents::{document, link};
use belay_tests::eventually;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn6, sendto, setsockopt,
    socket, sockopt,
};

use super::*;

#[test]
fn replacing_a_primary_address_spares_its_secondaries_and_routes() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.ip("address add 192.0.2.50/24 dev eth0");
    let (before, events) = (host.state(), host.watch());
    host.apply(&uplink("192.0.2.11/24")).args("--confirm-within 1h").ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.11/24", "192.0.2.50/24"]);
    host.belay("rollback").ok();
    host.state().assert_is(&before, "after the undo");
    // The kernel flushes routes without an event, but one that was put back would show.
    let disturbs = |event: &String| {
        event.contains("default via")
            || event.starts_with("Deleted") && event.contains("inet 192.0.2.50")
    };
    assert_eq!(events.take().into_iter().find(disturbs), None);
}

#[test]
fn an_undo_neither_restores_a_vip_that_left_nor_removes_one_that_came() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.ip("address add 192.0.2.50/24 dev eth0");
    host.apply(&uplink("192.0.2.11/24")).args("--confirm-within 1h").ok();
    host.sh("echo 1 >/proc/sys/net/ipv4/conf/all/promote_secondaries
             ip address del 192.0.2.50/24 dev eth0; ip address add 192.0.2.51/24 dev eth0");
    host.belay("rollback").ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24", "192.0.2.51/24"]);
}

#[test]
fn a_routing_daemons_routes_and_rules_outlast_apply_undo_and_restart() {
    let (host, _router) = site();
    let mut daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.sh("ip route append default via 192.0.2.3 metric 1024 proto bgp
             ip route add 10.1.0.0/16 via 192.0.2.3 table 100 proto bgp
             ip rule add priority 500 from 10.0.0.0/8 table 100 proto bgp");
    let foreign = || host.state().with("proto 186").join("\n");
    let before = foreign();
    assert_eq!(before.lines().count(), 3);
    let rule = document("RoutingRuleConfig", "500", json!({"src": "10.2.0.0/16", "table": "100"}));
    host.apply(&(uplink("198.51.100.10/24") + &rule)).args("--confirm-within 1h").ok();
    assert_eq!(foreign(), before);
    host.belay("rollback").ok();
    assert_eq!(foreign(), before);
    daemon.kill();
    let _daemon = host.daemon();
    assert_eq!(foreign(), before);
}

#[test]
fn a_declared_object_that_exists_is_adopted_and_an_undo_leaves_it_in_place() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.sh(
        "ip address add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1 metric 1024",
    );
    let (before, events) = (host.state(), host.watch());
    host.apply(&uplink("192.0.2.10/24")).args("--confirm-within 1h").ok();
    host.belay("rollback").ok();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.state().assert_is(&before, "after adopting");
    assert_eq!(events.take().iter().find(|event| event.contains("192.0.2.")), None);

    host.apply(&link("eth0", &[], json!({}))).ok();
    assert_eq!(host.state().with("192.0.2."), [""; 0]);
}

#[test]
fn the_plan_names_what_the_kernel_will_destroy_and_an_undo_puts_it_back() {
    let (host, _router) = site();
    host.sh("ip address add 198.51.100.7/24 dev eth1; ip address add 2001:db8::7/64 dev eth1 nodad
             ip route add 10.9.0.0/16 via 198.51.100.1; ip route add 2001:db8:9::/48 via 2001:db8::1");
    let before = host.state();
    let trial = host.apply(&link("eth1", &[], json!({"up": false}))).args("--confirm-within 1ms");
    let effects = trial.run().exited(1).json()["steps"][0]["sideEffects"].clone();
    assert_mentions(effects, &["2001:db8::7/64", "10.9.0.0/16", "2001:db8:9::/48"]);
    host.state().assert_is(&before, "after the undo");
}

/// Offers a default route and addresses in 2001:db8:1::/64.
fn advertise(router: &Host) {
    let header = [134, 0, 0, 0, 64, 0, 0x07, 0x08, 0, 0, 0, 0, 0, 0, 0, 0];
    let prefix_option = [3, 4, 64, 0xc0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let prefix = "2001:db8:1::".parse::<std::net::Ipv6Addr>().unwrap().octets();
    router.inside(|| {
        let (family, flags) = (AddressFamily::Inet6, SockFlag::SOCK_CLOEXEC);
        let socket = socket(family, SockType::Raw, flags, SockProtocol::IcmpV6).unwrap();
        setsockopt(&socket, sockopt::Ipv6MulticastHops, &255).unwrap();
        let index = nix::net::if_::if_nametoindex("eth0").unwrap();
        let all_nodes =
            SockaddrIn6::from(SocketAddrV6::new("ff02::1".parse().unwrap(), 0, 0, index));
        // Fails until the router has its link-local address.
        let packet = [header, prefix_option, prefix].concat();
        let _ = sendto(socket.as_raw_fd(), &packet, &all_nodes, MsgFlags::empty());
    });
}

#[test]
fn what_router_advertisements_configure_stays_and_is_not_drift() {
    let (host, router) = site();
    let learnt = || {
        let state = host.state();
        [state.with("2001:db8:1:"), state.with("via fe80:")].concat().join("\n")
    };
    eventually("the host has an address and a router", || {
        advertise(&router);
        learnt().lines().count() == 2
    });
    let (before, _daemon) = (learnt(), host.daemon());
    let own = link(
        "eth0",
        &["2001:db8::10/64"],
        json!({"mtu": 1400, "routes": [{"gateway": "2001:db8::1"}]}),
    );
    for documents in [own, uplink("192.0.2.10/24")] {
        host.apply(&documents).ok();
        assert_eq!(learnt(), before);
        assert_eq!(host.status()["drift"], json!([]));
    }
}

#[test]
fn an_undo_puts_a_tuned_route_back_whole() {
    let (host, _router) = site();
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    host.ip("route add default via 192.0.2.1 src 192.0.2.10 initcwnd 20 mtu lock 1400 realm 7");
    let before = host.ip("route show default");
    host.apply(&link("eth0", &["192.0.2.11/24"], json!({})))
        .args("--confirm-within 100ms")
        .run()
        .exited(1);
    assert_eq!(host.ip("route show default"), before);
}

#[test]
fn a_new_gateway_and_its_undo_stay_ahead_of_a_foreign_route_with_the_same_metric() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    host.ip("route append default via 192.0.2.254 proto dhcp metric 1024");
    let gateway = || host.ip_json("route show default")[0]["gateway"].clone();
    let moved = link("eth0", &["192.0.2.10/24"], json!({"routes": [{"gateway": "192.0.2.2"}]}));
    host.apply(&moved).args("--confirm-within 1h").ok();
    assert_eq!(gateway(), "192.0.2.2");
    host.belay("rollback").ok();
    assert_eq!(gateway(), "192.0.2.1");
}

#[test]
fn rollbacks_leave_what_was_adopted_as_it_was_found_and_put_the_mtu_back() {
    let (host, _router) = site();
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    host.sh("ip address add 198.51.100.5/24 dev eth0; ip route add default via 192.0.2.1 proto static metric 1024");
    let before = host.state();
    let fields = json!({"mtu": 1450, "routes": [{"gateway": "192.0.2.1", "mtu": 1400}]});
    let adopting = link("eth0", &["192.0.2.10/24", "198.51.100.5/24"], fields);
    host.apply(&adopting).ok();
    host.apply(&(adopting + &belay_tests::documents::resolver("192.0.2.53"))).ok();
    host.belay("rollback").ok();
    host.belay("rollback").ok();
    assert_eq!(host.state(), before);
    assert_eq!(host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).json()["changed"], false);
}
