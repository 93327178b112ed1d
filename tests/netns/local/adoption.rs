//! `belay export` and `belay adopt`, on hosts that were set up by hand or by another manager.

use std::collections::BTreeSet;
use std::fs;

use belay_tests::{Host, assert_mentions, eventually};
use serde_json::Value;

use super::{column, site};

const OWN: &str = "
    ip address add 192.0.2.10/24 dev eth0; ip address add 2001:db8::10/64 dev eth0 nodad
    ip link set eth1 mtu 9000; ip link add br0 up type bridge; ip link set eth1 master br0
    ip link set br0 address 02:00:00:00:00:11; ip link set eth1 type bridge_slave hairpin on
    ip address add 198.51.100.10/24 dev br0 metric 50
    ip link add mv0 link eth0 address 02:00:00:00:00:77 up type macvlan mode private
    ip link add vx0 up type vxlan id 5 dev eth0 remote 192.0.2.7 dstport 4789
    ip route add default via 192.0.2.1; ip route add default via 2001:db8::1
    ip route add 10.1.0.0/16 via 198.51.100.1 metric 20 src 198.51.100.10 mtu 1400
    ip route add 10.2.0.0/16 metric 5 nexthop via 192.0.2.1 weight 2 nexthop via 198.51.100.1
    ip route add default via 198.51.100.1 table 100 metric 1024; ip rule add from 198.51.100.0/24 table 100 priority 50
    ip route add blackhole 10.9.0.0/16 metric 7";

const OTHERS: &str = "
    ip address add 192.0.2.99/24 dev eth0; ip route add 10.3.0.0/16 via 192.0.2.1 proto bird
    ip route add 10.4.0.0/16 via 192.0.2.1 src 192.0.2.99
    ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
    ip link add veth1 mtu 9000 up master br0 type veth peer name veth2; ip link set veth2 master docker0 up
    ip rule add fwmark 0x80000 table 52 priority 5210";

const EXPORTED: &str = r#"apiVersion: v1alpha1
kind: LinkAliasConfig
name: net0
selector:
  match: mac(link.permanent_addr) == "02:00:00:00:00:10"
---
apiVersion: v1alpha1
kind: LinkConfig
name: net0
addresses:
  - address: 192.0.2.10/24
---
apiVersion: belay/v1alpha1
kind: RouteConfig
name: default
metric: 0
nexthops:
  - link: net0
    gateway: 192.0.2.1
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
  - address: 192.0.2.53
searchDomains:
  domains:
    - example.org
"#;

fn export(host: &Host) -> Value {
    host.belay("export -o json").json()
}

fn claims(host: &Host) -> usize {
    let files = host.path("/etc/systemd/network").read_dir().into_iter().flatten().flatten();
    files.filter(|file| file.file_name().to_string_lossy().contains("belay")).count()
}

#[test]
fn a_plain_host_reads_as_if_written_by_hand() {
    let (host, _router) = site();
    assert_mentions(host.belay("adopt").run().exited(1).stderr, &["nothing to adopt"]);
    host.sh("ip address add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1");
    host.write("/etc/resolv.conf", "search example.org\nnameserver 192.0.2.53\n");
    assert_eq!(host.belay("export").ok().trim(), EXPORTED.trim());
    assert_eq!(host.belay("export").netlink_writes(), [""; 0]);
    assert!(!host.path("/var/lib/belay").exists());

    host.belay("adopt --confirm-within 100ms").run().exited(1);
    host.belay("adopt").ok();
    assert_mentions(host.belay("adopt").run().exited(1).stderr, &["already"]);
    let released = host.belay("release -o json").json();
    assert_mentions(&released["warnings"], &["no known manager configures eth0 at the next boot"]);
}

#[test]
fn an_export_rebuilds_the_host_and_leaves_out_what_is_not_its_own() {
    let ((host, _router), (twin, _its_router)) = (site(), site());
    host.sh(OWN);
    let own = host.state();
    host.sh(OTHERS);
    let (before, exported) = (host.state(), export(&host));
    assert_eq!(column(&exported["omitted"], "missedAtBoot"), [false]);
    assert_mentions(
        &exported["guesses"],
        &["192.0.2.99/24 on eth0 is left out as a VIP", "rule 5210"],
    );
    let documents = exported["documents"].as_str().unwrap();
    twin.apply(&host.belay("export").ok()).ok();
    twin.state().unmarked().assert_is(&own.unmarked(), documents);

    let refused = host.belay("adopt").run().exited(1).stderr;
    assert_mentions(refused, &["would not boot as it runs", "10.4.0.0/16", "--skip-check boot"]);
    let adopt = |args| host.belay("adopt --skip-check boot -o json").args(args).json();
    let plan = adopt("--dry-run");
    assert_eq!(
        plan["bootRisks"].as_array().unwrap().len(),
        1,
        "only the route from the VIP: {plan}"
    );
    assert_eq!(host.state(), before);
    assert_eq!(adopt("")["outcome"]["verdict"], "applied");
    host.state().unmarked().assert_is(&before.unmarked(), "after the adoption");
    assert_eq!(export(&host)["documents"], documents);

    host.belay("rollback").ok();
    host.state().assert_is(&before, "after the rollback");

    adopt("");
    host.reboot();
    let _daemon = host.daemon();
    eventually("the host boots as it ran", || host.state().unmarked() == own.unmarked());
    assert_eq!(export(&host)["documents"], documents);
}

#[test]
fn what_the_next_boot_would_miss_stops_an_adoption() {
    let (host, _router) = site();
    host.sh("ip address add 192.0.2.10/24 dev eth0; ip address add 192.0.2.99/32 dev eth0
             ip route add 10.1.0.0/16 via 192.0.2.1 initcwnd 20
             ip link add vx0 up type vxlan id 5 dev eth0 remote 192.0.2.7 dstport 4789 ttl 9");
    host.write("/run/network/ifstate", "eth0=eth0\n");
    let stanza = "auto eth0\niface eth0 inet static\n address 192.0.2.10/24\n post-up ethtool -K eth0 tso off\n";
    host.write("/etc/network/interfaces", stanza);
    let (before, exported) = (host.state(), export(&host));
    assert_eq!(column(&exported["omitted"], "missedAtBoot"), [false, true, true, true]);
    assert_eq!(exported["links"][0]["manager"], "ifupdown");

    let printed = host.belay("export").run().exited(0);
    assert_mentions(&printed.stdout, &["# omitted: address 192.0.2.99/32", "post-up ethtool"]);
    assert_mentions(
        &printed.stderr,
        &["warning: omitted, and missed at the next boot: route 10.1.0.0/16"],
    );
    host.belay("validate -").stdin(&printed.stdout).ok();
    assert_mentions(
        host.belay("adopt").run().exited(1).stderr,
        &["10.1.0.0/16", "post-up", "`ttl` of vx0"],
    );
    assert_eq!(host.state(), before);
}

#[test]
fn no_option_of_a_link_is_dropped_in_silence() {
    let (host, _router) = site();
    host.sh("ip link set eth0 promisc on
             ip link add vx0 txqueuelen 50 up type vxlan id 5 dev eth0 remote 192.0.2.7 dstport 4789 \
               ageing 60 maxaddress 9 srcport 1000 2000 noudpcsum remcsumtx df set ttl inherit
             ip link add mv0 link eth0 group 7 arp off up type macvlan bcqueuelen 5
             ip link add br0 up type bridge forward_delay 0 mcast_query_interval 500 no_linklocal_learn 1
             ip link set br0 alias uplink
             ip link set eth1 master br0; ip link set eth1 type bridge_slave flood off priority 9
             ip link add br1 up type bridge stp_state 1 forward_delay 400");
    let exported = export(&host);
    let omitted = column(&exported["omitted"], "what").into_iter();
    assert_eq!(
        Vec::from_iter(omitted.map(|it| it.as_str().unwrap()).collect::<BTreeSet<_>>()),
        [
            "the bridge option `forward_delay` of br1",
            "the bridge option `mcast_query_interval` of br0",
            "the bridge option `no_linklocal_learn, mcast_vlan_snooping or mst_enabled` of br0",
            "the bridge port option `flood` of eth1",
            "the description of br0",
            "the flag `arp` of mv0",
            "the flag `promisc` of eth0",
            "the link option `group` of mv0",
            "the link option `txqueuelen` of vx0",
            "the macvlan option `bcqueuelen` of mv0",
            "the vxlan option `ageing` of vx0",
            "the vxlan option `df` of vx0",
            "the vxlan option `maxaddr` of vx0",
            "the vxlan option `remcsumtx` of vx0",
            "the vxlan option `srcport` of vx0",
            "the vxlan option `ttl inherit` of vx0",
            "the vxlan option `udpcsum` of vx0",
        ]
    );
}

#[test]
fn no_address_route_or_rule_is_dropped_in_silence() {
    let (host, _router) = site();
    host.sh("ip address add 192.0.2.10/24 dev eth0 valid_lft 3600 preferred_lft 3600
             ip route add default via 192.0.2.1 proto dhcp table 9
             ip address add 10.1.0.1/24 dev eth1 label eth1:1; ip address add 10.2.0.1/24 dev eth1 scope link
             ip address add 10.3.0.1/24 dev eth1 preferred_lft 0; ip address add 10.4.0.1/24 dev eth1 noprefixroute
             ip route add default via 10.1.0.2 table 7; ip rule add ipproto tcp dport 25 table 7 priority 70
             ip rule add not fwmark 51820 table 51820 priority 71; ip rule add table main suppress_prefixlength 0 priority 72
             ip link add docker0 up type bridge; ip link add cali1 up type veth peer name pod
             ip route add 10.8.0.0/16 dev docker0; ip route add 10.9.0.0/16 dev docker0; ip route add 10.7.0.1 dev cali1");
    let exported = export(&host);
    let omitted = |missed: bool| {
        let all = exported["omitted"].as_array().unwrap().iter();
        Vec::from_iter(
            all.filter(|it| it["missedAtBoot"] == missed).map(|it| it["what"].to_string()),
        )
    };
    let missed = [
        "the label eth1:1 of 10.1.0.1/24",
        "the scope of 10.2.0.1/24",
        "lifetime 0 of 10.3.0.1/24",
        "`noprefixroute` of 10.4.0.1/24",
        "table 9",
        "rule 70",
    ];
    assert_mentions(omitted(true).concat(), &missed);
    assert_mentions(omitted(false).concat(), &["10.8.0.0/16", "and 1 more", "rule 71", "rule 72"]);
    assert_eq!([omitted(true).len(), omitted(false).len()], [6, 3], "{exported}");
}

#[test]
fn a_lease_is_adopted_as_dhcp_under_the_same_identifier_and_a_rollback_hands_it_back() {
    const IDENTIFIER: &str = "ff:00:00:00:01:00:02:00:00:ab:11:01:02:03:04";
    let (host, router) = site();
    let _server = router.dnsmasq(&format!(
        "dhcp-range=192.0.2.100,192.0.2.150,1h\ndhcp-host=id:{IDENTIFIER},192.0.2.77"
    ));
    host.sh("ip address add 192.0.2.77/24 dev eth0 metric 100 valid_lft 3600 preferred_lft 3600
             ip route add default via 192.0.2.1 proto dhcp metric 100 src 192.0.2.77
             ip route add 10.1.0.0/16 via 192.0.2.2 proto static metric 5");
    host.set_sysctl("net.ipv6.conf.eth0.accept_ra", "0");
    // No server answers on eth1.
    host.pretend_networkd_has(&["eth0", "eth1"]);
    host.write("/etc/systemd/network/site.network", "[Match]\nName=eth*\n[Network]\nDHCP=ipv4\n");
    host.write("/etc/hostname", "host\n");
    let lease = format!("ROUTER=192.0.2.1\nCLIENTID={}\n", IDENTIFIER.replace(':', ""));
    host.write(&format!("/run/systemd/netif/leases/{}", host.link("eth0")["ifindex"]), &lease);

    let documents = export(&host)["documents"].as_str().unwrap().to_owned();
    assert_mentions(
        &documents,
        &["routeMetric: 100", IDENTIFIER, "net.ipv6.conf.net0.accept_ra: \"2\""],
    );
    assert!(!documents.contains("192.0.2.77"), "{documents}");
    assert_mentions(host.belay("adopt").run().exited(1).stderr, &["start `belay run`"]);

    let (before, _daemon) = (host.state(), host.daemon());
    host.belay("adopt").ok();
    host.state().unmarked().assert_is(&before.unmarked(), "after the adoption");
    assert_mentions(router.dhcp_leases(), &["192.0.2.77 host", IDENTIFIER]);
    assert_eq!((claims(&host), host.sysctl("net.ipv6.conf.eth0.accept_ra")), (2, "2".into()));
    assert_eq!(export(&host)["documents"], documents);

    host.apply(&documents.replace("routeMetric: 100", "routeMetric: 200")).ok();
    host.belay("rollback").ok();
    host.belay("rollback").ok();
    assert_eq!((claims(&host), host.sysctl("net.ipv6.conf.eth0.accept_ra")), (0, "0".into()));
    assert_eq!(host.addresses("eth0"), ["192.0.2.77/24"]);
    assert!(router.reaches("192.0.2.77") && !host.ip("route show default").is_empty());
    assert_eq!(fs::read_to_string(host.path("/etc/hostname")).unwrap(), "host\n");
}
