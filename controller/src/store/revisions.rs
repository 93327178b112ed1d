//! What was asked of each machine, and what came of it.

use belay_protocol::v1::{Mode, Outcome};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Db, Json};
use crate::error::{Error, Result};
use crate::layers::Layers;
use crate::spec::Spec;

const OUTCOMES_KEPT: i64 = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub generation: u64,
    pub time: Timestamp,
    pub command: String,
    pub requested_by: String,
    pub options: Options,
    pub spec: Spec,
    /// Equal for revisions with equal layers.
    pub digest: String,
    /// The generation that first had this content, if this one only issues it again.
    pub repeats: Option<u64>,
    pub sent: bool,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    pub mode: Mode,
    pub confirm_within_ms: Option<u64>,
    pub hold_ms: Option<u64>,
    pub skip_conflict_check: bool,
    pub rollback: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// The host has not settled it.
    #[default]
    Open,
    /// Accepted, with changes that wait for a reboot.
    Held,
    Confirmed,
    Failed,
}

/// The bulky part of a revision.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Content {
    pub layers: Layers,
    /// Kept, so that a generation stays the same when the controller is upgraded.
    pub documents: String,
}

pub struct Received {
    pub time: String,
    /// Unset unless it answers one of the machine's revisions.
    pub generation: Option<u64>,
    pub outcome: Outcome,
}

fn column(generation: u64) -> Result<i64> {
    generation
        .try_into()
        .map_err(|_| Error::NotNow(format!("generation {generation} is too large")))
}

impl Db<'_> {
    /// Oldest first.
    pub fn revisions(self, id: &str) -> Result<Vec<Revision>> {
        self.all_json("SELECT record FROM revisions WHERE machine = ? ORDER BY generation", [id])
    }

    pub fn revision(self, id: &str, generation: u64) -> Result<Revision> {
        let sql = "SELECT record FROM revisions WHERE machine = ? AND generation = ?";
        self.one_json(sql, (id, column(generation)?))?.ok_or_else(|| missing(generation))
    }

    pub fn content(self, id: &str, generation: u64) -> Result<Content> {
        let sql = "SELECT content FROM revisions WHERE machine = ? AND generation = ?";
        self.one_json(sql, (id, column(generation)?))?.ok_or_else(|| missing(generation))
    }

    pub fn add_revision(self, id: &str, revision: &Revision, content: &Content) -> Result<()> {
        let row = (id, column(revision.generation)?, Json(revision), Json(content));
        self.execute("INSERT INTO revisions VALUES (?, ?, ?, ?)", row)
    }

    pub fn update_revision(self, id: &str, revision: &Revision) -> Result<()> {
        let sql = "UPDATE revisions SET record = ? WHERE machine = ? AND generation = ?";
        self.execute(sql, (Json(revision), id, column(revision.generation)?))
    }

    pub fn delete_revision(self, id: &str, generation: u64) -> Result<()> {
        let key = (id, column(generation)?);
        self.execute("DELETE FROM outcomes WHERE machine = ? AND generation = ?", key)?;
        self.execute("DELETE FROM revisions WHERE machine = ? AND generation = ?", key)
    }

    /// Compares all of it: a host that has lost its state starts its sequence again.
    pub fn has_outcome(self, id: &str, outcome: &Outcome) -> Result<bool> {
        let sql = "SELECT true FROM outcomes WHERE machine = ? AND outcome = ?";
        Ok(self.one::<bool>(sql, (id, Json(outcome)))?.is_some())
    }

    pub fn add_outcome(self, id: &str, received: &Received) -> Result<()> {
        let generation = received.generation.map(column).transpose()?;
        let row = (id, generation, &received.time, Json(&received.outcome));
        self.execute("INSERT INTO outcomes VALUES (NULL, ?, ?, ?, ?)", row)?;
        self.execute(
            "DELETE FROM outcomes WHERE id IN
             (SELECT id FROM outcomes WHERE machine = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
            (id, OUTCOMES_KEPT),
        )
    }

    /// Oldest first.
    pub fn outcomes(self, id: &str) -> Result<Vec<Received>> {
        let sql =
            "SELECT received, generation, outcome FROM outcomes WHERE machine = ? ORDER BY id";
        let mut statement = self.0.prepare_cached(sql)?;
        let rows = statement.query_map([id], |row| {
            let (time, generation, Json(outcome)): (_, Option<i64>, _) = row.try_into()?;
            Ok(Received { time, generation: generation.map(i64::unsigned_abs), outcome })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn last_outcome(self, id: &str, generation: u64) -> Result<Option<Outcome>> {
        let sql =
            "SELECT outcome FROM outcomes WHERE machine = ? AND generation = ? ORDER BY id DESC";
        self.one_json(sql, (id, column(generation)?))
    }
}

fn missing(generation: u64) -> Error {
    Error::NotFound(format!("generation {generation} is not in the machine's history"))
}
