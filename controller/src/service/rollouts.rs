//! What operators ask of rollouts. `driver` carries them out.

use std::collections::{HashMap, HashSet};

use belay_protocol::v1::{self, MachineState, RolloutState};
use jiff::Timestamp;
use tracing::info;

use super::changes::{Draft, checked, current_layers};
use super::{Operator, Service};
use crate::error::{Error, Result};
use crate::layers::{Layer, Layers};
use crate::rollout::{Cohort, Host, Rollout};
use crate::store::{Db, Durability, Machine, Options};

/// Subscribers hear this, in place of a machine's ID, when a rollout changes.
pub const ROLLOUT_CHANGED: &str = "rollout";
const DEFAULT_PARALLEL: u32 = 5;

impl Service {
    /// None unless the machine is approved.
    pub fn base(&self, id: &str) -> Result<Option<v1::Base>> {
        let state = self.state();
        let db = state.store.read();
        let machine = db.machine(id)?.filter(|machine| machine.state == MachineState::Approved);
        let Some(machine) = machine else { return Ok(None) };
        let documents = current_layers(db, &machine)?.system.documents;
        let machine = v1::Machine { inventory: Some(db.inventory(id)?), ..state.view(machine)? };
        Ok(Some(v1::Base { machine: Some(machine), documents }))
    }

    /// Fails only if the documents are invalid. A host that cannot be asked gives no plan.
    pub async fn plan_layer(
        &self,
        by: Operator,
        request: v1::PlanLayerRequest,
    ) -> Result<v1::Preview> {
        by.require_write()?;
        let options = checked(&request.options.unwrap_or_default(), false)?;
        let (name, layer) = split(request.host.unwrap_or_default());
        let prepare = move |service: &Self| {
            let state = service.state();
            let db = state.store.read();
            let unknown = || Error::NotFound(format!("no approved machine is named {name}"));
            let machine = approved(db, &name)?.ok_or_else(unknown)?;
            Ok((draft(db, &machine, layer, by.name(), options)?, machine.id))
        };
        let (draft, id) = self.run(prepare).await?;
        match self.plan(&id, draft.message()).await {
            Ok(plan) => Ok(v1::Preview { plan: Some(plan), ..v1::Preview::default() }),
            Err(Error::NotNow(why)) => {
                Ok(v1::Preview { error: Some(why), ..v1::Preview::default() })
            }
            Err(error) => Err(error),
        }
    }

    pub fn start_rollout(
        &self,
        by: &Operator,
        settings: v1::RolloutSettings,
        hosts: Vec<v1::HostLayer>,
    ) -> Result<v1::Rollout> {
        by.require_write()?;
        let mut rollout =
            Rollout { turn_began: Some(self.uptime()), ..new_rollout(by, settings, &hosts)? };
        let layers: Vec<_> = hosts.into_iter().map(split).collect();
        let mut cohorts = HashMap::new();
        // A host at a time, so that a large fleet does not keep the controller from its hosts.
        for (host, (name, layer)) in rollout.hosts.iter_mut().zip(&layers) {
            let (machine, cohort) = self.check_layer(name, layer)?.unzip();
            let next = cohorts.len();
            (host.machine, host.cohort) = (machine, *cohorts.entry(cohort).or_insert(next));
        }
        let mut state = self.state();
        state.store.write(Durability::Now, |db| {
            rollout.id = db.rollout(None)?.map_or(1, |latest| latest.id + 1);
            for mut earlier in db.live_rollouts()? {
                require_idle(&earlier)?;
                earlier.yield_to(&rollout);
                db.save_rollout(&earlier)?;
            }
            layers
                .iter()
                .try_for_each(|(name, layer)| db.add_rollout_layer(rollout.id, name, layer))?;
            db.save_rollout(&rollout)
        })?;
        info!(rollout = rollout.id, hosts = layers.len(), "rollout started by {}", by.name());
        state.announce(ROLLOUT_CHANGED);
        Ok(rollout.into())
    }

    /// The ID and cohort of the machine with that name, if one is approved.
    fn check_layer(&self, name: &str, layer: &Layer) -> Result<Option<(String, Cohort)>> {
        let state = self.state();
        let Some(machine) = approved(state.store.read(), name)? else { return Ok(None) };
        let content =
            machine.current.map(|current| state.store.read().content(&machine.id, current));
        let before = content.transpose()?.unwrap_or_default();
        drop(state);
        let after = Layers { rollout: layer.clone(), ..before.layers }.compose();
        let after = after.map_err(|why| Error::invalid("documents", format!("{name}: {why}")))?;
        let cohort = Cohort::of(machine.labels.role.as_str(), &before.documents, &after);
        Ok(Some((machine.id, cohort)))
    }

    /// The latest, if no ID is given.
    pub fn rollout(&self, id: Option<u64>) -> Result<v1::Rollout> {
        let state = self.state();
        let rollout = find(state.store.read(), id)?;
        let open = state.store.read().live_rollouts()?.into_iter().filter(Rollout::is_open);
        let others_open = open.map(|other| other.id).filter(|other| *other != rollout.id).collect();
        Ok(v1::Rollout { others_open, ..rollout.into() })
    }

    /// Without an ID, ends every open rollout and returns the latest of them.
    pub fn abort_rollout(&self, by: &Operator, id: Option<u64>) -> Result<v1::Rollout> {
        by.require_write()?;
        let mut state = self.state();
        let aborted = state.store.write(Durability::Now, |db| {
            let named = find(db, id)?;
            let mut open = db.live_rollouts()?;
            open.retain(|rollout| rollout.is_open() && id.is_none_or(|id| id == rollout.id));
            for rollout in &mut open {
                rollout.abort(by.name());
                db.save_rollout(rollout)?;
            }
            open.pop()
                .ok_or_else(|| Error::NotNow(format!("rollout {} has already ended", named.id)))
        })?;
        info!(rollout = aborted.id, "rollout aborted by {}", by.name());
        state.announce(ROLLOUT_CHANGED);
        Ok(aborted.into())
    }
}

fn split(v1::HostLayer { name, documents, secrets }: v1::HostLayer) -> (String, Layer) {
    (name, Layer { documents, secrets })
}

fn new_rollout(
    by: &Operator,
    settings: v1::RolloutSettings,
    hosts: &[v1::HostLayer],
) -> Result<Rollout> {
    let max_parallel =
        settings.max_parallel.unwrap_or(if settings.reboot { 1 } else { DEFAULT_PARALLEL });
    if max_parallel == 0 {
        return Err(Error::invalid("max-parallel", "it must be at least 1"));
    }
    let names: HashSet<_> = hosts.iter().map(|host| host.name.to_ascii_lowercase()).collect();
    if hosts.is_empty() || names.len() < hosts.len() || names.contains("") {
        return Err(Error::invalid(
            "machine",
            "a rollout needs hosts, each with a name of its own",
        ));
    }
    Ok(Rollout {
        state: RolloutState::Running,
        source: settings.source,
        started_by: by.name().into(),
        started_at: Timestamp::now(),
        options: checked(&settings.options.unwrap_or_default(), false)?,
        max_parallel,
        reboot: settings.reboot,
        hosts: hosts
            .iter()
            .map(|host| Host { name: host.name.clone(), ..Host::default() })
            .collect(),
        ..Rollout::default()
    })
}

fn require_idle(earlier: &Rollout) -> Result<()> {
    if earlier.state != RolloutState::Running {
        return Ok(());
    }
    Err(Error::NotNow(format!(
        "rollout {} is still running; wait for it, or end it with `belayctl rollout abort`",
        earlier.id
    )))
}

fn find(db: Db, id: Option<u64>) -> Result<Rollout> {
    db.rollout(id)?.ok_or_else(|| match id {
        Some(id) => Error::NotFound(format!("there is no rollout {id}")),
        None => Error::NotNow("there has been no rollout yet".into()),
    })
}

pub(super) fn approved(db: Db, name: &str) -> Result<Option<Machine>> {
    let machine = db.id_with_name(name)?.map(|id| db.machine(&id)).transpose()?.flatten();
    Ok(machine.filter(|machine| machine.state == MachineState::Approved))
}

/// The machine's next revision, with `layer` as its rollout layer.
pub(super) fn draft(
    db: Db,
    machine: &Machine,
    layer: Layer,
    by: &str,
    options: Options,
) -> Result<Draft> {
    let layers = Layers { rollout: layer, ..current_layers(db, machine)? };
    let mut draft = Draft::new(machine, "rollout", by, machine.spec.clone(), layers)?;
    draft.revision.options = options;
    Ok(draft)
}

/// The patches that have been waiting for a machine of this name to be approved.
pub(super) fn awaiting_approval(db: Db, machine: &Machine) -> Result<Option<Layer>> {
    let Some(name) = &machine.labels.name else { return Ok(None) };
    let rollout =
        db.live_rollouts()?.into_iter().rfind(|rollout| rollout.applies_with_approval(name));
    rollout.map(|rollout| db.rollout_layer(rollout.id, name)).transpose()
}
