//! A fleet that the release set up is upgraded in place, in either order.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use belay_tests::documents::{link, yaml};
use belay_tests::{Agent, Cmd, Controller, Host, State, eventually};
use serde_json::{Value, json};

use crate::release;

const LISTEN: &str = "192.0.2.1:7443";
const QUICK: &str = "--hold 100ms --timeout 170s";
const STAGED_ADDRESS: &str = "192.0.2.99/24";

struct Member {
    host: Host,
    agent: Agent,
    address: String,
    /// The kernel's state under the confirmed revision.
    confirmed: State,
}

struct Fleet {
    controller: Controller,
    /// Has all three layers of documents.
    confirmed: Member,
    staged: Member,
    /// Each is cut off by a change on trial. One's agent is stopped for the upgrade, one's killed.
    on_trial: [Member; 2],
    /// Takes a change at each stage of the upgrade, so that the others can be left alone.
    spare: Member,
    unused_token: String,
}

impl Member {
    fn new(controller: &Controller, name: &str, number: u8) -> Self {
        let (host, address) = (Host::new(name), format!("192.0.2.{number}/24"));
        host.install(Some(release()));
        host.plug("eth0", &controller.host);
        host.plug("eth1", &controller.host);
        host.ip(&format!("address add {address} dev eth0"));
        let (agent, mac) = (controller.join(&host), host.mac("eth0"));
        let approve = format!(
            "machine approve {} --name {name} --label rack=r1 --nic {mac} --address {address} \
             --gateway 192.0.2.1 --dns 192.0.2.1 {QUICK}",
            agent.id
        );
        controller.ctl(&approve).ok();
        Self { confirmed: host.state(), host, agent, address }
    }

    fn ctl(&self, controller: &Controller, command: &str) -> Cmd {
        controller.ctl(&format!("machine {command} {}", self.agent.id))
    }

    fn wait_until_connected(&self, controller: &Controller) {
        eventually(&format!("{} is connected", self.host.name()), || {
            self.host.status()["controller"]["connected"] == true
                && controller.machine(&self.agent.id)["online"] == true
        });
    }

    /// What the agent has stored, and which file holds the host's DNS servers.
    fn records(&self) -> Value {
        let (status, file) = (self.host.status(), self.host.path("/etc/resolv.conf"));
        let metadata = fs::metadata(&file).unwrap();
        json!({
            "machine": status["controller"]["machineId"],
            "confirmed": status["confirmed"],
            "staged": status["staged"],
            "held": status["held"],
            "history": self.host.belay("history -o json").json(),
            "resolv.conf": [fs::read_to_string(file).unwrap(), metadata.ino(), metadata.mtime_nsec()],
        })
    }

    fn reboot(&mut self) {
        self.agent.process.stop();
        self.host.reboot();
        self.agent.process = self.host.daemon();
    }
}

impl Fleet {
    fn released() -> Self {
        let switch = Host::switch("switch", "192.0.2.1/24");
        switch.install(Some(release()));
        switch.ip("address add 198.51.100.1/24 dev br0");
        let controller = Controller::start(&switch, LISTEN);
        let mut numbers = 10..;
        let [mut confirmed, staged, stopped, killed, spare] =
            ["confirmed", "staged", "stopped", "killed", "spare"]
                .map(|name| Member::new(&controller, name, numbers.next().unwrap()));

        switch.file("c/topf.yaml", "nodes: [{host: confirmed, role: worker}]");
        switch.file("c/all/mtu.yaml", link("net0", &[], json!({"mtu": 1400})));
        controller.ctl("rollout start c --hold 100ms").ok();
        let route = json!({"destination": "10.1.0.0/16", "gateway": "198.51.100.1", "table": 100});
        let addresses = ["198.51.100.10/24", "2001:db8::10/64"];
        let ad_hoc = link("eth1", &addresses, json!({"routes": [route]}))
            + &yaml("RoutingRuleConfig", "1000", "src: 198.51.100.0/24\ntable: \"100\"");
        confirmed.ctl(&controller, "apply").args("-").args(QUICK).stdin(ad_hoc).ok();
        eventually("the IPv6 address is ready", || {
            confirmed.host.ip("address show tentative").is_empty()
        });
        confirmed.confirmed = confirmed.host.state();

        let stage = format!("--address {STAGED_ADDRESS} --mode staged {QUICK}");
        staged.ctl(&controller, "set").args(&stage).ok();
        for (member, astray) in [(&stopped, "203.0.113.1/24"), (&killed, "203.0.113.2/24")] {
            let cut_off =
                format!("--address {astray} --clear gateway --confirm-within 1h --no-wait");
            member.ctl(&controller, "set").args(&cut_off).ok();
            eventually("the host is cut off", || member.host.addresses("eth0") == [astray]);
        }
        controller.ctl("operator create guest guest.yaml --read-only").ok();
        let unused_token = controller.token();
        Self { controller, confirmed, staged, on_trial: [stopped, killed], spare, unused_token }
    }

    fn settled(&self) -> [&Member; 2] {
        [&self.confirmed, &self.staged]
    }

    /// What has to be there after the upgrade as it was before.
    fn records(&self) -> BTreeMap<String, Value> {
        let mut records = BTreeMap::new();
        for command in ["token list", "operator list", "ca status", "rollout status"] {
            records.insert(command.into(), self.controller.ctl(command).args("-o json").json());
        }
        for member in self.settled() {
            let name = member.host.name();
            records.insert(format!("agent of {name}"), member.records());
            for command in ["history", "render"] {
                let output = member.ctl(&self.controller, command).args("-o json").json();
                records.insert(format!("{command} of {name}"), output);
            }
            let machine = self.controller.machine(&member.agent.id);
            let stored =
                "id name role labels state spec generation approvedAt condition rebootRequired";
            for key in stored.split(' ') {
                records.insert(format!("{key} of {name}"), machine.get(key).unwrap().clone());
            }
        }
        records
    }

    fn upgrade_agents(&mut self) {
        let [stopped, killed] = &mut self.on_trial;
        let histories = [&*stopped, &*killed].map(Member::records);
        killed.agent.process.kill();
        for member in [&mut self.confirmed, &mut self.staged, &mut self.spare, stopped, killed] {
            member.agent.process.stop();
            member.host.install(None);
            member.agent.process = member.host.start_daemon(member.host.belay("run").traced());
            member.wait_until_connected(&self.controller);
        }
        for (member, before) in self.on_trial.iter().zip(histories) {
            eventually("the controller hears of the undo", || {
                self.controller.machine(&member.agent.id)["condition"] == "rolled-back"
            });
            member.host.state().assert_is(&member.confirmed, "after the trial's undo");
            let mut after = member.records();
            let undone = after["history"].as_array_mut().unwrap().pop().unwrap();
            assert_eq!(undone["verdict"], "rolled-back");
            assert_keeps(member.host.name(), &before, &after);
        }
    }

    fn upgrade_controller(&mut self) {
        let switch = self.controller.host.clone();
        self.controller.process.stop();
        switch.install(None);
        self.controller = Controller::start(&switch, LISTEN);
        for member in [&self.confirmed, &self.staged, &self.spare] {
            member.wait_until_connected(&self.controller);
        }
    }

    /// Changes the spare host with the release's `belayctl` and with today's.
    fn assert_takes_changes(&self, mut mtus: impl Iterator<Item = u32>) {
        let desk = Host::new("desk");
        desk.plug("eth0", &self.controller.host);
        let first = mtus.next().unwrap();
        desk.ip(&format!("address add 192.0.2.{}/24 dev eth0", 200 + first % 50));
        let config = self.controller.host.path("/var/lib/belay-controller/belayctl.yaml");
        for (programs, mtu) in [(Some(release()), first), (None, mtus.next().unwrap())] {
            desk.install(programs);
            let apply = desk.belayctl(&format!("machine apply spare - {QUICK} --config"));
            apply.arg(&config).stdin(link("net0", &[], json!({"mtu": mtu}))).ok();
            assert_eq!(self.spare.host.link("eth0")["mtu"], mtu);
        }
    }

    /// What the release stored is not only shown, but can be acted on.
    fn assert_carries_on(&mut self) {
        let Self { controller, confirmed, staged, on_trial, unused_token, .. } = self;
        staged.reboot();
        eventually("the staged revision is confirmed", || {
            let machine = controller.machine(&staged.agent.id);
            machine["condition"] == "in-sync" && machine["rebootRequired"] == false
        });
        assert_eq!(staged.host.addresses("eth0"), [STAGED_ADDRESS]);

        confirmed.reboot();
        confirmed.wait_until_connected(controller);
        confirmed.host.state().assert_is(&confirmed.confirmed, "after a reboot");
        // Only an agent that still knows what it owns removes these.
        confirmed.ctl(controller, "rollback").args(QUICK).ok();
        assert_eq!(confirmed.host.addresses("eth1"), [""; 0]);
        assert_eq!(confirmed.host.state().with("table 100"), [""; 0]);

        for member in on_trial {
            member.wait_until_connected(controller);
            member.ctl(controller, "set").args("--dns 192.0.2.53").args(QUICK).ok();
            assert_eq!(member.host.addresses("eth0"), [member.address.as_str()]);
        }

        controller.host.belayctl("--config guest.yaml machine list").ok();
        let newcomer = Host::new("newcomer");
        newcomer.plug("eth0", &controller.host);
        newcomer.ip("address add 192.0.2.50/24 dev eth0");
        let _daemon = newcomer.daemon();
        newcomer.belay(&format!("join {} {unused_token}", controller.url())).ok();
    }
}

/// `after` may have more keys than `before`, and nothing else may differ.
#[track_caller]
fn assert_keeps(path: &str, before: &Value, after: &Value) {
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in old {
                assert!(new.contains_key(key), "{path}.{key} is gone from {after}");
                assert_keeps(&format!("{path}.{key}"), value, &new[key]);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, value) in old.iter().enumerate() {
                assert_keeps(&format!("{path}[{index}]"), value, &new[index]);
            }
        }
        _ => assert_eq!(before, after, "{path} has changed"),
    }
}

fn upgrade(steps: [fn(&mut Fleet); 2]) {
    let mut fleet = Fleet::released();
    let before = json!(fleet.records());
    let watches = fleet.settled().map(|member| member.host.watch());
    for (step, mtus) in steps.into_iter().zip([1410.., 1420..]) {
        step(&mut fleet);
        fleet.assert_takes_changes(mtus);
        assert_keeps("records", &before, &json!(fleet.records()));
    }
    for (member, watch) in fleet.settled().into_iter().zip(watches) {
        let name = member.host.name();
        assert_eq!(member.agent.process.netlink_writes(), [""; 0], "{name} was written to");
        assert_eq!(watch.take(), [""; 0], "the kernel of {name} changed");
        assert_eq!(member.host.status()["drift"], json!([]), "{name}");
    }
    let killed = &fleet.on_trial[1].agent.process;
    assert!(killed.netlink_writes().contains(&"RTM_DELADDR".into()), "the trace misses the undo");
    fleet.assert_carries_on();
}

#[test]
fn upgrading_the_agents_first_loses_nothing_and_changes_no_host() {
    upgrade([Fleet::upgrade_agents, Fleet::upgrade_controller]);
}

#[test]
fn upgrading_the_controller_first_loses_nothing_and_changes_no_host() {
    upgrade([Fleet::upgrade_controller, Fleet::upgrade_agents]);
}
