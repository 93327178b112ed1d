//! Logging, always to standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Starts logging at the level in `BELAY_LOG`, `info` by default.
///
/// Libraries are heard only when they warn, unless the level is `trace`.
pub fn init() {
    let setting = std::env::var("BELAY_LOG").unwrap_or_default();
    let parsed = match setting.trim() {
        "" => Ok(LevelFilter::INFO),
        level => level.parse::<LevelFilter>(),
    };
    let level = *parsed.as_ref().unwrap_or(&LevelFilter::INFO);
    let libraries = if level == LevelFilter::TRACE { level } else { level.min(LevelFilter::WARN) };
    let filter = Targets::new().with_default(libraries).with_target("belay", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        // The default is to report a failed write with `eprintln!`, which would then panic.
        .log_internal_errors(false);
    // A person at a terminal and the journal both know the time already.
    let lines = if io::stderr().is_terminal() || std::env::var_os("JOURNAL_STREAM").is_some() {
        lines.without_time().boxed()
    } else {
        lines.boxed()
    };
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    if parsed.is_err() {
        tracing::warn!("BELAY_LOG={setting:?} is not one of off, error, warn, info, debug, trace");
    }
}
