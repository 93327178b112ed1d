//! The `network:` dialect, with the real programs that read its boot files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belay_tests::documents::yaml;
use belay_tests::{Host, cable, eventually};
use serde_json::Value;

const NETWORKD: &str = "/etc/systemd/network/00-belay-eth1.network";
const NETPLAN: &str = "/etc/netplan/zz-belay-eth1.yaml";
const STORAGE: &str = "addresses: [198.51.100.5/24, '2001:db8:5::5/64'], mtu: 9000";
const ADDRESSES: [&str; 2] = ["198.51.100.5/24", "2001:db8:5::5/64"];

fn hosts() -> (Host, Host) {
    let (host, peer) = (Host::new("host"), Host::new("peer"));
    cable((&host, "eth1"), (&peer, "eth1"));
    (host, peer)
}

fn declaration(fields: &str) -> String {
    format!("network:\n  storage: {{interface: eth1, {fields}}}\n")
}

#[track_caller]
fn declare(host: &Host, fields: &str) -> Value {
    host.belay("apply - -o json").stdin(declaration(fields)).json()
}

fn mode(host: &Host, path: &str) -> u32 {
    host.path(path).metadata().unwrap().permissions().mode() & 0o777
}

/// Reboots, and lets a real networkd configure the host from the `.network` files in `folder`.
fn boot_networkd(host: &Host, folder: &str, mtu: u32, addresses: &[&str]) {
    host.sh(&format!(
        "mkdir -p /run/systemd/network; cp root{folder}/*.network /run/systemd/network"
    ));
    host.reboot();
    // With /sys read-only, it does not wait for udev.
    host.sh("chmod a+r /run/systemd/network/*; mount -o remount,bind,ro /sys");
    let _networkd = host.command("/lib/systemd/systemd-networkd").spawn();
    eventually("networkd has configured the link", || {
        host.addresses("eth1") == addresses && host.link("eth1")["mtu"] == mtu
    });
}

#[test]
fn the_addresses_are_the_complete_set_apart_from_link_local_ones() {
    let (host, _peer) = hosts();
    host.sh(
        "ip address add 203.0.113.9/24 dev eth1; ip address add 169.254.1.1/16 dev eth1 scope link",
    );
    let plan = host.belay("plan -").stdin(declaration(STORAGE)).ok();
    assert!(plan.contains("203.0.113.9/24"), "{plan}");
    assert_eq!(declare(&host, STORAGE)["changed"], true);
    assert_eq!(host.addresses("eth1"), ADDRESSES);
    assert_eq!(declare(&host, STORAGE)["changed"], false);

    declare(&host, "mtu: 1400");
    assert_eq!(host.addresses("eth1"), ADDRESSES);
    declare(&host, "addresses: []");
    assert_eq!(host.addresses("eth1"), [""; 0]);
    assert!(host.ip("address show dev eth1").contains("169.254.1.1/16"));
    assert_eq!(host.link("eth1")["mtu"], 1400);
    assert!(!host.path("/etc").exists());
}

#[test]
fn networkd_makes_the_same_link_from_the_boot_file() {
    for (fields, mtu, addresses) in [
        (STORAGE, 9000, &ADDRESSES[..]),
        ("addresses: [198.51.100.5/24], mtu: 1000", 1000, &ADDRESSES[..1]),
    ] {
        let (host, _peer) = hosts();
        let apply = host.belay("apply -").stdin(declaration(&format!("{fields}, persist: auto")));
        host.file("with-umask", "umask 077; exec \"$@\"");
        apply.under("sh with-umask").ok();
        assert_eq!((mode(&host, NETWORKD), mode(&host, "/etc/systemd/network")), (0o644, 0o755));
        host.write(
            "/etc/systemd/network/10-site.network",
            "[Match]\nName=eth*\n[Link]\nMTUBytes=1300\n",
        );
        boot_networkd(&host, "/etc/systemd/network", mtu, addresses);
    }
}

#[test]
fn netplan_accepts_the_boot_file_and_lets_it_win() {
    let (host, _peer) = hosts();
    declare(&host, &format!("{STORAGE}, persist: auto"));
    host.write(
        "/etc/netplan/99-site.yaml",
        "network: {ethernets: {eth1: {mtu: 1300, dhcp4: true}}}",
    );
    declare(&host, &format!("{STORAGE}, persist: auto"));
    assert_eq!(mode(&host, NETPLAN), 0o600);
    assert!(!host.path(NETWORKD).exists());

    host.command("netplan generate --root-dir").arg(host.prefix()).ok();
    let generated = fs::read_to_string(host.path("/run/systemd/network/10-netplan-eth1.network"));
    assert!(!generated.unwrap().contains("DHCP=ipv4"));
    boot_networkd(&host, "/run/systemd/network", 9000, &ADDRESSES);
}

#[test]
fn a_netplan_file_from_windows_still_decides_the_section() {
    let (host, _peer) = hosts();
    let text = "\u{feff}network:\r\n  bridges:\r\n    eth1: {}\r\n";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        host.write("/etc/netplan/50-site.yaml", bytes);
        declare(&host, &format!("{STORAGE}, persist: netplan"));
        assert!(fs::read_to_string(host.path(NETPLAN)).unwrap().contains("bridges:"));
    }
}

#[test]
fn a_boot_file_is_written_after_the_commit_and_only_when_it_differs() {
    let (host, _peer) = hosts();
    let fields = format!("{STORAGE}, persist: networkd");
    let _daemon = host.daemon();
    let try_it = || host.belay("apply - --confirm-within 1h").stdin(declaration(&fields)).ok();
    try_it();
    host.belay("rollback").ok();
    assert_eq!(host.addresses("eth1"), [""; 0]);
    try_it();
    assert!(!host.path(NETWORKD).exists());
    host.belay("confirm").ok();

    let written = || host.path(NETWORKD).metadata().unwrap().modified().unwrap();
    let (first, content) = (written(), fs::read(host.path(NETWORKD)).unwrap());
    assert_eq!(declare(&host, &fields)["changed"], false);
    assert_eq!(written(), first);
    fs::write(host.path(NETWORKD), "stale").unwrap();
    assert_eq!(declare(&host, &fields)["changed"], true);
    assert_eq!(fs::read(host.path(NETWORKD)).unwrap(), content);
}

#[test]
fn a_declaration_stays_apart_from_the_stored_revision() {
    let (host, peer) = hosts();
    cable((&host, "eth0"), (&peer, "eth0"));
    let stored = yaml("LinkConfig", "eth0", "addresses: [{address: 192.0.2.10/24}]");
    host.belay("apply -").stdin(stored).ok();
    let revision = host.status()["running"].clone();
    declare(&host, STORAGE);
    assert_eq!(host.status()["running"], revision);

    for link in ["eth0", "eth7"] {
        let refused = host.belay("apply -").stdin(declaration(STORAGE).replace("eth1", link)).run();
        assert!(refused.code != 0 && refused.to_string().contains(link), "{refused}");
    }
    host.reboot();
    let _daemon = host.daemon();
    eventually("the revision is restored", || host.addresses("eth0") == ["192.0.2.10/24"]);
    assert_eq!(host.addresses("eth1"), [""; 0]);
}
