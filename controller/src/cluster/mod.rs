//! Cluster folders: layered patches, templates and secrets. Folders are only read in `belayctl`.

mod decrypt;
mod explain;
mod folder;
mod fragments;
mod manifest;
mod patches;
mod schematic;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod walk;

use std::io::Read;
use std::path::Path;

use belay_documents::Problem;
use belay_documents::yaml::{MAX_BYTES, Position};

pub use decrypt::require_plain;
pub use explain::explain;
pub use folder::{Folder, Host, lacks_inventory};
pub use manifest::ROLES;
pub use patches::Patches;
#[cfg(feature = "fuzzing")]
pub use template::{Rendered, render};

/// A problem with a file or folder as a whole.
fn problem_with(path: &Path, message: impl Into<String>) -> Problem {
    Problem::new(&Position::start_of(&path.to_string_lossy()), "", message)
}

/// Reads just enough of an oversized file for the YAML loader to refuse it.
fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| problem_with(path, format!("cannot read this file: {error}")))?;
    Ok(bytes)
}

/// The candidate that `word` is most likely a misspelling of.
fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<String> {
    let distance = |other: &str| strsim::osa_distance(&word.to_lowercase(), &other.to_lowercase());
    let best = candidates.min_by_key(|candidate| distance(candidate))?;
    (distance(best) <= word.len().div_ceil(4)).then(|| best.to_owned())
}
