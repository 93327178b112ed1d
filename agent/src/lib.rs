//! The Belay daemon and its local command line.

mod dhcp;
mod discover;
mod dns;
mod ioctl;
mod kernel;
mod network;
mod paths;
mod persist;
mod settings;
mod store;
mod uplink;
