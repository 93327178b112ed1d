//! The real binaries under a stock kernel in QEMU. Each test's body goes inside `guest::run`.

mod approval;
mod bonds;
mod disks;
mod formats;
mod links;
mod rig;
