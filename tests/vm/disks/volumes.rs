//! Each kind of volume, and its life after the first configuration.

use belay_tests::documents::yaml;
use belay_tests::guest::{self, Disk};
use belay_tests::{Host, entry, eventually};
use serde_json::json;

use super::{EXT4, by_serial, mounted, partitions, plug, user_volume, volume};

#[test]
fn every_kind_of_volume_is_provisioned_and_a_repeat_does_nothing() {
    guest::run(|guest| {
        let host = Host::new("host");
        let properties = "serial=SHARED,logical_block_size=4096,physical_block_size=4096";
        let shared =
            guest.plug(0, Disk { image: "shared", mebibytes: 1026, properties, read_only: false });
        let (whole, old) = (plug(guest, 1, "WHOLE", 16), plug(guest, 2, "OLD", 16));
        host.sh(&format!(
            "mkdir seed; echo kept >seed/file; mkfs.ext4 -q -L archive -d seed {old}"
        ));
        let on_shared = &by_serial("SHARED");
        let secret = "encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}";
        let archive = "discovery: {volumeSelector: {match: volume.label == 'archive'}}\nmount: {readOnly: true}";
        let documents = [
            user_volume("rest", on_shared, "minSize: 1MiB", "filesystem: {type: btrfs}"),
            user_volume(
                "half",
                on_shared,
                "maxSize: 50%",
                "filesystem: {projectQuotaSupport: true}",
            ),
            volume("RawVolumeConfig", "raw", on_shared, "maxSize: 100MiB", ""),
            user_volume("secret", on_shared, "maxSize: 100MiB", secret),
            user_volume("whole", &by_serial("WHOLE"), "", &format!("volumeType: disk\n{EXT4}")),
            yaml("UserVolumeConfig", "folder", "volumeType: directory"),
            yaml("ExistingVolumeConfig", "archive", archive),
        ];
        let apply = || host.belay("apply - -o json").stdin(documents.concat()).json();
        assert!(apply()["warnings"].to_string().contains("volume secret: it asks for encryption"));

        let table = host.command("sfdisk --json").arg(&shared).json();
        let table = &table["partitiontable"]["partitions"];
        for (name, mebibytes) in [("u-half", 512), ("r-raw", 100), ("u-rest", 412)] {
            assert_eq!(entry(table, "name", name)["size"], mebibytes * 256);
        }
        assert_eq!(table.as_array().unwrap().len(), 3);
        let half = mounted(&host, "half", "FSTYPE,OPTIONS").unwrap();
        assert!(
            half.starts_with("xfs rw,nosuid,nodev,noexec") && half.contains("prjquota"),
            "{half}"
        );
        assert_eq!(mounted(&host, "rest", "FSTYPE").as_deref(), Some("btrfs"));
        assert_eq!(mounted(&host, "whole", "SOURCE"), Some(whole));
        assert!(mounted(&host, "archive", "OPTIONS").unwrap().starts_with("ro,"));
        assert_eq!(host.sh("cd root/var/mnt; test -d folder; cat archive/file"), "kept\n");

        let volumes = &host.status()["volumes"];
        for name in ["rest", "half", "raw", "whole", "folder", "archive"] {
            assert_eq!(entry(volumes, "name", name)["state"], "ready", "{volumes:#}");
        }
        let (raw, half) = (entry(volumes, "name", "raw"), entry(volumes, "name", "half"));
        assert_eq!((&raw["size"], &raw["filesystem"]), (&json!(100 << 20), &json!(null)));
        assert!(half["used"].as_u64().unwrap() > 0);
        let again = apply();
        assert_eq!((&again["steps"], &again["changed"]), (&json!([]), &json!(false)));
    });
}

#[test]
fn a_volume_that_is_missing_or_full_is_a_problem() {
    guest::run(|guest| {
        let host = Host::new("host");
        let _daemon = host.daemon();
        host.apply(&user_volume("data", &by_serial("FILLS"), "minSize: 1MiB, grow: true", EXT4))
            .ok();
        host.wait_for_problems(&["volume-missing data"]);

        plug(guest, 0, "FILLS", 66);
        let available = belay_tests::wait_for("it is mounted", || mounted(&host, "data", "AVAIL"));
        let most = available.parse::<u64>().unwrap() / 100 * 93;
        host.command(&format!("fallocate -l {most}")).arg(host.path("/var/mnt/data/big")).ok();
        let df = host.command("df --output=pcent").arg(host.path("/var/mnt/data")).ok();
        let full = format!("volume data is {} full", df.split_whitespace().last().unwrap());
        eventually(&full, || host.status()["problems"].to_string().contains(&full));
    });
}

#[test]
fn a_volume_waits_for_its_disk_and_grows_with_it() {
    guest::run(|guest| {
        let host = Host::new("host");
        let _daemon = host.daemon();
        let documents = user_volume("data", &by_serial("LATE"), "minSize: 1MiB, grow: true", "");
        host.belay("apply -").stdin(documents).ok();
        assert_eq!(host.status()["volumes"][0]["state"], "waiting");

        let disk = plug(guest, 0, "LATE", 402);
        let size = || mounted(&host, "data", "SIZE").map_or(0, |size| size.parse::<u64>().unwrap());
        eventually("it is mounted", || size() > 0);
        guest.resize(0, 802);
        eventually("it has grown", || size() > 700 << 20);
        assert_eq!(partitions(&host, &disk), [("u-data".into(), 800)]);
        eventually("the status says so", || host.status()["volumes"][0]["size"] == 800 << 20);
    });
}

#[test]
fn adding_and_removing_volumes_waits_for_a_boot_and_leaves_the_data() {
    guest::run(|guest| {
        let host = Host::new("host");
        let disk = plug(guest, 0, "DISK", 64);
        let volume = |name, size| {
            user_volume(name, &by_serial("DISK"), &format!("minSize: 1MiB, maxSize: {size}"), EXT4)
        };
        let apply = |flags, documents: String| {
            host.belay("apply - -o json").args(flags).stdin(documents).json()
        };
        apply("", volume("old", "8MiB"));
        host.sh("echo kept >root/var/mnt/old/file");

        let lowered = apply("", volume("old", "4MiB"));
        assert_eq!(
            (&lowered["changes"][0]["class"], &lowered["steps"]),
            (&json!("install-time-only"), &json!([]))
        );
        assert_eq!(apply("", volume("new", "8MiB"))["rebootRequired"], true);
        assert_eq!(partitions(&host, &disk), [("u-old".into(), 8)]);
        assert!(mounted(&host, "old", "SOURCE").is_some());

        host.sh("umount root/var/mnt/old");
        host.reboot();
        let _daemon = host.daemon();
        eventually("the new one is mounted", || mounted(&host, "new", "SOURCE").is_some());
        assert_eq!(mounted(&host, "old", "SOURCE"), None);

        apply("--mode now", volume("new", "8MiB") + &volume("old", "8MiB"));
        assert_eq!(host.sh("cat root/var/mnt/old/file"), "kept\n");
    });
}
