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
pub mod documents;
pub mod guest;
mod host;
mod network;
mod servers;
mod state;

use std::time::{Duration, Instant};

pub use binaries::debian_packages;
pub use browser::Browser;
pub use command::{Cmd, Output, Process};
pub use controller::{Agent, Controller};
pub use crash::CrashMatrix;
pub use host::Host;
pub use network::{Events, cable};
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
