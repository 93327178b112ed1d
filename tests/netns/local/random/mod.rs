//! Random sequences of revisions, undos, crashes and restarts, among other programs' addresses, routes and rules.
//!
//! `BELAY_TEST_SEEDS=0..2000` runs those sequences instead of the usual few.

mod revision;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use belay_tests::{CrashMatrix, Process, State, sequences};
use fastrand::Rng;

use self::revision::{CHANNELS, FEATURES, PORT_FLAGS, Revision, SYSCTLS};
use super::*;

const USUAL_SEEDS: Range<u64> = 0..25;
const MOVES: usize = 6;
const FOREIGN_HOST: &str = "127.0.0.1 localhost";

/// What other programs do, with the line that each leaves. All but the first two come at any time.
const FOREIGN: [(&str, &str); 9] = [
    ("address add 192.0.2.50/24 dev eth0", "address eth0 192.0.2.50/24"),
    ("address add 2001:db8::50/64 dev eth0 nodad", "address eth0 2001:db8::50/64"),
    ("address add 192.0.2.51/25 dev eth0", "address eth0 192.0.2.51/25"),
    (
        "route append default via 192.0.2.3 dev eth0 metric 1024 proto bgp",
        "route default via 192.0.2.3 dev eth0 table 254 metric 1024 proto 186",
    ),
    (
        "route prepend 10.1.0.0/16 via 192.0.2.3 dev eth0 table 100 metric 1024 proto static",
        "route 10.1.0.0/16 via 192.0.2.3 dev eth0 table 100 metric 1024 proto 4",
    ),
    (
        "route append default via 2001:db8::3 dev eth0 proto bgp",
        "route default via 2001:db8::3 dev eth0 table 254 metric 1024",
    ),
    (
        "route append 2001:db8:a::/48 via 2001:db8::3 dev eth0",
        "route 2001:db8:a::/48 via 2001:db8::3 dev eth0 table 254 metric 1024",
    ),
    (
        "rule add priority 500 from 10.0.0.0/8 table 100 proto static",
        "rule -4 500 from 10.0.0.0/8 table 100 proto 4",
    ),
    (
        "-6 rule add priority 600 from 2001:db8:9::/48 table 101 proto bgp",
        "rule -6 600 from 2001:db8:9::/48 table 101 proto 186",
    ),
];

struct Sequence {
    rng: Rng,
    host: Host,
    daemon: Option<Process>,
    running: Revision,
    foreign: BTreeSet<&'static str>,
    /// What ethtool showed before Belay ran.
    first_ethtool: BTreeMap<(&'static str, &'static str), String>,
    /// What has been done, to show with a failure.
    story: String,
}

#[test]
fn the_kernel_always_matches_the_revision_and_foreign_state_never_changes() {
    let seeds = sequences::seeds("BELAY_TEST_SEEDS", USUAL_SEEDS);
    let failed: Vec<u64> = seeds.filter(|&seed| !passes(seed)).take(5).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn passes(seed: u64) -> bool {
    let (host, router) = site();
    cable((&host, "eth2"), (&router, "eth2"));
    SYSCTLS.iter().for_each(|key| host.set_sysctl(key, "0"));
    host.write("/etc/hosts", FOREIGN_HOST);
    host.command("ethtool -K eth1 gro on tso off").ok();
    let first_ethtool = ethtool(&host);
    let (running, foreign, story) = Default::default();
    let mut sequence = Sequence {
        rng: Rng::with_seed(seed),
        host,
        daemon: None,
        running,
        foreign,
        first_ethtool,
        story,
    };
    let passed = catch_unwind(AssertUnwindSafe(|| sequence.run())).is_ok();
    if !passed {
        eprintln!("seed {seed} failed after:\n{}", sequence.story);
    }
    passed
}

fn ethtool(host: &Host) -> BTreeMap<(&'static str, &'static str), String> {
    let mut all = BTreeMap::new();
    for link in ["eth0", "eth1"] {
        let (features, channels) = (host.ethtool("-k", link), host.ethtool("-l", link));
        all.extend(FEATURES.map(|(label, _)| ((link, label), features[label].clone())));
        all.extend(CHANNELS.map(|(label, _)| ((link, label), channels[label].clone())));
    }
    all
}

fn ethtool_line(((link, label), value): ((&str, &str), String)) -> String {
    format!("ethtool {link} {label} {value}")
}

impl Sequence {
    fn run(&mut self) {
        // Whoever comes first has the primary address of a subnet, and the first hop of a route.
        let belay_first = self.rng.bool();
        if belay_first {
            self.apply();
        }
        FOREIGN[..2].iter().for_each(|&action| self.intrude(action));
        for _ in 0..MOVES {
            for action in FOREIGN {
                if self.rng.u8(..4) == 0 {
                    self.intrude(action);
                }
            }
            match self.rng.u8(..8) {
                0..3 => self.apply(),
                3..5 => self.try_and_undo(),
                5..7 => self.crash(),
                _ => self.restart(),
            }
        }
    }

    fn intrude(&mut self, (command, line): (&str, &'static str)) {
        if self.foreign.insert(line) {
            self.story += &format!("ip {command}\n");
            self.host.ip(command);
        }
    }

    fn next_revision(&mut self, purpose: &str) -> Revision {
        let revision = Revision::random(&mut self.rng);
        self.story += &format!("{purpose} {:?} {:#?}\n", revision.links, revision.objects);
        self.story += &format!("{:?} {:?}\n", revision.sysctls, revision.hosts);
        revision
    }

    fn apply(&mut self) {
        self.running = self.next_revision("apply");
        self.host.apply(&self.running.documents).ok();
        self.check(&self.running);
        self.stop_daemon();
        assert_eq!(self.host.apply(&self.running.documents).netlink_writes(), [""; 0]);
    }

    fn try_and_undo(&mut self) {
        let (before, revision) = (self.state(), self.next_revision("try and undo"));
        self.daemon.get_or_insert_with(|| self.host.daemon());
        self.host.apply(&revision.documents).args("--confirm-within 1h").ok();
        self.check(&revision);
        // A revision that changes nothing starts no trial.
        if self.host.status()["trial"].is_null() {
            return self.running = revision;
        }
        self.host.belay("rollback").ok();
        self.state().assert_is(&before, "after the undo");
    }

    fn crash(&mut self) {
        self.stop_daemon();
        let point = self.rng.usize(1..25);
        let (before, revision) =
            (self.state(), self.next_revision(&format!("crash at {point} in")));
        let old = self.host.status()["running"].clone();
        let apply =
            self.host.apply(&revision.documents).env("BELAY_CRASH_AT", point.to_string()).run();
        assert!(matches!(apply.code, 0 | 137), "{apply}");
        if CrashMatrix::by_a_command(&self.host)["running"] == old {
            self.state().assert_is(&before, "after the recovery");
        } else {
            self.check(&revision);
            self.running = revision;
        }
    }

    fn restart(&mut self) {
        self.story += "restart\n";
        let before = self.state();
        self.stop_daemon();
        let daemon = self.daemon.insert(self.host.start_daemon(self.host.belay("run").traced()));
        assert_eq!(daemon.netlink_writes(), [""; 0]);
        self.state().assert_is(&before, "after the restart");
    }

    fn stop_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill();
        }
    }

    /// Whether a gateway needs `onlink` depends on the addresses at the time its route was added.
    fn state(&self) -> State {
        let mut lines =
            Vec::from_iter(self.host.state().0.iter().map(|it| it.replace(" onlink", "")));
        lines.extend(SYSCTLS.map(|key| format!("sysctl {key} {}", self.host.sysctl(key))));
        let hosts = std::fs::read_to_string(self.host.path("/etc/hosts")).unwrap();
        lines
            .extend(hosts.lines().filter(|it| !it.starts_with('#')).map(|it| format!("host {it}")));
        lines.extend(ethtool(&self.host).into_iter().map(ethtool_line));
        let port = &self.host.link("eth2")["linkinfo"]["info_slave_data"];
        lines.extend(PORT_FLAGS.map(|(flag, name)| format!("link {name} {}", port[flag])));
        lines.sort();
        State(lines)
    }

    fn check(&self, revision: &Revision) {
        let (links, objects): (Vec<_>, Vec<_>) =
            self.state().0.into_iter().partition(|line| line.starts_with("link "));
        for (name, settings) in &revision.links {
            let start = format!("link {name} {settings}");
            assert!(links.iter().any(|line| line.starts_with(&start)), "no {start:?} in {links:?}");
        }
        let mut wanted: Vec<_> = self.foreign.iter().map(|&line| line.to_owned()).collect();
        wanted.extend(revision.objects.iter().cloned());
        wanted.extend(
            SYSCTLS
                .map(|key| format!("sysctl {key} {}", revision.sysctls.get(key).unwrap_or(&"0"))),
        );
        let hosts = revision.hosts.iter().map(String::as_str).chain([FOREIGN_HOST]);
        wanted.extend(hosts.map(|line| format!("host {line}")));
        let mut ethtool = self.first_ethtool.clone();
        ethtool.extend(revision.ethtool.clone());
        wanted.extend(ethtool.into_iter().map(ethtool_line));
        wanted.sort();
        State(objects).assert_is(&State(wanted), "the kernel differs from the revision");
    }
}
