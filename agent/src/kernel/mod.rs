//! Reads and writes the kernel's network state over netlink. Nothing here decides anything.

mod addresses;
mod assumed;
mod bonds;
mod devices;
mod error;
mod execute;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod hardware;
mod identity;
mod links;
mod management;
pub mod neighbours;
mod routes;
mod rules;
mod socket;
mod ssh;
mod watch;
mod wire;

use std::os::fd::AsFd;

use netlink_sys::protocols::NETLINK_ROUTE;

pub use self::error::KernelError;
pub use self::execute::OnError;
pub use self::hardware::hex_pairs;
pub use self::management::ManagementPath;
pub use self::watch::watch;
use crate::paths::Paths;

/// The network namespace of the thread that opened it.
///
/// Links are known by ID as of the last call to [`Kernel::links`], so call that first.
pub struct Kernel {
    netlink: socket::Netlink,
    indexes: identity::Indexes,
    hardware: hardware::Hardware,
    assumed: assumed::AssumedNics,
}

impl Kernel {
    pub fn open(paths: &Paths, assume_physical: &[String]) -> Result<Self, KernelError> {
        let netlink = socket::Netlink::open(NETLINK_ROUTE)?;
        let assumed = assumed::AssumedNics::new(paths, assume_physical, netlink.as_fd())?;
        Ok(Self { netlink, indexes: Default::default(), hardware: Default::default(), assumed })
    }
}

#[cfg(test)]
mod tests;
