//! Logging: to standard error, or with structured fields to the journal where that is the same place.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Starts a daemon's logging, at the level in `BELAY_LOG` or else `info`.
///
/// Libraries are heard only when they warn, unless the level is `trace`.
pub fn init() {
    start(LevelFilter::INFO);
}

/// As [`init`], for a command that tells its outcome itself.
pub fn init_quietly() {
    start(LevelFilter::ERROR);
}

fn start(default: LevelFilter) {
    let setting = std::env::var("BELAY_LOG").unwrap_or_default();
    let parsed = match setting.trim() {
        "" => Ok(default),
        level => level.parse::<LevelFilter>(),
    };
    let level = *parsed.as_ref().unwrap_or(&default);
    let libraries = if level == LevelFilter::TRACE { level } else { level.min(LevelFilter::WARN) };
    let filter = Targets::new().with_default(libraries).with_target("belay", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        // The default is to report a failed write with `eprintln!`, which would then panic.
        .log_internal_errors(false);
    let journal = goes_to_journal().then(tracing_journald::layer).and_then(Result::ok);
    let lines = match journal {
        Some(journal) => journal.with_field_prefix(Some("BELAY".into())).boxed(),
        // A person at a terminal knows the time already.
        None if io::stderr().is_terminal() => lines.without_time().boxed(),
        None => lines.boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    if parsed.is_err() {
        tracing::warn!("BELAY_LOG={setting:?} is not one of off, error, warn, info, debug, trace");
    }
}

/// The variable is inherited by children whose standard error goes elsewhere, so its value has to be checked.
fn goes_to_journal() -> bool {
    let stderr =
        std::fs::metadata("/proc/self/fd/2").map(|it| format!("{}:{}", it.dev(), it.ino()));
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| stderr.is_ok_and(|stderr| stderr == stream))
}
