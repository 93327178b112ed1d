//! The real binaries under a stock kernel in QEMU. Each test's body goes inside `guest::run`.

mod bonds;
mod approval;
mod links;
mod rig;
