//! The real binaries in network namespaces.

mod declarations;
mod dhcp;
mod folders;
mod links;
mod fleet;
mod local;
mod names;
mod rig;
mod rollouts;
mod service;
