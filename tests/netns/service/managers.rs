//! Belay beside the real ifupdown, ifupdown2, systemd-networkd and NetworkManager.

use belay_tests::documents::{document, link, resolver, yaml};
use belay_tests::{Host, Process, assert_mentions, eventually};
use serde_json::json;

use super::cabled;

const DHCP: &str = "port=0\ndhcp-range=192.0.2.100,192.0.2.199,12h\ndhcp-option=6,192.0.2.53";

const BRIDGE: &str = "\
auto br0
iface br0 inet static
    address 192.0.2.10
    netmask 255.255.255.0
    gateway 192.0.2.1
    bridge_ports \\
        eth0

    # Otherwise the bridge takes 30 s to forward.
    bridge_fd 0
    bridge_stp off";

/// A bridge over `eth0` from a sourced file, and a hook on `eth1`.
fn under_ifupdown(manager: &str) -> (Host, Host) {
    let (host, switch) = cabled();
    host.plug("eth1", &switch);
    host.install_manager(manager);
    let main = "# caf\u{e9}\nauto lo eth0 eth1\niface lo inet loopback\niface eth0 inet manual\n\
        iface eth1 inet static\n  address 198.51.100.10/24\n  post-up touch /run/hooked\n\
        source /etc/network/site/*\n";
    host.write("/etc/network/interfaces", main);
    host.write("/etc/network/site/bridge", BRIDGE);
    host.sh("ifup -a");
    (host, switch)
}

/// `eth0` has a lease and a static route.
fn under_networkd() -> (Host, Host, impl Sized) {
    let (host, switch) = cabled();
    let server = switch.dnsmasq(DHCP);
    host.install_manager("systemd-networkd");
    host.write("/etc/systemd/network/a.network", "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n");
    let route = "[Route]\nDestination=203.0.113.0/24\nGateway=192.0.2.1\nGatewayOnLink=yes\n";
    host.write("/etc/systemd/network/a.network.d/route.conf", route);
    let networkd = host.start_manager("systemd-networkd");
    host.sh("/lib/systemd/systemd-networkd-wait-online -4 -o routable -i eth0");
    (host, switch, (server, networkd))
}

/// NetworkManager runs and manages `eth0`, but has no profile yet.
fn with_network_manager() -> (Host, Host, [Process; 2]) {
    let (host, switch) = cabled();
    host.install_manager("NetworkManager");
    let manager = host.start_manager("NetworkManager");
    eventually("it answers", || host.command("nmcli general").run().code == 0);
    host.sh("nmcli device set eth0 managed yes");
    (host, switch, manager)
}

fn under_network_manager() -> (Host, Host, [Process; 2]) {
    let (host, switch, manager) = with_network_manager();
    host.sh("nmcli connection add type ethernet ifname eth0 con-name site connection.zone work \
               ip4 192.0.2.10/24 gw4 192.0.2.1 ipv4.dns 192.0.2.53 ipv4.routes '203.0.113.0/24 192.0.2.2 table=7'");
    eventually("it is up", || host.command("nmcli connection up site").run().code == 0);
    (host, switch, manager)
}

fn doctor(host: &Host) -> String {
    host.belay("doctor").confined().run().stdout
}

#[test]
fn doctor_names_the_stack_and_the_hooks_of_both_ifupdowns() {
    for manager in ["ifupdown", "ifupdown2"] {
        let (host, _switch) = under_ifupdown(manager);
        let expected = [
            "ifupdown holds eth0 (/etc/network/interfaces): no address, under br0",
            "holds br0 (/etc/network/site/bridge): 192.0.2.10/24, the default route via 192.0.2.1",
            "the hook `post-up touch /run/hooked` for eth1",
        ];
        assert_mentions(doctor(&host), &expected);
    }
}

#[test]
fn doctor_names_what_networkd_configures() {
    let (host, _switch, _running) = under_networkd();
    let expected = "a.network): DHCPv4, the route to 203.0.113.0/24 via 192.0.2.1";
    assert_mentions(doctor(&host), &["systemd-networkd holds eth0", expected]);
}

#[test]
fn doctor_names_what_network_manager_configures() {
    let (host, _switch, _running) = under_network_manager();
    let expected = "192.0.2.10/24, the default route via 192.0.2.1, \
                    the route to 203.0.113.0/24 via 192.0.2.2 in table 7, the name server 192.0.2.53";
    eventually("it has saved its state", || doctor(&host).contains(expected));
    assert_mentions(doctor(&host), &["the firewalld zone `work` for eth0"]);
}

/// Every file under `/etc/network`, with its mode and content.
fn files(host: &Host) -> String {
    host.sh("find /etc/network -type f -printf '%p %m ' -exec sha256sum {} ';' | sort")
}

#[track_caller]
fn refusal(host: &Host, documents: &str) -> String {
    let refused = host.apply(documents).args("--mode now").confined().run().exited(1).stderr;
    assert_mentions(&refused, &["the takeover check fails", "--skip-check takeover"]);
    refused
}

#[test]
fn a_stack_is_taken_from_both_ifupdowns_which_then_leave_it_alone_until_it_is_handed_back() {
    for manager in ["ifupdown", "ifupdown2"] {
        let (host, switch) = under_ifupdown(manager);
        let (original, before) = (files(&host), host.state());
        let mut bridge = json!({"links": ["eth0"], "addresses": [{"address": "192.0.2.10/24"}]});
        let port = link("eth0", &[], json!({"mtu": 1400}));
        assert_mentions(refusal(&host, &port), &["builds br0 on eth0", "add br0 to the documents"]);
        let without_gateway = document("BridgeConfig", "br0", bridge.clone());
        assert_mentions(
            refusal(&host, &without_gateway),
            &["the default route via 192.0.2.1 for br0"],
        );
        let hooked = link("eth1", &["198.51.100.10/24"], json!({}));
        assert_mentions(
            refusal(&host, &hooked),
            &["the hook `post-up touch /run/hooked` for eth1"],
        );
        assert_eq!(files(&host), original);

        bridge["routes"] = json!([{"gateway": "192.0.2.1"}]);
        let apply = || {
            host.apply(&document("BridgeConfig", "br0", bridge.clone()))
                .args("--mode now")
                .confined()
        };
        let undone = apply().args("--confirm-within 1s").run().exited(1).json();
        assert_mentions(
            &undone["steps"],
            &["take br0 over from ifupdown", "take eth0 over from ifupdown"],
        );
        assert_eq!(files(&host), original);
        host.state().assert_is(&before, "after the undo");

        // Under a prefix, Belay leaves this to the test.
        host.command("ifup -a")
            .args(if manager == "ifupdown" { "--ignore-errors" } else { "" })
            .ok();
        let events = host.watch();
        assert_eq!(apply().json()["bootRisks"], json!([]));
        let taken = host.state();
        host.sh("rm /run/hooked; ifdown -a --exclude lo; ifup -a; test -e /run/hooked");
        host.sh("! command -v ifreload || ifreload -a");
        host.state().assert_is(&taken, "after ifupdown's restart");
        let is_harmful =
            |it: &String| it.contains("Deleted") && it.contains("br0") && !it.contains("default");
        assert_eq!(Vec::from_iter(events.take().into_iter().filter(is_harmful)), [""; 0]);
        assert!(switch.reaches("192.0.2.10"));
        assert_eq!(apply().json()["steps"], json!([]));

        host.belay("release").confined().ok();
        assert_eq!(files(&host), original);
    }
}

#[test]
fn a_replaced_nic_inherits_the_stanzas_and_hands_them_back() {
    for is_rewritten in [false, true] {
        let (host, switch) = cabled();
        host.install_manager("ifupdown");
        let stanza = "auto eth0\niface eth0 inet static\n  address 192.0.2.10/24\n";
        host.write("/etc/network/interfaces", stanza);
        host.sh("ifup -a");
        let (original, documents) = (files(&host), link("eth0", &["192.0.2.10/24"], json!({})));
        host.apply(&documents).confined().ok();
        if is_rewritten {
            host.write("/etc/network/interfaces", "");
        }

        host.ip("link delete eth0");
        host.plug("eth0", &switch);
        host.apply(&documents).confined().ok();
        let mac = host.mac("eth0").replace(':', "");
        let claims = host.sh("cd /etc/network; echo *.belay-*");
        assert_eq!(claims.trim(), format!("{mac}.belay-claim {mac}.belay-copy"));
        assert_eq!(host.sh("ifquery --list").trim(), "lo");

        host.belay("release").confined().ok();
        assert_eq!(host.sh("cat /etc/network/interfaces").trim(), stanza.trim());
        assert!(is_rewritten || files(&host) == original);
    }
}

#[test]
fn a_boot_file_that_nothing_reads_is_a_warning() {
    let (ifupdown, network_manager) = (under_ifupdown("ifupdown"), under_network_manager());
    for (host, manager) in [(&ifupdown.0, "ifupdown"), (&network_manager.0, "NetworkManager")] {
        let declaration = "network: {storage: {interface: eth0, mtu: 1400, persist: auto}}";
        let plan = host.belay("plan - -o json").stdin(declaration).confined().json();
        assert_mentions(&plan["warnings"], &[&format!("this host uses {manager}")]);
    }
}

#[test]
fn a_port_is_not_taken_from_under_a_bridge_of_networkd_or_network_manager() {
    let (host, _switch) = cabled();
    host.install_manager("systemd-networkd");
    for (file, content) in [
        ("br0.netdev", "[NetDev]\nName=br0\nKind=bridge\n"),
        ("br0.network", "[Match]\nName=br0\n[Network]\nAddress=192.0.2.10/24\n"),
        ("eth0.network", "[Match]\nName=eth0\n[Network]\nBridge=br0\n"),
    ] {
        host.write(&format!("/etc/systemd/network/{file}"), content);
    }
    let _networkd = host.start_manager("systemd-networkd");

    let (other, _its_switch, _running) = with_network_manager();
    other.sh("nmcli connection add type bridge ifname br0 con-name br0 stp no ip4 192.0.2.10/24
              nmcli connection add type ethernet ifname eth0 con-name port master br0");
    eventually("it is up", || other.command("nmcli connection up port").run().code == 0);

    for host in [&host, &other] {
        eventually("the stack is built", || doctor(host).contains("under br0"));
        let refused = refusal(host, &link("eth0", &[], json!({"mtu": 1400})));
        assert_mentions(refused, &["builds br0 on eth0", "add br0 to the documents"]);
        // What a manager gives its bridges and ports by default must not stand in the way.
        let omitted = host.belay("export -o json").confined().json()["omitted"].to_string();
        assert!(!omitted.contains("option"), "{omitted}");
    }
}

#[test]
fn a_link_on_which_networkd_ignores_routers_still_does_after_a_boot() {
    let (host, _switch) = cabled();
    host.install_manager("systemd-networkd");
    let network = "[Match]\nName=eth0\n[Network]\nAddress=192.0.2.10/24\nIPv6AcceptRA=no\n";
    host.write("/etc/systemd/network/a.network", network);
    let [mut networkd, _bus] = host.start_manager("systemd-networkd");
    host.sh("/lib/systemd/systemd-networkd-wait-online -4 -o routable -i eth0");
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).confined().ok();
    networkd.kill();
    host.reboot();
    host.set_sysctl("net.ipv6.conf.eth0.accept_ra", "1");
    let _daemon = host.start_daemon(host.belay("run").confined());
    eventually("it ignores them", || host.sysctl("net.ipv6.conf.eth0.accept_ra") == "0");
}

#[test]
fn a_slaac_address_that_network_manager_made_from_a_secret_is_a_warning() {
    let (host, switch, _running) = with_network_manager();
    switch.ip("address add 2001:db8::1/64 dev br0 nodad");
    let _router = switch.dnsmasq("port=0\ndhcp-range=2001:db8::,ra-only,1h");
    host.sh("ip link set eth0 address 02:00:00:00:00:10
             nmcli connection add type ethernet ifname eth0 con-name site ipv4.method disabled \
               ipv6.addr-gen-mode stable-privacy");
    eventually("it is up", || host.command("nmcli connection up site").run().code == 0);
    eventually("it has saved its state", || doctor(&host).contains("holds eth0"));
    let own = host.addresses("eth0").into_iter().find(|it| !it.contains("ff:fe")).unwrap();
    let plan = host.belay("plan - -o json").stdin(link("eth0", &[], json!({}))).confined().json();
    let exported = host.belay("export -o json").confined().json();
    for said in [&plan["warnings"], &exported["omitted"]] {
        assert_mentions(said, &[&own, "makes 2001:db8::ff:fe00:10 in its place"]);
    }
}

#[test]
fn what_networkd_would_lose_is_named_and_its_router_advertisements_are_kept() {
    let (host, _switch, _running) = under_networkd();
    let lost = [
        "a DHCPv4 lease",
        "the route to 203.0.113.0/24",
        "the default route",
        "name server 192.0.2.53",
    ];
    assert_mentions(refusal(&host, &link("eth0", &[], json!({}))), &lost);
    let routes = json!([{"gateway": "192.0.2.1"}, {"destination": "203.0.113.0/24", "gateway": "192.0.2.1"}]);
    let leased =
        link("eth0", &[], json!({"routes": [routes[1]]})) + &yaml("DHCPv4Config", "eth0", "");
    assert!(!host.belay("plan -").stdin(leased).ok().contains("takeover check"));

    assert_eq!(host.sysctl("net.ipv6.conf.eth0.accept_ra"), "0");
    let documents =
        link("eth0", &["192.0.2.10/24"], json!({"routes": routes})) + &resolver("192.0.2.53");
    host.apply(&documents).confined().ok();
    host.sh("networkctl reload");
    eventually("networkd has let go", || !doctor(&host).contains("holds eth0"));
    // As after a boot.
    host.set_sysctl("net.ipv6.conf.eth0.accept_ra", "1");
    host.apply(&documents).confined().ok();
    assert_eq!(host.sysctl("net.ipv6.conf.eth0.accept_ra"), "2");
}

#[test]
fn what_network_manager_would_lose_is_named_and_is_a_warning_once_the_check_is_skipped() {
    let (host, _switch, _running) = under_network_manager();
    eventually("it has saved its state", || doctor(&host).contains("zone"));
    let documents = link("eth0", &["192.0.2.11/24"], json!({"routes": [{"gateway": "192.0.2.1"}]}));
    let lost = ["sets up the route to 203.0.113.0/24", "name server 192.0.2.53", "zone `work`"];
    assert_mentions(refusal(&host, &documents), &lost);
    let report = host.apply(&documents).args("--skip-check takeover").confined().json();
    assert_mentions(&report["warnings"], &lost);
}

/// ifupdown2 gives its gateway route the protocol `kernel`, as if nobody had added it.
#[test]
fn the_gateway_of_both_ifupdowns_survives_an_undo_and_is_adopted() {
    for manager in ["ifupdown", "ifupdown2"] {
        let (host, _switch) = cabled();
        host.install_manager(manager);
        let stanzas = format!("iface eth0 inet manual\n{BRIDGE}\n");
        host.write("/etc/network/interfaces", &stanzas);
        host.sh("ifup -a");
        let default_routes = || host.sh("ip -4 route show default");
        let before = default_routes();
        assert_mentions(&before, &["via 192.0.2.1"]);

        let down = document("BridgeConfig", "br0", json!({"links": ["eth0"], "up": false}));
        let options = "--mode now --skip-check takeover --confirm-within 1s";
        assert_eq!(
            host.apply(&down).args(options).run().exited(1).json()["outcome"]["verdict"],
            "rolled-back"
        );
        assert_eq!(default_routes(), before);

        host.belay("adopt").confined().ok();
        assert_eq!(default_routes(), before);
        assert_eq!(host.status()["bootRisks"], json!([]));
        host.reboot();
        let _daemon = host.daemon();
        eventually("the boot brings the gateway", || default_routes().contains("via 192.0.2.1"));
    }
}
