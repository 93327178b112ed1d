//! Machines and their inventories.

use belay_protocol::v1::{Inventory, MachineState, Outcome, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Db, Json};
use crate::error::Result;
use crate::spec::{Labels, Spec};

/// All that a list of machines needs, so that it reads one row for each.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub id: String,
    pub key: String,
    /// The digest of the join token that admitted it.
    pub token: Option<String>,
    /// The digest of the CA bundle that the host last said it has.
    pub trust: String,
    pub state: MachineState,
    pub labels: Labels,
    pub enrolled_at: Timestamp,
    pub approval: Option<Approval>,
    /// The generation of the latest request, however it ended.
    pub latest: Option<u64>,
    /// How the latest request ended, without its changes.
    pub outcome: Option<Outcome>,
    /// The generation that the host runs or is about to. The next change builds on it.
    pub current: Option<u64>,
    /// That of `current`.
    pub spec: Spec,
    pub description: Description,
    pub status: Option<Status>,
    pub agent_version: Option<String>,
    pub last_seen: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub by: String,
    pub time: Timestamp,
}

/// The gist of an inventory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub hostname: String,
    pub addresses: Vec<String>,
    /// What no other machine should have, such as `serial 0123`.
    pub identifiers: Vec<String>,
}

impl Db<'_> {
    pub fn machine(self, id: &str) -> Result<Option<Machine>> {
        self.one_json("SELECT record FROM machines WHERE id = ?", [id])
    }

    pub fn machines(self) -> Result<Vec<Machine>> {
        self.all_json("SELECT record FROM machines", [])
    }

    /// Pending machines first, then by name.
    pub fn machine_ids(self) -> Result<Vec<String>> {
        let sql = "SELECT id FROM machines INDEXED BY machines_in_order ORDER BY
                   record ->> 'state' <> 'pending', record ->> 'state', name IS NULL,
                   name COLLATE BINARY, record ->> 'enrolledAt', id";
        self.all(sql, [])
    }

    pub fn pending_with_token(self, digest: &str) -> Result<u32> {
        let sql = "SELECT count(*) FROM machines INDEXED BY pending_by_token
                   WHERE record ->> 'token' = ? AND record ->> 'state' = 'pending'";
        Ok(self.one(sql, [digest])?.unwrap_or(0))
    }

    pub fn id_with_key(self, key: &str) -> Result<Option<String>> {
        self.one("SELECT id FROM machines WHERE key = ?", [key])
    }

    /// Ignores case.
    pub fn id_with_name(self, name: &str) -> Result<Option<String>> {
        self.one("SELECT id FROM machines WHERE name = ?", [name])
    }

    /// The first few.
    pub fn ids_starting_with(self, prefix: &str) -> Result<Vec<String>> {
        self.all("SELECT id FROM machines WHERE id BETWEEN ?1 AND ?1 || '~' LIMIT 5", [prefix])
    }

    /// The first few.
    pub fn others_with_identifier(self, identifier: &str, id: &str) -> Result<Vec<String>> {
        let sql = "SELECT machine FROM identifiers WHERE identifier = ? AND machine <> ? LIMIT 5";
        self.all(sql, [identifier, id])
    }

    pub fn save_machine(self, machine: &Machine) -> Result<()> {
        self.execute(
            "INSERT INTO machines VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (id) DO UPDATE SET key = ?2, name = ?3, record = ?4",
            (&machine.id, &machine.key, &machine.labels.name, Json(machine)),
        )
    }

    pub fn delete_machine(self, id: &str) -> Result<()> {
        self.execute("DELETE FROM machines WHERE id = ?", [id])
    }

    pub fn inventory(self, id: &str) -> Result<Inventory> {
        let inventory = self.one_json("SELECT inventory FROM inventories WHERE machine = ?", [id]);
        Ok(inventory?.unwrap_or_default())
    }

    /// Also indexes the identifiers in the machine's description.
    pub fn save_inventory(self, machine: &Machine, inventory: &Inventory) -> Result<()> {
        let id = &machine.id;
        self.execute("REPLACE INTO inventories VALUES (?, ?)", (id, Json(inventory)))?;
        self.execute("DELETE FROM identifiers WHERE machine = ?", [id])?;
        let index =
            |identifier| self.execute("REPLACE INTO identifiers VALUES (?, ?)", [identifier, id]);
        machine.description.identifiers.iter().try_for_each(index)
    }
}
