//! Cables between hosts, and the kernel's state as iproute2 sees it.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use serde_json::Value;

use crate::{Host, eventually};

/// Joins two hosts by a veth pair, and brings both ends up.
#[track_caller]
pub fn cable((a, a_link): (&Host, &str), (b, b_link): (&Host, &str)) {
    let (a_pid, b_pid) = (a.pid(), b.pid());
    // Only the network namespace is entered, since the two numbers are this machine's.
    let status = Command::new("nsenter")
        .args(format!("--net --target {a_pid} ip link add {a_link} type veth").split(' '))
        .args(format!("peer name {b_link} netns {b_pid}").split(' '))
        .status();
    assert!(status.unwrap().success(), "cannot cable {a_link} to {b_link}");
    for (host, link) in [(a, a_link), (b, b_link)] {
        host.note_veth();
        host.ip(&format!("link set {link} up"));
    }
}

impl Host {
    /// A host with a bridge `br0` that has `address`, such as `192.0.2.1/24`.
    pub fn switch(name: &str, address: &str) -> Self {
        let switch = Self::new(name);
        // Without an address of its own, a bridge changes it as ports are added.
        switch.ip("link add br0 address 02:00:00:00:00:fe up type bridge");
        switch.ip(&format!("address add {address} dev br0"));
        switch
    }

    /// Cables `link` to a port on a [`Host::switch`], and gives that port's name.
    #[track_caller]
    pub fn plug(&self, link: &str, switch: &Host) -> String {
        let port = format!("port{:08x}", fastrand::u32(..));
        cable((self, link), (switch, &port));
        switch.ip(&format!("link set {port} master br0"));
        port
    }

    /// Runs `ip`, which must succeed.
    #[track_caller]
    pub fn ip(&self, args: &str) -> String {
        self.command("ip").args(args).ok()
    }

    /// The list that `ip -j -d` prints.
    #[track_caller]
    pub fn ip_json(&self, args: &str) -> Vec<Value> {
        serde_json::from_value(self.command("ip -j -d").args(args).json()).unwrap()
    }

    /// One link with its addresses, as `ip -j -d address` prints it.
    #[track_caller]
    pub fn link(&self, name: &str) -> Value {
        self.ip_json(&format!("address show dev {name}")).remove(0)
    }

    /// The MAC that a link has now.
    #[track_caller]
    pub fn mac(&self, link: &str) -> String {
        text(&self.link(link)["address"]).into()
    }

    /// A link's addresses with their prefix lengths, sorted, without the link-local ones.
    #[track_caller]
    pub fn addresses(&self, link: &str) -> Vec<String> {
        let link = self.link(link);
        let all = link["addr_info"].as_array().into_iter().flatten();
        let mut addresses: Vec<_> = all
            .filter(|address| address["scope"] != "link")
            .map(|address| format!("{}/{}", text(&address["local"]), address["prefixlen"]))
            .collect();
        addresses.sort();
        addresses
    }

    /// The value of a key such as `net.ipv4.ip_forward`, with spaces for its tabs.
    #[track_caller]
    pub fn sysctl(&self, key: &str) -> String {
        let text = self.inside(|| std::fs::read_to_string(sysctl_path(key)));
        text.unwrap().trim().replace('\t', " ")
    }

    #[track_caller]
    pub fn set_sysctl(&self, key: &str, value: &str) {
        self.inside(|| std::fs::write(sysctl_path(key), value)).unwrap();
    }

    /// What `ethtool` prints with this option, such as `-k` or `-g`. Of a maximum and a present value, the latter.
    #[track_caller]
    pub fn ethtool(&self, option: &str, link: &str) -> BTreeMap<String, String> {
        let output = self.command("ethtool").args(option).arg(link).ok();
        let pairs = output.lines().filter_map(|line| line.split_once(':'));
        pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
    }

    /// Adds an nftables rule for incoming or outgoing packets. `table` is a family and a name, such
    /// as `ip block`, and `hook` is `input`, `output` or, for `netdev`, `egress device LINK`.
    #[track_caller]
    pub fn firewall(&self, table: &str, hook: &str, rule: &str) {
        let chain = format!("type filter hook {hook} priority 0; {rule};");
        self.command("nft -f -").stdin(format!("table {table} {{ chain c {{ {chain} }}; }}")).ok();
    }

    /// Sends one ping.
    pub fn reaches(&self, address: &str) -> bool {
        self.command("ping -n -c 1 -W 1").arg(address).run().code == 0
    }

    /// Waits until both ends of each member's cable collect and distribute. A ping is no proof: a new
    /// LACP bond may pass traffic at first, and then none for some seconds.
    #[track_caller]
    pub fn wait_for_lacp(&self, bond: &str) {
        const COLLECTING_AND_DISTRIBUTING: u64 = 0x30;
        let is_ready = |member: &Value| {
            ["ad_actor_oper_port_state", "ad_partner_oper_port_state"].iter().all(|end| {
                let state = member["linkinfo"]["info_slave_data"][end].as_u64().unwrap_or(0);
                state & COLLECTING_AND_DISTRIBUTING == COLLECTING_AND_DISTRIBUTING
            })
        };
        eventually(&format!("LACP has settled on {bond}"), || {
            let links = self.ip_json("-d link show");
            let members = Vec::from_iter(links.iter().filter(|link| link["master"] == bond));
            !members.is_empty() && members.into_iter().all(is_ready)
        });
    }

    /// Does what a reboot would: a new boot ID, an empty `/run` under the prefix, `eth*` links down
    /// and bare, and no other links, routes or rules. Stop the host's daemons first.
    #[track_caller]
    pub fn reboot(&self) {
        self.new_boot_id();
        let _ = std::fs::remove_dir_all(self.path("/run"));
        // Starting a process is slow in the guest, so the commands go in batches.
        let (mut resets, mut deletions) = (String::new(), String::new());
        for link in self.ip_json("link show") {
            match text(&link["ifname"]) {
                "lo" => {}
                name if name.starts_with("eth") && link["linkinfo"]["info_kind"] != "vlan" => {
                    resets += &format!("link set {name} down nomaster mtu 1500 alias ''\n");
                    resets += &format!("address flush dev {name}\n");
                }
                name => deletions += &format!("link delete {name}\n"),
            }
        }
        self.command("ip -batch -").stdin(resets).ok();
        // A link may have gone with its parent.
        self.command("ip -force -batch -").stdin(deletions).run();
        for family in ["-4", "-6"] {
            let mut batch = String::from("route flush table all type blackhole\n");
            for rule in self.ip_json(&format!("{family} rule show")) {
                if !matches!(rule["priority"].as_u64(), Some(0 | 32766 | 32767)) {
                    batch += &format!("rule delete priority {}\n", rule["priority"]);
                }
            }
            self.command("ip").arg(family).args("-batch -").stdin(batch).ok();
        }
    }

    /// Starts to record changes to links, addresses, routes and rules, whoever makes them.
    pub fn watch(&self) -> Events {
        const LINK_ADDRESS_ROUTE_RULE: u32 = 0x1 | 0x10 | 0x40 | 0x80 | 0x100 | 0x400 | 0x40000;
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let socket = self
            .inside(|| socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).unwrap());
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, LINK_ADDRESS_ROUTE_RULE)).unwrap();
        Events { host: self.clone(), socket }
    }
}

pub struct Events {
    host: Host,
    socket: OwnedFd,
}

impl Events {
    /// The events since the last call, a line each as `ip monitor` prints them. Those for IPv6
    /// link-local addresses are left out, since the kernel makes them in its own time.
    pub fn take(&self) -> Vec<String> {
        let (mut messages, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
        loop {
            match recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
                Ok(length) => messages.extend(&buffer[..length]),
                Err(Errno::EAGAIN) => break,
                Err(error) => panic!("events were lost: {error}"),
            }
        }
        let lines = self.host.command("ip -o monitor file /dev/stdin").stdin(messages).ok();
        let lines = lines.lines().filter(|line| !line.contains("fe80::"));
        lines.map(Into::into).collect()
    }
}

fn sysctl_path(key: &str) -> String {
    assert!(key.starts_with("net."), "{key} is not the host's own");
    format!("/proc/sys/{}", key.replace('.', "/"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
