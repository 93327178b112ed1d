//! Runs the real binaries on throw-away hosts. Every helper panics when it fails.
//!
//! ```
//! let (host, switch) = (Host::new("host"), Host::new("switch"));
//! cable((&host, "eth0"), (&switch, "eth0"));
//! switch.ip("address add 192.0.2.1/24 dev eth0");
//! host.belay("apply -").stdin(documents).ok();
//! eventually("the host answers", || switch.reaches("192.0.2.10"));
//! ```

mod binaries;
mod browser;
mod command;
mod controller;
mod crash;
mod details;
pub mod documents;
pub mod guest;
mod hooks;
mod host;
mod managers;
mod network;
mod postgres;
pub mod routed;
pub mod sequences;
mod servers;
mod state;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use binaries::debian_packages;
pub use browser::{Browser, Scheme};
pub use command::{Cmd, Output, Process};
pub use controller::{Agent, Controller};
pub use crash::CrashMatrix;
pub use hooks::Hooks;
pub use host::Host;
pub use managers::fetch_managers;
pub use network::{Events, cable};
pub use postgres::Postgres;
pub use state::State;

/// How long anything may take. It is only reached by a test that fails.
const LIMIT: Duration = Duration::from_secs(180);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `attempt` has a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let before = Instant::now();
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < LIMIT, "gave up waiting until {what}");
        // Costly attempts leave at least half the processor to what is being waited for.
        let pause = (start.elapsed() / 10).max(before.elapsed());
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_secs(1)));
    }
}

/// Demands that `text` holds each of `words`.
#[track_caller]
pub fn assert_mentions(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "expected {word:?} in {text}");
    }
}

/// The object in a JSON list whose `key` is `value`.
#[track_caller]
pub fn entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    match list.as_array().unwrap().iter().find(|entry| entry[key] == value) {
        Some(entry) => entry,
        None => panic!("no {key} is {value} in {list:#}"),
    }
}

/// Runs a script that fetches or builds something, and gives the path that it prints.
#[track_caller]
pub fn printed_path(script: &mut Command) -> PathBuf {
    let output = script.output().unwrap();
    assert!(output.status.success(), "{script:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A number from `/proc/ID/status`, such as `RssAnon`. `None` once the process or thread has ended.
pub fn process_status(id: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value?.split_whitespace().next()?.parse().ok()
}
