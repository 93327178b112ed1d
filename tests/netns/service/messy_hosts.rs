//! Adopting and releasing hosts whose managers' files are odd, or are changed while Belay has the links.

use belay_tests::documents::link;
use belay_tests::{Host, assert_mentions, eventually};
use serde_json::json;

use super::cabled;

const MAIN: &str = "/etc/network/interfaces";
const LOOPBACK: &str = "auto lo\niface lo inet loopback\n";
const STANZA: &str = "iface eth0 inet static\n  address 192.0.2.10/24\n  gateway 192.0.2.1\n";

/// Has ifupdown set the host up from nothing, as at a boot.
fn boot_under_ifupdown(host: &Host) {
    host.sh("rm -rf /run/network/* /var/tmp/network/*
             for nic in eth0 eth1; do ip address flush $nic; ip link set $nic down alias ''; done
             ifup -a");
}

#[test]
fn a_released_host_boots_whatever_has_rewritten_its_interfaces_file() {
    for manager in ["ifupdown", "ifupdown2"] {
        let (host, switch) = cabled();
        host.plug("eth1", &switch);
        host.install_manager(manager);
        let bare = format!("printf '{LOOPBACK}iface eth0 inet manual\\n' >{MAIN}");
        let newer = STANZA.replace(".10/", ".20/");
        let newer = format!("printf '{LOOPBACK}auto eth0\\n{newer}' >{MAIN}");
        let without_auto = format!("sed -i '/^#.*auto/d' {MAIN}");
        for (rewrite, is_repaired, address) in [
            (&bare, false, "192.0.2.10/24"),
            (&bare, true, "192.0.2.10/24"),
            (&without_auto, false, "192.0.2.10/24"),
            (&newer, true, "192.0.2.20/24"),
        ] {
            host.write(MAIN, format!("auto lo eth0\niface lo inet loopback\n{STANZA}"));
            boot_under_ifupdown(&host);
            let documents = host.belay("export").ok();
            host.belay("adopt").confined().ok();
            host.sh(rewrite);
            if is_repaired {
                assert_mentions(host.apply(&documents).ok(), &["take eth0 over"]);
            }
            assert_eq!(host.belay("release -o json").confined().json()["warnings"], json!([]));
            boot_under_ifupdown(&host);
            let file = host.sh(&format!("cat {MAIN}"));
            assert_eq!(host.addresses("eth0"), [address], "{manager}: {rewrite}\n{file}");
            assert_mentions(host.ip("route show default"), &["192.0.2.1"]);
        }
    }
}

#[test]
fn what_ifupdown_would_do_at_a_boot_and_belay_would_not_stops_an_adoption() {
    let (host, _switch) = cabled();
    host.sh("ip address add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1
             ip link add br0 up type bridge; ip link property add dev eth0 altname enp1s0");
    host.write("/run/network/ifstate", "eth0=eth0\n");
    host.write("/etc/network/more", "iface eth0 inet manual\n  up true\n");
    for (interfaces, expected) in [
        (format!("{STANZA}auto br0\niface br0\n  bridge-ports eth7"), "the port eth7 of br0"),
        (format!("{STANZA}auto eth0.5\niface eth0.5 inet dhcp"), "link eth0.5 on eth0"),
        (format!("{STANZA}iface eth1 inet static inherits eth0"), "the `inherits` of eth1"),
        (format!("{STANZA}source \"/etc/network/more\""), "the hook `up true`"),
        (format!("# uplink\n{STANZA}").replace('\n', "\r"), "carriage return (line 1 of"),
        (format!("\u{feff}{STANZA}"), "line 1 of /etc/network/interfaces"),
        (format!("auto enp1s0\n{}", STANZA.replace("eth0", "enp1s0")), "alternative name enp1s0"),
    ] {
        host.write(MAIN, &interfaces);
        assert_mentions(host.belay("adopt").run().exited(1).stderr, &[expected]);
    }
}

#[test]
fn an_address_on_lo_and_the_ipv6_source_address_survive_an_adoption_and_a_boot() {
    let (host, _switch) = cabled();
    host.install_manager("ifupdown");
    let ipv6 = ["10", "5"].map(|it| {
        format!("iface eth0 inet6 static\n address 2001:db8::{it}/64\n dad-attempts 0\n")
    });
    let anycast = "iface lo inet static\n address 203.0.113.9/32\n";
    host.write(MAIN, format!("{LOOPBACK}{anycast}auto eth0\n{}", ipv6.concat()));
    host.sh("ifup -a");
    let source = || host.command("ip route get 2001:db8::8000").run().stdout;
    assert_mentions(source(), &["src 2001:db8::5 "]);
    host.belay("adopt").ok();
    host.ip("address delete 203.0.113.9/32 dev lo");
    host.reboot();
    let _daemon = host.daemon();
    eventually("it has booted", || {
        host.addresses("eth0").len() == 2 && host.reaches("203.0.113.9")
    });
    assert_mentions(source(), &["src 2001:db8::5 "]);
}

#[test]
fn networkds_sysctls_are_exported_and_a_route_through_the_leased_gateway_is_named() {
    let (host, _switch) = cabled();
    host.sh("ip address add 192.0.2.10/24 dev eth0 valid_lft 600 preferred_lft 600
             ip route add 10.1.0.0/16 via 192.0.2.1 proto dhcp");
    host.pretend_networkd_has(&["eth0"]);
    let network = "[Network]\nDHCP=ipv4\nIPv4ReversePathFilter=loose\nIPv4AcceptLocal=yes\n\
                   [Route]\nDestination=10.1.0.0/16\nGateway=_dhcp4\n";
    host.write("/etc/systemd/network/site.network", network);
    let expected = ["rp_filter: \"2\"", "accept_local: \"1\"", "boot: route 10.1.0.0/16"];
    assert_mentions(host.belay("export").ok(), &expected);
}

#[test]
fn a_release_warns_if_the_managers_configuration_has_gone() {
    let (host, _switch) = cabled();
    host.install_manager("systemd-networkd");
    let file = "/etc/systemd/network/a.network";
    host.write(file, "[Match]\nName=eth0\n[Network]\nAddress=192.0.2.10/24\n");
    let _networkd = host.start_manager("systemd-networkd");
    host.sh("/lib/systemd/systemd-networkd-wait-online -4 -o routable -i eth0");
    let warnings_after = |script: &str| {
        host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
        host.sh(script);
        host.belay("release -o json").json()["warnings"].take()
    };
    assert_eq!(warnings_after("true"), json!([]));
    assert_mentions(warnings_after(&format!("rm {file}")), &["eth0 at the next boot", file]);
}

#[test]
fn an_adoption_never_changes_a_leased_address_or_the_mtu() {
    let (host, switch) = cabled();
    host.install_manager("ifupdown");
    // The server goes by something that Belay does not send.
    let server = |belays: &str, more: &str| {
        switch.dnsmasq(&format!(
            "port=0\ndhcp-authoritative\ndhcp-vendorclass=set:known,site\n{more}\n\
             dhcp-range=tag:known,192.0.2.100,192.0.2.100\ndhcp-range=tag:!known,{belays},{belays}"
        ))
    };
    let mut running = server("192.0.2.200", "");
    host.sh("echo 'send vendor-class-identifier \"site\";' >>/etc/dhcp/dhclient.conf");
    host.write(MAIN, "auto eth0\niface eth0 inet dhcp\n");
    host.sh("ifup eth0");
    let (before, _daemon) = (host.state(), host.daemon());
    assert!(!host.belay("adopt --dry-run").ok().contains("remove"));
    assert_mentions(host.belay("adopt").run().exited(1), &["gives Belay 192.0.2.200/24 for eth0"]);
    host.state().assert_is(&before, "after another address was offered");

    running.stop();
    running = server("192.0.2.100", "dhcp-option-force=26,1400");
    assert_mentions(host.belay("adopt").run().exited(1), &["1400"]);
    host.state().assert_is(&before, "after another MTU was offered");

    let exported = host.belay("export").ok();
    host.sh("echo 'interface \"eth1\" { supersede routers 192.0.2.2; }' >>/etc/dhcp/dhclient.conf");
    assert_eq!(host.belay("export").ok(), exported);
    host.sh("sed -i s/eth1/eth0/ /etc/dhcp/dhclient.conf");
    assert_mentions(host.belay("adopt").run().exited(1).stderr, &["`supersede routers`"]);
    running.stop();
}

#[test]
fn the_identifier_in_dhclient_conf_is_kept_although_the_server_does_not_echo_it() {
    let (host, _switch) = cabled();
    host.write("/run/network/ifstate", "eth0=eth0\n");
    host.write(MAIN, "auto eth0\niface eth0 inet dhcp\n");
    host.write("/var/lib/dhcp/dhclient.eth0.leases", "default-duid 0:1:2:3;\n");
    for (value, expected) in [("= hardware", None), ("\"db1\"", Some("64:62:31"))] {
        let setting = format!("send dhcp-client-identifier {value}; # as the server has it\n");
        host.write("/etc/dhcp/dhclient.conf", &setting);
        let exported = host.belay("export").ok();
        assert_mentions(&exported, &["DHCPv4Config"]);
        let identifier = exported.lines().find_map(|it| it.strip_prefix("duidRaw: "));
        assert_eq!(identifier.map(|it| it.trim_matches('"')), expected);
    }
}

#[test]
fn a_dhcpv6_lease_is_adopted_under_the_same_iaid() {
    for manager in ["ifupdown", "ifupdown-dhcpcd", "systemd-networkd", "NetworkManager"] {
        let (host, switch) = cabled();
        switch.ip("address add 2001:db8::1/64 dev br0 nodad");
        let _server = switch.dnsmasq(
            "port=0\nenable-ra\ndhcp-range=2001:db8::100,2001:db8::fff\ndhcp-range=192.0.2.100,192.0.2.199",
        );
        host.install_manager(manager);
        host.write("/etc/systemd/network/a.network", "[Match]\nName=eth0\n[Network]\nDHCP=ipv6\n");
        let _running = (!manager.starts_with("ifupdown")).then(|| host.start_manager(manager));
        let succeeds = |script| host.command("sh -c").arg(script).run().code == 0;
        match manager {
            "systemd-networkd" => {
                eventually("it has saved its state", || {
                    succeeds("grep -r IAID /run/systemd/netif")
                });
            }
            "NetworkManager" => {
                eventually("it answers", || succeeds("nmcli general"));
                host.sh("nmcli connection add type ethernet ifname eth0 con-name site ipv4.method disabled
                         nmcli device set eth0 managed yes");
                eventually("it has saved its state", || {
                    succeeds("grep -r iaid /run/NetworkManager/devices")
                });
            }
            _ => {
                // dhcpcd serves both families from an IPv4 stanza.
                let family = if manager == "ifupdown" { "inet6" } else { "inet" };
                host.write(MAIN, format!("auto eth0\niface eth0 {family} dhcp\n"));
                host.sh("echo noarp >>/etc/dhcpcd.conf; ifup eth0");
            }
        }
        eventually("the manager has a lease", || {
            let exported = host.belay("export").ok();
            host.addresses("eth0").iter().any(|it| it.ends_with("/128"))
                && exported.split_once("DHCPv6Config").is_some_and(|(_, it)| it.contains("duidRaw"))
        });
        // The IAID, the address and the DUID.
        let filed = || {
            let leases = switch.dhcp_leases();
            let leases = leases.lines().filter(|line| line.contains(" 2001:db8:"));
            let leases = leases.map(|line| Vec::from_iter(line.split(' ')));
            Vec::from_iter(leases.map(|it| [it[1], it[2], it[4]].join(" ")))
        };
        let _daemon = host.daemon();
        let (lease, addresses) = (filed(), host.addresses("eth0"));
        assert_eq!(lease.len(), 1, "{manager}");
        host.belay("adopt").ok();
        assert_eq!((filed(), host.addresses("eth0")), (lease, addresses), "{manager}");
    }
}
