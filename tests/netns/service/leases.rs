//! Leases that Belay takes over from the real dhclient, dhcpcd and systemd-networkd.

use std::fs;

use belay_tests::documents::yaml;
use belay_tests::{Host, Process, assert_mentions, eventually};
use serde_json::json;

use super::cabled;

/// Nobody answers at 192.0.2.2, which must not count against a takeover.
const DHCP: &str = "port=0\ndhcp-range=192.0.2.100,192.0.2.199,12h\ndhcp-option=6,192.0.2.53\n\
                    dhcp-option=121,0.0.0.0/0,192.0.2.1,10.0.0.0/8,192.0.2.2";
/// The route to the subnet, and the two that the lease brings.
const ROUTES: usize = 3;
const STANZA: &str = "allow-hotplug eth0\niface eth0 inet dhcp\n";

/// A host that has `manager` installed and a domain in its name, and its switch.
fn under(manager: &str) -> (Host, Host) {
    let (host, switch) = cabled();
    host.install_manager(manager);
    host.write("/etc/hostname", "db1.lab.example\n");
    host.sh("echo db1.lab.example >/proc/sys/kernel/hostname");
    (host, switch)
}

fn daemon(host: &Host) -> Process {
    host.start_daemon(host.belay("run").confined())
}

/// The MAC, address, name and identifier of each of the server's leases.
fn filed(switch: &Host) -> Vec<String> {
    let leases = switch.dhcp_leases();
    let ipv4 = leases.lines().filter(|line| line.contains("192.0.2."));
    ipv4.filter_map(|line| Some(line.split_once(' ')?.1.into())).collect()
}

fn routes(host: &Host) -> Vec<String> {
    let routes = host.ip_json("-4 route show table main");
    routes.iter().map(|it| format!("{} {} {}", it["dst"], it["gateway"], it["metric"])).collect()
}

fn is_running(host: &Host, arguments: &str) -> bool {
    host.sh("cat /proc/[0-9]*/cmdline || true").contains(arguments)
}

/// Boots the host into a site whose server has forgotten it, so that all it files comes from Belay.
fn boot_and_lease_anew(host: &Host, switch: &Host, mut running: [Process; 2]) -> [Process; 2] {
    running.iter_mut().for_each(|it| drop(it.stop()));
    fs::remove_file(switch.path("dnsmasq.leases")).unwrap();
    host.reboot();
    let running = [switch.dnsmasq(DHCP), daemon(host)];
    eventually("the host has a lease again", || {
        !filed(switch).is_empty() && routes(host).len() == ROUTES
    });
    running
}

#[test]
fn ifupdowns_dhclient_is_stopped_without_a_release_and_another_is_refused() {
    let (host, switch) = under("ifupdown");
    let server = switch.dnsmasq(DHCP);
    host.plug("eth1", &switch);
    host.write("/etc/network/interfaces", STANZA);
    host.sh("ifup eth0; dhclient eth1");
    let _daemon = daemon(&host);
    let refused = host.apply(&yaml("DHCPv4Config", "eth1", "")).run().exited(1);
    assert_mentions(refused.stderr, &["eth1 is managed by dhclient"]);

    let leased = host.addresses("eth0");
    let by_mac = yaml("DHCPv4Config", "eth0", "clientIdentifier: mac");
    let warnings = host.belay("plan - -o json").stdin(by_mac).json()["warnings"].to_string();
    let identifier = warnings.split("duidRaw: ").nth(1).unwrap().split('`').next().unwrap();
    assert_mentions(switch.dhcp_leases(), &[identifier]);
    assert_eq!(host.apply(&yaml("DHCPv4Config", "eth0", "")).json()["warnings"], json!([]));
    eventually("dhclient has ended", || !is_running(&host, "dhclient.eth0"));
    assert_eq!(host.addresses("eth0"), leased);
    assert_eq!(host.ip_json("route show default dev eth0").len(), 1);
    assert!(!server.log().contains("DHCPRELEASE"), "{}", server.log());
}

#[test]
fn dhclients_lease_is_adopted_with_its_metric_of_zero_and_the_hosts_whole_name() {
    let (host, switch) = under("ifupdown");
    let server = switch.dnsmasq(DHCP);
    host.write("/etc/network/interfaces", STANZA);
    host.sh("ifup eth0");
    assert_eq!(routes(&host).len(), ROUTES);
    let (lease, before, daemon) = (filed(&switch), routes(&host), daemon(&host));
    let exported = host.belay("export").confined().ok();
    assert_mentions(&exported, &["routeMetric: 0\nhostname: db1.lab.example"]);
    assert!(!exported.contains("10.0.0.0"), "{exported}");

    host.belay("adopt").confined().ok();
    assert_eq!(routes(&host), before);
    assert_eq!(host.belay("export").ok(), exported);
    let [server, _daemon] = boot_and_lease_anew(&host, &switch, [server, daemon]);
    assert_eq!((filed(&switch), routes(&host)), (lease, before));
    assert_mentions(server.log(), &["client provides name: db1.lab.example"]);
    assert_eq!(host.sh("uname -n").trim(), "db1.lab.example");
    assert_eq!(host.belay("plan - -o json").stdin(exported).json()["steps"], json!([]));
}

#[test]
fn dhcpcd_is_stopped_without_a_release_and_its_lease_routes_and_slaac_go_on() {
    let (host, switch) = under("ifupdown-dhcpcd");
    switch.ip("address add 2001:db8::1/64 dev br0 nodad");
    let server = switch.dnsmasq(&format!("{DHCP}\ndhcp-range=2001:db8::,ra-only"));
    host.write("/etc/network/interfaces", STANZA);
    // Looking for a duplicate would take it five seconds.
    host.sh("echo noarp >>/etc/dhcpcd.conf; ifup eth0");
    eventually("both families are set up", || {
        host.addresses("eth0").len() == 2 && routes(&host).len() == ROUTES
    });
    let (lease, before, daemon) = (filed(&switch), routes(&host), daemon(&host));
    let exported = host.belay("export").confined().ok();
    // As early in a boot, when it has yet to start.
    host.sh("mv /run/dhcpcd/eth0.pid .");
    assert_eq!(host.belay("export").ok(), exported);
    host.sh("mv eth0.pid /run/dhcpcd/");

    host.sh("printf 'interface eth0\\nstatic routers=192.0.2.2\\n' >>/etc/dhcpcd.conf");
    assert_mentions(host.belay("adopt").run().exited(1).stderr, &["`static` of /etc/dhcpcd.conf"]);
    host.sh("sed -i 's/^interface eth0/interface eth1/' /etc/dhcpcd.conf");

    let events = host.watch();
    let report = host.belay("adopt -o json").confined().json();
    assert_mentions(&report["warnings"], &["has made the SLAAC address 2001:db8::"]);
    eventually("dhcpcd and its helpers have ended", || !is_running(&host, "dhcpcd: "));
    let removals = events.take().into_iter().filter(|it| it.starts_with("Deleted"));
    assert_eq!(Vec::from_iter(removals), [""; 0]);
    assert_eq!((filed(&switch), routes(&host)), (lease.clone(), before.clone()));
    assert_eq!(host.status()["bootRisks"], json!([]));
    let ipv6 = ["accept_ra", "autoconf"].map(|it| host.sysctl(&format!("net.ipv6.conf.eth0.{it}")));
    assert_eq!(ipv6, ["2", "1"]);
    assert!(!server.log().contains("DHCPRELEASE"), "{}", server.log());

    // The kernel makes no route to the subnet for an address of dhcpcd's.
    host.sh("ip link set eth0 down; ip link set eth0 up");
    eventually("the routes are back", || routes(&host) == before);
    let _running = boot_and_lease_anew(&host, &switch, [server, daemon]);
    assert_eq!((filed(&switch), routes(&host)), (lease, before));
}

#[test]
fn udhcpc_is_stopped_and_its_identifier_is_the_mac() {
    let (host, switch) = under("ifupdown");
    let _server = switch.dnsmasq(DHCP);
    host.write("/etc/network/interfaces", format!("{STANZA}  hostname small\n"));
    let script = "#!/bin/sh\n[ $1 != bound ] || ip address add $ip/24 dev eth0 valid_lft 600 preferred_lft 600\n";
    host.write("/etc/udhcpc/default.script", script);
    // As ifupdown starts it where there is no dhclient.
    host.sh("chmod +x /etc/udhcpc/default.script; echo eth0=eth0 >/run/network/ifstate
             busybox udhcpc -n -p /run/udhcpc.eth0.pid -i eth0 -x hostname:small >/dev/null 2>&1");
    let (lease, _daemon) = (filed(&switch), daemon(&host));
    assert!(!host.belay("export").ok().contains("clientIdentifier"));
    assert_eq!(host.apply(&yaml("DHCPv4Config", "eth0", "")).json()["warnings"], json!([]));
    eventually("udhcpc has ended", || !is_running(&host, "udhcpc.eth0"));
    assert_eq!(filed(&switch), lease);
}

#[test]
fn a_document_that_names_no_identifier_keeps_networkds_duid_hostname_and_address() {
    let (host, switch) = under("systemd-networkd");
    let server = switch.dnsmasq(DHCP);
    host.write("/etc/systemd/network/a.network", "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n");
    let [mut networkd, _bus] = host.start_manager("systemd-networkd");
    host.sh("/lib/systemd/systemd-networkd-wait-online -4 -o routable -i eth0");
    let (lease, addresses, daemon) = (filed(&switch), host.addresses("eth0"), daemon(&host));
    assert_mentions(&lease[0], &[" db1 ff:"]);
    let staged = host.belay("plan - -o json --mode staged").stdin(yaml("DHCPv4Config", "eth0", ""));
    assert_mentions(&staged.json()["warnings"], &["the address may change", "duidRaw: ff:"]);

    assert_eq!(host.apply(&yaml("DHCPv4Config", "eth0", "")).json()["warnings"], json!([]));
    assert_eq!((filed(&switch), host.addresses("eth0")), (lease.clone(), addresses));
    networkd.kill();
    let _running = boot_and_lease_anew(&host, &switch, [server, daemon]);
    assert_eq!(filed(&switch), lease);

    host.apply(&yaml("DHCPv4Config", "eth0", "clientIdentifier: mac")).ok();
    eventually("a document's own identifier wins", || switch.dhcp_leases().contains(" 01:"));
}
