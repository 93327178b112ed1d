//! What the hooks hold back, what they do not, and that a drained host always gets its work back.

use std::time::{Duration, Instant};

use super::DAEMON;
use super::catalogue::{CUT_OFF, Catalogue};
use super::host::FOREIGN;
use super::upgrade::{apply, options, reboot};
use super::world::World;
use crate::model::{Edition, Mode, Revision, Source, Verdict};
use crate::transaction::{DrainStage, Event, Offer, Phase, Request, Trigger};

pub const MINUTE: Duration = Duration::from_secs(60);
const HOOK_TIME: Duration = Duration::from_secs(600);

/// Starts from a host that has booted with address 10.
pub fn on_a_running_host(test: impl Fn(&mut World)) {
    let mut catalogue = Catalogue::new();
    for seed in 0..10 {
        let world = &mut World::new(seed, &mut catalogue, Instant::now());
        world.is_calm = true;
        apply(world, 0, Mode::Now);
        reboot(world);
        world.start(DAEMON, None);
        world.request(Request::Resume);
        world.wait(MINUTE);
        test(world);
    }
}

fn with_slow_hooks(test: impl Fn(&mut World)) {
    on_a_running_host(|world| {
        (world.host.has_hooks, world.hook_time) = (true, Some(HOOK_TIME));
        test(world);
    });
}

pub fn offer(world: &mut World, generation: u64, entry: usize, mode: Mode) {
    offer_as(world, Trigger::Request, generation, entry, mode);
}

pub fn offer_as(world: &mut World, trigger: Trigger, generation: u64, entry: usize, mode: Mode) {
    let entry = &world.catalogue.entries[entry];
    let revision = Revision {
        source: Source::Controller,
        generation,
        hash: entry.hash.clone(),
        requested_by: "apply".into(),
        mode,
        confirm_within: None,
        hold: None,
        skip_checks: Default::default(),
        adopts: false,
        secrets: Vec::new(),
        edition: Edition::LATEST,
    };
    let text = entry.documents.text.clone();
    let offer = Offer { revision, text, trigger, check_conflicts: false };
    world.send(Event::Offered(Box::new(offer)));
}

fn stage(world: &World) -> Option<DrainStage> {
    let machine = world.machine.as_ref().unwrap();
    machine.drain().status(&machine.current().state).map(|it| it.stage)
}

fn stop_between_hooks_and_trial(world: &mut World) {
    let end = world.now + HOOK_TIME + MINUTE;
    while !world.host.is_drained {
        assert!(world.advance(end), "the hooks never end");
    }
    assert!(matches!(world.machine.as_ref().unwrap().phase(), Phase::Idle), "the trial has begun");
}

fn last_verdict(world: &World) -> Verdict {
    world.host.disk.history.last().unwrap().verdict
}

#[test]
fn the_window_starts_after_the_hooks_and_the_undo_waits_for_none() {
    with_slow_hooks(|world| {
        offer(world, 1, 5, Mode::Now);
        world.wait(HOOK_TIME - MINUTE);
        assert_eq!(
            (world.host.network(), stage(world)),
            (vec![10, FOREIGN], Some(DrainStage::Draining))
        );
        world.wait(MINUTE * 3 / 2);
        assert_eq!(
            (world.host.network(), stage(world)),
            (vec![CUT_OFF, FOREIGN], Some(DrainStage::Drained))
        );
        world.wait(MINUTE * 2);
        assert_eq!(
            (world.host.network(), stage(world)),
            (vec![10, FOREIGN], Some(DrainStage::Undraining))
        );
        world.wait(HOOK_TIME);
        assert_eq!((stage(world), world.host.is_cordoned), (None, false));
    });
}

#[test]
fn no_reboot_comes_between_the_hooks_of_a_change_and_its_trial() {
    with_slow_hooks(|world| {
        offer(world, 1, 4, Mode::Now);
        stop_between_hooks_and_trial(world);
        let machine = world.machine.as_ref().unwrap();
        let refusal = machine.allows_a_reboot(true).unwrap_err().to_string();
        assert!(refusal.contains("drained for a change"), "{refusal}");
        world.send(Event::Reboot { has_hooks: true });
        world.wait(MINUTE * 2);
        assert_eq!(
            (world.host.network(), last_verdict(world)),
            (vec![13, FOREIGN], Verdict::Applied)
        );
    });
}

#[test]
fn a_rollback_between_the_hooks_of_a_change_and_its_trial_withdraws_it() {
    with_slow_hooks(|world| {
        offer(world, 1, 4, Mode::Now);
        stop_between_hooks_and_trial(world);
        world.request(Request::Rollback(options(Mode::Auto)));
        world.wait(HOOK_TIME * 2);
        assert_eq!(
            (world.host.network(), last_verdict(world)),
            (vec![10, FOREIGN], Verdict::Refused)
        );
        assert!(world.promises.waiting.is_empty() && !world.host.is_cordoned);
    });
}

#[test]
fn a_failing_hook_refuses_the_change_and_the_later_ones_are_tried_until_they_pass() {
    with_slow_hooks(|world| {
        world.host.troubles.hooks_fail = true;
        offer(world, 1, 4, Mode::Now);
        world.wait(HOOK_TIME * 5);
        assert_eq!(
            (world.host.network(), last_verdict(world)),
            (vec![10, FOREIGN], Verdict::Refused)
        );
        assert!(world.host.disk.drained.as_ref().unwrap().failure.is_some());
        world.host.troubles.hooks_fail = false;
        world.wait(HOOK_TIME * 2);
        assert_eq!((stage(world), world.host.is_cordoned), (None, false));
    });
}

#[test]
fn a_change_that_is_withdrawn_or_corrected_during_its_hooks_is_never_tried() {
    for is_corrected in [false, true] {
        with_slow_hooks(|world| {
            offer(world, 1, 5, Mode::Now);
            world.wait(MINUTE);
            match is_corrected {
                true => offer(world, 2, 0, Mode::Now),
                false => world.request(Request::Rollback(options(Mode::Auto))),
            }
            for _ in 0..60 {
                world.wait(MINUTE / 2);
                assert_eq!(world.host.network(), [10, FOREIGN]);
            }
            let verdict = if is_corrected { Verdict::Unchanged } else { Verdict::Refused };
            assert_eq!((last_verdict(world), world.host.is_cordoned), (verdict, false));
        });
    }
}

#[test]
fn a_correction_does_not_wait_for_the_hooks_of_the_change_that_it_replaces() {
    with_slow_hooks(|world| {
        offer(world, 1, 5, Mode::Now);
        world.wait(MINUTE);
        offer(world, 2, 0, Mode::Now);
        world.wait(MINUTE);
        assert_eq!(last_verdict(world), Verdict::Unchanged);
    });
}

#[test]
fn a_pause_calls_off_a_reboot_that_waits_for_its_hooks() {
    with_slow_hooks(|world| {
        let boots = world.host.boots;
        world.send(Event::Reboot { has_hooks: true });
        world.wait(MINUTE);
        world.pause(HOOK_TIME * 6);
        world.wait(HOOK_TIME * 3);
        assert_eq!((world.host.boots, world.host.is_cordoned), (boots, false));
        let failure = world.machine.as_ref().unwrap().drain().failed_reboot().unwrap();
        assert!(failure.reason.contains("paused"));
    });
}

#[test]
fn a_host_stays_drained_across_its_reboot_until_the_staged_revision_has_an_outcome() {
    with_slow_hooks(|world| {
        offer(world, 1, 4, Mode::Staged);
        world.wait(MINUTE);
        assert_eq!((last_verdict(world), stage(world)), (Verdict::Staged, None));
        let boots = world.host.boots;
        world.send(Event::Reboot { has_hooks: true });
        world.wait(HOOK_TIME - MINUTE);
        assert_eq!(world.host.boots, boots);
        world.wait(MINUTE * 2);
        assert_eq!(world.host.boots, boots + 1);

        world.start(DAEMON, None);
        assert_eq!((world.host.network(), world.host.is_drained), (vec![13, FOREIGN], true));
        world.wait(MINUTE);
        assert_eq!(
            (last_verdict(world), stage(world)),
            (Verdict::Applied, Some(DrainStage::Undraining))
        );
        world.wait(HOOK_TIME);
        assert!(!world.host.is_cordoned);
    });
}

#[test]
fn a_reboot_that_does_not_happen_is_reported_and_ends_the_drain() {
    with_slow_hooks(|world| {
        world.stays_up = true;
        world.send(Event::Reboot { has_hooks: true });
        world.wait(HOOK_TIME * 3);
        let failure = world.machine.as_ref().unwrap().drain().failed_reboot().unwrap();
        assert!(failure.reason.starts_with("the reboot command failed"));
        assert!(!world.host.is_cordoned);
    });
}

#[test]
fn a_boot_that_is_cut_off_falls_back_without_waiting_for_hooks() {
    with_slow_hooks(|world| {
        world.kill();
        world.host.has_hooks = false;
        apply(world, 5, Mode::Now);
        world.host.has_hooks = true;
        world.host.boot();
        world.start(DAEMON, None);
        let documents = world.catalogue.entries[4].documents.clone();
        world.request(Request::Apply(documents, options(Mode::Now)));
        world.wait(HOOK_TIME / 2);
        assert_eq!(world.host.network(), [10, FOREIGN]);
        assert!(world.promises.waiting.is_empty());
    });
}
