//! The `belay` command.

mod args;
mod change;
mod daemon;
mod dispatch;
mod doctor;
mod inspect;
mod join;
mod settings;

use std::io::Write;
use std::process::ExitCode;

use belay_protocol::output;
use belay_protocol::text;

use self::args::{Cli, Command};
use crate::control::{Failure, Reply, Request};

pub fn main() -> ExitCode {
    if let Some(code) = crate::discover::disks::run_if_prober() {
        return code;
    }
    let cli: Cli = belay_protocol::manual::parse_or_write();
    match cli.command {
        Command::Run(_) => belay_protocol::log::init(),
        _ => belay_protocol::log::init_quietly(),
    }
    match run(cli) {
        Ok(code) => code,
        Err(failure) => {
            let lines: Vec<String> = failure.to_string().lines().map(text::escape).collect();
            let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n"));
            ExitCode::from(if matches!(failure, Failure::Failed(_)) { 1 } else { 2 })
        }
    }
}

fn run(Cli { global, command }: Cli) -> Result<ExitCode, Failure> {
    let request = match command {
        Command::Discover => return inspect::discover(&global),
        Command::Validate { file } => return inspect::validate(&global, &file),
        Command::Run(settings) => return daemon::run(&global, settings),
        Command::Doctor => return Ok(doctor::run(&global)),
        Command::Guard => return daemon::guard(&global),
        Command::Apply { file, change } => {
            return change::run(&global, Request::Apply(inspect::read(&file)?, change.options()));
        }
        Command::Rollback { change } => {
            return change::run(&global, Request::Rollback(change.options()));
        }
        Command::Plan { file, mode } => Request::Plan(
            inspect::read(&file)?,
            args::Change { mode, ..args::Change::default() }.options(),
        ),
        Command::Confirm { force } => Request::Confirm { force },
        Command::Release { confirm_within } => {
            let change = args::Change {
                mode: Some(args::Mode::Now),
                confirm_within,
                no_trial: true,
                no_conflict_check: true,
            };
            return change::run(&global, Request::Release(change.options()));
        }
        Command::Join { url, token } => return join::run(&global, url, token),
        Command::Resume => Request::Resume,
        Command::Status => Request::Status,
        Command::History => Request::History,
    };
    show(&global, dispatch::send(&global, request)?.next())
}

/// Prints a reply, and gives the exit status that goes with it.
fn show(global: &args::Global, reply: Option<Reply>) -> Result<ExitCode, Failure> {
    use belay_protocol::v1::Verdict;
    let format = global.output;
    let mut failed = false;
    match reply.ok_or_else(|| {
        Failure::of("the agent stopped before it answered; `belay history` shows what happened")
    })? {
        Reply::Failure(failure) => return Err(failure),
        Reply::Plan(plan) => output::print(format, &plan, || text::plan(&plan)),
        Reply::History(history) => output::print(format, &history, || text::history(&history)),
        Reply::Links(links) => output::print(format, &links, String::new),
        Reply::Status(status) => {
            failed = status.fault.is_some() || status.undo_failed.is_some();
            output::print(format, &status, || text::status(&status));
        }
        Reply::Ended(outcome) => {
            failed = outcome.verdict() == Verdict::UndoFailed;
            output::print(format, &outcome, || text::outcome(&outcome));
        }
        Reply::Report(report) => {
            output::print(format, &report, || change::describe(&report));
            let undone = |verdict| {
                !matches!(verdict, Verdict::Applied | Verdict::Staged | Verdict::Unchanged)
            };
            if let Some(outcome) = report.outcome.filter(|outcome| undone(outcome.verdict())) {
                let prefix =
                    if outcome.verdict() == Verdict::UndoFailed { "" } else { "rolled back: " };
                return Err(Failure::of(format!("{prefix}{}", outcome.reason)));
            }
        }
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
