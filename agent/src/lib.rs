//! The Belay daemon and its local command line.

mod cli;
mod control;
mod dhcp;
mod discover;
mod dns;
mod engine;
mod fault;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod ioctl;
mod kernel;
mod lldp;
mod managers;
mod metrics;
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
mod volumes;

pub use cli::main;
