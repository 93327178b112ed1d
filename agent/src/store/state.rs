//! The agent's state. The journal is part of it, so that one rename both commits a revision and ends its transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::v1;
use serde::{Deserialize, Serialize};

use super::file::Stored;
use crate::plan::{Desired, Object, Owned, Undo};
use crate::resolve::{Fallback, Macs};

const MAX_HISTORY: usize = 100;
const MAX_ACCEPTED: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct State {
    /// The text of each revision named below, by hash.
    pub documents: BTreeMap<String, Arc<str>>,
    pub running: Running,
    /// The last revision that was confirmed with nothing held.
    pub confirmed: Option<Revision>,
    pub staged: Option<Staged>,
    /// The latest revisions that were confirmed or staged, oldest first. A rollback steps back through them.
    pub accepted: Vec<Accepted>,
    pub owned: Owned,

    pub macs: Macs,
    pub fallback: Fallback,
    pub journal: Option<Journal>,
    /// Oldest first.
    pub history: Vec<v1::Outcome>,
    /// The last outcome that the controller has.
    pub acknowledged: u64,
    /// The controller's latest revision, and how it ended.
    pub seen: Option<Seen>,
    pub local_generation: u64,
    pub overridden: bool,
}

impl Stored for State {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Controller,
    Local,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub source: Source,
    pub generation: u64,
    pub hash: String,
    pub requested_by: String,
    pub mode: v1::Mode,
    pub confirm_within: Option<Duration>,
    pub hold: Option<Duration>,
    pub secrets: Vec<String>,
}

/// A revision, with what a rollback from it needs beyond the documents before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub revision: Revision,
    /// What it found in place. A rollback leaves these alone.
    pub adopted: Vec<Object>,
    /// The link settings that it changed, and what it adopted and then changed, as they were.
    pub found: Desired,
}

/// The effective configuration: one revision, but for the items whose changes are held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub revision: Option<Revision>,
    /// For each held item, the hash of the revision whose version of it stays in effect.
    pub kept: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staged {
    pub revision: Revision,
    /// Any other boot tries it.
    pub boot_id: String,
}

/// A change that has begun and is neither confirmed nor undone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub revision: Revision,
    pub boot_id: String,
    /// This is a staged revision's first boot.
    pub at_boot: bool,
    pub changes: Vec<v1::Change>,
    pub undo: Undo,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    pub generation: u64,
    pub hash: String,
    pub attempts: u32,
    /// It is applied again if the controller sends it again.
    pub open: bool,
}

impl Revision {
    pub fn id(&self) -> v1::RevisionId {
        v1::RevisionId {
            source: crate::plan::spelled(&self.source),
            generation: self.generation,
            hash: self.hash.clone(),
        }
    }
}

impl State {
    /// Every revision that is still on record.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        let staged = self.staged.iter().map(|staged| &staged.revision);
        self.accepted
            .iter()
            .map(|it| &it.revision)
            .chain(&self.running.revision)
            .chain(staged)
            .chain(self.journal.iter().map(|it| &it.revision))
    }

    pub fn unacknowledged(&self) -> Vec<v1::Outcome> {
        self.history
            .iter()
            .filter(|outcome| outcome.sequence > self.acknowledged)
            .cloned()
            .collect()
    }

    pub(super) fn forget_old(&mut self) {
        self.accepted.drain(..self.accepted.len().saturating_sub(MAX_ACCEPTED));
        // What the controller asked for stays until it has heard the outcome. It sends nothing new before that.
        let mut surplus = self.history.len().saturating_sub(MAX_HISTORY);
        self.history.retain(|outcome| {
            let from_controller = outcome
                .revision
                .as_ref()
                .is_some_and(|it| it.source == crate::plan::spelled(&Source::Controller));
            let dropped =
                surplus > 0 && (outcome.sequence <= self.acknowledged || !from_controller);
            surplus -= usize::from(dropped);
            !dropped
        });
        let needed: BTreeSet<String> = self
            .revisions()
            .map(|it| &it.hash)
            .chain(self.running.kept.values())
            .cloned()
            .collect();
        self.documents.retain(|hash, _| needed.contains(hash));
    }
}
