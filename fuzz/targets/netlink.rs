//! A datagram from the kernel.
#![cfg_attr(fuzzing, no_main)]

mod harness;

harness::target!(belay_agent::fuzz::netlink);
