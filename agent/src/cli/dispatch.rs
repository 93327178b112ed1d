//! Finds who answers a request: the daemon, a guard process, or this one.

use std::process::{Command, Stdio};
use std::sync::mpsc;

use super::args::Global;
use super::daemon::block_signals;
use crate::control::{self, Failure, Guard, Reply, Request};
use crate::engine::Engine;
use crate::paths::Paths;
use crate::store::Lock;

pub struct Replies {
    replies: Box<dyn Iterator<Item = Reply>>,
    /// The daemon keeps a trial's deadline, so the command need not stay.
    pub from_daemon: bool,
}

impl Iterator for Replies {
    type Item = Reply;

    fn next(&mut self) -> Option<Reply> {
        self.replies.next()
    }
}

pub fn send(global: &Global, mut request: Request) -> Result<Replies, Failure> {
    if let Some(replies) = ask_running(&global.paths(), &request)? {
        return Ok(replies);
    }
    if request.options_mut().is_some_and(|options| matches!(options.guard, Guard::ConfirmWithin(_)))
    {
        return start_guard(global, &request);
    }
    let paths = global.paths();
    let lock = request.writes().then(|| Lock::take(&paths)).transpose().map_err(Failure::of)?;
    if lock.is_some() {
        // A change that cuts off this very terminal must still be seen through.
        block_signals()?;
    }
    let (sender, replies) = mpsc::channel();
    Engine::open(&paths, &global.assume_physical, lock)?.run_once(
        request,
        Box::new(move |reply| drop(sender.send(reply))),
        false,
    );
    Ok(Replies { replies: Box::new(replies.into_iter()), from_daemon: false })
}

/// `None` when no daemon or guard is running.
pub fn ask_running(paths: &Paths, request: &Request) -> Result<Option<Replies>, Failure> {
    let unreachable = |error: std::io::Error| {
        let advice = if error.kind() == std::io::ErrorKind::PermissionDenied {
            "; run this as root"
        } else {
            ""
        };
        Failure::of(format!(
            "cannot reach the agent under {}: {error}{advice}",
            paths.run_dir().display()
        ))
    };
    let Some(stream) = control::connect(paths).map_err(unreachable)? else { return Ok(None) };
    control::send(&stream, request).map_err(unreachable)?;
    Ok(Some(Replies { replies: Box::new(control::replies(stream)), from_daemon: true }))
}

/// Hands the request to a detached process, so that the deadline holds whatever happens to this one.
fn start_guard(global: &Global, request: &Request) -> Result<Replies, Failure> {
    let start = || {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("guard").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        global.prefix.iter().for_each(|prefix| _ = command.arg("--prefix").arg(prefix));
        global
            .assume_physical
            .iter()
            .for_each(|glob| _ = command.arg(format!("--assume-physical={glob}")));
        let mut child = command.spawn()?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
        control::send(input, request)?;
        std::io::Result::Ok(output)
    };
    let output = start().map_err(|error| {
        Failure::of(format!("cannot start the process that keeps the deadline: {error}"))
    })?;
    Ok(Replies { replies: Box::new(control::replies(output)), from_daemon: false })
}
