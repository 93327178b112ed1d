//! A line for each machine, kept in memory so that a search or a scrape reads only the machines
//! that have changed since the last one.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::PoisonError;

use belay_protocol::v1::{MachineState, Verdict};

use super::Service;
use crate::error::Result;

/// What an approved machine's condition can be, the calmest first.
pub const CONDITIONS: [&str; 13] = [
    "in-sync",
    "queued",
    "in-trial",
    "waiting",
    "reboot-required",
    "drifted",
    "overridden",
    "rescue",
    "unverified",
    "refused",
    "rolled-back",
    "undo-failed",
    "fault",
];

#[derive(Clone)]
pub struct Summary {
    pub id: String,
    pub name: Option<String>,
    pub hostname: String,
    pub state: MachineState,
    /// The condition of an approved machine, and the state of any other.
    pub standing: String,
    pub role: Option<String>,
    /// `KEY=VALUE`.
    pub labels: Vec<String>,
    pub addresses: Vec<String>,
    pub online: bool,
    pub reboot_required: bool,
    pub last_seen: Option<String>,
    /// All that the machine can be found by, in lower case.
    pub keywords: String,
}

impl Summary {
    fn place(&self) -> impl Ord {
        (self.state, self.name.is_none(), &self.name, &self.hostname, &self.id)
    }
}

/// What has happened to machines since somebody last looked.
pub(super) struct Tally {
    stale: RefCell<HashSet<String>>,
    verdicts: BTreeMap<Verdict, u64>,
}

impl Tally {
    pub fn new(ids: Vec<String>) -> Self {
        Self { stale: RefCell::new(ids.into_iter().collect()), verdicts: BTreeMap::new() }
    }

    pub fn mark_stale(&self, id: &str) {
        self.stale.borrow_mut().insert(id.into());
    }

    pub fn count(&mut self, verdicts: Vec<Verdict>) {
        verdicts.into_iter().for_each(|verdict| *self.verdicts.entry(verdict).or_default() += 1);
    }
}

impl Service {
    /// Lends out every machine as it is now: pending ones first, then by name.
    pub fn with_fleet<T>(&self, read: impl FnOnce(&[Summary]) -> T) -> Result<T> {
        let mut fleet = self.0.summaries.lock().unwrap_or_else(PoisonError::into_inner);
        let stale = self.state().tally.stale.take();
        if !stale.is_empty() {
            let fresh = stale.iter().filter_map(|id| self.summarise(id).transpose());
            let fresh = fresh.collect::<Result<Vec<_>>>().inspect_err(|_| {
                self.state().tally.stale.get_mut().extend(stale.iter().cloned());
            })?;
            fleet.retain(|summary| !stale.contains(&summary.id));
            fleet.extend(fresh);
            fleet.sort_by(|one, other| one.place().cmp(&other.place()));
        }
        Ok(read(&fleet))
    }

    /// How many outcomes of each kind hosts have reported since the controller started.
    pub fn verdicts(&self) -> BTreeMap<Verdict, u64> {
        self.state().tally.verdicts.clone()
    }

    /// Takes the lock for one machine only, so that hosts are served in between.
    fn summarise(&self, id: &str) -> Result<Option<Summary>> {
        let state = self.state();
        let Some(mut machine) = state.store.read().machine(id)? else { return Ok(None) };
        // Without them the view looks for no look-alikes, which a summary has no use for.
        let identifiers = std::mem::take(&mut machine.description.identifiers);
        let view = state.view(machine)?;
        drop(state);

        let state = view.state();
        let labels: Vec<_> =
            view.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let names = [&view.id, &view.hostname].into_iter().chain(&view.name);
        let values = identifiers.iter().filter_map(|one| Some(one.split_once(' ')?.1));
        let words = names.chain(&labels).chain(&view.addresses).map(String::as_str).chain(values);
        Ok(Some(Summary {
            keywords: words.collect::<Vec<_>>().join("\n").to_lowercase(),
            standing: view.condition.unwrap_or_else(|| state.name()),
            id: view.id,
            name: view.name,
            hostname: view.hostname,
            state,
            role: view.role,
            labels,
            addresses: view.addresses,
            online: view.online,
            reboot_required: view.reboot_required,
            last_seen: view.last_seen,
        }))
    }
}
