//! The Belay daemon and its local command line.

mod network;
mod paths;
mod store;
