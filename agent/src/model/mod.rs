//! The types that the rest of the agent shares: links, routes, settings, leases, desired and owned state.
//!
//! Whatever derives `Serialize` here is part of the stored format.

mod bridge;
mod desired;
mod few;
mod focus;
mod health;
pub mod identifiers;
mod lease;
mod leases;
mod link;
mod management;
mod manager;
mod names;
mod neighbour;
mod nexthop;
pub mod nic;
mod objects;
mod owned;
pub mod pairs;
mod preview;
mod property;
mod revision;
mod route_order;
mod setting;
mod snapshot;
mod static_routes;
mod step;
pub mod sysctl;

pub use belay_common::check::Check;
pub use belay_documents::Edition;
pub use bridge::{BridgeOption, BridgeOptions, BridgeVlans, Bridging};
pub use desired::Desired;
pub use few::{first_few, summarise};
pub use focus::Focus;
pub use health::{Adjacency, Baseline, Gateway, LinkHealth, Lookup, Reach, Reading};
pub use lease::{Lease, Moment, Term};
pub use leases::{Attachment, Client, DhcpIdentity, Leases};
pub use link::{BondState, Device, Extras, Link, LinkId, MemberState, RawOption};
pub use management::ManagementPath;
pub use manager::{Manager, OtherManagers};
pub use names::is_domain_name;
pub use neighbour::{Neighbour, Neighbours};
pub use nexthop::{Nexthop, NexthopState};
pub use objects::{Address, AddressKey, Route, RouteKey, RouteKind, protocol};
pub use owned::{Object, Owned};
pub use preview::{Preview, PreviewStep};
pub use property::{DesiredLink, LinkProperty};
pub use revision::{FellBack, Mode, Outcome, Revision, RevisionId, Source, Verdict};
pub use route_order::RouteOrder;
pub use setting::{Bytes, Owner, Setting, Value};
pub use snapshot::{RouteGroup, Snapshot};
pub use static_routes::StaticRoutes;
pub use step::Step;
pub use sysctl::Sysctl;

/// What a NIC has at power-on, and a new link that has no parent to take its MTU from.
pub const ETHERNET_MTU: u32 = 1500;
/// Below this, a link has no IPv6.
pub const IPV6_MIN_MTU: u32 = 1280;
