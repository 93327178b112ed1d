//! The real binaries in network namespaces.

mod local;
mod rig;
