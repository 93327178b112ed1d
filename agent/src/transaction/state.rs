//! The agent's state. The journal is part of it, so that one rename both commits a revision and ends its transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belay_documents::Change;
use serde::{Deserialize, Serialize};

use crate::model::{Baseline, Desired, Edition, Object, Outcome, Owned, Revision, Source};
use crate::plan::Undo;
use crate::resolve::{Fallback, Macs};

const MAX_HISTORY: usize = 100;
const MAX_ACCEPTED: usize = 5;

/// The hash of no text. An item that is kept from these documents stays absent.
pub const NO_DOCUMENTS: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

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
    pub history: Vec<Outcome>,
    /// The last outcome that the controller has.
    pub acknowledged: u64,
    /// The controller's latest revision, and how it ended.
    pub seen: Option<Seen>,
    pub local_generation: u64,
    /// A local change is in force, so the controller's revisions are refused.
    pub overridden: bool,
    /// The last configuration that booted and reached the controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booted: Option<Running>,
    /// A boot that says nothing about the running configuration, because that changed during it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_probation_in: Option<String>,
    /// What undos have failed to put back since the last confirmed change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_restored: Option<NotRestored>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained: Option<Drained>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// The `before-disruption` hooks have been started, and the `after-disruption` ones have yet to pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drained {
    pub cause: Disruption,
    pub boot_id: String,
    /// The sequence number of the last outcome before the hooks.
    pub last_outcome: u64,
    /// Why the `after-disruption` hooks last failed.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Disruption {
    Change,
    Reboot,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub until: jiff::Timestamp,
    pub length: Duration,
    pub requested_by: String,
    /// The last boot in which the configuration has been in place.
    pub in_place_in: String,
}

/// What undos could not put back. A reboot ends it, since other programs then set their parts up afresh.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NotRestored {
    pub boot_id: String,
    pub items: Vec<String>,
}

/// A revision, with what a rollback from it needs beyond the documents before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub revision: Revision,
    /// What it found in place. A rollback leaves these alone.
    pub adopted: Vec<Object>,
    /// The link settings that it changed, and what it adopted and then changed, as they were.
    pub found: Desired,
    /// These documents were first applied as an adoption, so a rollback from them removes nothing.
    #[serde(default, rename = "isAdoption", skip_serializing_if = "std::ops::Not::not")]
    pub is_adoption: bool,
}

/// The effective configuration: one revision, but for the items whose changes are held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub revision: Option<Revision>,
    /// For each held item, the hash of the revision whose version of it stays in effect.
    pub kept: BTreeMap<String, String>,
    /// For each of those items, the edition of that revision. One that is missing has the first.
    #[serde(default, rename = "keptEditions", skip_serializing_if = "BTreeMap::is_empty")]
    kept_editions: BTreeMap<String, Edition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staged {
    pub revision: Revision,
    /// The boot in which it was staged. The next one tries it.
    pub boot_id: String,
    /// What worked when it was staged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
}

/// A change that has begun and is neither confirmed nor undone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub revision: Revision,
    pub boot_id: String,
    /// This is a staged revision's first boot.
    pub at_boot: bool,
    pub changes: Vec<Change>,
    pub undo: Undo,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    pub generation: u64,
    pub hash: String,
    /// How often it has ended as unverified.
    pub attempts: u32,
    /// It is applied again if the controller sends it again.
    pub open: bool,
}

impl Running {
    /// What runs once `revision` is applied but for its `held` items.
    pub fn after(&self, revision: &Revision, held: &BTreeSet<String>) -> Self {
        Self { revision: Some(revision.clone()), ..Self::default() }.keeping(held, self)
    }

    fn keep(&mut self, item: &str, as_in: &Self) {
        let (hash, edition) = as_in.source_of(item);
        self.kept.insert(item.into(), hash.into());
        self.kept_editions.insert(item.into(), edition);
    }

    /// The hash and the edition of the revision whose version of an item is in effect.
    pub fn source_of(&self, item: &str) -> (&str, Edition) {
        let kept =
            self.kept.get_key_value(item).or_else(|| self.kept.get_key_value(volume_of(item)?));
        match (kept, &self.revision) {
            (Some((key, hash)), _) => {
                (hash, self.kept_editions.get(key).copied().unwrap_or_default())
            }
            (None, Some(revision)) => (&revision.hash, revision.edition),
            (None, None) => (NO_DOCUMENTS, Edition::LATEST),
        }
    }

    /// Whether both ask the same of a host, whatever their generations.
    pub fn is_like(&self, other: &Self) -> bool {
        let content = |it: &Self| it.revision.as_ref().map(|it| (it.hash.clone(), it.edition));
        content(self) == content(other) && self.kept == other.kept
    }

    /// This configuration, with these items and their parts as they are in `other`.
    pub fn keeping<'a>(
        mut self,
        items: impl IntoIterator<Item = &'a String>,
        other: &Self,
    ) -> Self {
        for item in items {
            for field in self.kept_fields_of(item) {
                self.kept.remove(&field);
                self.kept_editions.remove(&field);
            }
            for key in other.kept_fields_of(item).iter().chain([item]) {
                self.keep(key, other);
            }
        }
        self
    }

    fn kept_fields_of(&self, item: &str) -> Vec<String> {
        let from_first = self.kept.range(format!("{item}/")..).map(|(key, _)| key);
        from_first.take_while(|key| volume_of(key) == Some(item)).cloned().collect()
    }
}

/// The volume that `item` is a field of. No other item has parts.
fn volume_of(item: &str) -> Option<&str> {
    item.rsplit_once('/').map(|(whole, _)| whole).filter(|whole| whole.starts_with("volume/"))
}

impl Journal {
    /// What is left to undo in this boot. The kernel's prior values mean nothing after a reboot,
    /// while files outlive it.
    pub fn undo_in(&self, boot_id: &str) -> Undo {
        if self.boot_id == boot_id {
            return self.undo.clone();
        }
        Undo { added: self.undo.added.clone(), ..self.settings_only() }
    }

    pub fn settings_only(&self) -> Undo {
        let settings = self.undo.restore.settings.clone();
        Undo { restore: Desired { settings, ..Desired::default() }, ..Undo::default() }
    }
}

impl State {
    /// The rules that the running configuration is kept by.
    pub fn edition(&self) -> Edition {
        self.running.revision.as_ref().map_or(Edition::LATEST, |it| it.edition)
    }

    /// The edition for a rollback to the documents `hash`, which brings them back as they ran.
    pub fn edition_of_earlier(&self, hash: &str) -> Edition {
        let mut earlier = self.accepted.iter().rev().skip(1).map(|it| &it.revision);
        earlier.find(|it| it.hash == hash).map_or(Edition::LATEST, |it| it.edition)
    }

    /// The last accepted revision, if a rollback to the documents `hash` has nothing to take back.
    pub fn already_back_at(&self, hash: &str) -> Option<&Revision> {
        let (last, earlier) = self.accepted.split_last()?;
        // The same documents twice are two editions, and a rollback leads from one to the other.
        let is_renewal = earlier.last().is_some_and(|it| it.revision.hash == hash);
        (last.revision.hash == hash && !is_renewal).then_some(&last.revision)
    }

    /// Every revision that is still on record.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        let staged = self.staged.iter().map(|staged| &staged.revision);
        self.accepted
            .iter()
            .map(|it| &it.revision)
            .chain(&self.running.revision)
            .chain(staged)
            .chain(self.booted_revision())
            .chain(self.journal.iter().map(|it| &it.revision))
    }

    pub fn booted_revision(&self) -> Option<&Revision> {
        self.booted.as_ref()?.revision.as_ref()
    }

    /// What probation falls back to, in words that follow "trying".
    pub fn describe_fallback(&self) -> String {
        match self.booted_revision() {
            Some(revision) => format!("{revision}, the last that booted"),
            None => "the network that the host had before Belay".into(),
        }
    }

    /// Records that `before` ran until now, so that what runs now has yet to boot.
    pub fn note_live_change(&mut self, before: Running, boot_id: &str) {
        if before.is_like(&self.running) {
            return;
        }
        // Belay 0.1 did not record what booted. What it left running is the best guess.
        if before.revision.as_ref().is_some_and(|it| it.edition == Edition::FIRST) {
            self.booted.get_or_insert(before);
        }
        self.no_probation_in = Some(boot_id.into());
    }

    /// Gives up every revision since the one that is `running` again.
    pub fn return_to(&mut self, running: &Running) {
        let revision = running.revision.clone();
        let is_later = |it: &mut Accepted| revision.as_ref().is_none_or(|to| *to != it.revision);
        while self.accepted.pop_if(is_later).is_some() {}
        if self.accepted.is_empty() {
            let (adopted, found) = Default::default();
            self.accepted.extend(revision.clone().map(|revision| Accepted {
                revision,
                adopted,
                found,
                is_adoption: false,
            }));
        }
        self.overridden &= revision.as_ref().is_some_and(|it| it.source == Source::Local);
        (self.running, self.confirmed, self.staged) = (running.clone(), revision, None);
    }

    pub fn not_restored_in(&self, boot_id: &str) -> &[String] {
        self.not_restored.as_ref().filter(|it| it.boot_id == boot_id).map_or(&[], |it| &it.items)
    }

    pub fn last_outcome_of(&self, revision: &Revision) -> Option<&Outcome> {
        let id = revision.id();
        self.history.iter().rfind(|outcome| outcome.revision == id)
    }

    pub fn unacknowledged(&self) -> impl Iterator<Item = &Outcome> {
        self.history.iter().filter(|outcome| outcome.sequence > self.acknowledged)
    }

    pub fn forget_old(&mut self) {
        self.accepted.drain(..self.accepted.len().saturating_sub(MAX_ACCEPTED));
        // The controller sends nothing new until it has heard how its last revision ended, so such an
        // outcome stays until it is acknowledged.
        let mut surplus = self.history.len().saturating_sub(MAX_HISTORY);
        self.history.retain(|outcome| {
            let from_controller = outcome.revision.source == Source::Controller;
            let dropped =
                surplus > 0 && (outcome.sequence <= self.acknowledged || !from_controller);
            surplus -= usize::from(dropped);
            !dropped
        });
        let needed: BTreeSet<String> = self
            .revisions()
            .map(|it| &it.hash)
            .chain(self.booted.iter().chain([&self.running]).flat_map(|it| it.kept.values()))
            .cloned()
            .collect();
        self.documents.retain(|hash, _| needed.contains(hash));
    }
}
