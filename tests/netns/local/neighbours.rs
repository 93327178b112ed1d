//! What the rest of the network sees of a change.

use std::net::UdpSocket;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use belay_tests::documents::{link, resolver};
use belay_tests::eventually;

use super::*;

#[test]
fn an_address_that_a_neighbour_holds_is_refused_naming_its_mac() {
    let (host, router) = site();
    router.ip("address add 192.0.2.11/24 dev eth0");
    let holder = router.mac("eth0");
    host.apply(&uplink("192.0.2.10/24")).ok();
    let before = host.state();
    let refusal = host.belay("apply -").stdin(uplink("192.0.2.11/24")).run().exited(1);
    assert_mentions(refusal.stderr, &["192.0.2.11", &holder, "--no-conflict-check"]);
    host.state().assert_is(&before, "after the refusal");

    host.belay("apply - --no-conflict-check").stdin(uplink("192.0.2.11/24")).ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.11/24"]);
}

#[test]
fn a_conflict_is_found_on_a_link_that_the_change_brings_up() {
    let (host, _router) = site();
    host.ip("link set eth0 down");
    let before = host.state();
    let refusal = host.belay("apply -").stdin(link("eth0", &["192.0.2.1/24"], json!({}))).run();
    assert_mentions(refusal.exited(1).stderr, &["192.0.2.1 is in use"]);
    host.state().assert_is(&before, "after the refusal");
}

#[test]
fn a_free_address_is_announced() {
    let (host, router) = site();
    router.ip("neighbour add 192.0.2.10 dev eth0 lladdr 02:00:00:00:00:99 nud stale");
    host.belay("apply -").stdin(uplink("192.0.2.10/24")).ok();
    eventually("the router learns the MAC", || {
        router.ip("neighbour show 192.0.2.10").contains(MAC0)
    });
}

/// Runs `work` while packets go back and forth through the host's gateway, and fails if one is lost.
fn under_traffic(host: &Host, router: &Host, work: impl FnOnce()) {
    router.ip("address add 203.0.113.1/32 dev lo");
    let near = host.inside(|| UdpSocket::bind("192.0.2.10:0").unwrap());
    let far = router.inside(|| UdpSocket::bind("203.0.113.1:0").unwrap());
    let round_trip = move || {
        for (from, to) in [(&near, &far), (&far, &near)] {
            to.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            from.send_to(b"?", to.local_addr().unwrap()).expect("there is a route");
            to.recv(&mut [0]).expect("the packet arrives");
        }
    };
    round_trip();
    let (working, done) = mpsc::channel::<()>();
    let traffic = std::thread::spawn(move || {
        while done.recv_timeout(Duration::from_micros(200)) == Err(RecvTimeoutError::Timeout) {
            round_trip();
        }
    });
    work();
    drop(working);
    traffic.join().unwrap();
}

#[test]
fn a_reordering_a_restart_and_a_dns_change_lose_no_packet_and_touch_no_link() {
    let (host, router) = site();
    let (network, dns) = (uplink("192.0.2.10/24"), resolver("192.0.2.53"));
    host.apply(&format!("{network}{dns}")).ok();
    let carrier_changes = || host.sh("cat /sys/class/net/eth0/carrier_changes");
    let before = carrier_changes();
    under_traffic(&host, &router, || {
        let mut daemon = host.start_daemon(host.belay("run").traced());
        host.apply(&format!("{dns}{network}")).ok();
        daemon.stop().exited(0);
        let mut restarted = host.start_daemon(host.belay("run").traced());
        assert_eq!(host.apply(&(resolver("192.0.2.54") + &network)).json()["changed"], true);
        restarted.stop().exited(0);
        assert_eq!([daemon.netlink_writes(), restarted.netlink_writes()].concat(), [""; 0]);
    });
    assert_eq!(carrier_changes(), before);
}

#[test]
fn a_gateway_change_loses_no_packet() {
    let (host, router) = site();
    router.ip("address add 192.0.2.2/24 dev eth0");
    let first = uplink("192.0.2.10/24");
    let second = first.replace("192.0.2.1\"", "192.0.2.2\"");
    host.apply(&first).ok();
    under_traffic(&host, &router, || {
        for documents in [&second, &first].repeat(5) {
            assert_eq!(host.apply(documents).json()["changed"], true);
        }
    });
}
