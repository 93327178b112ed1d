//! What the agent keeps on disk.

pub mod file;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod lock;
pub mod pairs;
#[cfg(test)]
pub mod samples;
mod state;

use std::path::PathBuf;

pub use lock::{Lock, LockError};
pub use state::{Accepted, Journal, Revision, Running, Seen, Source, Staged, State};

use self::file::StoreError;
use crate::fault;
use crate::paths::Paths;

/// The state file, and its content.
pub struct Store {
    path: PathBuf,
    state: State,
}

impl Store {
    pub fn open(paths: &Paths) -> Result<Self, StoreError> {
        let mut store = Self::empty(paths);
        store.state = file::load(&store.path)?.unwrap_or_default();
        Ok(store)
    }

    pub fn empty(paths: &Paths) -> Self {
        Self { path: paths.state_dir().join("state.json"), state: State::default() }
    }

    /// Makes a change durable, whole or not at all.
    pub fn update(&mut self, change: impl FnOnce(&mut State)) -> Result<(), StoreError> {
        let mut state = self.state.clone();
        change(&mut state);
        state.forget_old();
        fault::point();
        file::save(&self.path, &state)?;
        fault::point();
        self.state = state;
        Ok(())
    }

    /// Records what has happened whether or not it can be stored. The next write that succeeds takes it along.
    pub fn note(&mut self, change: impl FnOnce(&mut State)) {
        change(&mut self.state);
        if let Err(error) = self.update(|_| {}) {
            self.state.forget_old();
            tracing::error!("{error}");
        }
    }
}

impl std::ops::Deref for Store {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}
