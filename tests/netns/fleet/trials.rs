//! A controller's change is confirmed by reaching the controller, or undone.

use std::fs;

use belay_tests::{Controller, assert_mentions, eventually};

use super::{ADDRESS, ASTRAY, LISTEN, Site};

impl Site {
    /// The host is reachable on its old address, and an unrelated change does not bring back the
    /// failed one.
    #[track_caller]
    fn assert_recovered(&self, reason: &str) {
        eventually("the controller hears why", || self.machine()["condition"] == "rolled-back");
        assert_mentions(self.machine()["outcome"]["reason"].as_str().unwrap(), &[reason]);
        self.change("set", "--gateway 192.0.2.1").ok();
        assert_eq!(self.host.addresses("eth0"), [ADDRESS]);
    }
}

#[test]
fn a_host_that_is_cut_off_comes_back_by_itself_and_says_why() {
    let site = Site::approved();
    let failed = site
        .change("set", &format!("--address {ASTRAY} --skip-check boot --confirm-within 2s"))
        .run();
    assert_mentions(&failed.exited(1).stderr, &["rolled the change back"]);
    site.assert_recovered("the controller cannot be reached");
    assert_mentions(site.ctl("history", "").ok(), &[ASTRAY]);
}

#[test]
fn the_controller_shows_what_an_undo_could_not_put_back() {
    let site = Site::approved();
    site.host.ip("route add 10.1.0.0/16 tos 0x10 via 192.0.2.1 src 192.0.2.10");
    let astray = format!("--address {ASTRAY} --skip-check boot --confirm-within 2s");
    site.change("set", &astray).run().exited(1);
    eventually("the controller hears of it", || {
        let machine = site.machine();
        let lists = ["outcome", "status"].map(|part| machine[part]["notRestored"].to_string());
        lists.iter().all(|list| list.contains("route 10.1.0.0/16"))
    });
    assert_mentions(site.ctl("show", "").ok(), &["Not restored", "10.1.0.0/16"]);
    site.assert_recovered("not restored: route 10.1.0.0/16");
    eventually("the next change ends it", || site.machine()["condition"] == "in-sync");
}

#[test]
fn an_agent_killed_in_a_bad_trial_recovers_without_the_controller() {
    let mut site = Site::approved();
    site.ctl("set", &format!("--address {ASTRAY} --skip-check boot --confirm-within 1h --no-wait"))
        .ok();
    eventually("the host is cut off", || site.host.addresses("eth0") == [ASTRAY]);
    site.agent.process.kill();
    site.controller.process.kill();

    site.agent.process = site.host.daemon();
    eventually("the old address is back", || site.host.addresses("eth0") == [ADDRESS]);
    site.controller = Controller::start(&site.switch, LISTEN);
    site.assert_recovered("the agent stopped");
}

#[test]
fn a_staged_revision_that_cuts_the_host_off_falls_back_at_boot() {
    let mut site = Site::approved();
    site.change(
        "set",
        &format!("--address {ASTRAY} --skip-check boot --mode staged --confirm-within 2s"),
    )
    .ok();
    site.reboot();
    site.assert_recovered("the controller cannot be reached");
    assert_eq!(site.machine()["rebootRequired"], false);
}

#[test]
fn a_change_is_not_blamed_for_a_controller_that_was_already_unreachable() {
    let site = Site::approved();
    site.switch.sh("echo 1 > /proc/sys/net/ipv4/icmp_echo_ignore_all");
    // The open stream still delivers the revision.
    site.host.wait_until_connected();
    site.block("tcp flags & (syn | ack) == syn");
    let addresses = format!("--address {ADDRESS} --address 192.0.2.11/24");
    site.ctl("set", &format!("{addresses} --confirm-within 8s --hold 100ms --no-wait")).ok();
    eventually("the host gives up", || site.host.belay("history").ok().contains("unverified"));

    site.unblock();
    eventually("it is tried again", || {
        site.verdicts().ends_with(&["unverified".into(), "applied".into()])
    });
    assert_eq!(site.host.addresses("eth0"), [ADDRESS, "192.0.2.11/24"]);
}

#[test]
fn one_refused_connection_after_the_hold_does_not_undo_a_good_change() {
    let site = Site::approved();
    site.host.wait_until_connected();
    // The second connection from the new address is the check after the hold.
    let rule = "ip saddr 192.0.2.11 tcp flags & (syn | ack) == syn numgen inc mod 1000 == 1";
    site.switch.firewall("ip busy", "input", &format!("{rule} counter reject"));
    // The hold ends after the window, so the trial cannot start over.
    site.ctl("set", "--address 192.0.2.11/24 --confirm-within 8s --hold 7999ms --timeout 170s")
        .ok();
    assert_eq!(site.verdicts(), ["applied", "applied"]);
    assert_mentions(site.switch.command("nft list table ip busy").ok(), &["counter packets 1 "]);
}

#[test]
fn a_slow_switch_needs_a_longer_window() {
    let site = Site::approved();
    site.block("ip saddr 192.0.2.11");
    site.change("set", "--address 192.0.2.11/24 --confirm-within 1s").run().exited(1);
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);

    let mut patient = site.change("set", "--address 192.0.2.11/24 --confirm-within 1h").spawn();
    eventually("a check has failed", || {
        site.host.status()["trial"].to_string().contains("timed out")
    });
    site.unblock();
    patient.wait().exited(0);
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.11/24"]);
}

#[test]
fn a_revision_whose_answer_is_lost_with_the_old_address_is_applied_once() {
    let mut site = Site::approved();
    site.block("ip saddr 192.0.2.11");
    let mut waiting = site.change("set", "--address 192.0.2.11/24 --confirm-within 1h").spawn();
    eventually("the address has moved", || site.host.addresses("eth0") == ["192.0.2.11/24"]);
    let events = site.host.watch();

    // A controller that has heard nothing sends the revision again.
    site.controller.process.kill();
    site.unblock();
    site.controller = Controller::start(&site.switch, LISTEN);
    waiting.wait().exited(0);
    assert_eq!(site.verdicts(), ["applied", "applied"]);
    assert_eq!(site.host.belay("history").ok().matches("applied").count(), 2);
    assert_eq!(events.take(), [""; 0]);
}

#[test]
fn a_change_that_spares_the_open_stream_but_breaks_the_controllers_name_is_undone() {
    let mut site = Site::approved();
    let dnsmasq = "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --user=root";
    let dns = site
        .switch
        .command(dnsmasq)
        .args("--address=/belay.example/192.0.2.1 --local=/example/")
        .spawn();
    dns.wait_for_log("started");
    site.change("set", "--dns 192.0.2.1").ok();
    let resolv_conf = fs::read_to_string(site.host.path("/etc/resolv.conf")).unwrap();

    // In the host's own mount namespace, the C library now reads the file that Belay writes.
    site.agent.process.stop();
    site.wait_until_online(false);
    site.host.command("mount --bind").arg(site.host.path("/etc")).arg("/etc").ok();
    site.agent.process =
        site.host.start_daemon(site.host.belay("run --controller belay.example:7443"));
    site.wait_until_online(true);

    let failed = site.change("set", "--dns 192.0.2.99 --confirm-within 10s").run().exited(1);
    assert_mentions(&failed.stderr, &["rolled the change back"]);
    assert_mentions(&failed.stderr, &["belay.example"]);
    assert_eq!(fs::read_to_string(site.host.path("/etc/resolv.conf")).unwrap(), resolv_conf);
}
