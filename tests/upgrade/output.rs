//! Runs every command on the release and on today's programs, and compares what a script sees:
//! exit statuses, JSON keys with their types, and metrics with their labels.

use std::collections::BTreeSet;
use std::path::Path;

use belay_tests::documents::{link, resolver, yaml};
use belay_tests::{Cmd, Controller, Host, eventually, wait_for};
use serde_json::{Value, json};

use crate::commands::leaf_commands;
use crate::release;

const QUICK: &str = "--hold 100ms --timeout 170s";

/// One host and its controller, and what their commands have shown so far.
struct Tour {
    host: Host,
    controller: Controller,
    /// Such as `belay status: .links[].name is a string`.
    facts: BTreeSet<String>,
    commands: BTreeSet<String>,
}

fn describe(path: String, value: &Value, facts: &mut BTreeSet<String>) {
    facts.insert(format!("{path} exists"));
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(items) => {
            items.iter().for_each(|item| describe(format!("{path}[]"), item, facts));
            "a list"
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, item)| describe(format!("{path}.{key}"), item, facts));
            "an object"
        }
    };
    facts.insert(format!("{path} is {kind}"));
}

impl Tour {
    /// Facts are pooled for each command: which run fills in an optional key can depend on timing.
    #[track_caller]
    fn record(&mut self, name: String, command: Cmd, status: i32) -> Value {
        let output = command.args("-o json").run().exited(status);
        let json = if output.stdout.is_empty() { Value::Null } else { output.json() };
        describe(format!("{name}: "), &json, &mut self.facts);
        self.commands.insert(name);
        json
    }

    #[track_caller]
    fn belay(&mut self, command: &str, arguments: &str, status: i32) -> Value {
        self.record(format!("belay {command}"), self.host.belay(command).args(arguments), status)
    }

    #[track_caller]
    fn ctl(&mut self, command: &str, arguments: &str, status: i32) -> Value {
        let line = self.controller.ctl(command).args(arguments);
        self.record(format!("belayctl {command}"), line, status)
    }

    fn scrape(&mut self, url: &str) {
        let text = self.controller.host.curl(url).ok();
        for line in text.lines().filter(|line| !line.starts_with("# HELP")) {
            // Keeps a `# TYPE` line whole, and of a sample the name and the labels with their values.
            let series =
                if line.starts_with('#') { line } else { line.rsplit_once(' ').unwrap().0 };
            self.facts.insert(format!("metric {series}"));
        }
    }

    fn wait_until_in_sync(&self, id: &str) {
        eventually("the host is in sync", || {
            let machine = self.controller.machine(id);
            machine["condition"] == "in-sync" && machine["status"]["trial"].is_null()
        });
    }

    fn local_commands(&mut self) {
        let routes = json!({"routes": [{"destination": "10.1.0.0/16", "gateway": "198.51.100.1"}]});
        self.host.file("a", link("eth1", &["198.51.100.10/24"], routes) + &resolver("192.0.2.1"));
        self.host.file("b", link("eth1", &["198.51.100.11/24"], json!({"mtu": 1400})));
        self.host.file("bad", link("eth1", &[], json!({"mut": 1400})));
        self.belay("discover", "", 0);
        self.belay("validate", "a", 0);
        self.belay("validate", "bad", 2);
        self.belay("plan", "a", 0);
        self.belay("apply", "a --no-conflict-check", 0);
        self.belay("apply", "bad", 2);
        self.belay("plan", "b", 0);
        self.belay("status", "", 0);
    }

    fn local_trials(&mut self) {
        self.belay("apply", "b --no-conflict-check --confirm-within 1h", 0);
        self.belay("status", "", 0);
        self.belay("confirm", "", 0);
        self.belay("rollback", "--no-conflict-check", 0);
        self.belay("history", "", 0);
        self.belay("release", "", 0);
    }

    fn approval(&mut self) -> String {
        self.ctl("token create", "--uses 5", 0);
        let token = self.controller.token();
        self.belay("join", &format!("{} {token}", self.controller.url()), 0);
        let id: String = wait_for("the host is listed", || {
            let machines = self.controller.ctl("machine list -o json").json();
            machines[0]["id"].as_str().filter(|_| machines[0]["online"] == true).map(Into::into)
        });
        self.ctl("token list", "", 0);
        self.ctl("token revoke", &token, 0);
        self.belay("resume", "", 0);
        eventually("the override has ended", || {
            self.controller.machine(&id)["overridden"] == false
        });
        self.ctl("machine show", &id, 0);
        self.ctl("machine show", "nobody", 2);
        let mac = self.host.mac("eth0");
        let fields = format!(
            "{id} --name h --label rack=r1 --nic {mac} --address 192.0.2.10/24 --gateway 192.0.2.1 \
             --dns 192.0.2.1"
        );
        self.ctl("machine approve", &format!("{fields} --dry-run"), 0);
        self.ctl("machine approve", &format!("{fields} {QUICK}"), 0);
        id
    }

    fn changes(&mut self, id: &str) {
        let desk = self.controller.host.clone();
        desk.file("dhcp", yaml("DHCPv4Config", "eth1", ""));
        desk.file("mtu", link("net0", &[], json!({"mtu": 1400})));
        self.ctl("machine plan", "h mtu", 0);
        self.ctl("machine apply", &format!("h mtu {QUICK}"), 0);
        self.ctl("machine rollback", &format!("h {QUICK}"), 0);
        // Not recorded, since its output may or may not show the lease yet.
        self.controller.ctl(&format!("machine apply h dhcp {QUICK}")).ok();
        eventually("there is a lease", || !self.host.addresses("eth1").is_empty());
        eventually("the controller knows", || {
            self.controller.machine(id)["status"].to_string().contains("192.0.2.100")
        });
        self.ctl("machine set", "h --vlan 5000", 2);

        desk.file("c/topf.yaml", "nodes: [{host: h, role: worker}]");
        desk.file("c/all/mtu.yaml", link("net0", &[], json!({"mtu": 1450})));
        self.ctl("render", "c --host h", 0);
        self.ctl("patch", "mtu --patch c/all/mtu.yaml", 0);
        self.ctl("rollout plan", "c", 0);
        self.ctl("rollout start", "c --hold 100ms", 0);
        self.ctl("rollout status", "", 0);
        self.wait_until_in_sync(id);
        self.belay("doctor", "", self.host.belay("doctor").run().code);

        self.ctl("machine set", &format!("h --address 192.0.2.11/24 --mode staged {QUICK}"), 0);
        for command in ["machine show", "machine history", "machine render"] {
            self.ctl(command, "h", 0);
        }
        self.ctl("machine list", "", 0);
        self.belay("status", "", 0);
        self.belay("history", "", 0);
        self.scrape("http://192.0.2.10:9743/metrics");
        self.scrape("http://127.0.0.1:9744/metrics");
        self.ctl("machine reboot", "h --no-wait", 0);
    }

    fn access(&mut self) {
        self.ctl("web login", "", 0);
        self.ctl("operator create", "guest guest.yaml --read-only", 0);
        self.ctl("operator list", "", 0);
        self.ctl("operator revoke", "guest", 0);
        self.ctl("operator renew", "", 0);
        self.ctl("ca status", "", 0);
        self.ctl("ca rotate", "", 0);
        self.ctl("ca finish", "--force", 0);
        let data = self.controller.host.path("/var/lib/belay-controller");
        self.controller.host.belay_controller("backup copy.db --data-dir").arg(data).ok();
        self.commands.insert("belay-controller backup".into());
    }

    /// With its host away, a rollout stays open and can be aborted.
    fn removal(&mut self, id: &str) {
        self.controller.host.file("c/all/mtu.yaml", link("net0", &[], json!({"mtu": 1300})));
        self.ctl("rollout start", "c --no-wait", 0);
        self.ctl("rollout abort", "", 0);
        self.ctl("machine reject", "h", 0);
        self.ctl("machine remove", id, 0);
    }
}

fn tour(programs: Option<&Path>) -> Tour {
    let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
    for machine in [&host, &switch] {
        machine.install(programs);
    }
    switch.ip("address add 198.51.100.1/24 dev br0");
    host.plug("eth0", &switch);
    host.plug("eth1", &switch);
    host.ip("address add 192.0.2.10/24 dev eth0");
    let _dnsmasq = switch.dnsmasq("dhcp-range=192.0.2.100,192.0.2.100,1h");
    let controller = Controller::start_with(&switch, "192.0.2.1:7443", |command| {
        command.args("--metrics :9744 --web 127.0.0.1:7444")
    });
    let commands = BTreeSet::from(["belay run".into()]);
    let mut tour = Tour { host: host.clone(), controller, facts: BTreeSet::new(), commands };
    tour.local_commands();
    let mut daemon = host.start_daemon(host.belay("run --metrics :9743 --reboot-command true"));
    tour.local_trials();
    let id = tour.approval();
    tour.changes(&id);
    // A connected host would race the CA's rotation, and report something else each time.
    daemon.stop();
    tour.controller.wait_until_online(&id, false);
    tour.access();
    tour.removal(&id);
    tour
}

#[test]
fn every_released_exit_status_json_key_and_metric_is_still_there() {
    let released = tour(Some(release()));
    let untried = &leaf_commands(&released.host) - &released.commands;
    assert!(untried.is_empty(), "add these commands to the tour: {untried:?}");
    for sample in [
        "belay status: .running.generation is a number",
        "belayctl machine list: [].labels.rack is a string",
        "metric # TYPE belay_controller_hosts gauge",
        "metric belay_outcomes_total{outcome=\"applied\"}",
    ] {
        assert!(released.facts.contains(sample), "no {sample:?} in {:#?}", released.facts);
    }
    let gone = &released.facts - &tour(None).facts;
    assert!(gone.is_empty(), "these no longer hold: {gone:#?}");
}
