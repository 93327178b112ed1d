//! The real binaries in network namespaces.

mod local;
mod declarations;
mod dhcp;
mod links;
mod names;
mod rig;
