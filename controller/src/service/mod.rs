//! The controller's rules, free of any transport.
//!
//! Methods block on the database, so async code calls them through [`Service::run`]. A change is
//! stored before a host or a watcher hears of it.

mod access;
mod changes;
mod driver;
mod fallback;
mod fleet;
mod history;
mod ledger;
mod machines;
mod masking;
mod operators;
mod replacement;
mod reports;
mod rollouts;
mod rotation;
mod sessions;
mod sign_in;
#[cfg(test)]
pub mod tests;
mod tokens;
mod view;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::broadcast;

pub use self::access::Host;
pub use self::changes::Change;
pub use self::fleet::{CONDITIONS, Summary};
pub use self::operators::Operator;
pub use self::rollouts::ROLLOUT_CHANGED;
use self::sessions::Session;
pub use self::sessions::SessionId;
pub use self::sign_in::{SignIn, WebAddress};
use crate::error::{Error, Result};
use crate::pki::Authority;
use crate::store::{Durability, Store};

#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    /// Replaced only under the state's lock.
    authority: RwLock<Arc<Authority>>,
    started: Instant,
    state: Mutex<State>,
    summaries: Mutex<Vec<Summary>>,
    sign_ins: Mutex<sign_in::SignIns>,
}

/// One lock covers both, so that what a host is sent always matches what is stored.
struct State {
    store: Store,
    /// By machine ID.
    sessions: HashMap<String, Session>,
    /// Numbers sessions and questions.
    serial: u64,
    changed: broadcast::Sender<String>,
    tally: fleet::Tally,
}

impl Service {
    /// Makes the CA if the store has none.
    pub fn new(mut store: Store, host_lifetime: Duration) -> Result<Self> {
        let authority = store.write(Durability::Now, |db| rotation::load(db, host_lifetime))?;
        store.write(Durability::Now, driver::restart_deadlines)?;
        store.checkpoint()?;
        let changed = broadcast::Sender::new(1024);
        let tally = fleet::Tally::new(store.read().machine_ids()?);
        let state =
            Mutex::new(State { store, sessions: HashMap::new(), serial: 0, changed, tally });
        Ok(Self(Arc::new(Shared {
            authority: RwLock::new(Arc::new(authority)),
            started: Instant::now(),
            state,
            summaries: Mutex::default(),
            sign_ins: Mutex::default(),
        })))
    }

    pub fn authority(&self) -> Arc<Authority> {
        Arc::clone(&self.0.authority.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Records the URL that this start listens on, and returns that of the start before.
    pub fn replace_local_url(&self, url: &str) -> Result<Option<String>> {
        self.state().store.write(Durability::Now, |db| {
            let earlier = db.setting("localUrl")?;
            db.set_setting("localUrl", &url)?;
            Ok(earlier)
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service)).await.map_err(Error::internal)?
    }

    /// The ID of each machine that changes from now on. A receiver that lags must read afresh.
    pub fn subscribe(&self) -> broadcast::Receiver<String> {
        self.state().changed.subscribe()
    }

    fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    /// A panic rolls its transaction back, so the state is sound even then.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn announce(&self, id: &str) {
        self.tally.mark_stale(id);
        let _ = self.changed.send(id.to_owned());
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

fn rfc3339(time: Timestamp) -> String {
    format!("{time:.0}")
}
