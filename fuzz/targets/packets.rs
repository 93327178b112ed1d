//! What any neighbour on the wire can send: LLDP frames, and DHCP replies of both families.
#![cfg_attr(fuzzing, no_main)]

mod harness;

harness::target!(check);

fn check(packet: &[u8]) {
    belay_agent::fuzz::lldp(packet);
    belay_agent::fuzz::dhcp(packet);
}
