//! `approve --replace`: a reinstalled host takes over its old record.

use belay_protocol::v1::MachineState;
use jiff::Timestamp;

use super::machines::find;
use crate::error::{Error, Result};
use crate::store::{Db, Machine};

/// The old record, with the newcomer's key and all that its host has reported. Writes nothing.
pub(super) fn merge(db: Db, newcomer: Machine, old: &str) -> Result<Machine> {
    let old = find(db, old).map_err(|error| Error::invalid("replace", error))?;
    if newcomer.state == MachineState::Approved || newcomer.id == old.id {
        return Err(Error::invalid(
            "replace",
            "approve the new, pending machine, and name the old one here",
        ));
    }
    let Machine { key, trust, description, status, agent_version, last_seen, .. } = newcomer;
    Ok(Machine {
        key,
        trust,
        description,
        status,
        agent_version,
        last_seen,
        state: MachineState::Pending,
        ..old
    })
}

/// Revokes the old key and forgets the newcomer's own record. The caller saves `merged`.
pub(super) fn store(db: Db, newcomer: &str, merged: &Machine, by: &str) -> Result<()> {
    db.revoke(&find(db, &merged.id)?.key, &merged.id, by, Timestamp::now())?;
    db.save_inventory(merged, &db.inventory(newcomer)?)?;
    db.delete_machine(newcomer)
}
