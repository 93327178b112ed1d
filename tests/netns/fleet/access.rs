//! Certificates, tokens, operators and backups.

use std::fs;

use belay_tests::{assert_mentions, wait_for};

use super::*;

const IDENTITY: &str = "/var/lib/belay/identity.json";
const DATA_DIR: &str = "/var/lib/belay-controller";

fn enrolment(host: &Host, field: &str) -> String {
    let text = fs::read_to_string(host.path(IDENTITY)).unwrap();
    let identity: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    identity["enrolment"].pointer(field).unwrap().as_str().unwrap().into()
}

fn certificate(host: &Host) -> String {
    enrolment(host, "/credentials/certificate")
}

fn cas_trusted(host: &Host) -> usize {
    enrolment(host, "/caBundle").matches("BEGIN CERTIFICATE").count()
}

#[track_caller]
fn connection_error(host: &Host) -> String {
    wait_for("the agent reports an error", || {
        host.status()["controller"]["error"].as_str().map(String::from)
    })
}

/// Short-lived certificates, and a host that has been away until its own has expired.
fn site_with_an_expired_host() -> Site {
    let (host, switch) = cabled();
    let controller =
        Controller::start_with(&switch, LISTEN, |it| it.args("--certificate-lifetime 6s"));
    let mut site = Site { agent: controller.join(&host), controller, host, switch };
    let first = certificate(&site.host);
    eventually("the host renews at half-life", || certificate(&site.host) != first);
    site.agent.process.stop();
    let is_valid = || {
        site.host.command("openssl x509 -checkend 0").stdin(certificate(&site.host)).run().stdout
    };
    eventually("the certificate expires", || is_valid().contains("will expire"));
    site.wait_until_online(false);
    site
}

#[test]
fn a_host_renews_by_itself_and_returns_after_its_certificate_has_expired() {
    let site = site_with_an_expired_host();
    let _daemon = site.host.daemon();
    site.wait_until_online(true);
    assert_eq!(site.controller.ctl("machine list -o json").json().as_array().unwrap().len(), 1);
}

#[test]
fn a_removed_host_gets_no_new_certificate() {
    let site = site_with_an_expired_host();
    let expired = certificate(&site.host);
    site.ctl("remove", "").ok();
    let _daemon = site.host.daemon();
    assert_mentions(connection_error(&site.host), &["was removed"]);
    assert_eq!(certificate(&site.host), expired);
}

#[test]
fn a_rotation_waits_for_an_offline_host_and_an_operator_and_then_drops_the_old_ca() {
    let mut site = Site::pending();
    site.controller.ctl("operator create viewer viewer.yaml --read-only").ok();
    let as_viewer =
        |switch: &Host, args: &str| switch.belayctl(&format!("--config viewer.yaml {args}"));
    let (old_token, old_identity) =
        (site.controller.token(), fs::read(site.host.path(IDENTITY)).unwrap());
    site.agent.process.stop();

    let rotation = site.controller.ctl("ca rotate -o json").json();
    assert_mentions(
        &site.controller.ctl("ca finish").run().exited(1).stderr,
        &[&format!("viewer, {}", site.agent.id)],
    );
    as_viewer(&site.switch, "operator renew").ok();
    site.agent.process = site.host.daemon();
    eventually("the host has caught up", || {
        site.controller.ctl("ca status -o json").json()["machinesBehind"][0].is_null()
    });
    assert_eq!(cas_trusted(&site.host), 2);

    assert_eq!(site.controller.ctl("ca finish -o json").json()["ca"], rotation["nextCa"]);
    eventually("the host drops the old CA", || cas_trusted(&site.host) == 1);
    site.approve();
    as_viewer(&site.switch, "machine list").ok();

    site.agent.process.stop();
    fs::write(site.host.path(IDENTITY), old_identity).unwrap();
    let _daemon = site.host.start_daemon(site.host.belay(&format!("run --token {old_token}")));
    assert_mentions(connection_error(&site.host), &["is not the controller"]);
}

#[test]
fn a_token_admits_only_as_many_hosts_as_it_was_made_for_and_none_once_revoked() {
    let (_, switch) = cabled();
    let controller = Controller::start(&switch, LISTEN);
    let single = controller.ctl("token create --uses 1").ok();
    let revoked = controller.ctl("token create -o json").json();
    controller.ctl(&format!("token revoke {}", revoked["id"].as_str().unwrap())).ok();
    let join = |number: u8, token: &str| {
        let host = Host::new("host");
        host.plug("eth0", &switch);
        host.ip(&format!("address add 192.0.2.{number}/24 dev eth0"));
        host.belay(&format!("join {LISTEN} {token}")).run()
    };
    join(21, &single).exited(0);
    assert_mentions(&join(22, &single).exited(1).stderr, &["is used up"]);
    assert_mentions(
        &join(23, revoked["token"].as_str().unwrap()).exited(1).stderr,
        &["was revoked"],
    );
    let tokens = controller.ctl("token list -o json").json();
    assert_eq!([&tokens[0]["state"], &tokens[1]["state"]], ["used-up", "revoked"]);
}

#[test]
fn a_read_only_operator_changes_nothing_and_a_revoked_one_sees_nothing() {
    let site = Site::approved();
    site.ctl("set", "--name db1").ok();
    site.controller.ctl("operator create viewer viewer.yaml --read-only").ok();
    site.switch
        .file("cluster/topf.yaml", "clusterName: test\nnodes: [{host: db1, role: worker}]\n");
    site.switch.file(
        "cluster/all/mtu.yaml",
        "{apiVersion: v1alpha1, kind: LinkConfig, name: net0, mtu: 1400}",
    );
    let viewer = |args: &str| site.switch.belayctl(&format!("--config viewer.yaml {args}")).run();
    for allowed in [
        "machine list",
        "machine show db1",
        "machine render db1",
        "machine history db1",
        "token list",
    ] {
        viewer(allowed).exited(0);
    }
    for refused in [
        "machine set db1 --name db2",
        "machine approve db1",
        "machine apply db1 cluster/all/mtu.yaml",
        "machine rollback db1",
        "machine reject db1",
        "machine remove db1",
        "machine reboot db1",
        "machine render db1 --show-secrets",
        "rollout start cluster",
        "rollout abort",
        "token create",
        "token revoke x",
        "operator create more more.yaml",
        "operator revoke admin",
        "ca rotate",
        "ca finish",
    ] {
        assert_mentions(&viewer(refused).exited(1).stderr, &["read-only"]);
    }
    assert_mentions(
        &site.controller.ctl("operator revoke admin").run().exited(1).stderr,
        &["last operator"],
    );
    site.controller.ctl("operator revoke viewer").ok();
    assert_mentions(&viewer("machine list").exited(1).stderr, &["does not know these credentials"]);
}

#[test]
fn a_reinstalled_host_is_given_its_old_record() {
    let mut site = Site::approved();
    site.change("set", &format!("--name db1 --address {ADDRESS} --address 192.0.2.11/24")).ok();
    let old_identity = fs::read(site.host.path(IDENTITY)).unwrap();
    site.agent.process.stop();
    fs::remove_dir_all(site.host.path("/var/lib/belay")).unwrap();
    site.host.ip("address del 192.0.2.11/24 dev eth0");
    site.wait_until_online(false);

    let mut new = site.controller.join(&site.host);
    site.controller.ctl(&format!("machine approve {} --replace db1 --hold 100ms", new.id)).ok();
    assert_eq!(site.host.addresses("eth0"), [ADDRESS, "192.0.2.11/24"]);
    assert_eq!(site.host.status()["controller"]["machineId"], site.agent.id);
    assert_eq!(site.controller.ctl("machine list -o json").json().as_array().unwrap().len(), 1);
    assert_eq!(site.verdicts(), ["applied"; 3]);

    new.process.stop();
    fs::write(site.host.path(IDENTITY), old_identity).unwrap();
    let _daemon = site.host.daemon();
    assert_mentions(connection_error(&site.host), &["was removed"]);
}

#[test]
fn a_backup_taken_while_running_restores_the_fleet() {
    let mut site = Site::approved();
    let data_dir = site.switch.path(DATA_DIR);
    let backup = || site.switch.belay_controller("backup copy.db --data-dir").arg(&data_dir).run();
    backup().exited(0);
    assert_mentions(&backup().exited(1).stderr, &["exists already"]);
    assert_eq!(site.switch.sh("stat -c %a copy.db"), "600\n");
    site.change("set", "--address 192.0.2.11/24").ok();

    site.controller.process.stop();
    site.switch.sh(&format!("rm -r {0}; mkdir {0}; cp copy.db {0}/belay.db", data_dir.display()));
    site.controller = Controller::start(&site.switch, LISTEN);
    site.wait_until_online(true);
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.11/24"]);
    eventually("the host counts as diverged", || site.machine()["condition"] == "diverged");
    let remedy = format!("`belayctl machine set {}`", site.agent.id);
    assert_mentions(site.ctl("show", "").ok(), &[&remedy]);
    assert_mentions(site.ctl("set", "--dry-run").ok(), &["192.0.2.11/24", ADDRESS]);
    site.change("set", "--address 192.0.2.12/24").ok();
    assert_eq!(site.host.addresses("eth0"), ["192.0.2.12/24"]);
}
