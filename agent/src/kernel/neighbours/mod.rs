//! Asks the neighbours whether an address is taken, and tells them once it is ours.

pub mod next_hops;
mod packets;
mod proxies;
pub mod syn;

use std::cell::LazyCell;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use belay_documents::Mac;
use ipnet::IpNet;
use nix::errno::Errno;
use nix::libc::{self, BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{LinkAddr, MsgFlags, recvfrom, sendto};
use socket2::{Domain, SockFilter, Socket, Type};

use self::packets::Packet;
use crate::model::Link;
use crate::sys::ioctl;
use crate::sys::packet::bpf;

const ROUNDS: u32 = 3;
const ROUND: Duration = Duration::from_millis(60);
/// So that a flood cannot prolong a probe.
const MOST_PACKETS_PER_ROUND: usize = 10_000;
/// Room for the packets about some thousands of addresses, if the system allows it.
const QUEUE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub address: IpAddr,
    pub holder: Mac,
}

#[derive(Clone, Copy)]
struct Target {
    index: u32,
    own: Mac,
    /// Our address to ask from, if the neighbour may learn it.
    source: Option<IpAddr>,
    address: IpAddr,
}

/// The addresses that another host holds. Without a conflict or a proxy, it takes under 200 ms however many there are.
pub fn probe(addresses: &[(&Link, IpNet)]) -> io::Result<Vec<Conflict>> {
    let subnets = Vec::from_iter(addresses.iter().map(|&(_, subnet)| subnet));
    proxies::ask_past(&targets(&without_prefixes(addresses)), &subnets)
}

/// As `probe`, on the link with this index and MAC. With `proxies_count`, any answer is a conflict.
pub fn holder(
    index: u32,
    own: Mac,
    address: IpNet,
    proxies_count: bool,
) -> io::Result<Option<Conflict>> {
    let target = Target { index, own, source: None, address: address.addr() };
    if proxies_count {
        return Ok(ask(vec![target], |_| true)?.pop().map(|(_, conflict)| conflict));
    }
    Ok(proxies::ask_past(&[target], &[address])?.pop())
}

/// Probes the targets, and gives the first answer for each whose sender `counts`, with the index of its link.
fn ask(
    mut unanswered: Vec<Target>,
    counts: impl Fn(Mac) -> bool,
) -> io::Result<Vec<(u32, Conflict)>> {
    if unanswered.is_empty() {
        return Ok(Vec::new());
    }
    with_socket(libc::ETH_P_ALL as u16, |socket| {
        socket.attach_filter(&claims_only())?;
        let own_macs = LazyCell::new(own_macs);
        let mut conflicts = Vec::new();
        for _ in 0..ROUNDS {
            if send(socket, &unanswered, |it| packets::probe(it.own, it.source, it.address))? == 0 {
                break;
            }
            let deadline = Instant::now() + ROUND;
            for _ in 0..MOST_PACKETS_PER_ROUND {
                if unanswered.is_empty() || !wait_for_packet(socket, deadline)? {
                    break;
                }
                let Some((index, claim)) = receive(socket)? else { continue };
                let answers =
                    |target: &Target| target.index == index && target.address == claim.address;
                if unanswered.iter().any(answers)
                    && counts(claim.holder)
                    && !own_macs.contains(&claim.holder)
                {
                    unanswered.retain(|target| !answers(target));
                    conflicts.push((index, claim));
                }
            }
        }
        Ok(conflicts)
    })
}

/// Updates the caches of neighbours that knew these addresses at another MAC.
pub fn announce(addresses: &[(&Link, IpNet)]) -> io::Result<()> {
    let targets = targets(&without_prefixes(addresses));
    if targets.is_empty() {
        return Ok(());
    }
    with_socket(0, |socket| {
        send(socket, &targets, |it| packets::announcement(it.own, it.address)).map(drop)
    })
}

fn without_prefixes<'a>(addresses: &[(&'a Link, IpNet)]) -> Vec<(&'a Link, IpAddr)> {
    addresses.iter().map(|&(link, subnet)| (link, subnet.addr())).collect()
}

fn targets(addresses: &[(&Link, IpAddr)]) -> Vec<Target> {
    let resolves = |link: &Link| {
        link.facts.link_type == libc::ARPHRD_ETHER
            && link.facts.flags & libc::IFF_NOARP.cast_unsigned() == 0
    };
    let target = |&(link, address): &(&Link, IpAddr)| {
        resolves(link).then_some(Target {
            index: link.facts.index,
            own: link.mac()?,
            source: None,
            address,
        })
    };
    addresses.iter().filter_map(target).collect()
}

/// Closing a packet socket waits out an RCU grace period, 10 ms or more, so another thread does it.
fn with_socket<T>(receives: u16, work: impl FnOnce(&Socket) -> io::Result<T>) -> io::Result<T> {
    let protocol = i32::from(receives.to_be()).into();
    let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol))?;
    socket.set_send_buffer_size(QUEUE_BYTES)?;
    socket.set_recv_buffer_size(QUEUE_BYTES)?;
    let result = work(&socket);
    // Should the thread not start, the socket is closed here.
    let _ = std::thread::Builder::new().name("close-socket".into()).spawn(move || drop(socket));
    result
}

/// How many packets went to a link that is there and up. What a congested one refuses counts as lost
/// on the way, so that the next round asks again.
fn send(socket: &Socket, targets: &[Target], build: fn(&Target) -> Packet) -> io::Result<usize> {
    let mut sent = 0;
    for target in targets {
        let packet = build(target);
        let to = ioctl::packet_address(target.index, packet.ethertype, packet.to)?;
        match sendto(socket.as_raw_fd(), &packet.bytes, &to, MsgFlags::empty()) {
            Ok(_) | Err(Errno::ENOBUFS | Errno::EAGAIN) => sent += 1,
            Err(Errno::ENETDOWN | Errno::ENXIO) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(sent)
}

/// False if none has come by the deadline. One that is queued counts however late this thread runs.
fn wait_for_packet(socket: &Socket, deadline: Instant) -> io::Result<bool> {
    let left = deadline.saturating_duration_since(Instant::now());
    let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::ZERO);
    match poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], timeout) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::EINTR) => Ok(true),
        Err(errno) => Err(errno.into()),
    }
}

/// The next packet's claim, if it makes one, with the index of the link that it came in on.
fn receive(socket: &Socket) -> io::Result<Option<(u32, Conflict)>> {
    let mut packet = [0; 128];
    let (length, from) = match recvfrom::<LinkAddr>(socket.as_raw_fd(), &mut packet) {
        Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
        received => received?,
    };
    Ok(from.filter(|from| from.pkttype() != libc::PACKET_OUTGOING).and_then(|from| {
        let ethertype = u16::from_be(from.protocol());
        let (address, holder) =
            packets::claim(ethertype, Mac(from.addr()?), packet.get(..length)?)?;
        Some((from.ifindex() as u32, Conflict { address, holder }))
    }))
}

/// Linux answers for any of its addresses on any of its links, so a second NIC on the same switch may answer us.
fn own_macs() -> Vec<Mac> {
    let entries = nix::ifaddrs::getifaddrs().into_iter().flatten();
    entries.filter_map(|entry| entry.address?.as_link_addr()?.addr().map(Mac)).collect()
}

/// Lets through ARP and neighbour advertisements. A tagged frame comes by again on its VLAN, without the tag.
fn claims_only() -> [SockFilter; 11] {
    let load = |what: i32| bpf(BPF_LD | BPF_ABS, 0, 0, (libc::SKF_AD_OFF + what).cast_unsigned());
    let is = |value, yes, no| bpf(BPF_JMP | BPF_JEQ, yes, no, value);
    [
        load(libc::SKF_AD_VLAN_TAG_PRESENT),
        is(0, 2, 0),
        load(libc::SKF_AD_VLAN_TAG),
        bpf(BPF_JMP | BPF_JSET, 5, 0, 0xfff),
        load(libc::SKF_AD_PROTOCOL),
        is(packets::ARP.into(), 4, 0),
        is(packets::IPV6.into(), 0, 2),
        bpf(BPF_LD | BPF_B | BPF_ABS, 0, 0, packets::IPV6_HEADER as u32),
        is(packets::NEIGHBOUR_ADVERTISEMENT.into(), 1, 0),
        bpf(BPF_RET, 0, 0, 0),
        bpf(BPF_RET, 0, 0, u32::MAX),
    ]
}
