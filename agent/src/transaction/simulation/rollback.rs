//! A rollback that is asked for before it is known how the change has ended.

use std::sync::Arc;

use super::DAEMON;
use super::drain::{MINUTE, offer, offer_as, on_a_running_host};
use super::host::FOREIGN;
use super::upgrade::options;
use super::world::World;
use crate::model::{Mode, Verdict};
use crate::transaction::{Phase, Request, Trigger};

#[test]
fn a_rollback_of_a_change_that_the_host_never_kept_leaves_the_one_before_alone() {
    on_a_running_host(|world| {
        let kept = |world: &World| {
            let state = &world.host.disk;
            let each = state.accepted.iter().map(|it| (&it.revision.hash, it.is_adoption));
            format!("{:?}", (Vec::from_iter(each), &state.owned, world.host.network()))
        };
        offer_as(world, Trigger::Request, 1, 1, Mode::Now);
        world.wait(5 * MINUTE);
        world.kill();
        Arc::make_mut(&mut world.host.disk).accepted.last_mut().unwrap().is_adoption = true;
        world.start(DAEMON, None);
        world.wait(MINUTE);
        let before = kept(world);

        offer_as(world, Trigger::Rollback, 3, 1, Mode::Auto);
        world.wait(5 * MINUTE);
        assert_eq!(world.host.disk.accepted.last().unwrap().revision.generation, 3);
        assert_eq!(kept(world), before);
    });
}

#[test]
fn a_change_that_is_rolled_back_during_its_undo_is_not_taken_from_the_controller_again() {
    on_a_running_host(|world| {
        world.host.troubles.controller_down = true;
        offer(world, 1, 1, Mode::Now);
        let end = world.now + 5 * MINUTE;
        while !matches!(world.machine.as_ref().unwrap().phase(), Phase::Undoing(_)) {
            assert!(world.advance(end), "the trial is never undone");
        }
        world.request(Request::Rollback(options(Mode::Auto)));
        world.wait(5 * MINUTE);
        world.host.troubles.controller_down = false;
        offer(world, 1, 1, Mode::Now);
        world.wait(5 * MINUTE);
        assert_eq!(world.host.disk.history.last().unwrap().verdict, Verdict::RolledBack);
        assert_eq!((world.host.network(), world.promises.waiting.len()), (vec![10, FOREIGN], 0));
    });
}

#[test]
fn a_rollback_withdraws_a_change_that_waits_for_its_baseline_or_its_disks() {
    for entry in [2, 4] {
        on_a_running_host(|world| {
            offer(world, 1, 1, Mode::Now);
            world.wait(5 * MINUTE);
            // Were the change to go ahead, it would end at once.
            world.host.troubles.kernel_refuses = true;
            offer(world, 2, entry, Mode::Now);
            world.request(Request::Rollback(options(Mode::Auto)));
            let documents = world.catalogue.entries[3].documents.clone();
            world.request(Request::Apply(documents, options(Mode::Now)));
            world.request(Request::Rollback(options(Mode::Auto)));
            world.wait(MINUTE);
            world.host.troubles.kernel_refuses = false;
            world.wait(5 * MINUTE);
            let last = world.host.disk.history.last().unwrap();
            assert_eq!((last.revision.generation, last.verdict), (2, Verdict::Refused));
            assert_eq!(
                (world.host.network(), world.promises.waiting.len()),
                (vec![11, FOREIGN], 0)
            );
        });
    }
}

#[test]
fn a_rollback_behind_a_repeat_that_waits_for_its_disks_takes_back_what_runs() {
    on_a_running_host(|world| {
        let with_volume = world.catalogue.entries[4].documents.clone();
        world.request(Request::Apply(with_volume.clone(), options(Mode::Now)));
        world.wait(MINUTE);
        world.request(Request::Apply(with_volume, options(Mode::Now)));
        world.request(Request::Rollback(options(Mode::Auto)));
        world.wait(MINUTE);
        assert_eq!((world.host.network(), world.promises.waiting.len()), (vec![10, FOREIGN], 0));
    });
}
