//! The real binaries in network namespaces.

mod rig;
