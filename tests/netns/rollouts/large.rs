//! A fleet's life from the spreadsheet to an undo, with twenty agents in two racks.

use belay_tests::documents::{document, link, ping};
use belay_tests::{Hooks, Process, assert_mentions, cable};
use serde_json::json;

use super::*;

const HOSTS: usize = 20;
const PER_RACK: usize = 10;
const LATE: [usize; 4] = [8, 9, 18, 19];
const RACK_BY_RACK: &str = "--by rack --max-parallel 30% --check";

struct Site {
    controller: Controller,
    hosts: Vec<Host>,
    _agents: Vec<Process>,
}

#[test]
#[ignore = "takes minutes; `scripts/test large` runs it"]
fn two_racks_are_onboarded_watched_changed_and_put_back() {
    let site = Site::onboard();
    let hooks = Vec::from_iter(site.hosts.iter().map(Host::install_hooks));
    let tor = Host::new("tor");
    cable((&site.hosts[3], "eth1"), (&tor, "port4"));
    cable((&site.hosts[13], "eth1"), (&tor, "port13"));
    site.write("topf.yaml", "clusterName: hall-1");
    site.write("node/h3/a.yaml", &document("CablingConfig", "eth1", json!({"port": "port3"})));
    site.write("node/h13/a.yaml", &link("eth1", &[], json!({})));
    site.write("all/mtu.yaml", &format!("{LINK}mtu: 1450"));
    site.start("-m tunnels").ok();
    assert_eq!(site.mtus(), [1450; HOSTS]);
    let racks = Vec::from_iter(site.changed_in(1).iter().map(|n| n / PER_RACK));
    assert_eq!(racks, [[0; PER_RACK], [1; PER_RACK]].concat());

    site.show_and_mend_bad_cables(&tor);
    site.stop_in_the_soak();
    assert_eq!(site.mtus(), [[1400; PER_RACK], [1450; PER_RACK]].concat());

    let events = Vec::from_iter(site.hosts[PER_RACK..].iter().map(Host::watch));
    site.ctl("rollout undo 2 --check -m storage").args(QUICK).ok();
    assert_eq!(site.mtus(), [1450; HOSTS]);
    assert!(events.iter().all(|events| events.take().is_empty()));
    let mut restored = site.changed_in(3);
    assert_eq!(restored[0], 5, "the host that failed is the undo's canary");
    restored.sort();
    assert_eq!(restored, Vec::from_iter(0..PER_RACK));
    site.wait_for_problems(&[]);

    let drains = |hooks: &Hooks| hooks.runs().iter().filter(|it| *it == "before change").count();
    assert_eq!(Vec::from_iter(hooks.iter().map(drains)), [[3; PER_RACK], [1; PER_RACK]].concat());
    site.check_the_story();
}

impl Site {
    fn onboard() -> Self {
        let controller = Controller::start(&Host::switch("switch", "192.0.2.1/24"), LISTEN);
        let mut sheet = String::from("MAC;Name;NIC;Address;Label.Rack\r\n");
        let rack_up = |n: usize| {
            let host = Host::new(&format!("h{n}"));
            host.plug("eth0", &controller.host);
            host.ip(&format!("address add {} dev eth0", address(n)));
            let mac = host.mac("eth0");
            sheet += &format!("{mac};h{n};{mac};{};r{}\r\n", address(n), 1 + n / PER_RACK);
            host
        };
        let hosts = Vec::from_iter((0..HOSTS).map(rack_up));
        controller.host.file("hall.csv", sheet);
        let token = controller.ctl("token create -o json").json();
        let [id, token] = ["id", "token"].map(|key| token[key].as_str().unwrap());
        let run = format!("run --controller {} --token {token}", controller.url());
        let boot = |n: usize| hosts[n].start_daemon(hosts[n].belay(&run));
        let wait_for = |count: usize, key: &str, value: Value| {
            eventually(&format!("{count} machines have {key} {value}"), || {
                let machines = controller.ctl("machine list -o json").json();
                machines.as_array().unwrap().iter().filter(|it| it[key] == value).count() == count
            });
        };

        let mut agents = Vec::from_iter((0..HOSTS).filter(|n| !LATE.contains(n)).map(boot));
        wait_for(HOSTS - LATE.len(), "online", true.into());
        controller.ctl(&format!("machine import hall.csv --token {id} -m delivery {QUICK}")).ok();
        let expected = controller.ctl("machine expected -o json").json();
        assert_eq!(expected.as_array().unwrap().len(), LATE.len());
        agents.extend(LATE.map(boot));
        wait_for(HOSTS, "condition", "in-sync".into());
        Self { controller, hosts, _agents: agents }
    }

    fn show_and_mend_bad_cables(&self, tor: &Host) {
        let lldpd = tor.lldpd("");
        tor.ip("link set port13 down");
        self.wait_for_problems(&["h13 no-carrier", "h3 cabling"]);
        self.ctl("machine list --problems --check").run().exited(3);

        drop(lldpd);
        tor.ip("link set port13 up");
        tor.ip("link delete port4");
        cable((&self.hosts[3], "eth1"), (tor, "port3"));
        let _lldpd = tor.lldpd("");
        eventually("the right port is seen", || {
            self.ctl("nic list --selector name=h3").ok().contains("port3")
        });
        self.wait_for_problems(&[]);
    }

    /// The first rack takes a change, and then one of its hosts loses the storage that it probes.
    fn stop_in_the_soak(&self) {
        let switch = &self.controller.host;
        switch.ip("address add 192.0.2.2/24 dev br0");
        let probe = json!({"target": "192.0.2.2", "timeout": "5s"});
        self.write("all/storage.yaml", &ping("storage", probe));
        self.write("all/mtu.yaml", &format!("{LINK}mtu: 1400"));
        // A host repeats a probe every 30 s.
        let mut start = self.start("--soak 90s -m vxlan").spawn();
        start.wait_for_log("Soaking until");
        assert_eq!(self.changed_in(2).len(), 1);
        eventually("the first rack soaks", || {
            let status = self.ctl("rollout status -o json").json();
            status["soakingUntil"].is_string()
                && stages(&status)[..PER_RACK] == ["applied"; PER_RACK]
        });
        switch.firewall("ip block", "input", "ip saddr 192.0.2.15 ip daddr 192.0.2.2 drop");
        let stopped = start.wait().exited(3).json();
        assert_mentions(&stopped["reason"], &["h5 gained a problem", "storage"]);
    }

    fn check_the_story(&self) {
        let history = self.ctl("history --since 1h -o json").json();
        let entries = history.as_array().unwrap();
        let of_fleet = entries.iter().filter(|entry| entry["machineId"].is_null());
        let line = |entry: &Value| {
            let words = ["action", "result", "message"].map(|key| entry[key].as_str());
            Vec::from_iter(words.into_iter().flatten()).join(", ")
        };
        assert_eq!(
            Vec::from_iter(of_fleet.map(line).skip_while(|line| !line.starts_with("rollout"))),
            [
                "rollout start, tunnels",
                "rollout end, done, tunnels",
                "rollout start, vxlan",
                "rollout end, stopped, vxlan",
                "rollout undo, storage",
                "rollout end, done, storage",
            ]
        );
        let approvals = entries.iter().filter(|it| line(it) == "machine approve, delivery");
        assert_eq!(approvals.count(), HOSTS);
    }

    fn ctl(&self, args: &str) -> Cmd {
        self.controller.ctl(args)
    }

    fn start(&self, flags: &str) -> Cmd {
        self.ctl(&format!("rollout start c {RACK_BY_RACK} {QUICK} {flags}"))
    }

    fn write(&self, name: &str, content: &str) {
        self.controller.host.file(&format!("c/{name}"), content);
    }

    fn mtus(&self) -> Vec<u64> {
        self.hosts.iter().map(|host| host.link("eth0")["mtu"].as_u64().unwrap()).collect()
    }

    /// The hosts that confirmed a rollout's change, in the order of the history.
    fn changed_in(&self, rollout: u64) -> Vec<usize> {
        let history = self.ctl(&format!("history --rollout {rollout} -o json")).json();
        let applied = history.as_array().unwrap().iter().filter(|it| it["result"] == "applied");
        applied.map(|it| it["machineName"].as_str().unwrap()[1..].parse().unwrap()).collect()
    }

    /// Each as `HOST KIND`.
    #[track_caller]
    fn wait_for_problems(&self, expected: &[&str]) {
        eventually(&format!("the problems are {expected:?}"), || {
            let machines = self.ctl("machine list --problems -o json").json();
            let found = machines.as_array().unwrap().iter().flat_map(|machine| {
                let problems = machine["problems"].as_array().unwrap().iter();
                problems.map(|it| format!("{} {}", machine["name"], it["kind"]).replace('"', ""))
            });
            found.eq(expected.iter().copied())
        });
    }
}
