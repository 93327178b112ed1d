//! The real binaries in network namespaces.

mod declarations;
mod dhcp;
mod links;
mod local;
mod names;
mod rig;
