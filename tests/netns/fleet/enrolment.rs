//! Joining, staying connected, and leaving.

use belay_tests::{Controller, Host, assert_mentions, eventually, wait_for};

use super::{ADDRESS, LISTEN, Site, cabled};

#[track_caller]
fn connection_error(host: &Host, expected: &str) {
    eventually(&format!("the agent says {expected:?}"), || {
        host.status()["controller"]["error"].as_str().is_some_and(|error| error.contains(expected))
    });
}

#[test]
fn the_credentials_work_as_written_on_any_address_and_a_changing_port() {
    let host = Host::new("controller");
    for _ in 0..2 {
        let mut controller = host.belay_controller("--data-dir data --listen 0.0.0.0:0").spawn();
        controller.wait_for_log("listening on 0.0.0.0:");
        assert_eq!(host.belayctl("machine list -o json --config data/belayctl.yaml").ok(), "[]\n");

        let second = host.belay_controller("--data-dir data --listen 0.0.0.0:0").run().exited(1);
        assert_mentions(&second.stderr, &["another controller is using data"]);
        controller.stop().exited(0);
    }
    assert_eq!(host.sh("stat -c %a data data/belayctl.yaml data/belay.db"), "700\n600\n600\n");

    host.sh("rm data/belay.db*");
    let without = host.belay_controller("--data-dir data --listen 0.0.0.0:0").run().exited(1);
    assert_mentions(&without.stderr, &["restore it from a backup"]);
}

#[test]
fn an_agent_enrols_once_the_controller_is_there_and_then_needs_no_settings() {
    let (host, switch) = cabled();
    let mut earlier = Controller::start(&switch, LISTEN);
    let token = earlier.token();
    earlier.process.kill();
    let urls = format!("--controller 192.0.2.1:1 --controller {LISTEN}");
    let mut agent = host.start_daemon(host.belay(&format!("run {urls} --token {token}")));
    connection_error(&host, "Connection refused");

    let controller = Controller::start(&switch, LISTEN);
    let machines = || controller.ctl("machine list -o json").json();
    eventually("the machine is online", || machines()[0]["online"] == true);
    let machine = machines()[0].clone();
    assert_eq!((&machine["state"], &machine["hostname"]), (&"pending".into(), &"host".into()));

    agent.stop();
    eventually("the machine is offline", || machines()[0]["online"] == false);
    let _agent = host.daemon();
    eventually("the machine is back", || machines()[0]["online"] == true);
    assert_eq!(machines().as_array().unwrap().len(), 1);
}

#[test]
fn an_expired_token_or_another_controllers_is_refused_with_the_reason() {
    let (host, switch) = cabled();
    let controller = Controller::start(&switch, LISTEN);
    let other = Controller::start(&Host::new("other"), "127.0.0.1:7443");
    for (token, reason) in [
        (controller.ctl("token create --ttl 1ms").ok(), "the join token expired"),
        (other.token(), "is not the controller that issued this token"),
    ] {
        let _agent =
            host.start_daemon(host.belay(&format!("run --controller {LISTEN} --token {token}")));
        connection_error(&host, reason);
    }
    assert_eq!(controller.ctl("machine list -o json").ok(), "[]\n");
}

#[test]
fn a_removed_host_keeps_its_network_and_returns_only_with_a_fresh_token() {
    let (host, switch) = cabled();
    let controller = Controller::start(&switch, LISTEN);
    let token = controller.token();
    let run = |host: &Host| {
        host.start_daemon(host.belay(&format!("run --controller {LISTEN} --token {token}")))
    };
    let process = run(&host);
    let id = wait_for("it enrols", || {
        host.status()["controller"]["machineId"].as_str().map(String::from)
    });
    let mut site = Site { agent: belay_tests::Agent { id, process }, controller, host, switch };
    site.approve();

    site.ctl("remove", "").ok();
    connection_error(&site.host, "this host was removed");
    site.agent.process.stop();
    site.agent.process = run(&site.host);
    connection_error(&site.host, "this host was removed");
    assert_eq!(site.controller.ctl("machine list -o json").ok(), "[]\n");
    assert_eq!(site.host.addresses("eth0"), [ADDRESS]);

    site.agent.process.stop();
    site.agent = site.controller.join(&site.host);
    site.change("approve", &format!("--nic {} --address 192.0.2.11/24", site.host.mac("eth0")))
        .ok();
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.11/24"]);
}

#[test]
fn hosts_and_ports_that_share_a_mac_are_flagged_and_never_merged() {
    let site = Site::pending();
    let (twin, mac) = (Host::new("twin"), site.host.mac("eth1"));
    for link in ["eth0", "eth1", "eth2"] {
        twin.plug(link, &site.switch);
    }
    twin.sh(&format!("ip link set eth1 down address {mac}; ip link set eth2 down address {mac}"));
    twin.ip("address add 192.0.2.20/24 dev eth0");
    let other = site.controller.join(&twin);

    let look_alike = &site.machine()["lookAlikes"][0];
    assert_eq!(look_alike["id"], other.id);
    assert_mentions(&look_alike["shares"], &[&format!("MAC {mac}")]);
    assert_mentions(
        site.controller.ctl("machine list").ok(),
        &[&format!("looks like {}", other.id)],
    );
    let refused = site.controller.ctl(&format!("machine approve {} --nic {mac}", other.id)).run();
    assert_mentions(&refused.exited(2).stderr, &["cannot tell eth1 and eth2 apart"]);
}

#[test]
fn silence_is_noticed_on_both_sides_and_reverts_nothing() {
    let site = Site::approved();
    site.change("set", "--address 192.0.2.11/24").ok();
    site.host.wait_until_connected();
    let events = site.host.watch();

    site.block("");
    eventually("the agent notices", || site.host.status()["controller"]["connected"] == false);
    site.wait_until_online(false);
    site.unblock();
    site.wait_until_online(true);
    assert_eq!(events.take(), [""; 0]);
    assert_eq!(site.verdicts(), ["applied", "applied"]);
}
