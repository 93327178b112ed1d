//! Rollouts, and the layers that they have yet to send.

use super::{Db, Json};
use crate::error::{Error, Result};
use crate::layers::Layer;
use crate::rollout::Rollout;

/// Beside those that are still live.
const ROLLOUTS_KEPT: i64 = 20;

impl Db<'_> {
    /// The latest, if no ID is given.
    pub fn rollout(self, id: Option<u64>) -> Result<Option<Rollout>> {
        let sql = "SELECT record FROM rollouts WHERE ?1 IS NULL OR id = ?1 ORDER BY id DESC";
        self.one_json(sql, [id.map(u64::cast_signed)])
    }

    /// Oldest first.
    pub fn live_rollouts(self) -> Result<Vec<Rollout>> {
        self.all_json("SELECT record FROM rollouts WHERE live ORDER BY id", [])
    }

    /// A rollout that has ended lets go of its layers, with their secrets.
    pub fn save_rollout(self, rollout: &Rollout) -> Result<()> {
        let id = rollout.id.cast_signed();
        self.execute(
            "REPLACE INTO rollouts VALUES (?, ?, ?)",
            (id, rollout.is_live(), Json(rollout)),
        )?;
        if !rollout.is_open() {
            self.execute("DELETE FROM rollout_layers WHERE rollout = ?", [id])?;
        }
        self.execute("DELETE FROM rollouts WHERE NOT live AND id <= ?", [id - ROLLOUTS_KEPT])
    }

    pub fn add_rollout_layer(self, rollout: u64, name: &str, layer: &Layer) -> Result<()> {
        let row = (rollout.cast_signed(), name, Json(layer));
        self.execute("INSERT INTO rollout_layers VALUES (?, ?, ?)", row)
    }

    pub fn rollout_layer(self, rollout: u64, name: &str) -> Result<Layer> {
        let sql = "SELECT layer FROM rollout_layers WHERE rollout = ? AND name = ?";
        let layer = self.one_json(sql, (rollout.cast_signed(), name))?;
        layer.ok_or_else(|| Error::internal(format!("rollout {rollout} has no layer for {name}")))
    }
}
