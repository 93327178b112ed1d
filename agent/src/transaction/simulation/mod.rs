//! Drives the machine through seeded random sequences of requests, failures, crashes and reboots,
//! with no kernel, clock or root, and asserts the [`promises`] after every step.
//!
//! `BELAY_TEST_SEQUENCES=0..1000000` runs other seeds. A failure prints its seed and what happened.

mod catalogue;
mod drain;
mod host;
mod pause;
mod probation;
mod promises;
mod rollback;
mod upgrade;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use self::catalogue::Catalogue;
use self::host::{FOREIGN, Troubles};
use self::world::World;
use super::{Event, Guard, Offer, Options, Request, Role, Trigger, Upkeep};
use crate::model::{Edition, Mode, Revision, Source, Verdict};

const SEQUENCES: Range<u64> = 0..10_000;
const ACTIONS: usize = 16;
/// A long run goes on after a failure, so that it shows several rare ones at once.
const MAX_FAILURES: usize = 10;

const UPKEEP: Upkeep = Upkeep {
    repairs_drift: true,
    bootstrap: false,
    rescue_after: Some(Duration::from_secs(20)),
    restarted: false,
};
const DAEMON: Role = Role::Daemon(UPKEEP);

/// An operator, a controller and bad luck, all acting at random.
struct Script<'a> {
    world: World<'a>,
    /// The controller's latest revision, which it sends again until it has an outcome.
    offer: Option<Offer>,
}

impl Script<'_> {
    fn play(&mut self) {
        self.world.host.has_hooks = self.world.rng.bool();
        self.world.start(DAEMON, None);
        for _ in 0..ACTIONS {
            if self.world.rng.u8(..10) == 0 {
                self.world.killed_after = Some(self.world.rng.u32(..16));
            }
            if self.world.machine.is_none() {
                self.start_a_process();
            } else {
                self.act();
            }
            let pause = self.pick([0, 0, 2, 50, 600, 3_000, 12_000, 70_000]);
            self.world.note(|| format!("{pause} ms pass"));
            self.world.wait(Duration::from_millis(pause));
        }
        self.come_to_rest();
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.world.rng.choice(choices).unwrap()
    }

    fn act(&mut self) {
        match self.world.rng.u8(..23) {
            0..=6 => {
                if self.world.rng.u8(..4) == 0 {
                    self.world.skip_to_next_tick();
                }
                let request = self.request();
                self.world.request(request);
            }
            7..=10 if self.world.has_daemon() => self.offer(),
            11 if self.world.has_daemon() => self.repeat_offer(),
            12..=15 => self.change_troubles(),
            16 if self.world.has_daemon() => self.drift(),
            17 if self.world.has_daemon() => {
                self.world.note(|| "stop".into());
                self.world.send(Event::Stop);
            }
            18 => {
                self.world.note(|| "power cut".into());
                self.world.kill();
                self.world.host.boot();
            }
            19 if self.world.has_daemon() => {
                self.world.note(|| "the controller asks for a reboot".into());
                self.world.send(Event::Reboot { has_hooks: self.world.host.has_hooks });
            }
            20 => {
                let length = Duration::from_secs(self.pick([2, 30, 200]));
                self.world.pause(length);
            }
            21 => {
                self.world.note(|| "end of the pause".into());
                self.world.promises.paused_until = None;
                self.world.send(Event::EndPause);
            }
            _ => {
                self.world.note(|| "kill".into());
                self.world.kill();
            }
        }
    }

    fn start_a_process(&mut self) {
        if self.world.rng.u8(..4) == 0 {
            self.world.note(|| "reboot".into());
            self.world.host.boot();
        }
        let fault = (self.world.rng.u8(..16) == 0).then(|| "the leases are too new".to_owned());
        let (name, role) = match self.world.rng.u8(..8) {
            0 => ("a command", Role::Command),
            1 => ("a guard", Role::Guard),
            2..=4 => ("the daemon, again", Role::Daemon(Upkeep { restarted: true, ..UPKEEP })),
            _ => ("the daemon", DAEMON),
        };
        self.world.note(|| format!("{name} starts; fault: {fault:?}"));
        self.world.start(role, fault);
        if !matches!(role, Role::Daemon(_)) {
            let request = self.request();
            self.world.request(request);
        }
    }

    fn request(&mut self) -> Request {
        let window = Duration::from_secs(self.pick([1, 8, 60]));
        let (mode, guard) =
            (self.mode(), self.pick([Guard::NoTrial, Guard::ConfirmWithin(window)]));
        let options = |name: &str| Options {
            mode: Some(mode),
            guard,
            check_conflicts: true,
            skip_checks: Default::default(),
            adopts: false,
            requested_by: name.into(),
        };
        let index = self.world.rng.usize(..self.world.catalogue.entries.len());
        let documents = self.world.catalogue.entries[index].documents.clone();
        let (name, request) = match self.world.rng.u8(..16) {
            0..=6 => ("apply", Request::Apply(documents, options("apply"))),
            7..=9 => ("confirm", Request::Confirm { force: self.world.rng.bool() }),
            10..=11 => ("rollback", Request::Rollback(options("rollback"))),
            12 => (
                "release",
                Request::Release(Options { mode: Some(Mode::Now), ..options("release") }),
            ),
            _ => ("resume", Request::Resume),
        };
        self.world.note(|| format!("{name} (documents {index}, {mode:?}, {guard:?})"));
        request
    }

    fn mode(&mut self) -> Mode {
        self.pick([Mode::Auto, Mode::Auto, Mode::Now, Mode::Staged])
    }

    fn offer(&mut self) {
        let index = self.world.rng.usize(..=self.world.catalogue.entries.len());
        let (text, hash) = match self.world.catalogue.entries.get(index) {
            Some(entry) => (entry.documents.text.clone(), entry.hash.clone()),
            None => ("[".into(), "invalid".into()),
        };
        let revision = Revision {
            source: Source::Controller,
            generation: self.offer.as_ref().map_or(1, |last| last.revision.generation + 1),
            hash,
            requested_by: "apply".into(),
            mode: self.mode(),
            confirm_within: Some(Duration::from_secs(self.pick([2, 10, 60]))),
            hold: self.pick([None, Some(Duration::ZERO)]),
            skip_checks: Default::default(),
            adopts: false,
            secrets: Vec::new(),
            edition: Edition::LATEST,
        };
        self.world.note(|| format!("offer of documents {index}: {revision:?}"));
        self.offer =
            Some(Offer { revision, text, trigger: Trigger::Request, check_conflicts: true });
        self.repeat_offer();
    }

    fn repeat_offer(&mut self) {
        let history = self.world.machine.iter().flat_map(|it| it.current().state.history.last());
        let heard = history.map(|outcome| outcome.sequence).next();
        self.world.send(Event::Acknowledged(heard.unwrap_or_default()));
        if let Some(offer) = self.offer.clone() {
            self.world.send(Event::Offered(Box::new(offer)));
        }
    }

    fn change_troubles(&mut self) {
        let mut troubles = self.world.host.troubles;
        match self.world.rng.u8(..14) {
            0 => troubles.disk_full ^= true,
            1 => troubles.kernel_refuses ^= true,
            2..=3 => troubles.file_read_only ^= true,
            4 => troubles.file_unreadable ^= true,
            5..=6 => troubles.reload_fails ^= true,
            7 => troubles.controller_down ^= true,
            8 => troubles.nic_gone ^= true,
            9 => troubles.switch_down ^= true,
            10..=11 => troubles.hooks_fail ^= true,
            _ => troubles = Troubles::default(),
        }
        self.set_troubles(troubles);
    }

    fn set_troubles(&mut self, troubles: Troubles) {
        let world = &mut self.world;
        world.note(|| format!("{troubles:?}"));
        let before = std::mem::replace(&mut world.host.troubles, troubles);
        if (before.kernel_refuses, before.nic_gone) != (troubles.kernel_refuses, troubles.nic_gone)
        {
            world.promises.disturbed(world.now, true);
        }
        if before.nic_gone != troubles.nic_gone {
            world.host.reset_nic();
            world.host.is_meddled_with = true;
            if world.has_daemon() {
                world.send(Event::HostChanged);
            }
        }
    }

    /// Another program removes Belay's addresses, and the agent may not hear of it.
    fn drift(&mut self) {
        let world = &mut self.world;
        let raises_an_event = world.rng.u8(..4) > 0;
        world.note(|| format!("drift; event: {raises_an_event}"));
        world.host.addresses.retain(|it| it.key == catalogue::address(FOREIGN).key);
        world.host.is_meddled_with = true;
        world.promises.disturbed(world.now, raises_an_event);
        if raises_an_event {
            world.send(Event::HostChanged);
        }
    }

    fn come_to_rest(&mut self) {
        (self.world.killed_after, self.world.stays_up) = (None, true);
        self.set_troubles(Troubles::default());
        self.world.wait(Duration::from_secs(100));
        if self.world.machine.as_ref().is_some_and(|it| it.drain().is_for_a_reboot()) {
            self.world.wait(Duration::from_secs(1000));
        }
        let is_usable = self.world.machine.as_ref().is_some_and(|it| it.phase().fault().is_none());
        if !is_usable || !self.world.has_daemon() {
            self.world.kill();
            self.world.start(DAEMON, None);
        }
        self.repeat_offer();
        self.world.wait(Duration::from_secs(600));
        self.world.wait_out_probation();
        let World { promises, machine, host, catalogue, .. } = &mut self.world;
        promises.assert_at_rest(machine.as_ref().unwrap(), host, catalogue);
        if let Some(Offer { revision, .. }) = &self.offer {
            let has_outcome = host.disk.history.iter().any(|it| it.revision == revision.id());
            assert!(has_outcome, "{revision} has no outcome");
        }
    }
}

/// How often each verdict was reached, at a boot or not.
type Tally = BTreeMap<(String, bool), usize>;

fn run(seeds: impl Iterator<Item = u64>) -> Tally {
    let (mut catalogue, start, mut tally) = (Catalogue::new(), Instant::now(), Tally::new());
    let mut failed = Vec::new();
    for seed in seeds {
        let mut play = |trace| {
            let mut script = Script { world: World::new(seed, &mut catalogue, start), offer: None };
            script.world.trace = trace;
            let result = catch_unwind(AssertUnwindSafe(|| script.play()));
            (result.map(|()| script.world.host.disk), script.world.trace)
        };
        match play(None).0 {
            Ok(state) => state.history.iter().for_each(|outcome| {
                *tally.entry((format!("{:?}", outcome.verdict), outcome.at_boot)).or_default() += 1;
                if outcome.reason.contains("hook") {
                    *tally.entry((outcome.reason.clone(), false)).or_default() += 1;
                }
            }),
            Err(_) => {
                let trace = play(Some(Vec::new())).1.unwrap_or_default();
                eprintln!("seed {seed}:\n{}", trace.join("\n"));
                failed.push(seed);
                if failed.len() == MAX_FAILURES {
                    break;
                }
            }
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    tally
}

#[test]
fn the_promises_hold_through_random_sequences() {
    let seeds = std::env::var("BELAY_TEST_SEQUENCES").map_or(SEQUENCES, |range| {
        let (first, end) = range.split_once("..").expect("write the seeds like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |thread| seeds.clone().skip(thread).step_by(threads);
    let mut tally = Tally::new();
    std::thread::scope(|scope| {
        let runs: Vec<_> = (0..threads).map(share).map(|it| scope.spawn(|| run(it))).collect();
        for (kind, count) in runs.into_iter().flat_map(|run| run.join().unwrap()) {
            *tally.entry(kind).or_default() += count;
        }
    });
    println!("{tally:?}");
    // The sequences are worth something only while they reach every ending.
    if seeds.end - seeds.start >= SEQUENCES.end {
        use Verdict::{Applied, Refused, RolledBack, Staged, Unchanged, UndoFailed, Unverified};
        let at_any_time = [Applied, Refused, RolledBack, Unverified, UndoFailed];
        let endings =
            at_any_time.into_iter().flat_map(|verdict| [(verdict, false), (verdict, true)]);
        for (verdict, at_boot) in endings.chain([(Staged, false), (Unchanged, false)]) {
            assert!(tally.contains_key(&(format!("{verdict:?}"), at_boot)), "never {verdict:?}");
        }
        for reason in ["the hook failed", "withdrawn"] {
            assert!(tally.keys().any(|(it, _)| it.starts_with(reason)), "never {reason}");
        }
    }
}

#[test]
fn a_reload_that_keeps_failing_is_retried_and_does_not_turn_reported_drift_into_repairs() {
    let mut catalogue = Catalogue::new();
    let with_a_resolver = catalogue.entries[1].documents.clone();
    let mut world = World::new(0, &mut catalogue, Instant::now());
    let only_reports = Role::Daemon(Upkeep { repairs_drift: false, ..UPKEEP });
    let (guard, requested_by) = (Guard::NoTrial, "apply".into());
    let options = Options {
        mode: None,
        guard,
        check_conflicts: false,
        requested_by,
        skip_checks: Default::default(),
        adopts: false,
    };
    world.start(only_reports, None);
    world.request(Request::Apply(with_a_resolver, options));
    world.wait(Duration::from_secs(40));

    world.kill();
    world.host.boot();
    world.host.troubles.reload_fails = true;
    world.start(only_reports, None);
    world.wait(Duration::from_secs(40));
    assert_eq!((world.host.network(), world.host.owes_reload), (vec![11, FOREIGN], true));

    world.host.reset_nic();
    world.promises.disturbed(world.now, false);
    world.send(Event::HostChanged);
    world.host.troubles.reload_fails = false;
    // The promises expect drift to be repaired, so the missing address has to stay excused.
    for _ in 0..3 {
        world.wait(Duration::from_secs(20));
        world.promises.disturbed(world.now, false);
    }
    assert_eq!((world.host.network(), world.host.owes_reload), (vec![FOREIGN], false));
}
