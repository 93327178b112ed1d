//! Servers in use, each adopted, rebooted, changed, released and rebooted again. See `scripts/test adoption`.
//!
//! What each has on its disk is in `hosts/`.

use std::collections::BTreeSet;
use std::fmt::Debug;

use belay_tests::documents::document;
use belay_tests::{Cmd, Controller, State, eventually, wait_for};
use serde_json::json;

use crate::server::{Manager, Server};
use crate::site::{Ping, Site};

const NETWORK_SERVICES: &str = "port=0
dhcp-range=192.0.2.100,192.0.2.199,12h
dhcp-range=198.51.100.100,198.51.100.199,12h
dhcp-option=option:dns-server,203.0.113.53";

/// A namespace stands in for a guest, whose port comes after the host's network, as it does on Proxmox.
const START_GUEST: &str = "ip netns add guest
ip link add veth100i0 address fe:00:00:00:01:00 up master vmbr0 type veth peer eth0 netns guest
bridge vlan del dev veth100i0 vid 1; bridge vlan add dev veth100i0 vid 100 pvid untagged
ip -n guest link set eth0 address 02:00:00:00:01:00 up; ip -n guest address add 198.51.100.50/24 dev eth0
ip -n guest route add default via 198.51.100.1";

/// Of the files that managers read, and that Belay adds to or edits.
const CHECKSUMS: &str = "find /etc -type f -regex '/etc/\\(network\\|netplan\\|NetworkManager\\|systemd/network\\)/.*' \
    -exec md5sum {} + | sort";

/// Units that only make an emulated boot slower.
const NEEDLESS: &str = "modprobe@.service systemd-logind.service getty-static.service dev-hugepages.mount dev-mqueue.mount
    sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-journal-flush.service systemd-random-seed.service";

struct Scenario {
    manager: Manager,
    /// The folder in `hosts/`.
    files: &'static str,
    /// The link with the addresses, and its gateway.
    uplink: (&'static str, &'static str),
    by_controller: bool,
    /// Makes the manager apply its configuration again.
    reapply: &'static str,
    /// Succeeds once the manager has the links.
    has_links: &'static str,
    /// What Belay's DHCP client adds that the manager's does not: the start of a line, and the attribute that ends it.
    addition: Option<(&'static str, &'static str)>,
}

#[test]
#[ignore = "takes minutes; `scripts/test adoption` runs it"]
fn ifupdown2_as_on_proxmox() {
    run(&Scenario {
        manager: Manager::Ifupdown2,
        files: "proxmox",
        uplink: ("vmbr0.100", "198.51.100.1"),
        by_controller: false,
        reapply: "ifreload -a; systemctl restart networking",
        has_links: "grep -qa 198.51.100.10 /var/tmp/network/ifstatenew",
        addition: None,
    });
}

#[test]
#[ignore = "takes minutes; `scripts/test adoption` runs it"]
fn netplan_with_cloud_init_on_debian_13() {
    run(&Scenario {
        manager: Manager::Netplan,
        files: "cloud",
        uplink: ("bond0.100", "198.51.100.1"),
        by_controller: true,
        reapply: "netplan apply",
        has_links: "networkctl list bond0.100 | grep -q configured",
        addition: None,
    });
}

#[test]
#[ignore = "takes minutes; `scripts/test adoption` runs it"]
fn network_manager_with_dhcp() {
    run(&Scenario {
        manager: Manager::NetworkManager,
        files: "network-manager",
        uplink: ("bond0.100", "198.51.100.1"),
        by_controller: false,
        reapply: "systemctl restart NetworkManager; nm-online --wait-for-startup --timeout 170",
        has_links: "[ $(nmcli -g STATE device | grep -cx connected) = 4 ]",
        addition: Some(("address bond0.100 ", " metric ")),
    });
}

#[test]
#[ignore = "takes minutes; `scripts/test adoption` runs it"]
fn ifupdown_with_dhclient_as_installed() {
    run(&Scenario {
        manager: Manager::Ifupdown,
        files: "installer",
        uplink: ("enp0s2", "192.0.2.1"),
        by_controller: true,
        reapply: "systemctl restart networking",
        has_links: "ifquery --state enp0s2 && kill -0 $(cat /run/dhclient.enp0s2.pid)",
        addition: Some(("route default ", " src ")),
    });
}

fn run(scenario: &Scenario) {
    let site = Site::new();
    let mut services = NETWORK_SERVICES.to_owned();
    if scenario.manager == Manager::Netplan {
        site.host.ip("address add 2001:db8:100::1/64 dev vlan100 nodad");
        site.host.ip("address add 2001:db8::1/128 dev lo");
        site.host.set_sysctl("net.ipv6.conf.all.forwarding", "1");
        services += "\ndhcp-range=2001:db8:100::,ra-only,64,12h";
    }
    let (_services, heard) = (site.host.dnsmasq(&services), site.listen());
    let mut server = Server::switched_off(&site, scenario.manager);
    server.add_files("all");
    server.add_files(scenario.files);
    server.has_second_nic = scenario.manager != Manager::Ifupdown;
    // An emulated boot on a busy machine can outlast the usual wait for NICs.
    server.kernel_arguments = "systemd.wants=remote-storage.service belay.nic-wait=10m".into();
    server
        .kernel_arguments
        .extend(NEEDLESS.split_whitespace().map(|it| format!(" systemd.mask={it}")));
    let controller = scenario.by_controller.then(|| site.controller());
    let (addresses, faults) = Default::default();
    let mut story = Story { scenario, server, controller, site, addresses, faults };

    story.server.boot();
    story.start_guest();
    story.find_addresses();
    let (original, files) = (story.network(), story.server.sh(CHECKSUMS));
    let client = story.dhcp_client();
    story.adopt();
    let adopted = story.network();
    story.say("applying the manager's configuration again");
    story.server.sh(scenario.reapply);
    story.expect_network(&adopted, "after the manager's restart");

    heard.try_iter().for_each(drop);
    story.reboot();
    story.expect_network(&original, "after the first reboot");
    let status = story.server.status();
    story.expect("drift and boot risks", [&status["drift"], &status["bootRisks"]], [&json!([]); 2]);
    story.expect("the DHCP client", story.dhcp_client(), client);
    let mut due = vec!["unmounted", "cloud-init", "mounting"];
    due.retain(|it| *it != "cloud-init" || scenario.manager == Manager::Netplan);
    story.expect(
        "what had the network across the reboot",
        heard.try_iter().collect::<Vec<_>>(),
        due,
    );

    story.change();
    story.release();
    let handed_back = story.server.sh(CHECKSUMS);
    story.expect("the manager's files", handed_back, files);
    story.reboot();
    story.expect_network(&original, "after the release and a reboot");
    story.server.sh(scenario.has_links);
    assert!(story.faults.is_empty(), "{}", story.faults.join("\n"));
}

struct Story<'a> {
    scenario: &'a Scenario,
    server: Server,
    controller: Option<Controller>,
    site: Site,
    /// The server's, and its guest's.
    addresses: Vec<String>,
    /// Boots are slow, so a test goes on where it can, and fails at its end.
    faults: Vec<String>,
}

impl Story<'_> {
    fn find_addresses(&mut self) {
        let families = if self.scenario.manager == Manager::Netplan { 2 } else { 1 };
        let show = format!("ip -o address show {} scope global", self.scenario.uplink.0);
        let addresses = wait_for("the server has its addresses", || {
            let lines = self.server.sh(&show);
            let found =
                lines.lines().filter_map(|it| it.split_whitespace().nth(3)?.split_once('/'));
            Some(Vec::from_iter(found.map(|(ip, _)| ip.to_owned())))
                .filter(|it| it.len() == families)
        });
        self.addresses = addresses;
        self.addresses.extend(self.has_guest().then(|| "198.51.100.50".into()));
        self.wait_for_answers();
    }

    fn adopt(&mut self) {
        self.say("adopting");
        self.server.install("belay");
        let id = self.controller.as_ref().map(|controller| self.server.join(controller));
        let start = |address: &String| Ping::start(self.ping(address).args("-i 0.01"));
        let pings = Vec::from_iter(self.addresses.iter().map(start));
        let report = match self.controller.as_ref().zip(id) {
            Some((controller, id)) => {
                controller.ctl(&format!("machine approve {id} --name db1 --adopt")).ok()
            }
            None => self.server.sh("belay adopt 2>&1"),
        };
        report.lines().filter(|it| it.contains("warning")).for_each(|it| self.say(it));
        // What stands in for advertised routes has to be replaced before it expires.
        eventually("the kernel has heard any router", || {
            let routes = self.server.sh("ip -6 route show default");
            routes.is_empty() || routes.contains("metric 1024")
        });
        for (ping, address) in pings.into_iter().zip(self.addresses.clone()) {
            let count = ping.finish();
            self.say(&format!("{} of {} pings to {address} were lost", count.lost, count.sent));
            self.expect(&format!("lost pings to {address}"), count.lost, 0);
        }
        let marked = self.server.sh("ip -o -4 address | grep noprefixroute || true");
        self.expect("addresses without their subnet's route", marked, "");
    }

    fn change(&mut self) {
        self.say("changing");
        let (link, gateway) = self.scenario.uplink;
        let hop = json!({"link": link, "gateway": gateway});
        let route = json!({"destination": "10.30.0.0/16", "nexthops": [hop]});
        let route = document("RouteConfig", "backups", route);
        match &self.controller {
            Some(controller) => {
                let file = self.site.host.file("route.yaml", route);
                controller.ctl("machine apply db1").arg(file).ok()
            }
            None => self.server.sh(&format!("{{ belay export; echo '{route}'; }} | belay apply -")),
        };
        self.server.sh(&format!("ip route show 10.30.0.0/16 | grep -F 'via {gateway} '"));
        self.wait_for_answers();
    }

    fn release(&mut self) {
        self.say("releasing");
        let report = self.server.sh("belay release 2>&1");
        self.expect(
            "warnings from the release",
            Vec::from_iter(report.lines().filter(|it| it.contains("warning"))),
            [""; 0],
        );
        let has_links = format!("if {}; then echo yes; fi", self.scenario.has_links);
        eventually("the manager has the links", || self.server.sh(&has_links).ends_with("yes"));
        self.wait_for_answers();
    }

    fn reboot(&mut self) {
        self.say("rebooting");
        self.server.reboot();
        self.start_guest();
        self.wait_for_answers();
    }

    fn has_guest(&self) -> bool {
        self.scenario.manager == Manager::Ifupdown2
    }

    fn start_guest(&mut self) {
        if self.has_guest() {
            self.server.sh(START_GUEST);
        }
    }

    /// From beyond the gateway, so that an answer needs the default route.
    fn ping(&self, address: &str) -> Cmd {
        let source = if address.contains(':') { "2001:db8::1" } else { "203.0.113.1" };
        self.site.host.command(&format!("ping -I {source} {address}"))
    }

    #[track_caller]
    fn wait_for_answers(&self) {
        for address in &self.addresses {
            let answers = || self.ping(address).args("-n -c 1 -W 1").run().code == 0;
            eventually(&format!("{address} answers"), answers);
        }
    }

    /// What `ip` and `bridge` show, and the name servers, without the marks of whoever set them up.
    fn network(&mut self) -> State {
        let State(lines) = State::seen_through(|command| self.server.sh(command)).unmarked();
        let dns = self.server.sh(
            "cat /run/systemd/resolve/resolv.conf /etc/resolv.conf 2>/dev/null | grep '^nameserver\\|^search [^.]' | sort -u",
        );
        let lines = lines.iter().map(String::as_str).chain(dns.lines());
        // Stand-ins for advertised routes expire, and only STP reads the delay.
        let lasting =
            lines.filter(|it| !it.contains("metric 65536") && !it.contains("forward_delay"));
        let plain = |line: &str| {
            let addition = self.scenario.addition.filter(|(start, _)| line.starts_with(start));
            let cut = addition.and_then(|(_, attribute)| line.split_once(attribute));
            cut.map_or(line, |(rest, _)| rest).replace(" onlink", "")
        };
        State(lasting.map(plain).collect())
    }

    /// The MAC, address, hostname and identifier of each lease that the site has given.
    fn dhcp_client(&self) -> Vec<String> {
        let leases = self.site.host.dhcp_leases();
        let leases = leases.lines().filter_map(|line| line.split_once(' '));
        leases.map(|(_expiry, rest)| rest.into()).collect()
    }

    fn expect_network(&mut self, expected: &State, when: &str) {
        let [seen, wanted] = [self.network().0, expected.0.clone()].map(BTreeSet::from_iter);
        self.expect(&format!("the network {when}"), &seen - &wanted, &wanted - &seen);
    }

    fn expect<T: PartialEq<U> + Debug, U: Debug>(&mut self, what: &str, seen: T, expected: U) {
        if seen != expected {
            let fault = format!("{what}: {seen:#?} instead of {expected:#?}");
            self.say(&fault);
            self.faults.push(fault);
        }
    }

    fn say(&self, text: &str) {
        println!("{}: {text}", self.scenario.files);
    }
}
