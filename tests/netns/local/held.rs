//! Changes that wait for a reboot.

use belay_tests::documents::{alias, link};
use belay_tests::eventually;

use super::*;

fn on_nic(mac: &str) -> String {
    alias("net0", mac) + &link("net0", &["192.0.2.10/24"], json!({}))
}

#[track_caller]
fn assert_flagged(host: &Host, flagged: bool) {
    assert_eq!(host.status()["rebootRequired"], flagged);
    assert_eq!(host.path("/run/reboot-required").exists(), flagged);
}

#[test]
fn a_moved_alias_waits_for_a_reboot_and_not_for_a_restart() {
    let (host, _router) = site();
    host.apply(&on_nic(MAC0)).ok();
    let before = host.state();
    let report = host.apply(&on_nic(MAC1)).json();
    assert_eq!(column(&report["changes"], "path"), ["LinkAliasConfig.selector.match"]);
    assert_eq!(column(&report["changes"], "class"), ["reboot-required"]);
    assert!(report["changes"][0]["reason"].is_string(), "{report:#}");
    assert_flagged(&host, true);
    host.daemon().stop().exited(0);
    host.state().assert_is(&before, "while the change is held");

    host.reboot();
    let _daemon = host.daemon();
    eventually("the boot's trial ends", || host.status()["trial"].is_null());
    assert_eq!(host.state().with("address"), ["address eth1 192.0.2.10/24"]);
    assert_eq!(host.state().with("alias"), ["link eth1 up mtu 1500 alias net0"]);
    assert_flagged(&host, false);
}

#[test]
fn the_live_part_of_a_mixed_revision_is_applied_unless_it_is_tied_to_a_held_change() {
    let (host, router) = site();
    cable((&host, "eth2"), (&router, "eth2"));
    host.apply(&on_nic(MAC0)).ok();
    let mixed =
        on_nic(MAC1).replace(".10/", ".11/") + &link("eth2", &["198.51.100.7/24"], json!({}));
    assert_eq!(host.apply(&mixed).json()["rebootRequired"], true);
    let expected = ["address eth0 192.0.2.10/24", "address eth2 198.51.100.7/24"];
    assert_eq!(host.state().with("address"), expected);
    assert_eq!(host.apply(&mixed).netlink_writes(), [""; 0]);
    assert_flagged(&host, true);
}

#[test]
fn mode_now_applies_what_would_be_held() {
    let (host, _router) = site();
    host.apply(&on_nic(MAC0)).ok();
    host.apply(&on_nic(MAC1)).args("--mode now").ok();
    assert_eq!(host.state().with("address"), ["address eth1 192.0.2.10/24"]);
    assert_eq!(host.state().with("alias"), ["link eth1 up mtu 1500 alias net0"]);
    assert_flagged(&host, false);
}

#[test]
fn mode_staged_holds_even_a_live_change_until_the_next_boot() {
    let (host, _router) = site();
    host.apply(&uplink("192.0.2.10/24")).ok();
    let staging = host.apply(&uplink("192.0.2.11/24")).args("--mode staged");
    assert_eq!(staging.netlink_writes(), [""; 0]);
    assert_flagged(&host, true);
    host.reboot();
    let _daemon = host.daemon();
    assert_eq!(host.addresses("eth0"), ["192.0.2.11/24"]);
}

#[test]
fn applying_the_running_revision_again_drops_the_staged_one() {
    let (host, _router) = site();
    for mac in [MAC0, MAC1, MAC0] {
        host.apply(&on_nic(mac)).ok();
    }
    assert_flagged(&host, false);
    let before = host.state();
    host.reboot();
    let _daemon = host.daemon();
    assert_eq!(host.state().with("eth0"), before.with("eth0"));
}
