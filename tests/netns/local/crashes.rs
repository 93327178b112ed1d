//! A crash at any step leaves the old state or the confirmed new one. `vm/links.rs` tests this with VLANs.

use belay_tests::CrashMatrix;
use belay_tests::documents::{document, link};

use super::*;

/// The MTU is not Belay's, the address shares a subnet with Belay's, and the route depends on Belay's.
const SURROUNDINGS: &str = "ip link set eth0 mtu 1500
    ip address replace 192.0.2.50/24 dev eth0
    ip route replace 10.9.0.0/16 via 192.0.2.1 src 192.0.2.10";

fn check(restart: fn(&Host) -> Value) {
    let (host, _router) = site();
    let revision = |number: u8, mut fields: Value| {
        let addresses = [format!("192.0.2.1{number}/24"), format!("2001:db8::1{number}/64")];
        fields["routes"] = json!([
            {"gateway": format!("192.0.2.{}", number + 1)},
            {"gateway": format!("2001:db8::{}", number + 1)},
            {"destination": "10.1.0.0/16", "gateway": "192.0.2.1", "mtu": 1300 + u32::from(number)},
        ]);
        let rule = json!({"src": format!("10.{number}.0.0/16"), "table": "100"});
        link("eth0", &[&addresses[0], &addresses[1]], fields)
            + &document("RoutingRuleConfig", "500", rule)
    };
    let (old, new) = (&revision(0, json!({})), &revision(1, json!({"mtu": 9000})));
    let matrix = CrashMatrix { host: &host, old, new, surroundings: SURROUNDINGS, restart };
    let (change, undo) = matrix.run();
    assert!(change >= 17 && undo >= 15, "only {change} and {undo} points");
}

#[test]
fn the_next_command_recovers_from_a_crash_at_every_step() {
    check(CrashMatrix::by_a_command);
}

#[test]
fn the_daemon_recovers_from_a_crash_at_every_step() {
    check(CrashMatrix::by_the_daemon);
}

#[test]
fn a_power_cut_during_a_trial_boots_into_the_confirmed_revision() {
    let (host, _router) = site();
    let mut daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    let confirmed = host.state();
    host.apply(&uplink("192.0.2.11/24")).args("--confirm-within 1h").ok();
    daemon.kill();
    host.reboot();
    let _daemon = host.daemon();
    assert_eq!(host.state().with("eth0"), confirmed.with("eth0"));
    assert_mentions(host.last_outcome(), &["rolled-back", "restarted"]);
    host.apply(&uplink("192.0.2.12/24")).ok();
}
