//! The rig's own promises, which the other tests lean on.

use belay_tests::{Host, eventually, guest};

#[test]
fn a_cable_carries_tagged_frames_until_it_is_pulled() {
    guest::run(|guest| {
        let (near, far) = (Host::new("near"), Host::new("far"));
        guest.cable(1, (&near, "eth0"), (&far, "eth0"));
        for (host, address) in [(&near, "192.0.2.10"), (&far, "192.0.2.1")] {
            host.ip("link add tagged link eth0 up type vlan id 100");
            host.ip(&format!("address add {address}/24 dev tagged"));
        }
        assert_eq!(near.link("eth0")["address"], guest::mac(1));
        eventually("the far side answers", || near.reaches("192.0.2.1"));
        guest.set_cable(1, false);
        eventually("the carrier is lost", || near.link("eth0")["operstate"] == "DOWN");
    });
}
