//! The agent as a host's service. `tests/boot` does the same under a real systemd.

mod doctor;
mod fallback;
mod leases;
mod log;
mod managers;
mod messy_hosts;
mod startup;
mod takeover;
mod udev;

use belay_tests::Host;

fn cabled() -> (Host, Host) {
    let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
    host.plug("eth0", &switch);
    (host, switch)
}
