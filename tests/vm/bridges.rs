//! Bridges that filter VLANs, and the stacks that are built on them.

use std::collections::BTreeSet;

use belay_tests::documents::{bridge_port, document, link, vlan};
use belay_tests::guest::{self, Guest};
use belay_tests::{Host, assert_mentions, cable, eventually, sequences};
use fastrand::Rng;
use serde_json::{Value, json};

fn bridge(port: &str) -> String {
    document("BridgeConfig", "br0", json!({"links": [port], "vlan": {"filtering": true}}))
}

fn management() -> String {
    vlan("br0", 10, &["10.0.10.2/24"], json!({}))
}

/// The switch is 10.0.N.1 on the VLANs 10, 20 and 30 of `trunk`.
fn add_vlans(switch: &Host, trunk: &str) {
    switch.sh(&format!(
        "for n in 10 20 30; do
             ip link add v$n link {trunk} up type vlan id $n; ip address add 10.0.$n.1/24 dev v$n
         done"
    ));
}

#[track_caller]
fn apply(host: &Host, documents: &str) -> Value {
    host.apply(documents).args("--mode now").json()
}

/// Tries `documents` out and undoes them. Gives the trial's report.
#[track_caller]
fn assert_undone_whole(host: &Host, documents: &str) -> Value {
    let before = host.details();
    let report = host.apply(documents).args("--mode now --confirm-within 1h").json();
    assert_ne!(host.details(), before, "the trial changes something");
    let outcome = host.belay("rollback -o json").json();
    host.details().assert_is(&before, documents);
    assert_eq!([&outcome["verdict"], &outcome["notRestored"]], [&json!("rolled-back"), &json!([])]);
    report
}

/// A hypervisor with one virtual machine, and its switch.
struct Site {
    host: Host,
    switch: Host,
    machine: Host,
}

impl Site {
    fn new(guest: &Guest) -> Self {
        let (host, switch, machine) = (guest.host("host"), Host::new("switch"), Host::new("vm"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        guest.cable(2, (&host, "eth1"), (&switch, "eth1"));
        cable((&host, "tap0"), (&machine, "eth0"));
        switch.sh("ip link add bond0 up type bond mode 802.3ad miimon 100 lacp_rate fast
             for port in eth0 eth1; do ip link set $port down; ip link set $port master bond0; done
             ip address add 10.0.1.1/24 dev bond0");
        add_vlans(&switch, "bond0");
        // The machine also tries the subnets of other VLANs, without a tag and with one.
        machine.sh("for n in 1 10 20; do ip address add 10.0.$n.3/24 dev eth0; done
             ip link add v30 link eth0 up type vlan id 30; ip address add 10.0.30.3/24 dev v30");
        Self { host, switch, machine }
    }

    fn documents(trunk: Value, tap: Value) -> String {
        let lacp = json!({"links": ["eth0", "eth1"], "bondMode": "802.3ad", "miimon": 100, "lacpRate": "fast"});
        let ports = json!({"links": ["bond0", "tap0"], "vlan": {"filtering": true}});
        document("BondConfig", "bond0", lacp)
            + &document("BridgeConfig", "br0", ports)
            + &bridge_port("bond0", trunk)
            + &bridge_port("tap0", tap)
            + &management()
    }

    #[track_caller]
    fn assert_each_vlan_passes_and_no_other(&self) {
        let Self { host, switch, machine } = self;
        host.wait_for_lacp("bond0");
        eventually("both ports are aggregated", || {
            host.link("bond0")["linkinfo"]["info_data"]["ad_info"]["num_ports"] == 2
        });
        eventually("the host is on its VLAN", || switch.reaches("10.0.10.2"));
        eventually("the machine is on its VLAN", || machine.reaches("10.0.20.1"));
        for elsewhere in ["10.0.1.1", "10.0.10.1", "10.0.10.2", "10.0.30.1"] {
            assert!(!machine.reaches(elsewhere), "the machine reaches {elsewhere}");
        }
        let expected =
            ["bond0 10", "bond0 20-30", "br0 1 pvid untagged", "br0 10", "tap0 20 pvid untagged"];
        assert_eq!(host.bridge_vlans(), expected);
        assert_eq!(host.link("tap0")["linkinfo"]["info_slave_data"]["isolated"], true);
        let status = host.status();
        assert_eq!([&status["drift"], &status["warnings"]], [&json!([]); 2]);
    }
}

#[test]
fn a_hypervisor_passes_each_vlan_and_no_other_also_after_an_undo_and_a_reboot() {
    let before = |guest: &Guest| {
        let site = Site::new(guest);
        let mut daemon = site.host.daemon();
        let trunk = json!({"vlans": [10, "20-30"], "pvid": 0});
        apply(&site.host, &Site::documents(trunk, json!({"pvid": 20, "isolated": true})));
        site.assert_each_vlan_passes_and_no_other();

        let tap = json!({"vlans": [30], "pvid": 10, "isolated": false, "hairpin": true});
        let own = bridge_port("br0", json!({"vlans": [99], "pvid": 0}));
        assert_undone_whole(
            &site.host,
            &(Site::documents(json!({"vlans": ["2-4094"]}), tap) + &own),
        );
        site.host.sh("bridge vlan del dev bond0 vid 10; bridge vlan add dev tap0 vid 30
             bridge vlan del dev br0 vid 10 self");
        eventually("the drift is repaired", || site.host.status()["drift"] == json!([]));
        site.assert_each_vlan_passes_and_no_other();
        daemon.stop();
        guest.keep(&site.host);
    };
    guest::run_across_restart(before, |guest| {
        let site = Site::new(guest);
        let _daemon = site.host.daemon();
        site.assert_each_vlan_passes_and_no_other();
    });
}

#[test]
fn vlans_are_edited_without_loss_and_go_with_their_documents() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::new("switch"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        add_vlans(&switch, "eth0");
        let base = bridge("eth0") + &management();
        let with = |vlans: Value| base.clone() + &bridge_port("eth0", json!({"vlans": vlans}));

        assert_mentions(&apply(&host, &base)["warnings"], &["no port of br0 carries VLAN 10"]);
        assert_eq!(host.apply(&with(json!(["2-4094"]))).netlink_writes(), ["RTM_SETLINK"]);
        assert_eq!(host.apply(&with(json!(["2-4094"]))).netlink_writes(), [""; 0]);
        eventually("the VLAN passes traffic", || switch.reaches("10.0.10.2"));

        let mut ping = switch.command("ping -n -q -i 0.01 10.0.10.2").spawn();
        for vlans in [json!([10, 20]), json!(["5-15"]), json!([10, "100-199"])] {
            apply(&host, &with(vlans));
        }
        ping.signal(nix::sys::signal::Signal::SIGINT);
        let summary = ping.wait().stdout;
        let counts: Vec<u32> =
            summary.split_whitespace().filter_map(|it| it.parse().ok()).collect();
        // The last one may have been under way.
        assert!(counts[0] > 10 && counts[0] - counts[1] <= 1, "{summary}");

        host.sh("bridge vlan add dev br0 vid 77 self");
        let moved = bridge("eth0") + &vlan("br0", 20, &["10.0.20.2/24"], json!({}));
        apply(&host, &moved);
        let expected = ["br0 1 pvid untagged", "br0 20", "br0 77", "eth0 1 pvid untagged"];
        assert_eq!(host.bridge_vlans(), expected);
    });
}

#[test]
fn an_undo_puts_back_handmade_vlans_and_the_mtus_above_a_bridge() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::new("switch"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        guest.cable(2, (&host, "eth1"), (&switch, "eth1"));
        add_vlans(&switch, "eth0");
        let _daemon = host.daemon();
        let mtu = |mtu: u32| link("eth0", &[], json!({"mtu": mtu}));
        let stack = bridge("eth0") + &management();
        apply(&host, &(mtu(9000) + &stack));
        host.sh("ip link add tap0 mtu 9000 up master br0 type veth peer name far
             ip link add inner link br0.10 up type vlan id 5 reorder_hdr off gvrp on egress-qos-map 1:5 ingress-qos-map 2:3
             ip address add 2001:db8::7/64 dev inner nodad
             ip address add 2001:db8:1::7/64 dev br0 nodad; echo 0 >/proc/sys/net/ipv6/conf/br0/accept_ra
             bridge vlan add dev eth0 vid 10; bridge vlan add dev eth0 vid 200-210 untagged
             bridge vlan del dev tap0 vid 1; bridge vlan add dev tap0 vid 20 pvid
             bridge vlan add dev br0 vid 77 self; bridge link set dev tap0 isolated on hairpin on");
        eventually("the host answers", || switch.reaches("10.0.10.2"));

        for low in [1500, 1200] {
            let report = assert_undone_whole(&host, &(mtu(low) + &stack));
            let named =
                ["br0", "br0.10", "inner"].map(|it| format!("lowers the MTU of {it} to {low}"));
            assert_mentions(&report["steps"], &named.each_ref().map(String::as_str));
        }
        let other_port = mtu(9000) + &bridge("eth1") + &management();
        assert_undone_whole(&host, &other_port);
        assert_undone_whole(&host, &mtu(9000));
        eventually("the host answers again", || switch.reaches("10.0.10.2"));

        // Belay cannot make this kind of link.
        host.ip("link add theirs link br0.10 type ipvlan");
        let report = host.apply(&(mtu(9000) + &bridge("eth0"))).args("--confirm-within 1h").json();
        let outcome = host.belay("rollback -o json").json();
        assert_mentions(
            &report["steps"],
            &["deletes link theirs (an undo does not put this back)"],
        );
        let lost = json!(["ipvlan link theirs"]);
        assert_eq!([&outcome["notRestored"], &host.status()["notRestored"]], [&lost; 2]);
    });
}

#[test]
fn an_undo_puts_back_the_stack_around_a_bond() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::new("switch"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        guest.cable(2, (&host, "eth1"), (&switch, "eth1"));
        let _daemon = host.daemon();
        let bond = |links: &[&str], mtu: u32| {
            let fields =
                json!({"links": links, "bondMode": "active-backup", "miimon": 100, "mtu": mtu});
            document("BondConfig", "bond0", fields)
        };
        let jumbo = document("BridgeConfig", "br0", json!({"links": ["bond0"], "mtu": 9000}));
        let plan = host.belay("plan - -o json").stdin(bond(&["eth0"], 1500) + &jumbo).json();
        assert_mentions(&plan["warnings"], &["its port bond0 has 1500"]);

        apply(&host, &bond(&["eth0", "eth1"], 9000));
        host.sh("ip link add tagged link bond0 up type vlan id 7; ip link add br7 up type bridge
             ip link set tagged master br7; bridge link set dev tagged learning off cost 5
             ip link add above link br7 up type macvlan; ip address add 2001:db8::7/64 dev above nodad");
        assert_undone_whole(&host, &bond(&["eth0", "eth1"], 1200));
        assert_undone_whole(&host, &bond(&["eth1"], 1500));
        assert_undone_whole(&host, &link("eth0", &[], json!({})));
    });
}

/// Random documents for a bridge with two ports, and each link's VLANs as `bridge vlan` should then list them.
fn random_vlans(rng: &mut Rng) -> (String, BTreeSet<String>) {
    let ports = &["eth0", "eth1"][..rng.usize(1..=2)];
    let fields = json!({"links": ports, "vlan": {"filtering": true}});
    let (mut documents, mut lines) = (document("BridgeConfig", "br0", fields), BTreeSet::new());
    for &name in ports.iter().chain(&["br0"]) {
        let (mut pvid, mut tagged) = (1, BTreeSet::new());
        if rng.u8(..4) > 0 {
            pvid = rng.choice([0, 1, 10, 21]).unwrap();
            let ranges = [(1, 1), (10, 10), (9, 12), (20, 22), (4094, 4094)];
            let ranges = Vec::from_iter(ranges.into_iter().filter(|_| rng.bool()));
            tagged.extend(ranges.iter().flat_map(|&(first, last)| first..=last));
            let vlans = ranges.iter().map(|(first, last)| format!("{first}-{last}"));
            let mut fields = json!({"pvid": pvid, "vlans": Vec::from_iter(vlans)});
            if name != "br0" {
                fields[rng.choice(["isolated", "hairpin", "learning"]).unwrap()] =
                    rng.bool().into();
            }
            documents += &bridge_port(name, fields);
        }
        for id in [10, 30].into_iter().filter(|_| name == "br0" && rng.bool()) {
            documents += &vlan("br0", id, &[], json!({}));
            tagged.insert(id);
        }
        lines.extend(tagged.iter().filter(|&&id| id != pvid).map(|id| format!("{name} {id}")));
        lines.extend((pvid != 0).then(|| format!("{name} {pvid} pvid untagged")));
    }
    (documents, lines)
}

/// `BELAY_TEST_GUEST_SEEDS=0..50` runs those sequences instead of the usual one.
#[test]
fn random_vlans_are_as_declared_and_each_undo_leaves_them_as_they_were() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::new("switch"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        guest.cable(2, (&host, "eth1"), (&switch, "eth1"));
        let _daemon = host.daemon();
        let seen = || {
            let each = |line: String| match line.split_once('-') {
                None => vec![line],
                Some((start, last)) => {
                    let (name, first) = start.split_once(' ').unwrap();
                    let ids = first.parse::<u16>().unwrap()..=last.parse().unwrap();
                    ids.map(|id| format!("{name} {id}")).collect()
                }
            };
            BTreeSet::from_iter(host.bridge_vlans().into_iter().flat_map(each))
        };
        for seed in sequences::seeds("BELAY_TEST_GUEST_SEEDS", 0..1) {
            let mut rng = Rng::with_seed(seed);
            for _ in 0..4 {
                let (documents, expected) = random_vlans(&mut rng);
                apply(&host, &documents);
                assert_eq!(seen(), expected, "seed {seed}: {documents}");

                let ((trial, expected), before) = (random_vlans(&mut rng), host.details());
                let report = host.apply(&trial).args("--mode now --confirm-within 1h").json();
                let story = format!("seed {seed}: {documents}\nand then {trial}");
                assert_eq!(seen(), expected, "{story}");
                if !report["trial"].is_null() {
                    assert_eq!(host.belay("rollback -o json").json()["notRestored"], json!([]));
                }
                host.details().assert_is(&before, &story);
            }
            // A guest that stays silent for long is taken to have hung.
            eprintln!("seed {seed} has ended");
        }
    });
}
