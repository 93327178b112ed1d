//! Approval on NICs with real permanent MACs, over a tagged VLAN.

use belay_tests::{Controller, Host, eventually, guest};

#[test]
fn a_host_is_approved_onto_a_vlan_changed_live_and_flagged_for_a_reboot() {
    guest::run(|guest| {
        // As long as a link's name can be, so a VLAN cannot be named after it.
        let nic = "enx020000000001";
        let (host, far) = (Host::new("host"), Host::new("far"));
        guest.cable(0, (&host, "eth0"), (&far, "eth0"));
        guest.cable(1, (&host, nic), (&far, "eth1"));
        guest.cable(2, (&host, "eth2"), (&far, "eth2"));
        host.sh(&format!(
            "ip link set {nic} address 02:00:00:00:00:01; ip address add 192.0.2.10/24 dev eth0"
        ));
        far.sh("ip address add 192.0.2.1/24 dev eth0
                ip link add v100 link eth1 up type vlan id 100
                ip address add 198.51.100.1/24 dev v100
                ip link add v4094 link eth1 up type vlan id 4094
                ip address add 203.0.113.1/24 dev v4094
                echo 1 > /proc/sys/net/ipv4/icmp_echo_ignore_all");
        let controller = Controller::start(&far, "192.0.2.1:7443");
        let agent = controller.join(&host);
        let change = |command: &str, flags: &str| {
            controller.ctl(&format!("machine {command} {} --hold 100ms {flags}", agent.id))
        };

        let inventory = controller.machine(&agent.id)["inventory"].clone();
        let links = inventory["links"].as_array().unwrap();
        let reported = links.iter().find(|link| link["name"] == nic).unwrap();
        assert_eq!(reported["permanentMac"], guest::mac(1));
        assert!(
            inventory["disks"].as_array().unwrap().iter().any(|disk| disk["serial"] == guest::NVME)
        );
        let spoofed = change("approve", "--nic 02:00:00:00:00:01").run().exited(2);
        assert!(spoofed.stderr.contains("not a permanent one"), "{spoofed}");

        change(
            "approve",
            &format!("--nic {} --vlan 100 --address 198.51.100.10/24", guest::mac(1)),
        )
        .ok();
        eventually("it answers over the VLAN", || far.reaches("198.51.100.10"));
        assert_eq!(host.link("net0.100")["link"], nic);

        change("set", "--address 198.51.100.11/24").ok();
        assert_eq!(host.addresses("net0.100"), ["198.51.100.11/24"]);
        eventually("it answers at its new address", || far.reaches("198.51.100.11"));

        change("set", "--vlan 4094 --address 203.0.113.10/24").ok();
        assert_eq!(host.ip_json("link show type vlan").len(), 1);
        assert_eq!(host.addresses("net0.4094"), ["203.0.113.10/24"]);
        eventually("it answers over the highest VLAN", || far.reaches("203.0.113.10"));

        let events = host.watch();
        change("set", &format!("--nic {}", guest::mac(2))).ok();
        assert_eq!(events.take(), [""; 0]);
        assert_eq!(host.status()["rebootRequired"], true);
        assert_eq!(controller.machine(&agent.id)["rebootRequired"], true);
    });
}
