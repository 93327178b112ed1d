//! Whatever is cut short is finished later, and nothing is formatted twice.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belay_tests::{Cmd, Host, eventually, guest};

use super::{EXT4, by_serial, mounted, partitions, plug, user_volume};

const KILLED: i32 = 128 + 9;

/// `belay`, with `script` in place of `tool`.
fn with_tool(host: &Host, belay: Cmd, tool: &str, script: &str) -> Cmd {
    let shim = host.file(&format!("bin/{tool}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&shim, PermissionsExt::from_mode(0o755)).unwrap();
    belay.env("PATH", format!("{}:/usr/bin:/bin", shim.parent().unwrap().display()))
}

/// Runs `round` with each crash point in turn, until Belay gets through.
fn at_every_point(at_least: u32, round: impl Fn(u32) -> i32) {
    let points = (1..).take_while(|&point| round(point) == KILLED).count();
    assert!(points >= at_least as usize, "only {points} crash points");
}

#[test]
fn a_crash_at_any_step_of_making_a_volume_is_finished_with_one_format() {
    guest::run(|guest| {
        let host = Host::new("host");
        let disk = plug(guest, 0, "CRASH", 8);
        let documents = user_volume("data", &by_serial("CRASH"), "minSize: 1MiB", EXT4);
        let apply = || {
            let apply = host.belay("apply -").stdin(&documents);
            with_tool(&host, apply, "mkfs.ext4", "echo >>formats; exec /sbin/mkfs.ext4 \"$@\"")
        };
        at_every_point(9, |point| {
            let code = apply().env("BELAY_CRASH_AT", point.to_string()).run().code;
            apply().ok();
            assert_eq!(partitions(&host, &disk), [("u-data".into(), 6)], "point {point}");
            let formats = host.sh(&format!(
                "umount root/var/mnt/data; wc -l <formats; rm -r formats root/var/lib
                 flock {disk} sh -ec 'blkdiscard -f {disk}; blockdev --flushbufs --rereadpt {disk}'"
            ));
            assert_eq!(formats, "1\n", "point {point}");
            code
        });
    });
}

#[test]
fn a_crash_at_any_step_of_growth_is_finished_and_keeps_the_files() {
    guest::run(|guest| {
        let host = Host::new("host");
        plug(guest, 0, "GROW", 256);
        let apply = |mebibytes: u32| {
            let sizes = format!("minSize: 1MiB, maxSize: {mebibytes}MiB, grow: true");
            host.belay("apply - --mode now").stdin(user_volume(
                "data",
                &by_serial("GROW"),
                &sizes,
                EXT4,
            ))
        };
        let size = || mounted(&host, "data", "SIZE").unwrap().parse::<u64>().unwrap();
        apply(8).ok();
        host.sh("echo kept >root/var/mnt/data/file");
        at_every_point(7, |point| {
            let (before, mebibytes) = (size(), 8 + 8 * point);
            let code = apply(mebibytes).env("BELAY_CRASH_AT", point.to_string()).run().code;
            apply(mebibytes).ok();
            assert!(size() > before + (4 << 20), "point {point}");
            code
        });
        assert_eq!(host.sh("cat root/var/mnt/data/file"), "kept\n");
    });
}

#[test]
fn the_daemon_finishes_a_filesystem_that_mkfs_left_half_made() {
    guest::run(|guest| {
        let host = Host::new("host");
        let disk = plug(guest, 0, "HALF", 512);
        let apply = host.belay("apply -").stdin(user_volume(
            "data",
            &by_serial("HALF"),
            "minSize: 1MiB",
            "",
        ));
        let mark_in_progress =
            format!("printf '\\1' | dd of={disk}1 bs=1 seek=126 conv=notrunc,fsync");
        let script = format!("/sbin/mkfs.xfs \"$@\"; {mark_in_progress}; kill -9 $PPID");
        with_tool(&host, apply, "mkfs.xfs", &script).run().exited(KILLED);
        let _daemon = host.daemon();
        eventually("it is mounted", || mounted(&host, "data", "FSTYPE").as_deref() == Some("xfs"));
    });
}

#[test]
fn a_failing_mkfs_is_reported_and_can_be_retried() {
    guest::run(|guest| {
        let host = Host::new("host");
        plug(guest, 0, "FAIL", 8);
        let apply = || {
            host.belay("apply -").stdin(user_volume(
                "data",
                &by_serial("FAIL"),
                "minSize: 1MiB",
                EXT4,
            ))
        };
        let output =
            with_tool(&host, apply(), "mkfs.ext4", "echo bad block >&2; exit 1").run().exited(1);
        assert!(
            output.stderr.contains("volume data") && output.stderr.contains("bad block"),
            "{output}"
        );
        apply().ok();
        assert!(mounted(&host, "data", "SOURCE").is_some());
    });
}
