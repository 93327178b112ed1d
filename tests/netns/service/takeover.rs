//! The plan and journal of a takeover, from the managers' state files under the prefix.

use std::os::unix::fs::symlink;

use belay_tests::Host;
use belay_tests::documents::link;
use serde_json::json;

use super::{cabled, write};

fn claims(host: &Host) -> usize {
    host.path("/etc/systemd/network").read_dir().map_or(0, Iterator::count)
}

#[test]
fn a_claim_ends_the_managers_lease_and_an_undo_or_a_release_hands_the_link_back() {
    let (host, _switch) = cabled();
    host.sh("ip address add 192.0.2.100/24 dev eth0 valid_lft 3600 preferred_lft 3600
             ip address add 192.0.2.50/24 dev eth0; ip route add default via 192.0.2.1 proto dhcp metric 100");
    let index = &host.link("eth0")["ifindex"];
    write(
        &host,
        &format!("/run/systemd/netif/links/{index}"),
        "NETWORK_FILE=/etc/systemd/network/dhcp.network\n",
    );
    write(&host, "/run/systemd/units/other", "");
    symlink("0", host.path("/run/systemd/units/invocation:systemd-networkd.service")).unwrap();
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

#[test]
fn a_link_that_ifupdown_manages_is_refused_until_its_stanza_is_gone() {
    let (host, _switch) = cabled();
    write(&host, "/run/network/ifstate", "lo=lo\neth0=eth0\n");
    write(&host, "/etc/network/interfaces", "auto eth0\niface eth0 inet dhcp\n");
    let documents = link("eth0", &["192.0.2.10/24"], json!({}));
    assert!(host.apply(&documents).run().exited(1).stderr.contains("eth0 is managed by ifupdown"));
    assert!(host.addresses("eth0").is_empty());

    write(&host, "/etc/network/interfaces", "");
    host.apply(&documents).ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
}
