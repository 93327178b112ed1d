//! Requests and their outcomes, as one list.

use belay_protocol::v1::{self, HistoryEntry};

use super::machines::find;
use super::{Service, rfc3339};
use crate::error::Result;
use crate::store::{Received, Revision, Standing};

impl Service {
    /// Oldest first, local changes included.
    pub fn history(&self, wanted: &str) -> Result<v1::History> {
        let state = self.state();
        let db = state.store.read();
        let id = find(db, wanted)?.id;
        Ok(v1::History { entries: entries(&db.revisions(&id)?, db.outcomes(&id)?) })
    }
}

fn entries(revisions: &[Revision], outcomes: Vec<Received>) -> Vec<HistoryEntry> {
    let answered: Vec<u64> = outcomes.iter().filter_map(|received| received.generation).collect();
    let mut unanswered = revisions
        .iter()
        .filter(|one| one.standing == Standing::Open && !answered.contains(&one.generation))
        .peekable();
    let mut entries = Vec::new();
    for received in outcomes {
        while let Some(passed) =
            unanswered.next_if(|one| Some(one.generation) < received.generation)
        {
            entries.push(request(passed, "superseded"));
        }
        let revision = revisions.iter().find(|one| Some(one.generation) == received.generation);
        entries.push(answer(received, revision));
    }
    let latest = revisions.last().map(|latest| latest.generation);
    entries.extend(unanswered.map(|one| {
        request(one, if Some(one.generation) == latest { "queued" } else { "superseded" })
    }));
    entries
}

fn request(revision: &Revision, verdict: &str) -> HistoryEntry {
    HistoryEntry {
        time: rfc3339(revision.time),
        source: "controller".into(),
        generation: revision.generation,
        command: Some(revision.command.clone()),
        requested_by: revision.requested_by.clone(),
        verdict: verdict.into(),
        spec: Some((&revision.spec).into()),
        ..HistoryEntry::default()
    }
}

fn answer(Received { time, outcome, .. }: Received, revision: Option<&Revision>) -> HistoryEntry {
    let verdict = outcome.verdict().name();
    let asked = revision.map(|revision| request(revision, &verdict)).unwrap_or_else(|| {
        let id = outcome.revision.unwrap_or_default();
        let (source, generation, requested_by) = (id.source, id.generation, outcome.requested_by);
        HistoryEntry { source, generation, requested_by, verdict, ..HistoryEntry::default() }
    });
    HistoryEntry {
        time,
        reason: outcome.reason,
        changes: outcome.changes,
        reboot_required: outcome.reboot_required,
        at_boot: outcome.at_boot,
        ..asked
    }
}
