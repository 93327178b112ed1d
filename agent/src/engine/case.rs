//! Records how a revision ended.

use belay_protocol::v1::{self, Verdict};

use super::proposal::{Occasion, Proposal};
use crate::store::{Revision, Seen, Source, State};

/// How often a revision is tried while neither it nor the old state reaches the controller.
const MAX_ATTEMPTS: u32 = 3;
const MAX_RECORDED_CHANGES: usize = 100;

/// What an outcome is about.
pub struct Case {
    pub revision: Revision,
    pub at_boot: bool,
    pub changes: Vec<v1::Change>,
}

impl Proposal {
    pub fn case(&self) -> Case {
        let changes = self.report.changes.iter().take(MAX_RECORDED_CHANGES).cloned().collect();
        Case { revision: self.revision.clone(), at_boot: self.occasion == Occasion::Boot, changes }
    }
}

impl Case {
    /// Adds the outcome to the history, and ends the transaction unless its undo has failed.
    pub fn close(&self, state: &mut State, verdict: Verdict, reason: &str) {
        let revision = &self.revision;
        let mut verdict = verdict;
        match revision.source {
            Source::Local => {
                state.local_generation = state.local_generation.max(revision.generation)
            }
            Source::Controller
                if state
                    .seen
                    .as_ref()
                    .is_some_and(|seen| seen.generation > revision.generation) => {}
            Source::Controller => {
                let earlier =
                    state.seen.take().filter(|seen| seen.generation == revision.generation);
                let attempts = earlier.map_or(0, |seen| seen.attempts)
                    + u32::from(verdict == Verdict::Unverified);
                if verdict == Verdict::Unverified && attempts >= MAX_ATTEMPTS {
                    verdict = Verdict::RolledBack;
                }
                let open = verdict == Verdict::Unverified;
                state.seen = Some(Seen {
                    generation: revision.generation,
                    hash: revision.hash.clone(),
                    attempts,
                    open,
                });
            }
        }
        if self.at_boot && verdict != Verdict::Applied {
            state.staged = None;
            state.accepted.pop_if(|last| last.revision.hash == revision.hash);
        }
        if !matches!(verdict, Verdict::UndoFailed | Verdict::Refused) {
            state.journal = None;
        }
        self.record(state, verdict, reason);
    }

    pub fn record(&self, state: &mut State, verdict: Verdict, reason: &str) {
        let last =
            state.history.last().map_or(0, |outcome| outcome.sequence).max(state.acknowledged);
        state.history.push(v1::Outcome {
            sequence: last + 1,
            revision: Some(self.revision.id()),
            verdict: verdict.into(),
            reason: reason.into(),
            requested_by: self.revision.requested_by.clone(),
            time: format!("{:.0}", jiff::Timestamp::now()),
            changes: self.changes.clone(),
            reboot_required: state.staged.is_some(),
            at_boot: self.at_boot,
        });
    }
}
