//! Disks and volumes. These tests write to block devices, so they only ever run in the guest.

mod approval;
mod crashes;
mod discovery;
mod hardware;
mod in_use;
mod safety;
mod volumes;

use belay_tests::Host;
use belay_tests::documents::yaml;
use belay_tests::guest::{Disk, Guest};

/// Plugs in a blank disk, and gives its device.
#[track_caller]
fn plug(guest: &Guest, slot: u8, serial: &str, mebibytes: u64) -> String {
    let properties = &format!("serial={serial}");
    guest.plug(slot, Disk { image: serial, mebibytes, properties, read_only: false })
}

fn by_serial(serial: &str) -> String {
    format!("disk.serial == '{serial}'")
}

/// A UserVolumeConfig. `provisioning` and `rest` are entries of a YAML flow mapping.
fn user_volume(name: &str, selector: &str, provisioning: &str, rest: &str) -> String {
    volume("UserVolumeConfig", name, selector, provisioning, rest)
}

fn volume(kind: &str, name: &str, selector: &str, provisioning: &str, rest: &str) -> String {
    let provisioning =
        format!("provisioning: {{diskSelector: {{match: \"{selector}\"}}, {provisioning}}}");
    yaml(kind, name, &format!("{provisioning}\n{rest}"))
}

const EXT4: &str = "filesystem: {type: ext4}";

/// What `findmnt` says of a volume's folder, if anything is mounted there.
fn mounted(host: &Host, name: &str, columns: &str) -> Option<String> {
    let findmnt = host.command(&format!("findmnt --noheadings --raw --bytes --output {columns}"));
    let output = findmnt.arg(host.path("/var/mnt").join(name)).run();
    (output.code == 0).then(|| output.stdout.trim().into())
}

/// Each partition's name and mebibytes, from a table in which `sfdisk` finds no fault.
#[track_caller]
fn partitions(host: &Host, disk: &str) -> Vec<(String, u64)> {
    let output = host.command("sfdisk --json").arg(disk).run().exited(0);
    assert_eq!(output.stderr, "");
    let table = output.json();
    let partitions = table["partitiontable"]["partitions"].as_array().unwrap().iter();
    partitions
        .map(|it| (it["name"].as_str().unwrap().into(), it["size"].as_u64().unwrap() / 2048))
        .collect()
}
