//! Trouble with the state folder gives a clear error, touches no link and loses nothing.

use std::fs;

use super::*;

/// Breaks the folder with one script, and mends it with another.
fn survives(damage: &str, words: &[&str], mend: &str) {
    let (host, _router) = site();
    host.sh("mkdir -p root/var/lib/belay; mount -t tmpfs -o size=256k tmpfs root/var/lib/belay");
    let in_folder = |script| host.sh(&format!("cd root/var/lib/belay; {script}"));
    host.apply(&uplink("192.0.2.10/24")).ok();
    in_folder(damage);
    let stored = in_folder("cksum state.json");

    let mut apply = host.apply(&uplink("192.0.2.11/24")).traced().spawn();
    assert_mentions(apply.wait().exited(1).stderr, words);
    assert_eq!(apply.netlink_writes(), [""; 0]);

    let mut daemon = host.belay("run").traced().spawn();
    belay_tests::eventually("the daemon answers", || {
        host.belay("status -o json").run().json()["daemon"] == true
    });
    assert_mentions(host.apply(&uplink("192.0.2.11/24")).run().exited(1).stderr, words);
    daemon.stop().exited(0);
    assert_eq!(daemon.netlink_writes(), [""; 0]);
    assert_eq!(in_folder("cksum state.json"), stored);

    in_folder(mend);
    host.apply(&uplink("192.0.2.11/24")).ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.11/24"]);
}

const RESTORE: &str = "mv ../good state.json";

#[test]
fn a_full_disk() {
    survives("cat /dev/zero >filler || true", &["state.json", "free some space"], "rm filler");
}

#[test]
fn a_read_only_folder() {
    let remount = |how| format!("mount --options-source disable -o remount,{how} $PWD");
    survives(&remount("ro"), &["state.json", "Read-only"], &remount("rw"));
}

#[test]
fn a_state_file_cut_short() {
    survives(
        "cp state.json ../good; truncate -s 200 state.json",
        &["state.json", "damaged"],
        RESTORE,
    );
}

#[test]
fn a_state_file_with_one_digit_changed() {
    let damage = "cp state.json ../good; sed -i s/192.0.2.10/192.0.2.19/g state.json";
    survives(damage, &["state.json", "damaged"], RESTORE);
}

#[test]
fn a_state_file_from_a_later_version() {
    let damage = r#"cp state.json ../good; sed -i '1s/"format":/"format":9/' state.json"#;
    survives(damage, &["state.json", "upgrade"], RESTORE);
}

#[test]
fn a_disk_that_fills_during_a_trial_does_not_stop_the_undo() {
    let (host, _router) = site();
    host.sh("mkdir -p root/var/lib/belay; mount -t tmpfs -o size=256k tmpfs root/var/lib/belay");
    let _daemon = host.daemon();
    host.apply(&uplink("192.0.2.10/24")).ok();
    let before = host.state();
    host.apply(&uplink("192.0.2.11/24")).args("--confirm-within 1h").ok();
    host.sh("cat /dev/zero >root/var/lib/belay/filler || true");
    assert_mentions(host.belay("confirm").run().exited(1).stderr, &["free some space"]);
    host.state().assert_is(&before, "after a commit that could not be stored");
}

#[test]
fn a_writer_that_finds_the_lock_taken_says_so() {
    let (host, _router) = site();
    host.apply(&uplink("192.0.2.10/24")).ok();
    let folder = fs::File::open(host.path("/var/lib/belay")).unwrap();
    folder.lock().unwrap();
    let refusal = host.apply(&uplink("192.0.2.11/24")).run().exited(1);
    assert_mentions(refusal.stderr, &["another belay process"]);
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
}

#[test]
fn of_writers_that_race_one_has_the_last_word() {
    let (host, _router) = site();
    let addresses: Vec<_> = (10..18).map(|number| format!("192.0.2.{number}/24")).collect();
    let writers: Vec<_> = addresses.iter().map(|it| host.apply(&uplink(it)).spawn()).collect();
    let mut winners = Vec::new();
    for (address, mut writer) in addresses.iter().zip(writers) {
        match writer.wait() {
            output if output.code == 0 => winners.push(address.clone()),
            output => assert_mentions(output.exited(1).stderr, &["another belay process"]),
        }
    }
    let [address] = host.addresses("eth0").try_into().unwrap();
    assert!(winners.contains(&address));
    assert_eq!(host.apply(&uplink(&address)).json()["changed"], false);
    assert_eq!(host.belay("history -o json").json().as_array().unwrap().len(), winners.len());
}

#[test]
fn a_second_daemon_is_refused() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    assert_mentions(host.belay("run").run().exited(1).stderr, &["another daemon"]);
}
