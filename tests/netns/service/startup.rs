//! Settings, readiness and joining.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use belay_tests::documents::link;
use belay_tests::{Controller, Host, Process, eventually};
use serde_json::json;

use super::cabled;

/// Stands where systemd would, at the other end of `NOTIFY_SOCKET`.
struct Supervisor(UnixDatagram);

impl Supervisor {
    fn start(host: &Host, args: &str) -> (Self, Process) {
        let socket = UnixDatagram::bind(host.path("notify")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let run = host.belay(args).env("NOTIFY_SOCKET", host.path("notify"));
        (Self(socket), run.spawn())
    }

    /// All that arrives up to the first message with `text`.
    fn until(&self, text: &str) -> String {
        let (mut heard, mut buffer) = (String::new(), [0; 4096]);
        while !heard.contains(text) {
            let length = self.0.recv(&mut buffer).unwrap();
            heard.push_str(std::str::from_utf8(&buffer[..length]).unwrap());
        }
        heard
    }
}

#[test]
fn readiness_waits_for_a_late_nic() {
    let (host, switch) = cabled();
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    host.ip("link del eth0");
    host.new_boot_id();
    let (systemd, _daemon) = Supervisor::start(&host, "run --nic-wait 1h");
    assert!(!systemd.until("waiting for a link").contains("READY"));
    host.plug("eth0", &switch);
    systemd.until("READY=1");
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
}

#[test]
fn the_wait_for_a_nic_is_bounded() {
    let (host, _switch) = cabled();
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    host.ip("link del eth0");
    let (systemd, _daemon) = Supervisor::start(&host, "run --nic-wait 100ms");
    assert!(systemd.until("READY=1").contains("waiting for a link"));
}

#[test]
fn a_bad_settings_file_stops_a_blank_host_but_not_a_configured_one() {
    let (host, _switch) = cabled();
    host.write("/etc/belay/agent.yaml", "drift: repair\ncontroler: 192.0.2.1:7443\n");
    assert!(host.belay("run").run().exited(2).stderr.contains("agent.yaml:2:1: controler"));

    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    host.reboot();
    let _daemon = host.daemon();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
    assert!(host.status()["warnings"].to_string().contains("controler"));
}

#[test]
fn a_host_joins_with_or_without_the_daemon() {
    for daemon_first in [true, false] {
        let (host, switch) = cabled();
        host.ip("address add 192.0.2.10/24 dev eth0");
        let controller = Controller::start(&switch, "192.0.2.1:7443");
        let daemon = daemon_first.then(|| host.daemon());
        host.belay(&format!("join {} nonsense", controller.url())).run().exited(2);

        let joined =
            host.belay(&format!("join {} {} -o json", controller.url(), controller.token())).json();
        let id = joined["machineId"].as_str().unwrap();
        assert_eq!(controller.machine(id)["state"], "pending");
        let _daemon = daemon.unwrap_or_else(|| host.daemon());
        host.wait_until_connected();
        assert_eq!(host.status()["controller"]["machineId"], id);
    }
}

#[test]
fn neither_a_mistyped_token_nor_a_failed_join_cuts_an_enrolled_host_off() {
    let (host, switch) = cabled();
    host.ip("address add 192.0.2.10/24 dev eth0");
    let mut controller = Controller::start(&switch, "192.0.2.1:7443");
    let token = controller.token();
    host.belay(&format!("join 192.0.2.1:7443 {token}")).ok();
    host.write("/etc/belay/agent.yaml", "token: TOKEN\n");
    let _daemon = host.daemon();
    let is_connected = || host.status()["controller"]["connected"] == true;
    eventually("the daemon connects", is_connected);

    host.write("/etc/belay/agent.yaml", "controller: 192.0.2.1:7443\n");
    host.belay(&format!("join 192.0.2.1:1 {token}")).run().exited(2);
    host.write("/etc/belay/agent.yaml", "");
    controller.process.stop();
    eventually("the daemon notices", || !is_connected());
    host.belay(&format!("join 192.0.2.1:1 {token}")).run().exited(1);
    let _controller = Controller::start(&switch, "192.0.2.1:7443");
    eventually("the daemon is back", is_connected);
}
