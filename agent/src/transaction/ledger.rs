//! The stored state, and the rules by which outcomes enter it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::{Duration, Instant};

use belay_documents::secrets::Secrets;
use belay_documents::{Change, Config};

use super::state::{Journal, NotRestored, Running, Seen, Staged};
use super::{Documents, Failure, Goal, State, Time};
use crate::model::{Desired, FellBack, Outcome, Revision, Source, Verdict, summarise};
use crate::plan::Undo;

/// How often a revision is tried while neither it nor the old state reaches the controller.
const MAX_ATTEMPTS: u32 = 3;
const MAX_RECORDED_CHANGES: usize = 100;
const MAX_NOT_RESTORED: usize = 100;
const SAVE_RETRY: Duration = Duration::from_secs(10);

/// The state, with the revisions that matter now parsed.
#[derive(Clone, Default)]
pub struct Current {
    pub state: Arc<State>,
    /// The effective configuration.
    pub running: Arc<Config>,
    pub(super) staged: Option<Arc<Config>>,
}

impl Current {
    pub fn parse(state: State) -> Result<Self, Failure> {
        let running = effective_config(&state.running, &state)?;
        let staged = state.staged.as_ref().and_then(|Staged { revision, .. }| {
            Documents::stored(&state, &revision.hash, revision.edition).ok()?.config().ok()
        });
        Ok(Self { state: Arc::new(state), running, staged })
    }

    pub fn staged(&self) -> Option<&Config> {
        self.state.staged.as_ref().and(self.staged.as_deref())
    }

    pub fn goal(&self, config: &Arc<Config>, found: Option<&Arc<Desired>>) -> Goal {
        Goal::Documents {
            config: config.clone(),
            found: found.cloned(),
            macs: self.state.macs.clone(),
            fallback: self.state.fallback.clone(),
        }
    }
}

/// The revision's documents, with each kept item taken from its own.
pub fn effective_config(running: &Running, state: &State) -> Result<Arc<Config>, Failure> {
    let config = |hash: &str, edition| Documents::stored(state, hash, edition)?.config();
    let mut effective = match &running.revision {
        Some(revision) => config(&revision.hash, revision.edition)?,
        None => Arc::default(),
    };
    let mut parsed = BTreeMap::new();
    // In this order an item comes before its parts.
    for item in running.kept.keys() {
        let source @ (hash, edition) = running.source_of(item);
        let older = match parsed.entry(source) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(config(hash, edition)?),
        };
        Arc::make_mut(&mut effective).keep(item, older);
    }
    Ok(effective)
}

/// What the journal and the history say about a revision, whichever way it ends.
#[derive(Clone)]
pub struct OutcomeRecord {
    pub revision: Revision,
    pub at_boot: bool,
    changes: Vec<Change>,
    not_restored: Vec<String>,
}

impl From<&Journal> for OutcomeRecord {
    fn from(Journal { revision, at_boot, changes, .. }: &Journal) -> Self {
        let (revision, changes) = (revision.clone(), changes.clone());
        Self { revision, at_boot: *at_boot, changes, not_restored: Vec::new() }
    }
}

pub struct Ledger {
    pub current: Current,
    pub boot_id: String,
    /// The secrets of the revisions on record, and of all that were offered since the start.
    ///
    /// A refused revision's are forgotten at a restart, so what is stored is masked beforehand.
    pub secrets: Secrets,
    /// When the state is next to be saved, if the file is behind.
    save_at: Option<Instant>,
}

impl Ledger {
    pub fn new(current: Current, boot_id: String) -> Self {
        let secrets = current.state.revisions().flat_map(|it| it.secrets.clone()).collect();
        Self { current, boot_id, secrets, save_at: None }
    }

    pub fn state(&self) -> &State {
        &self.current.state
    }

    /// Records something that has happened, and so holds whether or not it can be saved.
    pub fn note(&mut self, now: Time, change: impl FnOnce(&mut State)) {
        let state = Arc::make_mut(&mut self.current.state);
        change(state);
        state.forget_old();
        self.save_at = Some(now.instant);
    }

    /// A state that counts only once it is stored. Then pass it to [`Self::stored`].
    pub fn draft(&self, change: impl FnOnce(&mut State)) -> Arc<State> {
        let mut state = self.state().clone();
        change(&mut state);
        state.forget_old();
        Arc::new(state)
    }

    pub fn stored(&mut self, state: Arc<State>) {
        (self.current.state, self.save_at) = (state, None);
    }

    pub fn save_at(&self) -> Option<Instant> {
        self.save_at
    }

    pub fn take_due_save(&mut self, now: Instant) -> Option<Arc<State>> {
        self.save_at.take_if(|at| *at <= now).map(|_| self.current.state.clone())
    }

    pub fn save_failed(&mut self, now: Instant) {
        self.save_at.get_or_insert(now + SAVE_RETRY);
    }

    pub fn describe(&self, revision: &Revision, at_boot: bool, all: &[Change]) -> OutcomeRecord {
        let mut changes: Vec<Change> = all.iter().take(MAX_RECORDED_CHANGES).cloned().collect();
        for change in &mut changes {
            let texts = [&mut change.before, &mut change.after, &mut change.reason];
            for text in texts.into_iter().flatten().chain([&mut change.name]) {
                *text = self.secrets.mask(text);
            }
        }
        OutcomeRecord { revision: revision.clone(), at_boot, changes, not_restored: Vec::new() }
    }

    /// The state whose journal also covers the writes that `undo` takes back.
    pub fn draft_journal(&self, record: &OutcomeRecord, undo: &Undo) -> Arc<State> {
        self.draft(|state| {
            let earlier = state.journal.take();
            let mut whole = earlier.map(|it| it.undo_in(&self.boot_id)).unwrap_or_default();
            whole.extend(undo);
            state.journal = Some(Journal {
                revision: record.revision.clone(),
                boot_id: self.boot_id.clone(),
                at_boot: record.at_boot,
                changes: record.changes.clone(),
                undo: whole,
            });
        })
    }

    /// Adds the outcome of a revision that has failed its first boot. `state` has fallen back already.
    pub fn close_probation(&self, state: &mut State, failed: &Revision, fault: &str, now: Time) {
        let remedy = state.describe_fallback();
        let reason = format!(
            "its first boot had no way to the controller: {fault}; the host has gone back to {remedy}"
        );
        let record = self.describe(failed, true, &[]);
        record.add_to_history(state, Verdict::RolledBack, &self.secrets.mask(&reason), now);
        let to = state.running.revision.as_ref().map(Revision::id);
        if let Some(outcome) = state.history.last_mut() {
            outcome.fell_back = Some(FellBack { to });
        }
    }

    /// Records what an undo could not put back, for its outcome and for the status.
    pub fn note_not_restored(&mut self, record: &mut OutcomeRecord, items: &[String], now: Time) {
        if items.is_empty() {
            return;
        }
        let masked = items.iter().take(MAX_NOT_RESTORED).map(|it| self.secrets.mask(it));
        record.not_restored = masked.collect();
        let earlier = self.state().not_restored_in(&self.boot_id).iter();
        let earlier = earlier.filter(|it| !record.not_restored.contains(it));
        let items = record.not_restored.iter().chain(earlier).take(MAX_NOT_RESTORED).cloned();
        let all = NotRestored { boot_id: self.boot_id.clone(), items: items.collect() };
        self.note(now, |state| state.not_restored = Some(all));
    }

    /// Records an outcome other than a commit.
    pub fn close(&mut self, record: &OutcomeRecord, verdict: Verdict, reason: &str, now: Time) {
        let mut reason = self.secrets.mask(reason);
        if !record.not_restored.is_empty() {
            reason += &format!("; not restored: {}", summarise(&record.not_restored));
        }
        self.note(now, |state| record.close(state, verdict, &reason, now));
    }
}

impl OutcomeRecord {
    /// Adds the outcome to the history. The journal ends with it, unless an undo is still owed.
    pub fn close(&self, state: &mut State, verdict: Verdict, reason: &str, now: Time) {
        let verdict = self.mark_seen(state, verdict);
        if self.at_boot && verdict != Verdict::Applied {
            state.staged = None;
            state.accepted.pop_if(|last| last.revision.hash == self.revision.hash);
        }
        if !matches!(verdict, Verdict::UndoFailed | Verdict::Refused) {
            state.journal = None;
        }
        self.add_to_history(state, verdict, reason, now);
    }

    /// Keeps the revision from being tried again, unless it is unverified and has attempts left.
    fn mark_seen(&self, state: &mut State, verdict: Verdict) -> Verdict {
        let Revision { source, generation, hash, .. } = &self.revision;
        if *source == Source::Local {
            state.local_generation = state.local_generation.max(*generation);
            return verdict;
        }
        if state.seen.as_ref().is_some_and(|seen| seen.generation > *generation) {
            return verdict;
        }
        let unverified = verdict == Verdict::Unverified;
        let earlier = state.seen.take().filter(|seen| seen.generation == *generation);
        let attempts = earlier.map_or(0, |seen| seen.attempts) + u32::from(unverified);
        let open = unverified && attempts < MAX_ATTEMPTS;
        state.seen = Some(Seen { generation: *generation, hash: hash.clone(), attempts, open });
        if unverified && !open { Verdict::RolledBack } else { verdict }
    }

    pub fn add_to_history(&self, state: &mut State, verdict: Verdict, reason: &str, now: Time) {
        let last = state.history.last().map_or(0, |outcome| outcome.sequence);
        state.history.push(Outcome {
            sequence: last.max(state.acknowledged) + 1,
            revision: self.revision.id(),
            verdict,
            reason: reason.into(),
            requested_by: self.revision.requested_by.clone(),
            time: format!("{:.0}", now.wall),
            changes: self.changes.clone(),
            reboot_required: state.staged.is_some(),
            at_boot: self.at_boot,
            skipped_checks: self.revision.skip_checks.clone(),
            fell_back: None,
            not_restored: self.not_restored.clone(),
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::{Edition, Mode};

    /// Stores documents with one volume of this size, or with none.
    fn revision(state: &mut State, size: Option<&str>) -> Revision {
        let text = size.map_or(String::new(), |size| {
            format!(
                "{{apiVersion: v1alpha1, kind: UserVolumeConfig, name: data, \
                 provisioning: {{diskSelector: {{match: '!system_disk'}}, maxSize: {size}}}}}"
            )
        });
        let hash = crate::sys::stored::sha256(text.as_bytes());
        state.documents.insert(hash.clone(), text.into());
        Revision {
            source: Source::Local,
            generation: 1,
            hash,
            requested_by: "apply".into(),
            mode: Mode::Auto,
            confirm_within: None,
            hold: None,
            skip_checks: BTreeSet::new(),
            adopts: false,
            secrets: Vec::new(),
            edition: Edition::LATEST,
        }
    }

    #[test]
    fn a_volume_stays_as_it_ran_whether_the_whole_or_a_field_is_held_first() {
        for sizes in [[Some("2GiB"), None], [None, Some("2GiB")]] {
            let mut state = State::default();
            let mut running =
                Running::default().after(&revision(&mut state, Some("1GiB")), &[].into());
            let first = effective_config(&running, &state).unwrap();
            for size in sizes {
                let next = revision(&mut state, size);
                let whole = effective_config(&running.after(&next, &[].into()), &state).unwrap();
                running = running.after(&next, &belay_documents::compare(&first, &whole, &[]).held);
                assert_eq!(effective_config(&running, &state).unwrap(), first, "{sizes:?}");
            }
        }
    }
}
