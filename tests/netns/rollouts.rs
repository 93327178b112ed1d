//! Cluster folders rolled out to real agents.

mod ci;
mod hooks;
mod large;
mod racks;

use belay_tests::{Agent, Cmd, Controller, Host, eventually};
use serde_json::Value;

use crate::folders::{LINK, encrypted, example, with_key};

const LISTEN: &str = "192.0.2.1:7443";
const QUICK: &str = "--hold 100ms --no-conflict-check -o json";

struct Fleet {
    controller: Controller,
    hosts: Vec<Host>,
    agents: Vec<Agent>,
}

impl Fleet {
    /// Approved hosts `h0`, `h1`… at 192.0.2.10, .11…, and a folder `c` that lists them.
    fn new(size: usize) -> Self {
        let fleet = Self::named(&(0..size).map(|n| format!("h{n}")).collect::<Vec<_>>());
        fleet.approve_all();
        fleet.list_hosts();
        fleet
    }

    /// Pending hosts.
    fn named(names: &[impl AsRef<str>]) -> Self {
        let controller = Controller::start(&Host::switch("switch", "192.0.2.1/24"), LISTEN);
        let hosts: Vec<_> = names.iter().map(|name| Host::new(name.as_ref())).collect();
        let join = |(n, host): (usize, &Host)| {
            host.plug("eth0", &controller.host);
            host.ip(&format!("address add {} dev eth0", address(n)));
            controller.join(host)
        };
        let agents = hosts.iter().enumerate().map(join).collect();
        Self { controller, hosts, agents }
    }

    fn approval(&self, n: usize) -> Cmd {
        let (id, name, mac) = (&self.agents[n].id, self.hosts[n].name(), self.hosts[n].mac("eth0"));
        let role = if name.starts_with("control") { "control-plane" } else { "worker" };
        self.controller.ctl(&format!(
            "machine approve {id} --name {name} --role {role} --label rack=r{} --nic {mac} --address {} {QUICK}",
            n % 2,
            address(n)
        ))
    }

    /// A few at a time: on a loaded machine, twenty trials at once outlast their deadlines.
    fn approve_all(&self) {
        for batch in Vec::from_iter(0..self.hosts.len()).chunks(4) {
            let approvals: Vec<_> = batch.iter().map(|&n| self.approval(n).spawn()).collect();
            approvals.into_iter().for_each(|mut approval| drop(approval.wait().exited(0)));
        }
    }

    fn list_hosts(&self) {
        let node = |(n, host): (usize, &Host)| {
            format!("- {{host: {}, role: worker, ip: 192.0.2.{}}}\n", host.name(), 10 + n)
        };
        let nodes = String::from_iter(self.hosts.iter().enumerate().map(node));
        self.write("topf.yaml", &format!("nodes:\n{nodes}"));
    }

    fn write(&self, name: &str, content: &str) {
        self.controller.host.file(&format!("c/{name}"), content);
    }

    fn set_mtu(&self, mtu: u32) {
        self.write("all/mtu.yaml", &format!("{LINK}mtu: {mtu}\n"));
    }

    fn mtus(&self) -> Vec<u64> {
        self.hosts.iter().map(|host| host.link("eth0")["mtu"].as_u64().unwrap()).collect()
    }

    fn start(&self, options: &str) -> Cmd {
        with_key(self.controller.ctl(&format!("rollout start c {QUICK} {options}")))
    }

    fn status(&self) -> Value {
        self.controller.ctl("rollout status -o json").json()
    }

    fn take_offline(&mut self, n: usize) {
        self.agents[n].process.stop();
        self.controller.wait_until_online(&self.agents[n].id, false);
    }

    fn bring_back(&mut self, n: usize, run: &str) {
        self.agents[n].process = self.hosts[n].start_daemon(self.hosts[n].belay("run").args(run));
        self.controller.wait_until_online(&self.agents[n].id, true);
    }
}

fn address(n: usize) -> String {
    format!("192.0.2.{}/24", 10 + n)
}

/// The stage of each host, in order of name.
fn stages(rollout: &Value) -> Vec<&str> {
    let mut hosts: Vec<_> = rollout["hosts"].as_array().unwrap().iter().collect();
    hosts.sort_by_key(|host| host["name"].as_str().map(|name| (name.len(), name)));
    hosts.into_iter().map(|host| host["stage"].as_str().unwrap()).collect()
}

#[test]
fn a_good_rollout_reaches_twenty_hosts_and_a_bad_one_only_its_canary() {
    let fleet = Fleet::new(20);
    fleet.set_mtu(1400);
    fleet.write("node/h7/mtu.yaml", &format!("{LINK}mtu: 1300\n"));
    let plan = fleet.controller.ctl("rollout plan c -o json").json();
    let groups = plan["groups"].as_array().unwrap();
    let sizes: Vec<_> =
        groups.iter().map(|group| group["hosts"].as_array().unwrap().len()).collect();
    assert_eq!((sizes, fleet.mtus()), (vec![19, 1], vec![1500; 20]), "{plan}");
    let odd = &groups[1];
    assert!(odd["hosts"][0] == "h7" && odd["shape"] == groups[0]["shape"], "{plan}");

    let good = fleet.start("--max-parallel 4").json();
    assert_eq!((&good["state"], stages(&good)), (&"done".into(), vec!["applied"; 20]));
    assert_eq!(fleet.mtus(), [&[1400; 7][..], &[1300], &[1400; 12]].concat());
    assert_eq!(stages(&fleet.start("").json()), ["unchanged"; 20]);

    let events: Vec<_> = fleet.hosts[1..].iter().map(Host::watch).collect();
    let moved = r#"addresses:
      - {address: {{ .Node.IP }}/24, $patch: delete}
      - address: {{ .Node.IP | replace "192.0.2" "203.0.113" }}/24"#;
    fleet.write("all/wrong.yaml.tpl", &format!("{LINK}{moved}"));
    let bad = fleet.start("--confirm-within 5s --skip-check boot").run().exited(1).json();
    assert_eq!(stages(&bad), [&["failed"][..], &["skipped"; 19]].concat());
    assert!(bad["reason"].as_str().unwrap().starts_with("h0 rolled back"), "{bad}");
    assert_eq!(fleet.hosts[0].addresses("eth0"), [address(0)]);
    assert!(fleet.hosts[0].reaches("192.0.2.1"));
    assert!(events.iter().all(|events| events.take().is_empty()));
    let machines = fleet.controller.ctl("machine list -o json").json();
    let untouched =
        machines.as_array().unwrap().iter().filter(|machine| machine["generation"] == 2);
    assert_eq!(untouched.count(), 19);
}

#[test]
fn the_example_reaches_its_hosts_and_one_that_is_approved_later() {
    let fleet = Fleet::named(&["control-1", "worker-1", "worker-2"]);
    (0..2).for_each(|n| drop(fleet.approval(n).ok()));
    let start = with_key(fleet.controller.ctl("rollout start").arg(example()).args(QUICK));
    assert_eq!(stages(&start.json()), ["applied", "unapproved", "applied"]);
    assert_eq!(fleet.hosts[0].ip_json("route show type blackhole").len(), 1);
    assert_eq!(fleet.hosts[1].addresses("eth0"), ["192.0.2.11/24", "198.51.100.11/24"]);

    assert_eq!(fleet.approval(2).json()["generation"], 1);
    assert_eq!(fleet.hosts[2].addresses("eth0"), ["192.0.2.12/24", "198.51.100.200/24"]);
    assert_eq!(fleet.mtus(), [1500, 1500, 1400]);
    eventually("the rollout is done", || fleet.status()["state"] == "done");
}

#[test]
fn one_invalid_host_keeps_the_rollout_from_all_and_a_selector_narrows_it() {
    let fleet = Fleet::new(2);
    fleet.set_mtu(1400);
    fleet.write("node/h1/typo.yaml", &format!("{LINK}mut: 1\n"));
    let error = fleet.start("").run().exited(2).stderr;
    assert!(error.contains("c/node/h1/typo.yaml:4:1") && error.contains("(for h1)"), "{error}");
    // Only the host can tell that this alias matches two NICs.
    fleet.hosts[1].plug("eth1", &fleet.controller.host);
    let alias =
        "{apiVersion: v1alpha1, kind: LinkAliasConfig, name: spare, selector: {match: 'true'}}";
    fleet.write("node/h1/typo.yaml", alias);
    assert!(fleet.start("").run().exited(2).stderr.contains("(for h1)"));
    assert_eq!(fleet.mtus(), [1500, 1500]);

    fleet.start("--selector rack=r9").run().exited(2);
    fleet.start("--selector rack=r0").ok();
    assert_eq!(fleet.mtus(), [1400, 1500]);
}

#[test]
fn an_offline_host_catches_up_unless_the_rollout_was_aborted() {
    let mut fleet = Fleet::new(2);
    for (mtu, abort) in [(1400, false), (1300, true)] {
        fleet.take_offline(0);
        fleet.set_mtu(mtu);
        let rollout = fleet.start("").json();
        assert_eq!(
            (&rollout["state"], stages(&rollout)),
            (&"waiting".into(), vec!["offline", "applied"])
        );
        if abort {
            fleet.controller.ctl("rollout abort").ok();
        }
        fleet.bring_back(0, "");
        let end = if abort { "aborted" } else { "done" };
        eventually("the rollout ends", || fleet.status()["state"] == end);
    }
    assert_eq!(fleet.mtus(), [1400, 1300]);
    assert_eq!(fleet.controller.machine("h0")["generation"], 2);
}

#[test]
fn a_rollout_outlasts_its_controller_and_sends_each_host_one_revision() {
    use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
    let mut fleet = Fleet::new(3);
    fleet.set_mtu(1400);
    // A frozen host keeps its stream, so the rollout stands still at its turn.
    let mut start =
        fleet.controller.ctl("rollout start c --max-parallel 1 --hold 2s -o json").spawn();
    start.wait_for_log("Following");
    fleet.agents[2].process.signal(SIGSTOP);
    eventually("the last host has its turn", || stages(&fleet.status())[2] != "queued");
    assert!(fleet.status()["state"] != "done");
    fleet.controller.process.kill();
    fleet.controller = Controller::start(&fleet.controller.host, LISTEN);
    fleet.agents[2].process.signal(SIGCONT);

    start.wait().exited(0);
    eventually("the rollout is done", || fleet.status()["state"] == "done");
    assert_eq!(fleet.mtus(), [1400; 3]);
    assert!(
        fleet.agents.iter().all(|agent| fleet.controller.machine(&agent.id)["generation"] == 2)
    );
}

#[test]
fn held_changes_wait_for_reboots_that_go_one_at_a_time() {
    const RUN: &str = "--reboot-command ./reboot";
    let mut fleet = Fleet::new(2);
    let asked =
        |fleet: &Fleet| Vec::from_iter(fleet.hosts.iter().map(|h| h.path("/asked").exists()));
    for n in 0..2 {
        fleet.hosts[n].file("reboot", "#!/bin/sh\ntouch root/asked\n");
        fleet.hosts[n].sh("chmod +x reboot");
        fleet.take_offline(n);
        fleet.bring_back(n, RUN);
    }
    let hostname = "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: new-{{ .Node.Host }} }";
    fleet.write("all/hostname.yaml.tpl", hostname);
    assert_eq!(stages(&fleet.start("").json()), ["reboot-required"; 2]);
    assert_eq!(asked(&fleet), [false, false]);

    let mut start = fleet.start("--reboot").spawn();
    for n in 0..2 {
        eventually("the host is asked to reboot", || asked(&fleet)[n]);
        fleet.take_offline(n);
        fleet.hosts[n].reboot();
        assert_eq!(asked(&fleet), [true, n == 1]);
        fleet.bring_back(n, RUN);
    }
    assert_eq!(stages(&start.wait().exited(0).json()), ["applied"; 2]);
    fleet.controller.ctl("rollout status 1 --check").ok();
    assert!(
        fleet.hosts.iter().all(|host| host.sh("uname -n").trim() == format!("new-{}", host.name()))
    );
}

#[test]
fn secrets_reach_the_host_and_nothing_that_people_read() {
    let fleet = Fleet::new(1);
    let (host, ctl) = (&fleet.hosts[0], |args: &str| with_key(fleet.controller.ctl(args)));
    let mut seen = String::new();
    for secret in ["203.0.113.77", "203.0.113.88"] {
        let route = format!("{LINK}routes: [{{destination: {secret}/32, gateway: 192.0.2.1}}]\n");
        encrypted(
            &fleet.controller.host,
            "c/all/route.yaml",
            &route,
            "--encrypted-regex destination",
        );
        seen += &ctl("rollout plan c").run().exited(0).to_string();
        seen += &fleet.start("").run().exited(0).to_string();
        assert!(host.ip("route").contains(secret));
        assert!(ctl("machine render h0 --show-secrets").ok().contains(secret));
    }
    for command in ["render", "show", "history", "rollback --dry-run"] {
        seen += &ctl(&format!("machine {command} h0 -o json")).ok();
    }
    seen += &(host.belay("history -o json").ok() + &host.status().to_string());
    seen += &(fleet.agents[0].process.log() + &fleet.controller.process.log());
    assert!(seen.contains("*** redacted ***") && !seen.contains("203.0.113."), "{seen}");
}

#[test]
fn the_ad_hoc_layer_overrides_the_others_until_it_is_cleared() {
    let fleet = Fleet::new(1);
    let ctl = |args: &str, patch: &str| fleet.controller.ctl(args).args(QUICK).stdin(patch);
    let plan = ctl("machine plan h0 -", &format!("{LINK}mtu: 1300")).json();
    assert_eq!((&plan["plan"]["changes"][0]["class"], fleet.mtus()), (&"live".into(), vec![1500]));
    let refused = ctl("machine apply h0 -", &format!("{LINK}mut: 1")).run().exited(2);
    assert!(refused.stderr.contains("standard input:4:1"), "{refused}");
    for unresolved in ["ref+vault://x", "ENC[AES256_GCM,data:x]"] {
        let patch = format!("machine: {{token: '{unresolved}'}}");
        let refused = ctl("machine apply h0 -", &patch).run().exited(2);
        assert!(refused.stderr.contains("only for cluster folders"), "{refused}");
    }

    ctl("machine apply h0 -", &format!("{LINK}mtu: 1300")).ok();
    fleet.set_mtu(1400);
    fleet.start("").ok();
    assert_eq!(fleet.mtus(), [1300]);
    ctl("machine apply h0 -", "").ok();
    assert_eq!((fleet.mtus(), fleet.hosts[0].addresses("eth0")), (vec![1400], vec![address(0)]));
}

#[test]
fn a_bad_patch_for_one_role_reaches_one_host_though_another_role_went_first() {
    let fleet = Fleet::named(&["control", "w1", "w2"]);
    fleet.approve_all();
    fleet.write("topf.yaml", "clusterName: lab\n");
    let moved = |from: usize, to: &str| {
        let from = address(from);
        format!("{LINK}addresses: [{{address: {from}, $patch: delete}}, {{address: {to}/24}}]")
    };
    fleet.write("node/control/a.yaml", &moved(0, "192.0.2.100"));
    fleet.write("node/w1/a.yaml", &moved(1, "203.0.113.1"));
    fleet.write("node/w2/a.yaml", &moved(2, "203.0.113.2"));
    let rollout = fleet.start("--confirm-within 10s --skip-check boot").run().exited(1).json();
    assert_eq!(stages(&rollout), ["failed", "skipped", "applied"], "{rollout}");
}

#[test]
fn a_rollout_drains_one_host_after_another_passes_a_paused_one_and_stops_at_a_failing_hook() {
    let fleet = Fleet::new(3);
    let hooks = Vec::from_iter(fleet.hosts.iter().map(Host::install_hooks));
    fleet.controller.ctl("machine pause h1 1h").ok();
    hooks[0].set("hold-after", true);
    fleet.set_mtu(1400);
    let mut start = fleet.start("").spawn();
    hooks[0].wait_for(&["before change", "after change applied"]);
    eventually("the controller has the outcome", || {
        fleet.controller.machine("h0")["outcome"]["verdict"] == "applied"
    });
    assert_eq!(stages(&fleet.status()), ["applying", "paused", "queued"]);
    hooks[0].set("hold-after", false);
    assert_eq!(stages(&start.wait().json()), ["applied", "paused", "applied"]);

    hooks[1].set("fail-before", true);
    fleet.controller.ctl("machine pause h1 --end").ok();
    eventually("it stops", || fleet.status()["state"] == "stopped");
    belay_tests::assert_mentions(&fleet.status()["reason"], &["h1 refused", "cannot evict pod"]);
    for command in ["rollout status", "rollout status --watch"] {
        let output = fleet.controller.ctl(command).run();
        assert_eq!(output.to_string().matches("cannot evict pod").count(), 1, "{output}");
    }
    assert_eq!(fleet.mtus(), [1400, 1500, 1400]);
}

#[test]
fn a_host_that_refuses_to_reboot_stops_the_rollout() {
    // With a prefix and no reboot command, an agent refuses.
    let fleet = Fleet::new(2);
    fleet.write("all/name.yaml", "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: new}");
    let rollout = fleet.start("--reboot").run().exited(1).json();
    assert!(rollout["reason"].as_str().unwrap().starts_with("h0 was not rebooted"), "{rollout}");
    assert_eq!(stages(&rollout), ["failed", "skipped"]);
}

#[test]
fn a_secret_address_and_hostname_are_masked_in_what_the_host_reports() {
    let mut fleet = Fleet::new(1);
    let patches = format!(
        "{LINK}addresses: [{{address: 203.0.113.7/24}}]\n---\n\
        {{apiVersion: v1alpha1, kind: HostnameConfig, hostname: hidden-name}}\n"
    );
    let options = "--encrypted-regex ^(address|hostname)$";
    encrypted(&fleet.controller.host, "c/all/a.yaml", &patches, options);
    fleet.start("--mode now").ok();
    assert_eq!(fleet.hosts[0].sh("uname -n").trim(), "hidden-name");
    fleet.take_offline(0);
    fleet.bring_back(0, "");
    eventually("the new name is reported", || {
        fleet.controller.machine("h0")["hostname"] == "*** redacted ***"
    });
    let shown = fleet.controller.ctl("machine show h0 -o json").ok();
    assert!(!shown.contains("203.0.113.7") && !shown.contains("hidden-name"), "{shown}");
}

#[test]
fn a_provider_that_lists_no_hosts_changes_none() {
    let fleet = Fleet::new(1);
    fleet.set_mtu(1400);
    fleet.write("topf.yaml", "nodesProvider: 'true'");
    let refused = fleet.start("").run().exited(2);
    assert!(refused.stderr.contains("listed no nodes"), "{refused}");
    assert_eq!(fleet.mtus(), [1500]);
}

#[test]
fn a_bad_patch_that_its_first_host_only_stored_still_reaches_one_host() {
    let mut fleet = Fleet::new(3);
    fleet.hosts[0].plug("eth1", &fleet.controller.host);
    let mac = fleet.hosts[0].mac("eth1");
    eventually("the NIC is reported", || fleet.controller.ctl("nic list").ok().contains(&mac));
    fleet.controller.ctl(&format!("machine set h0 --nic {mac} {QUICK}")).ok();
    (1..3).for_each(|n| fleet.take_offline(n));
    fleet.write("all/down.yaml", &format!("{LINK}up: false\n"));
    // The boot check would refuse this patch before any host could store it.
    let rollout = fleet.start("--confirm-within 5s --skip-check boot").json();
    assert_eq!(stages(&rollout), ["reboot-required", "offline", "offline"]);
    assert!(rollout["hosts"].as_array().unwrap().iter().all(|host| host["canary"] == false));

    fleet.agents[1].process = fleet.hosts[1].daemon();
    fleet.agents[2].process = fleet.hosts[2].daemon();
    eventually("the rollout stops", || fleet.status()["state"] == "stopped");
    let status = fleet.status();
    assert_eq!(stages(&status).iter().filter(|stage| **stage == "skipped").count(), 1, "{status}");
}

#[test]
fn a_plan_warns_of_an_address_that_the_folder_gives_to_several_hosts() {
    let fleet = Fleet::new(2);
    // The third host is not even enrolled.
    let nodes = ["h0", "h1", "h2"].map(|host| format!("{{host: {host}, role: worker}}"));
    fleet.write("topf.yaml", &format!("nodes: [{}]", nodes.join(", ")));
    let give = |layer: &str, address: &str| {
        fleet.write(
            &format!("{layer}/a.yaml"),
            &format!("{LINK}addresses: [{{address: {address}}}]"),
        )
    };
    give("all", "203.0.113.53/32");
    give("node/h0", "198.51.100.1/24");
    give("node/h1", "198.51.100.2/24");
    let warnings = |flags: &str| {
        fleet.controller.ctl(&format!("rollout plan c -o json {flags}")).json()["warnings"].take()
    };
    assert_eq!(warnings(""), serde_json::json!([]));

    give("node/h1", "198.51.100.1/25");
    give("node/h2", "198.51.100.1/24");
    let warning = "the folder gives 198.51.100.1 to more than one host: h0, h1, h2";
    assert_eq!(warnings(""), serde_json::json!([warning]));
    assert!(fleet.controller.ctl("rollout plan c").ok().contains(warning));
    assert_eq!(warnings("--no-conflict-check"), serde_json::json!([]));
    let start = fleet.controller.ctl("rollout start c --no-wait").run().exited(0);
    assert!(start.stderr.contains(warning), "{}", start.stderr);
}
