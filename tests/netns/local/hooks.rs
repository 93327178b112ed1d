//! Drain hooks around a local change, and the ones that are shipped as examples.

use std::fs;

use belay_tests::eventually;

use super::*;

/// A NIC restarts for a new MTU, so that change is disruptive.
fn with_mtu(mtu: u32) -> String {
    link("eth0", &["192.0.2.10/24"], json!({"mtu": mtu}))
}

fn mtu(host: &Host) -> Value {
    host.link("eth0")["mtu"].take()
}

#[test]
fn hooks_run_around_a_disruptive_change_and_get_its_plan() {
    for has_daemon in [false, true] {
        let (host, _router) = site();
        let _daemon = has_daemon.then(|| host.daemon());
        let hooks = host.install_hooks();
        host.apply(&with_mtu(1500)).ok();
        let plan = host.belay("plan -").stdin(with_mtu(1400)).ok();
        assert_mentions(plan, &["before-disruption.d/10-test", "after-disruption.d/10-test"]);
        assert_eq!(hooks.runs(), [""; 0]);

        hooks.set("hold-before", true);
        let mut apply = host.apply(&with_mtu(1400)).spawn();
        hooks.wait_for(&["before change"]);
        assert_eq!(
            (mtu(&host), &host.status()["drain"]["state"]),
            (json!(1500), &json!("draining"))
        );
        assert_mentions(
            host.apply(&with_mtu(1300)).run().exited(1).stderr,
            &["waiting for its hooks"],
        );
        hooks.set("hold-before", false);
        assert_eq!(apply.wait().exited(0).json()["outcome"]["verdict"], "applied");

        assert_eq!(hooks.runs(), ["before change", "after change applied"]);
        assert_eq!((mtu(&host), &host.status()["drain"]), (json!(1400), &Value::Null));
        let (before, after) = (hooks.input("before"), hooks.input("after"));
        assert_eq!(before["steps"][0]["description"], "set eth0 mtu 1400 (was 1500)");
        assert_eq!((&after["steps"], &after["outcome"]), (&before["steps"], &host.last_outcome()));
    }
}

#[test]
fn a_hook_that_fails_hangs_or_cannot_start_refuses_the_change() {
    let (host, _router) = site();
    let hooks = host.install_hooks();
    let refused = |timeout: &str, words: &[&str]| {
        let runs = hooks.runs().iter().filter(|it| it.starts_with("after")).count();
        let output = host.apply(&with_mtu(1400)).env("BELAY_HOOK_TIMEOUT", timeout).run().exited(1);
        assert_mentions(output.stderr, words);
        assert_mentions(&host.last_outcome()["reason"], words);
        assert_eq!((mtu(&host), host.addresses("eth0")), (json!(1500), Vec::new()));
        eventually("the host has its work back", || {
            hooks.runs().iter().filter(|it| *it == "after change refused").count() > runs
                && host.status()["drain"].is_null()
        });
    };
    hooks.set("fail-before", true);
    refused("1h", &["before-disruption.d/10-test failed", "20; cannot evict pod db-0"]);
    hooks.set("fail-before", false);

    let first = host.write("/etc/belay/hooks/before-disruption.d/05-first", "#!/bin/sh\r\n");
    host.command("chmod 755").arg(&first).ok();
    refused("1h", &["05-first cannot start", "Windows line ending"]);
    host.command("chmod 777").arg(&first).ok();
    refused("1h", &["05-first can be changed by other users"]);
    fs::remove_file(first).unwrap();

    hooks.set("hold-before", true);
    let output = host.apply(&with_mtu(1400)).env("BELAY_HOOK_TIMEOUT", "1s").run().exited(1);
    assert_mentions(output.stderr, &["nothing was changed", "timed out after 1s"]);
    assert_eq!(mtu(&host), 1500);
}

#[test]
fn a_rollback_withdraws_a_waiting_change_and_an_undo_waits_for_no_hook() {
    let (host, _router) = site();
    let _daemon = host.daemon();
    host.apply(&link("eth0", &["192.0.2.9/24"], json!({}))).ok();
    host.apply(&with_mtu(1500)).ok();
    let hooks = host.install_hooks();
    hooks.set("hold-before", true);
    let mut apply = host.apply(&with_mtu(1400)).spawn();
    hooks.wait_for(&["before change"]);
    host.belay("rollback").ok();
    assert_mentions(apply.wait().exited(1).stderr, &["withdrawn by root"]);
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
    hooks.wait_for(&["before change", "after change refused"]);

    hooks.set("hold-before", false);
    host.apply(&with_mtu(1400)).args("--confirm-within 1h").ok();
    assert_eq!((mtu(&host), &host.status()["drain"]["state"]), (json!(1400), &json!("drained")));
    ["hold-before", "hold-after"].iter().for_each(|it| hooks.set(it, true));
    host.belay("rollback").ok();
    assert_eq!(mtu(&host), 1500);
    let first = ["before change", "after change refused"];
    hooks.wait_for(&[&first[..], &["before change", "after change rolled-back"]].concat());
}

#[test]
fn the_later_hooks_are_run_after_a_crash_and_until_they_pass() {
    let (host, _router) = site();
    let mut daemon = host.daemon();
    host.apply(&with_mtu(1500)).ok();
    let hooks = host.install_hooks();
    host.apply(&with_mtu(1400)).args("--confirm-within 1h").ok();
    daemon.kill();
    hooks.set("fail-after", true);
    let _daemon = host.daemon();
    let problems = host.wait_for_problems(&["hook after-disruption"]);
    assert_mentions(&problems[0]["message"], &["may still be drained", "cannot evict pod db-0"]);
    assert_eq!(hooks.runs()[..2], ["before change", "after change rolled-back"]);
    assert_eq!(hooks.input("after")["changes"][0]["after"], "1400");

    hooks.set("fail-after", false);
    host.wait_for_problems(&[]);
    assert_eq!(host.status()["drain"], Value::Null);
}

/// Stands in for both programs, and notes each call. The node is cordoned while `cordoned` exists.
const STAND_IN: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
case "$*" in
*unschedulable*) [ ! -e cordoned ] || echo true; exit ;;
drain*) touch cordoned ;;
uncordon*) rm cordoned ;;
*"osd ls-tree"*) printf '3\n4\n'; exit ;;
esac
echo "${0##*/} $*" >>calls
"#;

#[test]
fn the_examples_drain_and_undrain_and_leave_an_operators_cordon() {
    let (host, _router) = site();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/hooks");
    let (folder, bin) = (host.path("/etc/belay/hooks"), host.path("/bin"));
    for file in ["before-disruption.d", "after-disruption.d"].iter().flat_map(|it| {
        fs::read_dir(format!("{examples}/{it}")).unwrap().map(move |file| (it, file.unwrap()))
    }) {
        let target = folder.join(file.0).join(file.1.file_name());
        host.command("install -D").arg(file.1.path()).arg(target).ok();
    }
    for program in ["kubectl", "ceph"] {
        host.command("install -D /dev/stdin").arg(bin.join(program)).stdin(STAND_IN).ok();
    }
    let calls = |mtu: u32| {
        let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
        host.apply(&with_mtu(mtu)).env("PATH", path).env("MARKS", &bin).ok();
        let calls = fs::read_to_string(bin.join("calls")).unwrap();
        fs::remove_file(bin.join("calls")).unwrap();
        Vec::from_iter(calls.lines().map(|it| it.split(" --").next().unwrap().to_owned()))
    };
    let all = [
        "kubectl drain host",
        "ceph osd ok-to-stop 3 4",
        "ceph osd set-group noout host",
        "ceph osd unset-group noout host",
        "kubectl wait node/host",
        "kubectl uncordon host",
    ];
    assert_eq!(calls(1400), all);
    fs::write(bin.join("cordoned"), "").unwrap();
    assert_eq!(calls(1300), all[..4]);
}
