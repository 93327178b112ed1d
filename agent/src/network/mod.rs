//! The vocabulary that the planner, the journal and the kernel layer share.
//!
//! Whatever derives `Serialize` here is part of the stored format.

mod link;
mod objects;
mod step;

pub use link::{BondState, Device, Link, LinkId, MemberState};
pub use objects::{Address, AddressKey, Route, RouteKey, RouteKind, protocol};
pub use step::{LinkChange, Step};

/// Below this, a link has no IPv6.
pub const IPV6_MIN_MTU: u32 = 1280;
