//! The Belay daemon and its local command line.

mod dhcp;
mod discover;
mod dns;
mod fault;
mod ioctl;
mod kernel;
mod lldp;
mod network;
mod packet;
mod paths;
mod persist;
mod plan;
mod reconcile;
mod resolve;
mod settings;
mod store;
mod transaction;
mod uplink;
