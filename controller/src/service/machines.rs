//! Finding, listing, rejecting and removing machines.

use belay_protocol::v1::{self, MachineState};
use jiff::Timestamp;
use tracing::info;

use super::changes::current_layers;
use super::{Operator, Service, access};
use crate::error::{Error, Result};
use crate::render::{Contract, render};
use crate::store::{Db, Durability, Machine, Standing};

/// By ID, by name, or by a unique prefix of an ID.
pub(super) fn find(db: Db, wanted: &str) -> Result<Machine> {
    let wanted = wanted.trim();
    if wanted.is_empty() {
        return Err(Error::invalid("machine", "give a machine's ID or name"));
    }
    let ids = match db.id_with_name(wanted)? {
        Some(id) => vec![id],
        None => db.ids_starting_with(&wanted.to_ascii_lowercase())?,
    };
    let machine = match ids.as_slice() {
        [] => None,
        [id] => db.machine(id)?,
        _ => {
            let message = format!("{wanted:?} could be {}; give more of the ID", ids.join(" or "));
            return Err(Error::invalid("machine", message));
        }
    };
    machine.ok_or_else(|| {
        Error::NotFound(format!(
            "no machine has the ID or name {wanted:?}; see `belayctl machine list`"
        ))
    })
}

pub(super) fn require_approved(machine: &Machine) -> Result<()> {
    match machine.state {
        MachineState::Approved => Ok(()),
        state => Err(Error::NotNow(format!(
            "machine {0} is {1}; approve it first with `belayctl machine approve {0}`",
            machine.id,
            state.name()
        ))),
    }
}

impl Service {
    /// Pending machines first, then by name.
    pub fn machine_ids(&self) -> Result<Vec<String>> {
        self.state().store.read().machine_ids()
    }

    /// Those that still exist, without their inventories.
    pub fn machines(&self, ids: &[String]) -> Result<Vec<v1::Machine>> {
        let state = self.state();
        state.store.read_many(|db| {
            let found = ids.iter().filter_map(|id| db.machine(id).transpose());
            found.map(|machine| state.view(machine?)).collect()
        })
    }

    pub fn machine(&self, wanted: &str) -> Result<v1::Machine> {
        let state = self.state();
        let db = state.store.read();
        let machine = find(db, wanted)?;
        let inventory = Some(db.inventory(&machine.id)?);
        Ok(v1::Machine { inventory, ..state.view(machine)? })
    }

    /// The machine, and how far one of its revisions has come.
    pub fn progress(&self, wanted: &str, generation: Option<u64>) -> Result<v1::Progress> {
        let state = self.state();
        let db = state.store.read();
        let machine = find(db, wanted)?;
        let mut progress = v1::Progress::default();
        if let Some(generation) = generation {
            progress.outcome = db.last_outcome(&machine.id, generation)?;
            if db.revision(&machine.id, generation)?.standing == Standing::Open {
                let mut revisions = db.revisions(&machine.id)?.into_iter();
                progress.superseded_by = revisions
                    .find(|later| later.generation > generation && later.standing != Standing::Open)
                    .map(|later| later.generation);
            }
        }
        Ok(v1::Progress { machine: Some(state.view(machine)?), ..progress })
    }

    /// The machine's documents, with its system layer in the shape that `contract` asks for.
    pub fn render(&self, wanted: &str, contract: Contract, show_secrets: bool) -> Result<String> {
        let state = self.state();
        let db = state.store.read();
        let machine = find(db, wanted)?;
        let mut layers = current_layers(db, &machine)?;
        drop(state);
        if contract != Contract::Typed {
            layers.system.documents = render(&machine.spec, contract);
        }
        if show_secrets { layers.compose() } else { layers.compose_masked() }
    }

    /// The host keeps reporting and keeps its network, but is sent nothing until it is approved.
    pub fn reject(&self, by: &Operator, wanted: &str) -> Result<v1::Machine> {
        by.require_write()?;
        let mut state = self.state();
        let machine = state.store.write(Durability::Now, |db| {
            let machine = Machine { state: MachineState::Rejected, ..find(db, wanted)? };
            db.save_machine(&machine)?;
            Ok(machine)
        })?;
        info!(machine = %machine.id, "rejected by {}", by.name());
        state.publish(&machine);
        state.view(machine)
    }

    /// Revokes the host's key and forgets the machine. The host keeps its network.
    pub fn remove(&self, by: &Operator, wanted: &str) -> Result<v1::Machine> {
        by.require_write()?;
        let mut state = self.state();
        let machine = state.store.write(Durability::Now, |db| {
            let machine = find(db, wanted)?;
            db.revoke(&machine.key, &machine.id, by.name(), Timestamp::now())?;
            db.delete_machine(&machine.id)?;
            Ok(machine)
        })?;
        info!(machine = %machine.id, "removed by {}", by.name());
        state.hang_up(&machine.id, access::removed());
        state.announce(&machine.id);
        state.view(machine)
    }
}
