//! Random changes from a real controller to a host that was set up by hand. After every one:
//!
//! 1. if it was undone or refused, the kernel is as it was before, and was not what refused it;
//! 2. if it was confirmed, a blank twin with the same documents is the same, but for the listed boot risks;
//! 3. if it was confirmed, the controller is in reach with no neighbour remembered, and after a boot.

mod by_hand;
mod reading;
mod revision;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use fastrand::Rng;

use self::revision::Revision;
use crate::{Agent, Controller, Host, State, eventually, guest};

const STEPS: usize = 10;
/// It is behind the switch's router, so a host needs its gateway.
const CONTROLLER: &str = "203.0.113.1";

/// The seeds that `variable` names, such as `0..500`, or else the usual ones.
pub fn seeds(variable: &str, usual: Range<u64>) -> Range<u64> {
    std::env::var(variable).map_or(usual, |range| {
        let (start, end) = range.split_once("..").expect("a range, such as 0..2000");
        start.parse().unwrap()..end.parse().unwrap()
    })
}

/// Runs a sequence for each seed. They mostly wait for trials to end, so `at_once` run side by side.
pub fn run(seeds: Range<u64>, at_once: usize) {
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| std::iter::from_fn(next_seed).for_each(|seed| play(seed, &tally)));
        }
    });
    let Tally { endings, failed_seeds } = tally.into_inner().unwrap();
    endings.iter().for_each(|(ending, count)| println!("{count:5} {ending}"));
    assert!(failed_seeds.is_empty(), "these seeds failed: {failed_seeds:?}");
    assert!(
        endings.contains_key("confirmed") && endings.len() > 1,
        "the sequences never reached one of the two endings"
    );
}

#[derive(Default)]
struct Tally {
    endings: BTreeMap<String, usize>,
    failed_seeds: Vec<u64>,
}

fn play(seed: u64, tally: &Mutex<Tally>) {
    let mut story = String::new();
    let result = catch_unwind(AssertUnwindSafe(|| {
        let mut sequence = Sequence::start(Rng::with_seed(seed), &mut story);
        for _ in 0..STEPS {
            let ending = sequence.step();
            *tally.lock().unwrap().endings.entry(ending).or_default() += 1;
        }
    }));
    // The rig gives up on a guest that prints nothing for too long.
    println!("seed {seed} has ended");
    if result.is_err() {
        eprintln!("seed {seed} failed after:\n{story}");
        tally.lock().unwrap().failed_seeds.push(seed);
    }
}

/// A host with `eth0` and `eth1` on a management network, and `eth2` and `eth3` on a storage network.
struct Rack {
    host: Host,
    switch: Host,
}

impl Rack {
    fn new(name: &str) -> Self {
        let (host, switch) = (Host::new(name), Host::switch("switch", "192.0.2.1/24"));
        switch.sh(&format!(
            "ip address add {CONTROLLER}/32 dev lo
             ip link add storage up type bridge; ip address add 10.0.0.1/24 dev storage
             ip address add 10.0.0.2/24 dev storage"
        ));
        if guest::is_inside() {
            switch.sh("ip link add v100 link br0 up type vlan id 100
                       ip address add 198.51.100.1/24 dev v100");
        }
        for (nic, network) in
            ["eth0", "eth1", "eth2", "eth3"].iter().zip(["br0", "br0", "storage", "storage"])
        {
            let port = host.plug(nic, &switch);
            // Isolated ports make no loop when the host bridges two of its NICs.
            switch.sh(&format!(
                "ip link set {port} master {network}; bridge link set dev {port} isolated on"
            ));
        }
        Self { host, switch }
    }

    #[track_caller]
    fn assert_in_reach(&self, when: &str) {
        self.host.ip("neighbour flush all");
        self.switch.ip("neighbour flush all");
        eventually(&format!("the controller answers {when}"), || self.host.reaches(CONTROLLER));
    }
}

struct Sequence<'a> {
    rng: Rng,
    agent: Agent,
    controller: Controller,
    live: Rack,
    twin: Rack,
    /// What has been done, to show with a failure.
    story: &'a mut String,
}

impl<'a> Sequence<'a> {
    fn start(mut rng: Rng, story: &'a mut String) -> Self {
        let (live, twin) = (Rack::new("host"), Rack::new("twin"));
        *story += &by_hand::install(&mut rng);
        live.host.sh(story);
        let controller = Controller::start(&live.switch, &format!("{CONTROLLER}:7443"));
        let agent = controller.join(&live.host);
        controller.ctl(&format!("machine approve {}", agent.id)).ok();
        Self { rng, agent, controller, live, twin, story }
    }

    /// Says how the change ended, without its particulars.
    fn step(&mut self) -> String {
        self.tinker();
        let (before, links) = (self.reading_at_rest(), self.live.host.ip_json("link show"));
        let master =
            |nic| links.iter().find(|it| it["ifname"] == nic)?["master"].as_str().map(Into::into);
        let revision = Revision::random(&mut self.rng, ["eth0", "eth2"].map(master));
        *self.story += &format!("apply\n{}", revision.summary());
        // A trial that fails takes its whole window, so only those that should pass get a long one.
        let window = if guest::is_inside() { 10 } else { 3 };
        let window = if revision.has_a_mistake() { window } else { 3 * window };
        let (id, options) = (&self.agent.id, "--mode now --hold 1ms --timeout 170s");
        let apply = format!("machine apply {id} - --confirm-within {window}s {options}");
        let ended = self.controller.ctl(&apply).stdin(revision.documents()).run();
        let reason = self.live.host.last_outcome()["reason"].to_string();
        *self.story += &format!("=> {} {reason}\n", ended.code);
        if ended.code != 0 {
            ended.exited(1);
            assert!(!reason.contains("the kernel refused"), "the plan was wrong: {reason}");
            self.reading_at_rest().assert_is(&before, "after the undo");
            let gist = reason.chars().filter(|it| !it.is_ascii_digit()).take(120);
            let sort = if revision.has_a_mistake() { "with a mistake" } else { "without one" };
            return format!("{sort}: {}", String::from_iter(gist));
        }
        self.compare_with_twin(&revision);
        self.live.assert_in_reach("with no neighbour remembered");
        if !self.leaves_management_to_others(&revision) {
            self.twin.assert_in_reach("on a blank host");
            if self.rng.u8(..3) == 0 {
                self.reboot();
            }
        }
        "confirmed".into()
    }

    /// Whether the way to the controller is a link that the revision does not manage. Such a host
    /// cannot be rebooted here, since nothing would set that link up again.
    fn leaves_management_to_others(&self, revision: &Revision) -> bool {
        let route = &self.live.host.ip_json(&format!("route get {CONTROLLER}"))[0];
        revision.links().iter().all(|link| route["dev"] != **link)
    }

    fn tinker(&mut self) {
        let script = by_hand::tinker(&mut self.rng);
        // What does not fit the host as it is now simply fails.
        self.live.host.command("sh -c").arg(&script).run();
        *self.story += &script;
    }

    fn reading_at_rest(&self) -> State {
        eventually("the agent is at rest", || {
            let status = self.live.host.status();
            let has_no_drift = status["drift"].as_array().unwrap().is_empty();
            has_no_drift && status["trial"].is_null() && status["controller"]["connected"] == true
        });
        reading::whole(&self.live.host, CONTROLLER)
    }

    fn compare_with_twin(&self, revision: &Revision) {
        let (live, twin) = (&self.live.host, &self.twin.host);
        twin.reboot();
        let _ = std::fs::remove_dir_all(twin.path("/var/lib/belay"));
        twin.apply(&revision.documents()).ok();
        let risks = live.status()["bootRisks"].to_string();
        let unlisted = reading::unlisted_differences(live, twin, &revision.links(), &risks);
        assert!(unlisted.is_empty(), "no boot risk names {unlisted:#?}; there are {risks}");
    }

    fn reboot(&mut self) {
        *self.story += "reboot\n";
        self.agent.process.stop();
        self.live.host.reboot();
        self.agent.process = self.live.host.daemon();
        self.live.assert_in_reach("after a reboot");
    }
}
