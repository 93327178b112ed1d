//! The plan and journal of a takeover, from the managers' state files under the prefix.

use belay_tests::documents::{link, resolver};
use belay_tests::{Host, assert_mentions};
use serde_json::json;

use super::cabled;

fn claims(host: &Host) -> usize {
    host.path("/etc/systemd/network").read_dir().map_or(0, Iterator::count)
}

#[test]
fn a_claim_ends_the_managers_lease_and_an_undo_or_a_release_hands_the_link_back() {
    let (host, _switch) = cabled();
    host.sh("ip address add 192.0.2.100/24 dev eth0 valid_lft 3600 preferred_lft 3600
             ip address add 192.0.2.50/24 dev eth0; ip route add default via 192.0.2.1 proto dhcp metric 100");
    host.pretend_networkd_has(&["eth0"]);
    let (before, documents) = (host.state(), link("eth0", &["192.0.2.10/24"], json!({})));

    let report = host.apply(&documents).args("--confirm-within 100ms").run().exited(1).json();
    let last_step = report["steps"].as_array().unwrap().last().unwrap();
    assert_eq!(last_step["description"], "take eth0 over from systemd-networkd");
    assert_eq!((host.state(), claims(&host)), (before, 0));

    host.apply(&documents).ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24", "192.0.2.50/24"]);
    assert_eq!((host.ip("route show default"), claims(&host)), (String::new(), 1));

    let taken_over = host.state();
    host.belay("release").ok();
    assert_eq!((host.state(), claims(&host)), (taken_over, 0));
}

/// ifupdown has brought `eth0` up from these lines.
fn pretend_ifupdown(host: &Host, interfaces: &str) {
    host.write("/run/network/ifstate", "lo=lo\neth0=eth0\n");
    host.write("/etc/network/interfaces", interfaces);
}

#[test]
fn a_link_that_no_plain_stanza_configures_is_refused() {
    let (host, _switch) = cabled();
    let documents = link("eth0", &["192.0.2.10/24"], json!({}));
    for interfaces in ["auto /eth*=any\niface any inet dhcp", "auto eth[0-3]\niface eth[0-3]"] {
        pretend_ifupdown(&host, interfaces);
        let refused = host.apply(&documents).args("--skip-check takeover").run().exited(1);
        assert_mentions(refused.stderr, &["give it plain `auto eth0` and `iface eth0` lines"]);
    }
    assert!(host.addresses("eth0").is_empty());
}

#[test]
fn a_stanza_that_returns_is_commented_out_again_and_one_that_is_lost_is_handed_back() {
    let (host, _switch) = cabled();
    let stanza = "auto eth0\niface eth0 inet dhcp\n";
    let interfaces = || std::fs::read_to_string(host.path("/etc/network/interfaces")).unwrap();
    let documents = link("eth0", &["192.0.2.10/24"], json!({}));
    for _ in 0..2 {
        pretend_ifupdown(&host, stanza);
        host.apply(&documents).ok();
        assert_eq!(interfaces(), "#belay# auto eth0\n#belay# iface eth0 inet dhcp\n");
    }
    host.write("/etc/network/interfaces", "auto lo");
    host.belay("release").ok();
    assert_eq!(interfaces(), format!("auto lo\n{stanza}"));
}

#[test]
fn a_replaced_file_keeps_its_extended_attributes() {
    let (host, _switch) = cabled();
    host.write("/etc/resolv.conf", "nameserver 192.0.2.54\n");
    let python = |call: &str| host.sh(&format!("python3 -c \"import os; print(os.{call})\""));
    python("setxattr('root/etc/resolv.conf', 'trusted.label', b'kept')");
    host.apply(&resolver("192.0.2.53")).confined().ok();
    assert_mentions(python("getxattr('root/etc/resolv.conf', 'trusted.label')"), &["kept"]);
}

#[test]
fn the_reboot_flag_can_be_turned_off() {
    let (host, _switch) = cabled();
    host.write("/etc/apt/apt.conf.d/50", "Unattended-Upgrade::Automatic-Reboot \"true\";\n");
    for (setting, address, is_flagged) in
        [("", "192.0.2.10/24", true), ("rebootFlag: false", "192.0.2.11/24", false)]
    {
        host.write("/etc/belay/agent.yaml", setting);
        host.apply(&link("eth0", &[address], json!({}))).args("--mode staged").ok();
        assert_eq!(host.path("/run/reboot-required").exists(), is_flagged);
        assert_eq!(
            host.belay("doctor").run().stdout.contains("unattended-upgrades reboots"),
            is_flagged
        );
    }
}

#[test]
fn a_link_is_claimed_ahead_of_a_network_manager_that_is_yet_to_start() {
    let (host, _switch) = cabled();
    let plan = || host.belay("plan -").stdin(link("eth0", &[], json!({}))).ok();
    host.sh("mkdir -p root/etc/systemd/system/multi-user.target.wants; cd root/etc/systemd/system
             ln -s /lib/systemd/system/NetworkManager.service multi-user.target.wants/");
    assert_mentions(plan(), &["take eth0 over from NetworkManager"]);
    host.sh("ln -s /dev/null root/etc/systemd/system/NetworkManager.service");
    assert!(!plan().contains("NetworkManager"));
}

#[test]
fn the_unit_is_ordered_ahead_of_cloud_init_without_a_cycle() {
    let host = Host::new("host");
    let unit = include_str!("../../../systemd/belay.service").replace("/usr/bin/belay", "true");
    host.file("units/belay.service", unit);
    let service = |order: &str| format!("[Unit]\n{order}\n[Service]\nExecStart=true\n");
    let early =
        "DefaultDependencies=no\nAfter=systemd-networkd-wait-online.service\nBefore=sysinit.target";
    host.file("units/cloud-init.service", service(early));
    host.file(
        "units/NetworkManager.service",
        service("After=network-pre.target\nBefore=network.target"),
    );
    let all = "belay.service cloud-init.service NetworkManager.service systemd-networkd-wait-online.service";
    host.file("units/all.service", service(&format!("Wants={all} network-online.target")));
    let verified =
        host.sh("systemd-analyze verify --man=no units/all.service units/belay.service 2>&1");
    assert!(!verified.contains("cycle") && !verified.contains("belay.service"), "{verified}");
}
