//! Rings, channels, wake-on-LAN and VFs, on an igb.

use belay_tests::documents::{alias, document, link};
use belay_tests::guest::{self, Guest};
use belay_tests::{Host, assert_mentions, entry, eventually, sequences};
use fastrand::Rng;
use serde_json::{Value, json};

const NO_MAC: &str = "00:00:00:00:00:00";
const VF_MAC: &str = "02:00:00:00:0f:00";

fn site(guest: &Guest) -> (Host, Host) {
    let (host, switch) = (guest.host("host"), Host::new("switch"));
    guest.cable(0, (&host, "eth0"), (&switch, "eth0"));
    switch.ip("address add 192.0.2.1/24 dev eth0");
    (host, switch)
}

fn documents(ring: u32, count: u32, vf: Value) -> String {
    let ethernet = json!({"rings": {"rx": ring, "tx": 512}, "channels": {"combined": 2}, "wakeOnLan": ["unicast"]});
    document("LinkAliasConfig", "net%d", json!({"selector": {"match": "true"}}))
        + &link("net0", &["192.0.2.10/24"], json!({}))
        + &document("EthernetConfig", "net0", ethernet)
        + &sriov(count, vec![vf])
}

fn sriov(count: u32, vfs: Vec<Value>) -> String {
    document("SRIOVConfig", "net0", json!({"numVFs": count, "vfs": vfs}))
}

fn first_vf() -> Value {
    json!({"index": 0, "hardwareAddr": VF_MAC, "vlanID": 100, "trust": true, "spoofCheck": false})
}

/// All that the documents set, as `ethtool` and `ip` show it.
fn settings(host: &Host) -> Value {
    let rings = host.ethtool("-g", "eth0");
    let link = host.ip_json("link show eth0").remove(0);
    let vfs = link["vfinfo_list"].as_array().into_iter().flatten();
    let vf = |it: &Value| {
        json!([it["address"], it["vlan_list"][0]["vlan"], it["trust"], it["spoofchk"]])
    };
    json!({
        "rings": [rings["RX"], rings["TX"]],
        "channels": host.ethtool("-l", "eth0")["Combined"],
        "wake": host.ethtool("", "eth0")["Wake-on"],
        "vfs": Vec::from_iter(vfs.map(vf)),
    })
}

fn as_declared() -> Value {
    let vfs = json!([[VF_MAC, 100, true, false], [NO_MAC, null, false, true]]);
    json!({"rings": ["1024", "512"], "channels": "2", "wake": "u", "vfs": vfs})
}

#[test]
fn an_igb_has_its_rings_channels_and_vfs_from_documents_alone_and_after_a_reboot() {
    guest::run_on_igb_across_restart(
        |guest| {
            let (host, switch) = site(guest);
            host.sh("ethtool -G eth0 rx 512; ethtool -L eth0 combined 4");
            let (by_hand, wanted) = (settings(&host), documents(1024, 2, first_vf()));
            let refusal = host.apply(&documents(8192, 8, first_vf())).run().exited(1);
            assert_mentions(refusal, &["8192", "at most 4096", "numVFs is 8", "at most 7"]);
            assert_eq!(settings(&host), by_hand);

            let mut daemon = host.daemon();
            let report = host.apply(&wanted).args("--confirm-within 1h").json();
            for step in
                ["set eth0 numVFs 2 (was 0)", "set eth0 rings rx 1024 (was 512), tx 512 (was 256)"]
            {
                assert_eq!(entry(&report["steps"], "description", step)["disruptive"], true);
            }
            assert_eq!(settings(&host), as_declared());
            host.belay("rollback").ok();
            assert_eq!(settings(&host), by_hand);

            host.apply(&wanted).ok();
            eventually("the host answers", || switch.reaches("192.0.2.10"));
            vfs_are_no_nics(guest, &host, &wanted);
            another_count_waits_for_a_reboot_and_can_be_undone(&host);
            a_vf_that_a_guest_has_is_not_taken_away(&host);
            daemon.stop();
            guest.keep(&host);
        },
        |guest| {
            let (host, switch) = site(guest);
            let mut daemon = host.daemon();
            eventually("the NIC is set up", || settings(&host) == as_declared());
            eventually("the host answers", || switch.reaches("192.0.2.10"));

            host.sh("ethtool -G eth0 rx 256; ip link set eth0 vf 0 vlan 7");
            eventually("the drift is repaired", || settings(&host) == as_declared());

            // Guests may be using the VFs that someone else has made.
            daemon.stop();
            host.sh("cd /sys/class/net/eth0/device; echo 0 >sriov_numvfs; echo 3 >sriov_numvfs");
            host.ip("address flush dev eth0");
            let _daemon = host.daemon();
            eventually("the address is repaired", || !host.addresses("eth0").is_empty());
            assert_mentions(&host.status()["drift"], &["numVFs 2 (was 3)"]);

            host.apply(&alias("net0", &guest::mac(0))).args("--mode now").ok();
            let as_first_found =
                json!({"rings": ["512", "256"], "channels": "4", "wake": "g", "vfs": []});
            assert_eq!(settings(&host), as_first_found);
            for seed in sequences::seeds("BELAY_TEST_GUEST_SEEDS", 0..1) {
                random_changes_take_effect_or_leave_no_trace(&host, seed, &as_first_found);
            }
        },
    );
}

fn vfs_are_no_nics(guest: &Guest, host: &Host, documents: &str) {
    guest.take_vf(1, host, "vf1");
    assert_eq!(host.apply(documents).json()["steps"], json!([]));
    assert_eq!(host.state().with("vf1"), ["link vf1 down mtu 1500"]);

    let inventory = host.belay("discover -o json").json();
    let [igb] = &inventory["links"].as_array().unwrap()[..] else { panic!("{inventory:#}") };
    assert_eq!([&igb["maxVfs"], &igb["maxSpeedMbps"]], [7, 1000]);
    assert_eq!(igb["firmwareVersion"], host.ethtool("-i", "eth0")["firmware-version"]);
    assert_eq!([&igb["vfs"][0]["name"], &igb["vfs"][1]["name"]], [&Value::Null, &json!("vf1")]);
    assert_eq!(igb["vfs"][1]["busPath"], host.ethtool("-i", "vf1")["bus-info"]);

    let machine = &inventory["host"];
    assert_eq!([&machine["cpu"]["sockets"], &machine["cpu"]["cores"]], [1, 1]);
    assert!((1 << 30..2 << 30).contains(&machine["memory"].as_u64().unwrap()), "{machine}");
    assert_eq!(machine["firmwareVersion"], host.sh("cat /sys/class/dmi/id/bios_version").trim());
    assert_eq!(entry(&inventory["accelerators"], "pciId", "1234:1111")["kind"], "gpu");
    let words = ["QEMU TCG CPU", "1 socket", "2 of 7 VFs", "VF 1: vf1", "1234:1111"];
    assert_mentions(host.belay("discover").ok(), &words);
}

fn another_count_waits_for_a_reboot_and_can_be_undone(host: &Host) {
    assert_mentions(host.apply(&documents(1024, 8, first_vf())).run().exited(1), &["at most 7"]);
    let one = documents(2048, 1, json!({"index": 0, "vlanID": 200}));
    let plan = host.belay("plan - -o json").stdin(&one).json();
    assert_eq!(entry(&plan["changes"], "path", "SRIOVConfig.numVFs")["held"], true);
    assert_eq!(entry(&plan["changes"], "path", "EthernetConfig.rings")["held"], false);

    let report = host.apply(&one).args("--mode now --confirm-within 1h").ok();
    assert_mentions(report, &["takes every VF of eth0", "deletes link vf1"]);
    assert_eq!(settings(host)["vfs"], json!([[NO_MAC, 200, false, true]]));
    host.belay("rollback").ok();
    assert_eq!(settings(host), as_declared());
}

fn a_vf_that_a_guest_has_is_not_taken_away(host: &Host) {
    let slot = host.sh("modprobe vfio_iommu_type1 allow_unsafe_interrupts=1; modprobe vfio-pci
         cd -P /sys/class/net/eth0/device/virtfn1; slot=$(basename $PWD); printf $slot
         echo $slot >driver/unbind; echo vfio-pci >driver_override; echo $slot >/sys/bus/pci/drivers_probe");
    // It opens the device as QEMU does: VFIO_GROUP_SET_CONTAINER, VFIO_SET_IOMMU and VFIO_GROUP_GET_DEVICE_FD.
    let open = r#"open C, "+<", "/dev/vfio/vfio" and open G, "+<", glob("/dev/vfio/[0-9]*")
        and ioctl G, 0x3b68, $c = pack("i", fileno C) and ioctl C, 0x3b66, 3
        and ioctl G, 0x3b6a, $ARGV[0] or die $!; warn "opened"; sleep"#;
    let mut user = host.command("perl -e").arg(open).arg(slot).spawn();
    user.wait_for_log("opened");
    let failure = host.apply(&documents(1024, 1, first_vf())).args("--mode now").run().exited(1);
    assert_mentions(failure, &["VF 1 is in use"]);
    assert_eq!(settings(host), as_declared());
    user.kill();
}

/// `found` is what the NIC has where no document says otherwise.
fn random_changes_take_effect_or_leave_no_trace(host: &Host, seed: u64, found: &Value) {
    let mut rng = Rng::with_seed(seed);
    for step in 0..6 {
        let (before, (documents, expected)) = (settings(host), random_revision(&mut rng, found));
        let story = format!("seed {seed}, step {step}, from {before}:\n{documents}");
        host.apply(&documents).args("--mode now --confirm-within 1h").ok();
        assert_eq!(settings(host), expected, "{story}");
        if host.status()["trial"].is_null() {
            continue;
        }
        let end = if rng.bool() { "confirm" } else { "rollback" };
        host.belay(end).ok();
        assert_eq!(settings(host), if end == "confirm" { expected } else { before }, "{story}");
    }
}

/// The documents, and the [`settings`] that they lead to.
fn random_revision(rng: &mut Rng, found: &Value) -> (String, Value) {
    let (mut ethernet, mut expected) = (json!({"rings": {}}), found.clone());
    for (at, ring) in ["rx", "tx"].into_iter().enumerate() {
        if let Some(size) = rng.choice([None, Some(128), Some(2048)]).flatten() {
            (ethernet["rings"][ring], expected["rings"][at]) =
                (json!(size), json!(size.to_string()));
        }
    }
    if rng.bool() {
        (ethernet["wakeOnLan"], expected["wake"]) = (json!([]), json!("d"));
    }
    let count = rng.usize(..3);
    // With VFs, the driver would choose the channels.
    if count > 0 || rng.bool() {
        let channels = rng.u8(1..3);
        ethernet["channels"] = json!({"combined": channels});
        expected["channels"] = channels.to_string().into();
    }
    let (mut vfs, mut shown) = (Vec::new(), Vec::new());
    for index in 0..count {
        let mut vf = json!({"index": index});
        let mut field = |key: &str, value: Value, unset: Value| match rng.bool() {
            true => vf.as_object_mut().unwrap().entry(key).or_insert(value).clone(),
            false => unset,
        };
        shown.push(json!([
            field("hardwareAddr", json!(format!("02:00:00:00:0e:0{index}")), json!(NO_MAC)),
            field("vlanID", json!(10 + index), Value::Null),
            field("trust", json!(true), json!(false)),
            field("spoofCheck", json!(false), json!(true)),
        ]));
        vfs.push(vf);
    }
    expected["vfs"] = shown.into();
    let documents = alias("net0", &guest::mac(0)) + &document("EthernetConfig", "net0", ethernet);
    (documents + &if count > 0 { sriov(count as u32, vfs) } else { String::new() }, expected)
}
