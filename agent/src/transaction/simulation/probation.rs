//! A first boot that is cut off ends on the last revision that booted, and no other boot does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::DAEMON;
use super::catalogue::{CUT_OFF, Catalogue, address, hostname_file};
use super::host::FOREIGN;
use super::upgrade::{apply, options, reboot, upgrade};
use super::world::World;
use crate::model::{Mode, Value, Verdict};
use crate::transaction::{Machine, Phase, Request, Role, Upkeep};

const SEEDS: std::ops::Range<u64> = 0..50;
const HOUR: Duration = Duration::from_secs(3600);

// Entries of the catalogue.
const PLAIN: usize = 0;
const WITH_RESOLVER: usize = 1;
const WITH_HOSTNAME: usize = 3;
const WITH_VOLUME: usize = 4;
const BAD: usize = 5;
const BAD_WITH_HOSTNAME: usize = 6;

fn for_each_seed(test: impl Fn(&mut World, u64)) {
    let mut catalogue = Catalogue::new();
    SEEDS.for_each(|seed| test(&mut World::new(seed, &mut catalogue, Instant::now()), seed));
}

fn boot(world: &mut World) {
    world.host.boot();
    world.start(DAEMON, None);
}

fn has_fallen_back(world: &World) -> bool {
    world.host.disk.history.iter().any(|outcome| outcome.fell_back.is_some())
}

#[test]
fn it_falls_back_past_every_revision_that_has_not_booted_and_leaves_the_hostname_and_volumes() {
    for_each_seed(|world, _| {
        apply(world, WITH_VOLUME, Mode::Now);
        reboot(world);
        let booted = world.host.disk.running.revision.clone().unwrap();
        // More than the agent keeps for rollbacks.
        for entry in [PLAIN, WITH_RESOLVER].repeat(3).into_iter().chain([BAD_WITH_HOSTNAME]) {
            apply(world, entry, Mode::Now);
        }
        let failed = world.host.disk.running.revision.clone().unwrap();
        boot(world);
        world.wait_out_probation();

        assert_eq!(world.host.network(), [13, FOREIGN]);
        let state = world.host.disk.clone();
        let outcome = state.history.last().unwrap();
        assert_eq!((&outcome.revision, outcome.verdict), (&failed.id(), Verdict::RolledBack));
        assert_eq!(outcome.fell_back.as_ref().unwrap().to, Some(booted.id()));
        assert_eq!(state.running.revision, Some(booted));
        let running = world.catalogue.parse(&state).running;
        assert!(running.hostname().is_some() && running.volumes().is_empty());
    });
}

#[test]
fn before_any_good_boot_it_hands_the_links_back() {
    for_each_seed(|world, _| {
        apply(world, BAD, Mode::Now);
        boot(world);
        world.wait_out_probation();
        assert_eq!(world.host.network(), [FOREIGN]);
        assert_eq!(world.host.disk.running.revision, None);
    });
}

#[test]
fn what_is_held_after_the_links_were_handed_back_stays_held_when_the_daemon_restarts() {
    for_each_seed(|world, _| {
        world.is_calm = true;
        apply(world, WITH_VOLUME, Mode::Now);
        apply(world, BAD, Mode::Auto);
        // Without the staged revision, the boot is that of the running one.
        Arc::make_mut(&mut world.host.disk).staged = None;
        boot(world);
        world.wait_out_probation();
        assert_eq!(world.host.disk.running.revision, None);
        world.kill();

        apply(world, WITH_HOSTNAME, Mode::Auto);
        assert!(world.host.disk.staged.is_some());
        world.start(Role::Daemon(Upkeep { restarted: true, ..super::UPKEEP }), None);
        world.wait(HOUR);
        assert_eq!(world.host.network(), [12, FOREIGN]);
        assert_eq!(world.host.file(&hostname_file()), Value::Absent);
    });
}

#[test]
fn what_the_first_release_left_running_is_taken_to_have_booted() {
    for_each_seed(|world, _| {
        apply(world, PLAIN, Mode::Now);
        upgrade(world);
        apply(world, BAD, Mode::Now);
        boot(world);
        world.wait_out_probation();
        assert_eq!(world.host.network(), [10, FOREIGN]);
    });
}

#[test]
fn a_switch_that_comes_up_at_any_moment_finds_the_host_ending_on_its_newest_revision() {
    for_each_seed(|world, seed| {
        apply(world, PLAIN, Mode::Now);
        reboot(world);
        apply(world, WITH_RESOLVER, Mode::Now);
        world.host.troubles.switch_down = true;
        boot(world);
        world.wait(Duration::from_secs(3 * seed));
        world.host.troubles.switch_down = false;
        world.wait_out_probation();
        assert_eq!((world.host.network(), has_fallen_back(world)), (vec![11, FOREIGN], false));
    });
}

#[test]
fn a_controller_that_is_down_changes_nothing_and_only_delays_a_rescue() {
    for_each_seed(|world, _| {
        apply(world, PLAIN, Mode::Now);
        world.host.troubles.controller_down = true;
        let history = world.host.disk.history.clone();
        boot(world);
        world.wait(HOUR);
        assert_eq!(world.host.disk.history, history);
        world.kill();

        apply(world, BAD, Mode::Now);
        boot(world);
        world.wait(HOUR);
        assert!(!has_fallen_back(world));
        world.host.troubles.controller_down = false;
        world.wait_out_probation();
        assert!(has_fallen_back(world));
    });
}

#[test]
fn only_a_first_boot_is_on_probation() {
    for_each_seed(|world, _| {
        apply(world, BAD, Mode::Now);
        world.start(DAEMON, None);
        world.wait(HOUR);
        assert_eq!(world.host.network(), [CUT_OFF, FOREIGN]);
        world.kill();

        apply(world, PLAIN, Mode::Now);
        reboot(world);
        world.host.troubles.switch_down = true;
        let history = world.host.disk.history.clone();
        boot(world);
        world.wait(HOUR);
        assert_eq!(world.host.disk.history, history);
    });
}

#[test]
fn a_boot_that_someone_has_cured_by_hand_leaves_the_next_one_on_probation() {
    for_each_seed(|world, _| {
        apply(world, PLAIN, Mode::Now);
        reboot(world);
        world.is_calm = true;
        apply(world, BAD, Mode::Now);
        boot(world);
        world.wait(Duration::from_secs(1));
        world.pause(HOUR);
        world.host.addresses.retain(|it| it.key == address(FOREIGN).key);
        world.wait(Duration::from_secs(60));
        assert!(!world.machine.as_ref().is_some_and(Machine::is_on_probation));
        world.kill();

        boot(world);
        world.wait_out_probation();
        assert_eq!((world.host.network(), has_fallen_back(world)), (vec![10, FOREIGN], true));
    });
}

#[test]
fn drift_that_was_repaired_before_the_controller_answered_may_have_been_the_cure() {
    for_each_seed(|world, _| {
        world.is_calm = true;
        apply(world, PLAIN, Mode::Now);
        world.host.troubles.controller_down = true;
        boot(world);
        world.wait(Duration::from_secs(1));
        world.host.addresses.retain(|it| it.key == address(FOREIGN).key);
        world.promises.disturbed(world.now, false);
        world.wait(Duration::from_secs(60));
        assert_eq!(world.host.network(), [10, FOREIGN]);
        world.host.troubles.controller_down = false;
        world.wait_out_probation();
        assert!(world.host.disk.booted.is_none());
        world.kill();

        reboot(world);
        assert!(world.host.disk.booted.is_some());
    });
}

#[test]
fn a_daemon_that_has_restarted_does_not_vouch_for_the_boot() {
    for_each_seed(|world, _| {
        world.is_calm = true;
        apply(world, PLAIN, Mode::Now);
        world.host.troubles.controller_down = true;
        reboot(world);
        world.host.troubles.controller_down = false;
        world.start(Role::Daemon(Upkeep { restarted: true, ..super::UPKEEP }), None);
        world.wait_out_probation();
        assert!(world.host.disk.booted.is_none());
        world.kill();

        reboot(world);
        assert!(world.host.disk.booted.is_some());
    });
}

#[test]
fn it_outlasts_a_restart_of_the_daemon_and_is_off_with_rescue() {
    for_each_seed(|world, _| {
        apply(world, BAD, Mode::Now);
        world.host.boot();
        world.start(Role::Daemon(Upkeep { rescue_after: None, ..super::UPKEEP }), None);
        world.wait(HOUR);
        assert_eq!(world.host.network(), [CUT_OFF, FOREIGN]);
        world.kill();

        world.start(Role::Daemon(Upkeep { restarted: true, ..super::UPKEEP }), None);
        assert!(world.machine.as_ref().is_some_and(Machine::is_on_probation));
        world.wait_out_probation();
        assert!(has_fallen_back(world));
    });
}

#[test]
fn a_staged_revision_outlasts_a_late_switch_or_controller_unless_it_is_bad() {
    for (entry, address) in [(WITH_RESOLVER, 11), (BAD, 10)] {
        for_each_seed(|world, seed| {
            apply(world, PLAIN, Mode::Now);
            reboot(world);
            world.is_calm = true;
            apply(world, entry, Mode::Staged);
            world.host.troubles.switch_down = seed % 2 == 0;
            world.host.troubles.controller_down = seed % 2 == 1;
            boot(world);
            world.wait(Duration::from_secs(4 * seed));
            world.host.troubles = Default::default();
            world.wait(HOUR);
            world.wait_out_probation();
            assert_eq!(world.host.network(), [address, FOREIGN], "seed {seed}");
        });
    }
}

#[test]
fn a_rollback_while_a_boot_trial_is_undone_has_its_answer_and_the_revision_stays_away() {
    for is_restoring in [true, false] {
        for_each_seed(|world, seed| {
            apply(world, PLAIN, Mode::Now);
            reboot(world);
            world.is_calm = true;
            apply(world, WITH_RESOLVER, Mode::Staged);
            world.host.troubles.switch_down = true;
            boot(world);
            let is_the_moment = |world: &World| {
                let phase = world.machine.as_ref().unwrap().phase();
                matches!(phase, Phase::Undoing(it) if it.is_restoring() == is_restoring)
            };
            let end = world.now + HOUR;
            while !is_the_moment(world) {
                assert!(world.advance(end), "seed {seed}: the trial is never undone");
            }
            world.request(Request::Rollback(options(Mode::Auto)));
            world.wait(HOUR);
            world.host.troubles.switch_down = false;
            world.wait(HOUR);
            assert!(world.promises.waiting.is_empty(), "seed {seed}");
            assert_eq!(world.host.network(), [10, FOREIGN], "seed {seed}");
        });
    }
}
