//! The processes that stay: the daemon, and the guard of a trial without one.

use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};

use super::args::Global;
use super::dispatch;
use super::settings::Run;
use crate::control::{self, Failure, Reply, Request};
use crate::engine::{Engine, Event};
use crate::store::{Lock, LockError};

pub fn run(global: &Global, flags: Run) -> Result<ExitCode, Failure> {
    let (settings, problems) = flags.complete(&global.paths());
    let lock = take_turn(global)?;
    start(global, lock)?.run_daemon(settings, problems)?;
    control::finish_answering();
    Ok(ExitCode::SUCCESS)
}

/// Waits for a command that is at work, but not for another daemon.
fn take_turn(global: &Global) -> Result<Lock, Failure> {
    let paths = global.paths();
    match Lock::take(&paths) {
        Err(LockError::Taken(folder)) => {
            let status = dispatch::ask_running(&paths, &Request::Status)
                .ok()
                .flatten()
                .and_then(|mut it| it.next());
            if matches!(status, Some(Reply::Status(status)) if status.daemon) {
                return Err(Failure::of(format!(
                    "another daemon is running on {}",
                    folder.display()
                )));
            }
            tracing::info!("waiting for another belay process to finish");
            Lock::wait(&paths)
        }
        other => other,
    }
    .map_err(Failure::of)
}

/// Takes one request on standard input, and answers on standard output for as long as anyone listens.
pub fn guard(global: &Global) -> Result<ExitCode, Failure> {
    // Leaves the terminal's session, so that neither a hang-up nor Ctrl-C reaches it.
    let _ = nix::unistd::setsid();
    let (replies, to_send) = std::sync::mpsc::channel();
    let started = control::read_request(std::io::stdin()).and_then(|request| {
        Ok((request, start(global, Lock::take(&global.paths()).map_err(Failure::of)?)?))
    });
    // A reader that has been stopped must not hold up the deadline.
    let writer = std::thread::spawn(|| {
        to_send.into_iter().try_for_each(|reply| control::send(std::io::stdout(), &reply))
    });
    match started {
        Ok((request, engine)) => {
            engine.run_once(request, Box::new(move |reply| drop(replies.send(reply))), true)
        }
        Err(failure) => {
            let _ = replies.send(Reply::Failure(failure));
            drop(replies);
        }
    }
    let _ = writer.join();
    control::finish_answering();
    Ok(ExitCode::SUCCESS)
}

/// An engine that local commands can reach, and that a signal stops in good order.
fn start(global: &Global, lock: Lock) -> Result<Engine, Failure> {
    let signals = block_signals()?;
    let engine = Engine::open(&global.paths(), &global.assume_physical, Some(lock))?;
    let events = engine.events();
    control::serve(&global.paths(), move |request, respond| {
        drop(events.send(Event::Request(Box::new(request), respond)))
    })
    .map_err(|error| {
        Failure::of(format!("cannot listen under {}: {error}", global.paths().run_dir().display()))
    })?;
    let events = engine.events();
    std::thread::spawn(move || {
        while signals.wait() == Ok(Signal::SIGHUP) {}
        let _ = events.send(Event::Stop);
    });
    Ok(engine)
}

/// Call before starting threads, which inherit the mask.
pub fn block_signals() -> Result<SigSet, Failure> {
    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    signals
        .thread_block()
        .map_err(|error| Failure::of(format!("cannot block signals: {error}")))?;
    Ok(signals)
}
