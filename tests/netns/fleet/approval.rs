//! What an operator does with `belayctl machine`.

use belay_tests::{assert_mentions, eventually};
use serde_json::json;

use super::{ADDRESS, Site};

#[test]
fn a_host_is_approved_changed_live_and_flagged_for_a_reboot() {
    let mut site = Site::pending();
    let (first, second) = (site.host.mac("eth0"), site.host.mac("eth1"));
    assert_eq!(site.machine()["state"], "pending");
    assert_mentions(site.ctl("show", "").ok(), &[&second]);

    let flags = format!("--nic {} --address {ADDRESS} --gateway 192.0.2.1", first.to_uppercase());
    site.change("approve", &flags).args("--name db1 --role control-plane --label rack=r1").ok();
    assert_eq!(site.host.ip_json("route show default")[0]["gateway"], "192.0.2.1");
    let machine = site.controller.machine("db1");
    assert_eq!(
        (&machine["approvedBy"], &machine["condition"]),
        (&json!("admin"), &json!("in-sync"))
    );

    site.change("set", "--address 192.0.2.11/24").ok();
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.11/24"]);
    assert!(site.switch.reaches("192.0.2.11"));

    let events = site.host.watch();
    assert_mentions(site.change("set", &format!("--nic {second}")).ok(), &["Reboot required"]);
    assert_eq!(events.take(), [""; 0]);
    assert_eq!(site.host.status()["rebootRequired"], true);
    assert_eq!(site.controller.ctl("machine list -o json").json()[0]["rebootRequired"], true);

    site.reboot();
    eventually("the boot is confirmed", || site.machine()["rebootRequired"] == false);
    assert_eq!(site.host.addresses("eth0"), [""; 0]);
    assert_eq!(site.host.addresses("eth1"), ["192.0.2.11/24"]);
}

#[test]
fn a_typo_changes_nothing_and_is_answered_with_the_choices() {
    let site = Site::pending();
    let before = site.ctl("history", "").ok();
    let refused = site.ctl("approve", "--name db1 --nic 00:00:5e:00:53:01").run().exited(2);
    assert_mentions(&refused.stderr, &["--nic: this machine has no NIC with the permanent MAC"]);
    assert_mentions(&refused.stderr, &[&format!("{} (eth0)", site.host.mac("eth0"))]);
    assert_mentions(
        &site.ctl("set", "--dns 192.0.2.53").run().exited(1).stderr,
        &["approve it first"],
    );
    site.controller.ctl("machine show nobody").run().exited(2);

    let machine = site.machine();
    assert_eq!((&machine["state"], &machine["name"]), (&json!("pending"), &json!(null)));
    assert_eq!(site.ctl("history", "").ok(), before);
}

#[test]
fn a_terminal_is_shown_a_pending_hosts_plan_and_asked_first() {
    let site = Site::pending();
    let flags =
        format!("--nic {} --address {ADDRESS} --address 192.0.2.11/24", site.host.mac("eth0"));
    site.switch.file("on-terminal", r#"exec script --quiet --return --command "$*" /dev/null"#);
    let answering =
        |answer| site.change("approve", &flags).under("sh on-terminal").stdin(answer).run();

    let declined = answering("n\n").exited(1).stdout;
    assert_mentions(&declined, &["192.0.2.11/24"]);
    assert_mentions(&declined, &["[y/N]"]);
    assert_eq!(site.machine()["state"], "pending");
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);

    answering("y\n").exited(0);
    assert_eq!(site.host.addresses("eth0"), [ADDRESS, "192.0.2.11/24"]);
}

#[test]
fn a_change_for_an_offline_host_says_so_and_waits_in_the_controller() {
    let mut site = Site::approved();
    site.agent.process.stop();
    site.wait_until_online(false);
    let waited = site.ctl("set", "--address 192.0.2.11/24 --hold 100ms --timeout 100ms").run();
    assert_mentions(&waited.exited(1).stderr, &["is offline. Generation 2 is stored"]);
    assert_eq!(site.machine()["condition"], "queued");

    site.agent.process = site.host.daemon();
    eventually("the host catches up", || site.verdicts() == ["applied", "applied"]);
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.11/24"]);
}

#[test]
fn a_rollback_returns_to_the_previous_revision() {
    let site = Site::approved();
    site.change("set", "--address 192.0.2.11/24 --gateway 192.0.2.1").ok();
    let ending = site.change("rollback", "-o json").json();
    assert_eq!(
        (&ending["generation"], &ending["outcome"]["verdict"]),
        (&json!(3), &json!("applied"))
    );
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);
    assert_eq!(site.host.ip("route show default"), "");
    assert_mentions(site.ctl("render", "--contract 1.11").ok(), &[&format!("- {ADDRESS}")]);
}

#[test]
fn a_local_override_stands_until_the_host_resumes() {
    let site = Site::approved();
    let documents = site.ctl("render", "").ok().replace(ADDRESS, "192.0.2.50/24");
    let override_locally = || {
        site.host.belay("apply - --no-trial").stdin(&documents).ok();
        eventually("the controller shows it", || site.machine()["condition"] == "overridden");
    };
    let resume = |address: &str| {
        assert_eq!(site.host.addresses("eth0"), ["192.0.2.50/24"]);
        site.host.belay("resume").ok();
        eventually("the controller's revision is back", || {
            site.host.addresses("eth0") == [address] && site.machine()["condition"] == "in-sync"
        });
    };
    override_locally();
    resume(ADDRESS);

    override_locally();
    let waited = site.change("set", "--address 192.0.2.11/24").run().exited(1);
    assert_mentions(&waited.stderr, &["is overridden by a local change"]);
    resume("192.0.2.11/24");
}

#[test]
fn sending_the_confirmed_revision_again_clears_a_staged_one() {
    let site = Site::approved();
    let events = site.host.watch();
    site.change("set", "--address 192.0.2.11/24 --mode staged").ok();
    assert!(site.host.path("/run/reboot-required").exists());

    site.change("set", &format!("--address {ADDRESS}")).ok();
    assert!(!site.host.path("/run/reboot-required").exists());
    assert_eq!(site.machine()["rebootRequired"], false);
    assert_eq!(events.take(), [""; 0]);
}

#[test]
fn a_reboot_command_that_fails_shows_at_the_controller() {
    let mut site = Site::approved();
    site.agent.process.stop();
    site.wait_until_online(false);
    site.agent.process = site.host.start_daemon(site.host.belay("run --reboot-command false"));
    site.wait_until_online(true);
    site.ctl("reboot", "--no-wait").ok();
    belay_tests::eventually("the failure is reported", || {
        site.machine()["status"]["warnings"].to_string().contains("the reboot command failed")
    });
}

#[test]
fn a_reboot_is_followed_until_the_staged_revision_is_confirmed() {
    let mut site = Site::approved();
    site.change("set", "--address 192.0.2.11/24 --mode staged").ok();
    site.agent.process.stop();
    site.wait_until_online(false);
    assert_mentions(&site.ctl("reboot", "").run().exited(1).stderr, &["the host is offline"]);

    let run = site.host.belay("run --reboot-command").arg("echo going down");
    site.agent.process = site.host.start_daemon(run);
    site.wait_until_online(true);
    let mut waiting = site.ctl("reboot", "-o json").spawn();
    site.agent.process.wait_for_log("going down");
    site.reboot();
    let outcome = &waiting.wait().exited(0).json()["outcome"];
    assert_eq!((&outcome["verdict"], &outcome["atBoot"]), (&json!("applied"), &json!(true)));
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.11/24"]);
}
