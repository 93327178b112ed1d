//! What a host is left with after a failed boot.
//!
//! It drops what was held and keeps what had been applied live, which may match no one revision.

use belay_protocol::v1;

use super::changes::{Draft, current_layers};
use crate::error::Result;
use crate::layers::Layers;
use crate::render::{Contract, render};
use crate::spec::{Network, Spec};
use crate::store::{Db, Machine, Revision, Standing};

/// A revision that the host accepted while it held something back.
struct Partial {
    spec: Spec,
    layers: Layers,
    held: Vec<v1::Change>,
}

/// Adds the live part of the `abandoned` revisions to the machine's current one. The result is
/// stored as a revision that needs no sending, since the host runs it already.
pub fn record(db: Db, machine: &mut Machine, abandoned: &[&Revision]) -> Result<()> {
    let outcomes = db.outcomes(&machine.id)?;
    let mut partials = Vec::new();
    for revision in abandoned {
        let accepted = outcomes.iter().rfind(|received| {
            received.generation == Some(revision.generation) && !received.outcome.at_boot
        });
        let Some(accepted) = accepted else { return Ok(()) };
        partials.push(Partial {
            spec: revision.spec.clone(),
            layers: db.content(&machine.id, revision.generation)?.layers,
            held: accepted.outcome.changes.iter().filter(|change| change.held).cloned().collect(),
        });
    }
    let confirmed = current_layers(db, machine)?;
    let spec = surviving_spec(machine.spec.clone(), &partials);
    let mut layers = surviving_layers(&confirmed, &partials);
    if spec == machine.spec && layers == confirmed {
        return Ok(());
    }
    layers.system.documents = render(&spec, Contract::Typed);
    // Parts of several revisions may not fit together. The confirmed one then has to do.
    let Ok(mut draft) = Draft::new(machine, "fallback", "", spec, layers) else { return Ok(()) };
    draft.revision.standing = Standing::Confirmed;
    db.add_revision(&machine.id, &draft.revision, &draft.content)?;
    (machine.current, machine.spec) = (Some(draft.revision.generation), draft.revision.spec);
    Ok(())
}

/// A host holds all of a link's changes or none, so links, DNS and disks each survive whole.
fn surviving_spec(mut spec: Spec, partials: &[Partial]) -> Spec {
    let is_dns = |path: &str| path.starts_with("ResolverConfig");
    let is_disk = |path: &str| path.contains("VolumeConfig");
    let is_link = |path: &str| !is_dns(path) && !is_disk(path) && !path.starts_with("Hostname");
    for partial in partials {
        let live = |part: &dyn Fn(&str) -> bool| !partial.held.iter().any(|held| part(&held.path));
        if live(&is_link) {
            spec.network = Network { dns: spec.network.dns, ..partial.spec.network.clone() };
        }
        if live(&is_dns) {
            spec.network.dns.clone_from(&partial.spec.network.dns);
        }
        if live(&is_disk) {
            spec.disks.clone_from(&partial.spec.disks);
        }
    }
    spec
}

/// A layer cannot be split, so it survives up to its first change that added to what was held.
fn surviving_layers(confirmed: &Layers, partials: &[Partial]) -> Layers {
    let mut layers = confirmed.clone();
    let (mut asked, mut held) = (confirmed, &[][..]);
    for partial in partials {
        if partial.held.iter().all(|change| held.contains(change)) {
            if layers.rollout == asked.rollout {
                layers.rollout = partial.layers.rollout.clone();
            }
            if layers.ad_hoc == asked.ad_hoc {
                layers.ad_hoc = partial.layers.ad_hoc.clone();
            }
        }
        (asked, held) = (&partial.layers, &partial.held);
    }
    layers
}
