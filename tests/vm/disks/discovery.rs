//! What `belay discover` says of disks, also of those that hang or are hard to tell apart.

use belay_tests::documents::link;
use belay_tests::guest::{self, Disk, NVME, SATA, VIRTIO};
use belay_tests::{Host, entry, eventually};
use serde_json::{Value, json};

use super::{by_serial, plug, user_volume};

fn discover(host: &Host) -> Value {
    host.belay("discover -o json").json()
}

#[test]
fn the_machine_and_its_disks_are_described_without_udevd_and_without_root() {
    guest::run(|guest| {
        let host = Host::new("node1");
        let virtio = guest.blank_disk(VIRTIO);
        host.sh(&format!(
            "printf 'label: gpt\nsize=16MiB,name=scratch\n' | sfdisk -q --lock {virtio}
             flock {virtio} sh -ec 'mkfs.ext4 -q -L kept {virtio}1; mount {virtio}1 /mnt'"
        ));
        let inventory = discover(&host);
        assert_eq!(inventory["warnings"], json!([]));
        let machine = &inventory["host"];
        assert_eq!(machine["uuid"], "8f1c2d3e-4a5b-4c6d-8e7f-901a2b3c4d5e");
        assert_eq!([&machine["hostname"], &machine["serial"]], ["node1", "GUEST0001"]);
        for (serial, transport, gibibytes) in
            [(NVME, "nvme", 8_u64), (SATA, "sata", 4), (VIRTIO, "virtio", 2)]
        {
            let disk = entry(&inventory["disks"], "serial", serial);
            assert_eq!(disk["devPath"], guest.disk(serial));
            assert_eq!(
                (&disk["transport"], &disk["size"]),
                (&json!(transport), &json!(gibibytes << 30))
            );
            assert!(disk["byId"].to_string().contains(serial), "{disk}");
            assert!(disk["busPath"].as_str().unwrap().starts_with("/pci0000:00/"), "{disk}");
        }
        assert_eq!(entry(&inventory["disks"], "serial", SATA)["wwid"], "naa.5000c500a0000001");
        let disk = entry(&inventory["disks"], "serial", VIRTIO);
        assert_eq!(disk["partitionTable"], "gpt");
        let partition = entry(&disk["partitions"], "label", "scratch");
        assert_eq!(
            [&partition["signature"]["kind"], &partition["signature"]["label"]],
            ["ext4", "kept"]
        );
        assert_eq!(
            (&partition["size"], &partition["mounts"]),
            (&json!(16 << 20), &json!(["/mnt"]))
        );

        // A host never sees udevd's database. Now its links go too.
        host.sh("mount -t tmpfs none /dev/disk");
        let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
        let inventory = host.belay("discover -o json").under(nobody).json();
        let disk = entry(&inventory["disks"], "serial", SATA);
        assert_eq!((&disk["probed"], &disk["byId"]), (&json!(false), &json!([])));
        assert_eq!(entry(&inventory["disks"], "serial", VIRTIO)["partitions"][0]["size"], 16 << 20);
        let warnings = inventory["warnings"].to_string();
        for unread in ["product_uuid", &virtio] {
            assert!(warnings.contains(&format!("{unread}: permission denied")), "{warnings}");
        }
        drop(host);
        guest.blank_disk(VIRTIO);
    });
}

#[test]
fn the_system_is_followed_through_lvm_luks_md_and_btrfs() {
    guest::run(|guest| {
        let host = Host::new("host");
        let [a, b, c, d, _] =
            [0, 1, 2, 3, 4].map(|slot| plug(guest, slot, &format!("D{slot}"), 128));
        host.sh(&format!(
            "export DM_DISABLE_UDEV=1; echo key >key
             mdadm -q --create /dev/md7 --run --assume-clean -e 1.2 -l 1 -n 2 {a} {b}
             cryptsetup -q luksFormat --type luks1 --pbkdf-force-iterations 1000 /dev/md7 key
             cryptsetup open --key-file key /dev/md7 plain
             vgcreate -q -An system /dev/mapper/plain; lvcreate -q -An -Zn -L 16M -n boot system
             mkfs.ext4 -q /dev/mapper/system-boot; mkdir -p /boot /efi; mount /dev/mapper/system-boot /boot
             mkfs.btrfs -q {c} {d}; mount -o device={d} {c} /efi"
        ));
        let disks = &discover(&host)["disks"];
        for (serial, system) in
            [("D0", true), ("D1", true), ("D2", true), ("D3", true), ("D4", false)]
        {
            assert_eq!(entry(disks, "serial", serial)["system"], system, "{serial}");
        }
        assert_eq!(entry(disks, "serial", "D0")["holders"], json!(["/dev/md7"]));
        assert_eq!(entry(disks, "devPath", "/dev/md7")["signature"]["kind"], "crypto_LUKS");
        host.sh(
            "export DM_DISABLE_UDEV=1; umount /boot /efi; dmsetup remove --retry system-boot plain
             until mdadm -q --stop /dev/md7; do :; done",
        );
    });
}

#[test]
fn a_hung_disk_holds_up_neither_the_others_nor_the_exit() {
    guest::run(|guest| {
        let host = Host::new("host");
        let hung = plug(guest, 0, "HUNG", 16);
        guest.stall(0, true);
        let inventory = discover(&host);
        guest.stall(0, false);
        assert_eq!(entry(&inventory["disks"], "serial", "HUNG")["probed"], false);
        assert_eq!(entry(&inventory["disks"], "serial", NVME)["probed"], true);
        let warning = format!("cannot read the contents of {hung}: the device does not answer");
        assert_eq!(inventory["warnings"], json!([warning]));
    });
}

#[test]
fn a_plan_that_waits_for_a_hung_disk_does_not_hold_up_an_undo() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::new("switch"));
        guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
        plug(guest, 0, "HUNG", 16);
        let _daemon = host.daemon();
        let on_trial = link("eth0", &["192.0.2.10/24"], json!({}));
        host.apply(&on_trial).args("--confirm-within 1h").ok();

        guest.stall(0, true);
        let volume = user_volume("data", &by_serial("HUNG"), "minSize: 1MiB", "");
        let mut plan = host.belay("plan -").stdin(volume).spawn();
        eventually("the disks are being probed", || {
            host.command("sh -c").arg("grep -qs '[p]rober' /proc/[0-9]*/cmdline").run().code == 0
        });
        host.belay("rollback").ok();
        let is_still_planning = plan.is_running();
        guest.stall(0, false);
        assert!(is_still_planning, "the undo waited for the disk");
        assert_eq!(host.addresses("eth0"), [""; 0]);
        plan.wait().exited(0);
    });
}

#[test]
fn zero_repeated_and_missing_identifiers_are_flagged_and_pick_no_disk() {
    guest::run(|guest| {
        let host = Host::new("host");
        let properties = [
            "wwn=0x5000000000000000,serial=ZERO",
            "wwn=0x5000000000000abc",
            "wwn=0x5000000000000abc",
        ];
        let [zero, twin, other_twin] = [0, 1, 2].map(|slot| {
            let (image, properties) = (&slot.to_string(), properties[usize::from(slot)]);
            guest.plug(slot, Disk { image, mebibytes: 16, properties, read_only: false })
        });
        let disks = &discover(&host)["disks"];
        let flags = |disk: &str| entry(disks, "devPath", disk)["flags"].clone();
        let flag = |field, problem| json!({ "field": field, "problem": problem });
        assert_eq!(flags(&zero), json!([flag("wwid", "zero")]));
        for twin in [&twin, &other_twin] {
            assert_eq!(flags(twin), json!([flag("serial", "missing"), flag("wwid", "repeated")]));
        }

        let selectors = [
            ("zero", "disk.wwid == 'naa.5000000000000000'"),
            ("twin", "disk.wwid == 'naa.5000000000000abc'"),
            ("link", "'/dev/disk/by-id/wwn-0x5000000000000abc' in disk.symlinks"),
        ];
        let volumes = selectors.map(|(name, selector)| {
            super::user_volume(name, selector, "minSize: 1MiB", super::EXT4)
        });
        let plan = host.belay("plan - -o json").stdin(volumes.concat()).json();
        assert_eq!(plan["steps"], json!([]));
        assert_eq!(
            plan["warnings"].to_string().matches("another identifier").count(),
            4,
            "{plan:#}"
        );
    });
}
