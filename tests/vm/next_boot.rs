//! VLANs and bonds are the same after a live change as after a boot.

use belay_tests::documents::{bridge_port, document, vlan};
use belay_tests::guest;
use belay_tests::{Controller, Host, assert_mentions, eventually};
use serde_json::{Value, json};

fn bond(mut fields: Value) -> String {
    fields["links"] = json!(["eth0", "eth1"]);
    fields["bondMode"] = "active-backup".into();
    fields["miimon"] = 100.into();
    document("BondConfig", "bond0", fields)
}

#[test]
fn a_bond_takes_its_members_address_and_its_vlans_follow_its_mtu_as_at_boot() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
        for (cable, name) in [(1, "eth0"), (2, "eth1")] {
            guest.cable(cable, (&host, name), (&switch, name));
            switch.ip(&format!("link set {name} master br0"));
        }
        host.sh("ip address add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1");
        let documents = |mut fields: Value| {
            fields["addresses"] = json!([{"address": "192.0.2.10/24"}]);
            bond(fields)
                + &vlan("bond0", 20, &[], json!({}))
                + &vlan("bond0.20", 5, &[], json!({}))
                + &vlan("bond0", 30, &[], json!({"mtu": 1400}))
        };
        let mtus = || {
            ["eth0", "bond0.20", "bond0.20.5", "bond0.30"].map(|it| host.link(it)["mtu"].clone())
        };

        let by_hand = host.state();
        host.apply(&documents(json!({}))).args("--confirm-within 1ms").run().exited(1);
        host.state().assert_is(&by_hand, "after the undo");
        let report = host.apply(&documents(json!({}))).json();
        assert_mentions(&report["bootRisks"], &["route default via 192.0.2.1 dev bond0"]);
        assert!(host.addresses("eth0").is_empty());
        eventually("the switch answers", || host.reaches("192.0.2.1"));
        host.ip("route del default");

        let (small, jumbo) = (host.state(), documents(json!({"mtu": 9000})));
        host.apply(&jumbo).args("--confirm-within 1ms").run().exited(1);
        host.state().assert_is(&small, "after undoing the MTU");
        let report = host.apply(&jumbo).json();
        assert_mentions(&report["steps"], &["set bond0.20 mtu 9000 (was 1500)"]);
        assert_eq!(report["bootRisks"], json!([]));
        assert_eq!(mtus(), [9000, 9000, 9000, 1400]);

        let live = host.state();
        host.reboot();
        let mut daemon = host.daemon();
        eventually("the boot gives the same", || host.state() == live);
        daemon.stop();

        // A VLAN's MTU lags behind its parent's. A start only reports that, and the next change mends it.
        host.ip("link set bond0.20 mtu 1500");
        let _daemon = host.daemon();
        assert_mentions(&host.status()["bootRisks"], &["bond0.20 has MTU 1500 now, and 9000"]);
        assert_eq!(mtus(), [9000, 1500, 1500, 1400]);
        host.apply(&jumbo).ok();
        host.state().assert_is(&live, "after the same documents");

        host.apply(&documents(json!({}))).ok();
        host.state().assert_is(&small, "with the MTU dropped");
        host.ip("link add theirs link bond0 up type vlan id 40");
        assert_mentions(&host.status()["bootRisks"], &["link theirs on bond0 is gone"]);
    });
}

#[test]
fn bridge_vlans_that_were_set_by_hand_are_risks_and_no_way_to_the_controller() {
    guest::run(|_| {
        let (host, switch) = (Host::new("host"), Host::switch("switch", "10.255.0.1/32"));
        host.plug("eth0", &switch);
        switch.sh(
            "ip link add mgmt link br0 up type vlan id 20; ip address add 192.0.2.1/24 dev mgmt",
        );
        host.sh("ip link add br0 up type bridge vlan_filtering 1; ip link set eth0 master br0
                 bridge vlan add dev eth0 vid 20; bridge vlan add dev br0 vid 20 self
                 ip link add br0.20 link br0 up type vlan id 20; ip address add 192.0.2.10/24 dev br0.20");
        let controller = Controller::start(&switch, "192.0.2.1:7443");
        let _agent = controller.join(&host);
        let risks = |documents: &str| {
            host.belay("plan - -o json").stdin(documents).json()["bootRisks"].take()
        };

        let bridge = json!({"links": ["eth0"], "vlan": {"filtering": true}});
        let documents = document("BridgeConfig", "br0", bridge)
            + &vlan("br0", 20, &["192.0.2.10/24"], json!({}));
        let of_port = "the bridge VLANs of eth0 are tagged 20 pvid 1 now, and pvid 1 after";
        assert_mentions(risks(&documents), &["no route to the controller", of_port]);
        assert_eq!(risks(&(documents + &bridge_port("eth0", json!({"vlans": [20]})))), json!([]));
    });
}
