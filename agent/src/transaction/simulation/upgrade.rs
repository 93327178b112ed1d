//! A state that an earlier release stored keeps its edition until documents are applied.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::DAEMON;
use super::catalogue::Catalogue;
use super::world::World;
use crate::model::{Edition, Mode};
use crate::transaction::{Guard, Options, Request, Role};

pub fn apply(world: &mut World, entry: usize, mode: Mode) {
    let documents = world.catalogue.entries[entry].documents.clone();
    command(world, mode, |options| Request::Apply(documents, options));
}

pub fn options(mode: Mode) -> Options {
    Options {
        mode: Some(mode),
        guard: Guard::NoTrial,
        check_conflicts: false,
        skip_checks: Default::default(),
        adopts: false,
        requested_by: "apply".into(),
    }
}

fn command(world: &mut World, mode: Mode, request: impl FnOnce(Options) -> Request) {
    world.start(Role::Command, None);
    world.request(request(options(mode)));
    world.wait(Duration::from_secs(100));
    world.kill();
}

pub fn reboot(world: &mut World) {
    world.host.boot();
    world.start(DAEMON, None);
    world.wait(Duration::from_secs(100));
    world.kill();
}

pub fn upgrade(world: &mut World) {
    let state = Arc::make_mut(&mut world.host.disk);
    let staged = state.staged.iter_mut().map(|it| &mut it.revision);
    let accepted = state.accepted.iter_mut().map(|it| &mut it.revision);
    let all = staged.chain(accepted).chain(&mut state.running.revision);
    all.for_each(|it| it.edition = Edition::FIRST);
}

#[test]
fn the_same_documents_take_the_latest_edition_and_are_otherwise_a_repeat() {
    let mut catalogue = Catalogue::new();
    let world = &mut World::new(0, &mut catalogue, Instant::now());
    apply(world, 0, Mode::Now);
    upgrade(world);
    reboot(world);
    let before = world.host.disk.clone();
    assert_eq!(before.edition(), Edition::FIRST);

    apply(world, 0, Mode::Auto);
    apply(world, 0, Mode::Auto);
    let after = &world.host.disk;
    assert_eq!(after.edition(), Edition::LATEST);
    assert_eq!(after.history.len(), before.history.len() + 1);
    assert_eq!(after.running.revision.as_ref().unwrap().generation, 1);
}

#[test]
fn a_staged_revision_brings_its_own_edition_at_its_boot() {
    for (staged_again, edition) in [(false, Edition::FIRST), (true, Edition::LATEST)] {
        let mut catalogue = Catalogue::new();
        let world = &mut World::new(0, &mut catalogue, Instant::now());
        apply(world, 0, Mode::Now);
        apply(world, 1, Mode::Staged);
        upgrade(world);
        if staged_again {
            apply(world, 1, Mode::Staged);
        }
        assert_eq!(world.host.disk.edition(), Edition::FIRST);
        reboot(world);
        let running = world.host.disk.running.revision.as_ref().unwrap();
        assert_eq!((&running.hash, running.edition), (&world.catalogue.entries[1].hash, edition));
    }
}

#[test]
fn staging_a_partly_held_revision_again_leaves_the_running_edition() {
    let mut catalogue = Catalogue::new();
    let world = &mut World::new(0, &mut catalogue, Instant::now());
    apply(world, 0, Mode::Now);
    apply(world, 2, Mode::Auto);
    upgrade(world);
    apply(world, 2, Mode::Staged);
    let state = &world.host.disk;
    let staged = state.staged.as_ref().unwrap().revision.edition;
    assert_eq!((state.edition(), staged), (Edition::FIRST, Edition::LATEST));
}

#[test]
fn a_rollback_returns_to_the_edition_that_the_documents_last_ran_under() {
    for (applied_again, edition) in [(false, Edition::FIRST), (true, Edition::LATEST)] {
        let mut catalogue = Catalogue::new();
        let world = &mut World::new(0, &mut catalogue, Instant::now());
        apply(world, 0, Mode::Now);
        upgrade(world);
        if applied_again {
            apply(world, 0, Mode::Now);
        }
        apply(world, 1, Mode::Now);
        command(world, Mode::Now, Request::Rollback);
        let running = world.host.disk.running.revision.as_ref().unwrap();
        assert_eq!((&running.hash, running.edition), (&world.catalogue.entries[0].hash, edition));
    }
}

#[test]
fn a_held_item_keeps_the_edition_of_the_revision_that_it_comes_from() {
    let mut catalogue = Catalogue::new();
    let world = &mut World::new(0, &mut catalogue, Instant::now());
    apply(world, 0, Mode::Now);
    upgrade(world);
    for entry in [2, 3] {
        apply(world, entry, Mode::Auto);
        let (state, first) = (&world.host.disk, world.catalogue.entries[0].hash.as_str());
        assert_eq!(state.edition(), Edition::LATEST);
        assert_eq!(state.running.source_of("hostname"), (first, Edition::FIRST));
    }
}
