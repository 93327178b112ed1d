//! The ways by which this host is being managed right now.

use std::net::IpAddr;

use nix::libc;

use super::routes::{self, Header};
use super::wire::{self, Attributes, Request};
use super::{Kernel, KernelError, ssh};
use crate::network::LinkId;

/// How packets leave for the controller or for an SSH client.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ManagementPath {
    pub peer: IpAddr,
    pub local: Option<IpAddr>,
    pub link: LinkId,
    pub gateway: Option<IpAddr>,
}

impl Kernel {
    /// A peer that is unreachable, or is this host itself, is left out.
    pub fn management_paths(
        &mut self,
        controller: &[IpAddr],
    ) -> Result<Vec<ManagementPath>, KernelError> {
        let mut paths = Vec::new();
        for peer in controller {
            paths.extend(self.path_to(peer.to_canonical(), None, None)?);
        }
        for session in ssh::sessions() {
            paths.extend(self.path_to(session.peer, Some(session.local), session.bound_to)?);
        }
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    fn path_to(
        &mut self,
        peer: IpAddr,
        local: Option<IpAddr>,
        bound_to: Option<u32>,
    ) -> Result<Option<ManagementPath>, KernelError> {
        let bits = if peer.is_ipv4() { 32 } else { 128 };
        let header = Header {
            family: wire::family_of(peer),
            destination_length: bits,
            source_length: local.map_or(0, |_| bits),
            ..Header::default()
        };
        let request = header
            .request(libc::RTM_GETROUTE, 0)
            .ip(libc::RTA_DST, peer)
            .optional(libc::RTA_SRC, local, Request::ip)
            .optional(libc::RTA_OIF, bound_to, Request::u32);
        let reply = match self.netlink.get(&request) {
            Err(KernelError::Refused { .. }) => return Ok(None),
            reply => reply?,
        };
        let route = Attributes::after(&reply, routes::HEADER)?;
        let leaves = Header::decode(&reply)?.kind == libc::RTN_UNICAST && !peer.is_loopback();
        let link = route.u32(libc::RTA_OIF)?.and_then(|index| self.indexes.id(index));
        let (local, gateway) = (local.or(route.ip(libc::RTA_PREFSRC)?), routes::gateway(route)?);
        Ok(link.filter(|_| leaves).map(|link| ManagementPath { peer, local, link, gateway }))
    }
}
