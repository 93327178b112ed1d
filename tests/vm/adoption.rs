//! Exporting and adopting the kinds of link that only the guest's kernel has.

use belay_tests::{Host, State, assert_mentions, cable, eventually, guest};
use serde_json::json;

/// As on a Proxmox host, with a VRF and a dummy beside it.
const HYPERVISOR: &str = "
    ip link add bond0 type bond mode 802.3ad miimon 100 lacp_rate fast xmit_hash_policy layer3+4
    for nic in eth1 eth0; do ip link set $nic down; ip link set $nic master bond0; done
    ip link set bond0 mtu 9000 up
    ip link add vmbr0 type bridge vlan_filtering 1 forward_delay 0; ip link set bond0 master vmbr0; ip link set vmbr0 up
    ip link set vmbr0 address $(cat /sys/class/net/bond0/address)
    bridge vlan add dev bond0 vid 2-200; bridge vlan add dev vmbr0 vid 10 self
    ip link add vmbr0.10 link vmbr0 mtu 1500 up type vlan id 10
    ip address add 10.0.10.2/24 dev vmbr0.10; ip route add default via 10.0.10.1 onlink dev vmbr0.10
    sysctl -qw net.ipv6.conf.vmbr0/10.accept_ra=0
    ip link add blue up type vrf table 7; ip link add anycast up master blue type dummy
    ip address add 10.9.9.9/32 dev anycast";

/// The host's state, without what may differ after a boot: random MACs, settings that only STP reads, the
/// virtual machine's port, and how the routes were added.
fn lasting(host: &Host) -> State {
    let State(mut lines) = host.details().unmarked();
    let is_chance = |line: &str| {
        ["mac blue", "mac anycast", "forward_delay", " cost ", "tap0"]
            .iter()
            .any(|it| line.contains(it))
    };
    lines.retain(|line| !is_chance(line));
    State(lines.iter().map(|line| line.replace(" onlink", "")).collect())
}

#[test]
fn a_bond_under_a_filtering_bridge_is_adopted_without_a_change_and_boots_the_same() {
    guest::run(|guest| {
        let (host, switch, machine) = (guest.host("host"), Host::new("switch"), Host::new("vm"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        guest.cable(2, (&host, "eth1"), (&switch, "eth1"));
        switch.sh("ip link add bond0 up type bond mode 802.3ad miimon 100 lacp_rate fast
             for port in eth0 eth1; do ip link set $port down; ip link set $port master bond0; done
             ip link add v10 link bond0 up type vlan id 10; ip address add 10.0.10.1/24 dev v10");
        host.sh(HYPERVISOR);
        cable((&host, "tap0"), (&machine, "eth0"));
        host.sh(
            "ip link set tap0 mtu 9000 master vmbr0; bridge vlan add dev tap0 vid 20 pvid untagged",
        );
        host.wait_for_lacp("bond0");
        eventually("the host is on its VLAN", || switch.reaches("10.0.10.2"));
        let (before, vlans) = (lasting(&host), host.bridge_vlans());

        let exported = host.belay("export -o json").json();
        assert_eq!([&exported["omitted"], &exported["guesses"]], [&json!([]); 2]);
        let documents = exported["documents"].as_str().unwrap();
        assert_mentions(documents, &["links:\n  - net1\n  - net0\n", "lacpRate: fast", "2-200"]);
        assert!(!documents.contains("tap0") && !documents.contains("hardwareAddr"), "{documents}");

        let report = host.belay("adopt -o json").json();
        assert_eq!([&report["bootRisks"], &report["warnings"]], [&json!([]); 2]);
        lasting(&host).assert_is(&before, documents);
        assert_eq!(host.bridge_vlans(), vlans);

        host.reboot();
        let _daemon = host.daemon();
        eventually("the host is back", || switch.reaches("10.0.10.2"));
        lasting(&host).assert_is(&before, "after a boot");
    });
}
