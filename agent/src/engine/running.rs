//! Rebuilds configurations from the stored text of their revisions.

use std::collections::{BTreeMap, BTreeSet};

use belay_documents::{Config, Input};

use crate::control::{Documents, Failure};
use crate::store::{Revision, Running, State};

pub fn documents(state: &State, hash: &str) -> Result<Documents, Failure> {
    let name = format!("stored revision {}", hash.get(..12).unwrap_or(hash));
    let text = state
        .documents
        .get(hash)
        .ok_or_else(|| Failure::of(format!("the text of {name} is missing")))?;
    // The errors would quote the text, which may hold secrets.
    Documents::revision(&name, text.clone()).map_err(|_| {
        Failure::of(format!("{name} is not valid for this version of Belay; upgrade Belay"))
    })
}

pub fn config(state: &State, hash: &str) -> Result<Config, Failure> {
    match documents(state, hash)?.input {
        Input::Talos(config) => Ok(config),
        Input::Declarations(_) => Err(Failure::of("a stored revision is a `network:` declaration")),
    }
}

/// The effective configuration.
pub fn load(state: &State) -> Result<Config, Failure> {
    let Some(revision) = &state.running.revision else { return Ok(Config::default()) };
    let mut effective = config(state, &revision.hash)?;
    for hash in BTreeSet::from_iter(state.running.kept.values()) {
        let older = config(state, hash)?;
        for (item, _) in state.running.kept.iter().filter(|(_, kept_from)| *kept_from == hash) {
            effective.keep(item, &older);
        }
    }
    Ok(effective)
}

pub fn staged(state: &State) -> Option<Config> {
    config(state, &state.staged.as_ref()?.revision.hash).ok()
}

/// What runs once `revision` is applied but for its `held` items.
pub fn succeed(running: &Running, revision: &Revision, held: &BTreeSet<String>) -> Running {
    let source = |item: &String| {
        running.kept.get(item).or(running.revision.as_ref().map(|it| &it.hash)).cloned()
    };
    let kept: BTreeMap<String, String> =
        held.iter().filter_map(|item| Some((item.clone(), source(item)?))).collect();
    Running { revision: Some(revision.clone()), kept }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::samples;

    #[test]
    fn stored_states_open_whole_and_their_documents_are_still_valid() {
        for state in samples::open_whole::<State>("state.json") {
            assert!(state.documents.keys().all(|hash| config(&state, hash).is_ok()));
            // A held item is stored by its name, so that name must not change.
            let staged = staged(&state).unwrap();
            assert_ne!(load(&state).unwrap().hostname(), staged.hostname());
        }
    }
}
