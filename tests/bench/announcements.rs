//! Waits for the kernel to announce new IPv4 addresses and routes, whoever adds them.

use std::os::fd::{AsRawFd, OwnedFd};

use belay_tests::Host;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, setsockopt,
    socket, sockopt,
};
use nix::sys::time::TimeVal;

const ROUTE_PROTOCOL_AT: usize = 21;

pub struct Announcements(OwnedFd);

impl Announcements {
    pub fn of(host: &Host) -> Self {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        let socket =
            host.inside(|| socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol));
        let socket = socket.unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &(512 << 20)).unwrap();
        setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::new(20, 0)).unwrap();
        let groups = (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV4_ROUTE).cast_unsigned();
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups)).unwrap();
        Self(socket)
    }

    pub fn wait_for_address(&self) {
        self.wait(|kind, _| kind == libc::RTM_NEWADDR);
    }

    /// The routes that the kernel makes for an address do not count.
    pub fn wait_for_routes(&self, count: u32) {
        for _ in 0..count {
            self.wait(|kind, event| {
                kind == libc::RTM_NEWROUTE && event[ROUTE_PROTOCOL_AT] != libc::RTPROT_KERNEL
            });
        }
    }

    fn wait(&self, wanted: impl Fn(u16, &[u8]) -> bool) {
        let mut event = [0; 32];
        loop {
            if let Err(error) = recv(self.0.as_raw_fd(), &mut event, MsgFlags::empty()) {
                panic!("the kernel did not announce what was waited for: {error}");
            }
            if wanted(u16::from_ne_bytes([event[4], event[5]]), &event) {
                return;
            }
        }
    }
}
