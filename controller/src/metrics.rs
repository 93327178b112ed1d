//! The fleet in numbers, for Prometheus. No metric names a host, so a scrape is small for any fleet.

use std::io;
use std::net::{SocketAddr, TcpListener};

use belay_protocol::metrics::{Scrape, serve};
use belay_protocol::tls;
use belay_protocol::v1::MachineState;

use crate::error::Result;
use crate::service::{CONDITIONS, Service, Summary};

pub fn start(service: Service, address: SocketAddr) -> io::Result<()> {
    serve(TcpListener::bind(address)?, move || scrape(&service).map_err(|error| error.to_string()))
}

fn scrape(service: &Service) -> Result<Scrape> {
    let mut scrape = Scrape::default();
    service.with_fleet(|fleet| count_hosts(&mut scrape, fleet))?;
    scrape.verdicts(
        "belay_controller_outcomes",
        "Applies and rollbacks that hosts have reported, by outcome",
        &service.verdicts(),
    );
    if let Some(expiry) = tls::expiry(&service.authority().pem) {
        let name = "belay_controller_ca_expiry_timestamp_seconds";
        scrape.gauge(name, "When the certificate authority expires", expiry);
    }
    Ok(scrape)
}

fn count_hosts(scrape: &mut Scrape, fleet: &[Summary]) {
    let count =
        |wanted: &dyn Fn(&Summary) -> bool| fleet.iter().filter(|host| wanted(host)).count() as i64;
    let states = [MachineState::Pending, MachineState::Approved, MachineState::Rejected];
    scrape.gauges(
        "belay_controller_hosts",
        "Enrolled hosts, by state",
        states.map(|state| (vec![("state", state.name())], count(&|host| host.state == state))),
    );
    scrape.gauges(
        "belay_controller_hosts_by_condition",
        "Approved hosts, each under the condition that most needs attention",
        CONDITIONS.map(|condition| {
            let hosts = count(&|host| host.standing == condition);
            (vec![("condition", condition.into())], hosts)
        }),
    );
    scrape.gauge(
        "belay_controller_hosts_offline",
        "Approved hosts that are not connected",
        count(&|host| host.state == MachineState::Approved && !host.online),
    );
    scrape.gauge(
        "belay_controller_hosts_reboot_required",
        "Hosts that hold changes for a reboot",
        count(&|host| host.reboot_required),
    );
}
