//! One configuration of `eth0`, in the words of each program.

use std::fmt::Display;
use std::net::Ipv4Addr;

const GATEWAY: &str = "192.0.2.1";

#[derive(Clone, Copy)]
pub struct Work {
    pub addresses: u32,
    pub routes: u32,
}

impl Work {
    pub fn ip_batch(self) -> String {
        self.each_address(|it| format!("address add {it}/24 dev eth0"))
            + &self.each_route(|it| format!("route add {it}/32 via {GATEWAY} dev eth0"))
    }

    pub fn networkd(self) -> String {
        "[Match]\nName=eth0\n[Network]\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n".to_owned()
            + &self.each_address(|it| format!("Address={it}/24"))
            + &self.each_route(|it| format!("[Route]\nDestination={it}/32\nGateway={GATEWAY}"))
    }

    pub fn nmstate(self) -> String {
        let hop = format!("next-hop-address: {GATEWAY}, next-hop-interface: eth0");
        "interfaces:\n- name: eth0\n  state: up\n  ipv4:\n    enabled: true\n    address:\n"
            .to_owned()
            + &self.each_address(|it| format!("    - {{ip: {it}, prefix-length: 24}}"))
            + "routes:\n  config:\n"
            + &self.each_route(|it| format!("  - {{destination: {it}/32, {hop}}}"))
    }

    pub fn belay(self) -> String {
        "apiVersion: v1alpha1\nkind: LinkConfig\nname: eth0\naddresses:\n".to_owned()
            + &self.each_address(|it| format!("  - address: {it}/24"))
            + "routes:\n"
            + &self.each_route(|it| format!("  - destination: {it}/32\n    gateway: {GATEWAY}"))
    }

    fn each_address(self, line: impl Fn(Ipv4Addr) -> String) -> String {
        lines(Ipv4Addr::new(192, 0, 2, 2), self.addresses, line)
    }

    fn each_route(self, line: impl Fn(Ipv4Addr) -> String) -> String {
        lines(Ipv4Addr::new(198, 18, 0, 0), self.routes, line)
    }
}

impl Display for Work {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} addresses, {} routes", self.addresses, self.routes)
    }
}

/// For `ip -batch`: a routing daemon's table, on the same link.
pub fn foreign_routes(count: u32) -> String {
    lines(Ipv4Addr::new(10, 0, 0, 0), count, |it| format!("route add {it}/32 dev eth0 proto bgp"))
}

fn lines(first: Ipv4Addr, count: u32, line: impl Fn(Ipv4Addr) -> String) -> String {
    (0..count).map(|step| line(Ipv4Addr::from_bits(first.to_bits() + step)) + "\n").collect()
}
