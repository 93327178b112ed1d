//! `belay pause`.

use belay_tests::documents::yaml;
use belay_tests::eventually;

use super::*;

const ADDRESS: &str = "192.0.2.10/24";

/// Asks for the status twice afterwards, so that the daemon has had the chance to repair the address.
fn remove_the_address(host: &Host) {
    // A status is answered between passes. One that is still reading back would write the address again.
    host.status();
    host.ip(&format!("address del {ADDRESS} dev eth0"));
    for _ in 0..2 {
        assert_mentions(&host.status()["drift"], &[ADDRESS]);
    }
}

#[test]
fn a_pause_leaves_drift_alone_but_renews_a_lease_and_lets_the_host_boot() {
    let (host, router) = site();
    router.ip("address add 198.51.100.1/24 dev eth1");
    let serve = |address: &str| {
        let range = format!("dhcp-range={address},{address},1h");
        router.dnsmasq(&format!("dhcp-authoritative\ndhcp-option=option:T1,3\n{range}"))
    };
    let mut server = serve("198.51.100.99");
    let mut daemon = host.daemon();
    let documents = link("eth0", &[ADDRESS], json!({})) + &yaml("DHCPv4Config", "eth1", "");
    host.apply(&documents).ok();
    eventually("there is a lease", || host.addresses("eth1") == ["198.51.100.99/24"]);

    assert_mentions(host.belay("pause 1h").ok(), &["paused", "by root"]);
    remove_the_address(&host);
    let refused = host.apply(&documents).run().exited(1);
    assert_mentions(refused.stderr, &["this host is paused until", "belay pause --end"]);
    server.stop();
    let _server = serve("198.51.100.100");
    eventually("a renewal moves it", || host.addresses("eth1") == ["198.51.100.100/24"]);
    daemon.stop();
    daemon = host.daemon();
    assert_mentions(&host.status()["drift"], &[ADDRESS]);
    assert_eq!(host.addresses("eth0"), [""; 0]);

    daemon.stop();
    host.reboot();
    let _daemon = host.daemon();
    eventually("the network is up", || {
        host.addresses("eth0") == [ADDRESS] && host.addresses("eth1") == ["198.51.100.100/24"]
    });
    remove_the_address(&host);
    assert_eq!(host.belay("pause --end -o json").json()["pause"], Value::Null);
    eventually("it is repaired", || host.addresses("eth0") == [ADDRESS]);
}

#[test]
fn a_pause_ends_by_itself_or_with_resume() {
    let (host, _router) = site();
    host.apply(&link("eth0", &[ADDRESS], json!({}))).ok();
    for bad in ["pause", "pause 0s", "pause 25h", "pause soon", "pause 1m --end"] {
        host.belay(bad).run().exited(2);
    }
    host.belay("pause 1h").ok();
    let _daemon = host.daemon();
    remove_the_address(&host);
    host.belay("pause 1s").ok();
    eventually("it is repaired", || host.addresses("eth0") == [ADDRESS]);
    assert_eq!(host.status()["pause"], Value::Null);

    host.belay("pause 1h").ok();
    assert_eq!(host.belay("resume -o json").json()["pause"], Value::Null);
}
