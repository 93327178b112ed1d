//! A real controller with real agents.

mod access;
mod adoption;
mod approval;
mod checks;
mod enrolment;
mod failover;
mod large;
mod maintenance;
mod next_boot;
mod onboarding;
mod probation;
mod random;
mod trials;

use belay_tests::{Agent, Cmd, Controller, Host, eventually};
use serde_json::Value;

const LISTEN: &str = "192.0.2.1:7443";
const ADDRESS: &str = "192.0.2.10/24";
/// Nothing on the switch answers there.
const ASTRAY: &str = "203.0.113.10/24";

/// A host with two NICs, the first of which has `ADDRESS`, on a switch that runs the controller.
struct Site {
    agent: Agent,
    controller: Controller,
    host: Host,
    switch: Host,
}

fn cabled() -> (Host, Host) {
    let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
    host.plug("eth0", &switch);
    host.plug("eth1", &switch);
    host.ip(&format!("address add {ADDRESS} dev eth0"));
    (host, switch)
}

impl Site {
    fn pending() -> Self {
        let (host, switch) = cabled();
        let controller = Controller::start(&switch, LISTEN);
        Self { agent: controller.join(&host), controller, host, switch }
    }

    fn approved() -> Self {
        let site = Self::pending();
        site.approve();
        site
    }

    fn approve(&self) {
        self.change("approve", &format!("--nic {} --address {ADDRESS}", self.host.mac("eth0")))
            .ok();
    }

    /// `belayctl machine COMMAND ID FLAGS`.
    fn ctl(&self, command: &str, flags: &str) -> Cmd {
        self.controller.ctl(&format!("machine {command} {} {flags}", self.agent.id))
    }

    /// A change with a short hold, and a timeout that is long enough for a loaded machine.
    fn change(&self, command: &str, flags: &str) -> Cmd {
        self.ctl(command, flags).args("--hold 100ms --timeout 170s")
    }

    fn machine(&self) -> Value {
        self.controller.machine(&self.agent.id)
    }

    #[track_caller]
    fn wait_until_online(&self, online: bool) {
        self.controller.wait_until_online(&self.agent.id, online);
    }

    /// The controller's history.
    fn verdicts(&self) -> Vec<String> {
        let history = self.ctl("history", "-o json").json();
        let entries = history.as_array().unwrap().iter();
        entries.map(|entry| entry["verdict"].as_str().unwrap().into()).collect()
    }

    fn reboot(&mut self) {
        self.agent.process.stop();
        self.host.reboot();
        self.agent.process = self.host.daemon();
    }

    /// Has the switch silently drop what the host sends that matches an nftables expression.
    fn block(&self, expression: &str) {
        self.switch.firewall("ip block", "input", &format!("iifname br0 {expression} drop"));
    }

    fn unblock(&self) {
        self.switch.command("nft delete table ip block").ok();
    }
}
