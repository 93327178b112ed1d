//! Takeovers in which Belay itself calls the real managers, as it does only without a prefix.

use belay_tests::documents::{bridge_port, document, link, vlan, yaml};
use belay_tests::guest::{self, Guest};
use belay_tests::{Cmd, Host, assert_mentions, eventually, fetch_managers};
use serde_json::json;

const PROXMOX: &str = "\
auto lo
iface lo inet loopback
iface eth0 inet manual
auto bond0
iface bond0 inet manual
    bond-slaves eth0
    bond-mode active-backup
    bond-miimon 100
auto vmbr0
iface vmbr0 inet manual
    bridge-ports bond0
    bridge-stp off
    bridge-fd 0
    bridge-vlan-aware yes
    bridge-vids 10
auto vmbr0.10
iface vmbr0.10 inet static
    address 192.0.2.10/24
";

/// Stands in for `systemctl`, and so for PID 1. That takes more capabilities than the unit has.
const RESTART_NETWORKD: &str = r#"#!/bin/sh
[ "$1" = restart ] || exit 0
if pid=$(cat /run/networkd.pid); then
    kill "$pid"
    while grep -qs networkd "/proc/$pid/cmdline"; do sleep 0.1; done
fi
setsid /lib/systemd/systemd-networkd >>/run/networkd.log 2>&1 &
echo $! >/run/networkd.pid
"#;

fn site(guest: &Guest, manager: &str) -> (Host, Host) {
    let (host, switch) = (Host::new("host"), Host::new("switch"));
    guest.cable(1, (&host, "eth0"), (&switch, "eth0"));
    host.install_manager(manager);
    (host, switch)
}

fn give_networkd_another_link(host: &Host) {
    host.ip("link add kept type dummy");
    host.write("/etc/systemd/network/b.network", "[Match]\nName=kept\n");
}

fn apply(guest: &Guest, host: &Host, documents: &str) -> Cmd {
    let args = "apply - -o json --mode now --no-conflict-check";
    host.belay_without_prefix(guest, args).stdin(documents)
}

#[test]
fn a_proxmox_stack_is_taken_from_ifupdown2_without_losing_a_ping_and_handed_back() {
    fetch_managers();
    guest::run(|guest| {
        let (host, switch) = site(guest, "ifupdown2");
        switch.sh("ip link add link eth0 name ten up type vlan id 10; ip address add 192.0.2.1/24 dev ten");
        host.write("/etc/network/interfaces", PROXMOX);
        host.sh("ifup -a");
        eventually("the host answers", || switch.reaches("192.0.2.10"));
        let doctor = host.belay_without_prefix(guest, "doctor").confined().run().stdout;
        assert_mentions(doctor, &["holds eth0", "under bond0", "under vmbr0", "holds vmbr0.10"]);
        let documents = [
            document(
                "BondConfig",
                "bond0",
                json!({"links": ["eth0"], "bondMode": "active-backup", "miimon": 100}),
            ),
            document(
                "BridgeConfig",
                "vmbr0",
                json!({"links": ["bond0"], "vlan": {"filtering": true}}),
            ),
            bridge_port("bond0", json!({"pvid": 1, "vlans": ["10"]})),
            vlan("vmbr0", 10, &["192.0.2.10/24"], json!({})),
        ];
        let refused = apply(guest, &host, &documents[..3].concat()).run().exited(1);
        assert_mentions(refused.stderr, &["add vmbr0.10 to the documents"]);

        let ping = switch.command("ping -n -i 0.01 192.0.2.10").spawn();
        ping.wait_for_log("icmp_seq=1 ");
        apply(guest, &host, &documents.concat()).confined().ok();
        let taken = host.state();
        host.sh("ifreload -a");
        host.state().assert_is(&taken, "after ifreload");
        let log = ping.log();
        // The flood would slow the hand-back, which has a deadline.
        drop(ping);
        let replies = log.split("icmp_seq=").skip(1).filter_map(|it| it.split_once(' '));
        assert!(replies.zip(1..).all(|((number, _), due)| number.parse() == Ok(due)), "{log}");

        host.ip("link add guest0 master vmbr0 type dummy");
        host.belay_without_prefix(guest, "release").ok();
        assert_eq!(host.link("guest0")["master"], "vmbr0");
        assert_eq!(host.sh("cat /etc/network/interfaces").trim(), PROXMOX.trim());
        assert_mentions(
            host.sh("grep -a vmbr0.10 /var/tmp/network/ifstatenew | tr -cd '[:print:]'"),
            &["192.0.2.10"],
        );
        assert!(switch.reaches("192.0.2.10"));
    });
}

#[test]
fn a_proxmox_host_boots_after_its_gui_has_rewritten_the_file_and_belay_has_released_it() {
    fetch_managers();
    guest::run(|guest| {
        let (host, switch) = site(guest, "ifupdown2");
        switch.sh("ip link add link eth0 name ten up type vlan id 10; ip address add 192.0.2.1/24 dev ten");
        let interfaces = format!("{PROXMOX}    gateway 192.0.2.1\n");
        host.write("/etc/network/interfaces", &interfaces);
        host.sh("ifup -a");
        let (before, vlans) = (host.addresses("vmbr0.10"), host.bridge_vlans());
        host.write(
            "/etc/network/interfaces",
            interfaces.replace("slaves eth0", "slaves eth0 eth1"),
        );
        assert_mentions(host.belay("adopt").run().exited(1).stderr, &["the port eth1 of bond0"]);
        host.write("/etc/network/interfaces", &interfaces);
        let documents = host.belay("export").ok();
        host.belay("adopt").confined().ok();

        let rewritten = "auto lo\niface lo inet loopback\n\niface eth0 inet manual\n";
        host.write("/etc/network/interfaces", rewritten);
        host.sh("ifreload -a");
        host.apply(&documents).confined().ok();
        eventually("the host answers", || switch.reaches("192.0.2.10"));
        assert_eq!(host.belay("release -o json").json()["warnings"], json!([]));

        host.sh("ip link delete vmbr0; ip link delete bond0; rm -r /run/network/* /var/tmp/network/*; ifup -a");
        assert_eq!((host.addresses("vmbr0.10"), host.bridge_vlans()), (before, vlans));
        eventually("the host is back", || switch.reaches("192.0.2.10"));
    });
}

#[test]
fn an_undo_gives_ifupdown_its_dhclient_back() {
    fetch_managers();
    guest::run(|guest| {
        let (host, switch) = site(guest, "ifupdown");
        switch.ip("address add 192.0.2.1/24 dev eth0");
        let _server = switch.dnsmasq("port=0\ndhcp-range=192.0.2.100,192.0.2.199,12h");
        host.write("/etc/network/interfaces", "auto eth0\niface eth0 inet dhcp\n");
        host.sh("ifup -a");
        let (leased, first) = (host.addresses("eth0"), host.sh("cat /run/dhclient.eth0.pid"));
        let documents =
            link("eth0", &["192.0.2.10/24"], json!({"routes": [{"gateway": "192.0.2.1"}]}));
        let mut trial = apply(guest, &host, &documents).args("--confirm-within 1h").spawn();
        eventually("dhclient is stopped", || !host.path("/run/dhclient.eth0.pid").exists());
        host.belay_without_prefix(guest, "rollback").ok();
        trial.wait();
        eventually("dhclient runs again", || host.path("/run/dhclient.eth0.pid").exists());
        assert_ne!(host.sh("cat /run/dhclient.eth0.pid"), first);
        assert_eq!(host.addresses("eth0"), leased);
        assert_mentions(host.sh("ifquery --state"), &["eth0=eth0"]);
    });
}

#[test]
fn old_and_new_networkd_let_go_without_costing_slaac_and_take_the_link_back() {
    fetch_managers();
    guest::run(|guest| {
        // Each keeps a link, so only the old one may be restarted.
        for (cable, version) in [(1, "systemd-networkd"), (2, "networkd-247")] {
            let (host, switch) = (Host::new("host"), Host::new("switch"));
            guest.cable(cable, (&host, "eth0"), (&switch, "eth0"));
            host.install_manager(version);
            switch.ip("address add 2001:db8::1/64 dev eth0 nodad");
            let _router = switch.dnsmasq("port=0\ndhcp-range=2001:db8::,ra-only");
            host.write(
                "/etc/systemd/network/a.network",
                "[Match]\nName=eth0\n[Network]\nAddress=192.0.2.9/24\n",
            );
            give_networkd_another_link(&host);
            host.file("restart", RESTART_NETWORKD);
            let [mut networkd, _bus] = host.start_manager("systemd-networkd");
            networkd.stop();
            host.sh(
                "chmod +x restart; mount --bind restart $(command -v systemctl); systemctl restart",
            );
            let has = |start: &str| host.addresses("eth0").iter().any(|it| it.starts_with(start));
            eventually("networkd has set the link up", || has("192.0.2.9/") && has("2001:db8::"));

            let process = host.sh("cat /run/networkd.pid");
            apply(guest, &host, &link("eth0", &["192.0.2.10/24"], json!({}))).ok();
            assert_eq!(host.sh("cat /run/networkd.pid") != process, version == "networkd-247");
            assert!(has("192.0.2.10/") && !has("192.0.2.9/"), "{version}");
            assert_eq!(host.sysctl("net.ipv6.conf.eth0.accept_ra"), "2");
            eventually("the kernel has heard the router", || {
                has("2001:db8::")
                    && host.ip("-6 route show default proto ra").contains("metric 1024")
            });
            host.belay_without_prefix(guest, "release").ok();
            eventually("networkd has the link again", || has("192.0.2.9/"));
        }
    });
}

/// ISC's server frees an address on a RELEASE, even if it has granted it to the same client again a moment ago.
#[test]
fn a_lease_is_confirmed_again_after_networkd_has_released_it() {
    fetch_managers();
    guest::run(|guest| {
        let (host, switch) = site(guest, "systemd-networkd");
        switch.ip("address add 192.0.2.1/24 dev eth0");
        let subnet = "subnet 192.0.2.0 netmask 255.255.255.0 { range 192.0.2.100 192.0.2.199; }";
        switch.file("dhcpd.conf", format!("authoritative; ping-check false; {subnet}"));
        let leases = switch.file("dhcpd.leases", "");
        let dhcpd = fetch_managers().join("dhcpd/usr/sbin/dhcpd");
        let dhcpd = format!("{} -d --no-pid -cf dhcpd.conf -lf dhcpd.leases", dhcpd.display());
        let server = switch.command(&dhcpd).spawn();
        server.wait_for_log("Server starting service");
        host.write("/etc/hostname", "host\n");
        host.write("/etc/systemd/network/a.network", "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n");
        // Only a networkd that keeps a link is reloaded, and so gets to send a RELEASE.
        give_networkd_another_link(&host);
        let _networkd = host.start_manager("systemd-networkd");
        host.sh("/lib/systemd/systemd-networkd-wait-online -4 -o routable -i eth0");
        let leased = host.addresses("eth0");

        let mut daemon = host.belay_without_prefix(guest, "run").confined().spawn();
        eventually("the daemon answers", || {
            host.belay_without_prefix(guest, "status -o json").json()["daemon"] == true
        });
        let applied = apply(guest, &host, &yaml("DHCPv4Config", "eth0", "")).run();
        assert_eq!(applied.code, 0, "{applied}\n{}", daemon.stop());
        // One for networkd, one for Belay, and one more once networkd has let go.
        eventually("the lease is confirmed again", || server.log().matches("DHCPACK").count() >= 3);
        let leases = std::fs::read_to_string(leases).unwrap();
        let latest = leases.rsplit("\nlease ").next().unwrap();
        let address = leased[0].trim_end_matches("/24");
        assert_mentions(latest, &[address, "  binding state active", "client-hostname \"host\""]);
        assert_eq!(host.addresses("eth0"), leased, "{}", daemon.log());
    });
}
