//! Any datagram decodes or is refused, and what decodes can be asked for again, as an undo would.

use nix::libc;

use super::identity::Indexes;
use super::wire::{Message, Request};
use super::{addresses, links, routes, rules};
use crate::network::LinkId;

pub fn check(mut datagram: &[u8]) {
    let mut indexes = Indexes::default();
    for (index, name) in (1..).zip(["lo", "a", "b", "c"]) {
        indexes.insert(LinkId::named(name), index, name);
    }
    while let Ok(message) = Message::take(&mut datagram) {
        match message.kind {
            libc::RTM_NEWLINK => links::fuzz::check(message.payload, &indexes),
            libc::RTM_NEWADDR => addresses::fuzz::check(message.payload, &indexes),
            libc::RTM_NEWROUTE => routes::fuzz::check(message.payload, &indexes),
            libc::RTM_NEWRULE => rules::fuzz::check(message.payload),
            _ => drop(message.verdict()),
        }
    }
}

/// The payload that the kernel would get.
pub(super) fn sent(request: &Request) -> Vec<u8> {
    let mut datagram = Vec::new();
    request.append_to(&mut datagram, 0, 1);
    Message::take(&mut &datagram[..]).map(|message| message.payload.to_vec()).unwrap_or_default()
}
