//! A revision that was confirmed, and cuts the host off at its first boot.

use belay_tests::documents::link;
use belay_tests::{Controller, assert_mentions, eventually};
use serde_json::json;

use super::{ADDRESS, LISTEN, Site, cabled};

const BEHIND_A_ROUTER: &str = "203.0.113.1:7443";
const WAITS: &str = "this host's side works";

impl Site {
    /// The controller is behind two routers, 192.0.2.1 and 192.0.2.2, and the installer has left a
    /// route through the first.
    fn behind_a_router() -> Self {
        let (host, switch) = cabled();
        switch.ip("address add 192.0.2.2/24 dev br0");
        switch.ip("address add 203.0.113.1/32 dev lo");
        host.ip("route add default via 192.0.2.1 metric 2000");
        let controller = Controller::start(&switch, BEHIND_A_ROUTER);
        Self { agent: controller.join(&host), controller, host, switch }
    }

    fn approve_via(&self, gateway: &str) {
        let nic = self.host.mac("eth0");
        self.change("approve", &format!("--nic {nic} --address {ADDRESS} --gateway {gateway}"))
            .ok();
    }

    /// Reboots with `rescueAfter` at one second. `script` runs before the agent starts.
    fn boot_after(&mut self, script: &str) {
        self.agent.process.stop();
        self.host.write("/etc/belay/agent.yaml", "rescueAfter: 1s\n");
        self.host.reboot();
        self.host.sh(script);
        self.agent.process = self.host.daemon();
    }

    fn boot_well(&mut self) {
        self.boot_after("");
        eventually("the boot has counted", || {
            let status = self.host.status();
            status["booted"] == status["running"]
        });
    }

    #[track_caller]
    fn wait_for_fallback(&self, words: &[&str]) {
        eventually("the controller hears why", || self.machine()["condition"] == "rolled-back");
        assert_mentions(&self.machine()["outcome"]["reason"], words);
    }

    #[track_caller]
    fn assert_gateway(&self, gateway: &str) {
        assert_mentions(self.host.ip("route get 203.0.113.1"), &[&format!("via {gateway} ")]);
    }

    fn wait_for_an_attempt_to_fall_back(&self) {
        eventually("a fallback is on trial", || self.host.status()["trial"].is_object());
    }
}

#[test]
fn a_dead_gateway_brings_back_the_last_revision_that_booted_here_and_at_the_controller() {
    let mut site = Site::behind_a_router();
    site.approve_via("192.0.2.1");
    site.boot_well();
    site.change("set", "--gateway 192.0.2.2").ok();
    site.change("set", "--address 192.0.2.11/24").ok();
    site.change("apply", "-").stdin(link("net0", &[], json!({"mtu": 1400}))).ok();
    site.switch.ip("address delete 192.0.2.2/24 dev br0");

    site.boot_after("");
    site.wait_for_fallback(&["the gateway 192.0.2.2 does not answer on eth0", "revision 1"]);
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);
    assert_eq!(site.host.link("eth0")["mtu"], 1500);
    site.assert_gateway("192.0.2.1");

    // The next change builds on what the host runs, and the fallback does not count as a local override.
    site.change("set", "--address 192.0.2.12/24").ok();
    site.assert_gateway("192.0.2.1");
    site.boot_well();
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.12/24"]);
}

#[test]
fn before_any_good_boot_the_links_are_handed_back_with_what_others_put_on_them() {
    let mut site = Site::behind_a_router();
    site.approve_via("192.0.2.2");
    site.switch.ip("address delete 192.0.2.2/24 dev br0");

    site.boot_after(&format!(
        "ip link set eth0 up; ip address add {ADDRESS} dev eth0
         ip route add default via 192.0.2.1 metric 2000"
    ));
    site.wait_for_fallback(&["192.0.2.2 does not answer", "before Belay"]);
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);
    site.assert_gateway("192.0.2.1");
    assert!(site.host.status()["running"].is_null());
}

#[test]
fn a_controller_that_is_down_changes_nothing_behind_a_gateway_that_answers() {
    let mut site = Site::behind_a_router();
    site.approve_via("192.0.2.1");
    site.controller.process.stop();
    let history = site.host.belay("history").ok();

    site.boot_after("");
    site.agent.process.wait_for_log(WAITS);
    assert_eq!(site.host.belay("history").ok(), history);
    assert_eq!(site.host.status()["probation"], true);

    site.controller = Controller::start(&site.switch, BEHIND_A_ROUTER);
    eventually("the probation ends", || site.host.status()["probation"] == false);
    assert_eq!(site.host.status()["booted"]["generation"], 1);
}

#[test]
fn a_switch_that_comes_up_during_the_fallback_leaves_the_host_on_its_newest_revision() {
    let mut site = Site::behind_a_router();
    site.approve_via("192.0.2.1");
    site.boot_well();
    site.change("set", "--gateway 192.0.2.2").ok();
    site.switch.ip("link set br0 down");

    site.boot_after("");
    site.wait_for_an_attempt_to_fall_back();
    site.switch.ip("link set br0 up");
    eventually("the probation ends", || site.host.status()["probation"] == false);
    site.assert_gateway("192.0.2.2");
    site.wait_until_online(true);
    eventually("it is in sync", || site.machine()["condition"] == "in-sync");
    assert_eq!(site.host.status()["running"]["generation"], 2);
}

#[test]
fn a_staged_revision_that_boots_before_its_controller_or_its_switch_stays() {
    let mut site = Site::behind_a_router();
    site.approve_via("192.0.2.1");
    site.change("set", "--gateway 192.0.2.2 --mode staged --confirm-within 4s").ok();
    site.controller.process.stop();
    site.boot_after("");
    site.agent.process.wait_for_log(WAITS);
    site.assert_gateway("192.0.2.2");
    assert_mentions(&site.host.last_outcome()["reason"], &["kept without a trial"]);
    site.controller = Controller::start(&site.switch, BEHIND_A_ROUTER);
    eventually("it is in sync", || site.machine()["condition"] == "in-sync");

    site.change("set", "--gateway 192.0.2.1 --mode staged --confirm-within 4s").ok();
    site.switch.ip("link set br0 down");
    site.boot_after("");
    site.agent.process.wait_for_log("undoing");
    site.switch.ip("link set br0 up");
    eventually("it has booted", || site.host.status()["booted"]["generation"] == 3);
    site.assert_gateway("192.0.2.1");
    eventually("it is in sync", || site.machine()["condition"] == "in-sync");
}

#[test]
fn on_the_controllers_own_subnet_any_neighbour_clears_the_host() {
    let mut site = Site::approved();
    site.controller.process.stop();
    site.switch.sh("ip address flush dev br0; ip address add 192.0.2.77/24 dev br0");
    site.boot_after("");
    site.agent.process.wait_for_log(WAITS);
    assert_eq!(site.host.belay("history").ok().matches("probation").count(), 0);

    site.switch.ip("address flush dev br0");
    site.agent.process.wait_for_log("neither 192.0.2.1 nor any other neighbour answers on eth0");
    site.switch.ip("address add 192.0.2.1/24 dev br0");
    site.controller = Controller::start(&site.switch, LISTEN);
    eventually("the probation ends", || site.host.status()["probation"] == false);
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);
}
