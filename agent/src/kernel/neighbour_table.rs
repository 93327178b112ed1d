//! The kernel's own record of its neighbours.

use std::net::IpAddr;

use netlink_packet_route::neighbour::{NeighbourHeader, NeighbourMessage, NeighbourState};
use nix::libc;

use super::message::{Request, attributes_after};
use super::{Kernel, KernelError};
use crate::model::Adjacency;

/// An address that this host has asked for or heard from.
pub struct KnownNeighbour {
    pub hop: Adjacency,
    /// It did answer, and the kernel has not found it silent since.
    pub has_answered: bool,
}

impl Kernel {
    pub fn known_neighbours(&mut self) -> Result<Vec<KnownNeighbour>, KernelError> {
        use NeighbourState::{Delay, Probe, Reachable, Stale};
        let request = Request::new(libc::RTM_GETNEIGH, 0, &NeighbourMessage::default());
        self.netlink.dump(&request, |message, all| {
            let header = NeighbourHeader::parse(message)?;
            let has_answered = matches!(header.state, Reachable | Stale | Delay | Probe);
            for attribute in attributes_after(&header, message) {
                let attribute = attribute?;
                let bytes = attribute.value();
                let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                if attribute.kind() == libc::NDA_DST
                    && let Ok(address) = ipv4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
                    && let Some(link) = self.indexes.id(header.ifindex)
                {
                    all.push(KnownNeighbour { hop: Adjacency { link, address }, has_answered });
                }
            }
            Ok(())
        })
    }
}
