//! An operator's request becomes a new revision.

use belay_protocol::tls::Fingerprint;
use belay_protocol::v1::{self, MachineState, Mode};
use jiff::Timestamp;
use tracing::info;

use super::machines::{find, require_approved};
use super::{Operator, Service, ledger, replacement, rollouts};
use crate::error::{Error, Result};
use crate::layers::Layers;
use crate::render::{Contract, render};
use crate::spec::{self, Spec};
use crate::store::{Approval, Content, Db, Durability, Machine, Options, Revision};

const DEFAULT_WINDOW_MS: u64 = 60_000;
const DEFAULT_HOLD_MS: u64 = 5_000;
const LONGEST_WINDOW_MS: u64 = 24 * 60 * 60 * 1000;

pub enum Change {
    Approve(v1::Edit),
    Set(v1::Edit),
    /// Replaces the ad hoc layer.
    Apply(String),
    Rollback,
}

/// A revision that has not been stored.
pub(super) struct Draft {
    pub revision: Revision,
    pub content: Content,
}

impl Draft {
    /// The machine's next generation. It is above any that the host has seen, from whichever
    /// controller or earlier enrolment.
    pub fn new(
        machine: &Machine,
        command: &str,
        by: &str,
        spec: Spec,
        layers: Layers,
    ) -> Result<Self> {
        let seen = machine.status.as_ref().map_or(0, |status| status.controller_generation);
        let digest = Fingerprint::of(&serde_json::to_vec(&layers).map_err(Error::internal)?);
        let revision = Revision {
            generation: machine
                .latest
                .max(machine.current)
                .unwrap_or(0)
                .max(seen)
                .saturating_add(1),
            time: Timestamp::now(),
            command: command.into(),
            requested_by: by.into(),
            spec,
            digest: digest.to_string(),
            ..Revision::default()
        };
        Ok(Self { revision, content: Content { documents: layers.compose()?, layers } })
    }

    /// The spec and layers of an earlier revision, as the next generation.
    pub fn repeat(
        db: Db,
        machine: &Machine,
        earlier: &Revision,
        command: &str,
        by: &str,
    ) -> Result<Self> {
        let layers = db.content(&machine.id, earlier.generation)?.layers;
        let mut draft = Self::new(machine, command, by, earlier.spec.clone(), layers)?;
        draft.revision.repeats = Some(ledger::origin(earlier));
        Ok(draft)
    }

    /// Makes this the machine's current revision. The caller saves the machine.
    pub fn issue(&self, db: Db, machine: &mut Machine) -> Result<()> {
        let generation = Some(self.revision.generation);
        (machine.latest, machine.current, machine.outcome) = (generation, generation, None);
        machine.spec = self.revision.spec.clone();
        db.add_revision(&machine.id, &self.revision, &self.content)?;
        let surplus = ledger::surplus(&db.revisions(&machine.id)?);
        surplus.into_iter().try_for_each(|old| db.delete_revision(&machine.id, old))
    }

    pub fn message(self) -> v1::Revision {
        let Options { mode, confirm_within_ms, hold_ms, skip_conflict_check, rollback } =
            self.revision.options;
        v1::Revision {
            generation: self.revision.generation,
            secrets: self.content.layers.secrets().iter().map(Into::into).collect(),
            documents: self.content.documents,
            mode: mode.into(),
            confirm_within_ms,
            hold_ms,
            skip_conflict_check,
            requested_by: self.revision.requested_by,
            rollback,
        }
    }
}

impl Service {
    /// Stores the change and sends it to the host, or only previews it in a dry run.
    pub async fn change(
        &self,
        by: Operator,
        machine: String,
        change: Change,
        options: v1::ChangeOptions,
    ) -> Result<v1::ChangeResponse> {
        if !options.dry_run {
            return self.run(move |service| service.commit(&by, &machine, &change, &options)).await;
        }
        let (machine, draft) = self
            .run(move |service| {
                let state = service.state();
                let Prepared { machine, host, draft } =
                    prepare(state.store.read(), &by, &machine, &change, &options)?;
                // Until a replacement is stored, its host still answers to its own ID.
                Ok((state.view(Machine { id: host, ..machine })?, draft))
            })
            .await?;
        let preview = match draft {
            Some(draft) => Some(self.preview(&machine.id, draft).await),
            None => None,
        };
        Ok(v1::ChangeResponse { machine: Some(machine), generation: None, preview })
    }

    async fn preview(&self, id: &str, draft: Draft) -> v1::Preview {
        let documents = draft.content.layers.compose_masked().unwrap_or_default();
        match self.plan(id, draft.message()).await {
            Ok(plan) => v1::Preview { documents, plan: Some(plan), error: None },
            Err(error) => v1::Preview { documents, plan: None, error: Some(error.to_string()) },
        }
    }

    /// Stores the change and sends it to the host, if that is connected and not overridden.
    pub fn commit(
        &self,
        by: &Operator,
        machine: &str,
        change: &Change,
        options: &v1::ChangeOptions,
    ) -> Result<v1::ChangeResponse> {
        let mut state = self.state();
        let Prepared { mut machine, host, draft } =
            prepare(state.store.read(), by, machine, change, options)?;
        let replaces = host != machine.id;
        if replaces && state.sessions.contains_key(&machine.id) {
            return Err(Error::invalid(
                "replace",
                format!("machine {} is still connected, so it was not reinstalled", machine.id),
            ));
        }
        state.store.write(Durability::Now, |db| {
            if replaces {
                replacement::store(db, &host, &machine, by.name())?;
            }
            if let Some(draft) = &draft {
                draft.issue(db, &mut machine)?;
            }
            db.save_machine(&machine)
        })?;
        if replaces {
            state.hang_up(&host, Error::NotNow(format!("this host is now machine {}", machine.id)));
            state.announce(&host);
        }
        let generation = draft.map(|draft| draft.revision.generation);
        info!(machine = %machine.id, generation, "{} by {}", change.command(), by.name());
        state.publish(&machine);
        Ok(v1::ChangeResponse { machine: Some(state.view(machine)?), generation, preview: None })
    }
}

impl Change {
    fn command(&self) -> &'static str {
        match self {
            Self::Approve(_) => "approve",
            Self::Set(_) => "set",
            Self::Apply(_) => "apply",
            Self::Rollback => "rollback",
        }
    }
}

struct Prepared {
    /// As the change leaves it.
    machine: Machine,
    /// The ID that its host has so far: another one only in a replacement.
    host: String,
    /// What to send to the host.
    draft: Option<Draft>,
}

/// Writes nothing.
fn prepare(
    db: Db,
    by: &Operator,
    machine: &str,
    change: &Change,
    options: &v1::ChangeOptions,
) -> Result<Prepared> {
    by.require_write()?;
    let options = checked(options, matches!(change, Change::Rollback))?;
    let mut machine = find(db, machine)?;
    let host = machine.id.clone();
    match change {
        Change::Approve(v1::Edit { replace: Some(old), .. }) => {
            machine = replacement::merge(db, machine, old)?
        }
        Change::Set(v1::Edit { replace: Some(_), .. }) => {
            return Err(Error::invalid("replace", "it goes with `machine approve`"));
        }
        _ => {}
    }
    if matches!(change, Change::Approve(_)) && machine.state != MachineState::Approved {
        machine.state = MachineState::Approved;
        machine.approval = Some(Approval { by: by.name().into(), time: Timestamp::now() });
    }
    require_approved(&machine)?;

    let (command, by) = (change.command(), by.name());
    let mut draft = match change {
        Change::Approve(edit) | Change::Set(edit) => {
            let relabelled = relabel(db, &mut machine, edit);
            let spec = machine.spec.edited(edit, &db.inventory(&host)?);
            Error::gather([relabelled.as_ref().err(), spec.as_ref().err()])?;
            let spec = spec?;
            let mut layers = current_layers(db, &machine)?;
            layers.system.documents = render(&spec, Contract::Typed);
            let awaited = rollouts::awaiting_approval(db, &machine)?;
            let has_patches = awaited.is_some();
            layers.rollout = awaited.unwrap_or(layers.rollout);
            let nothing_to_send = match machine.current {
                Some(_) if has_patches => false,
                Some(_) => spec::only_labels(edit) && options.mode == Mode::Auto,
                None => spec == Spec::default() && layers == Layers::default(),
            };
            (!nothing_to_send)
                .then(|| Draft::new(&machine, command, by, spec, layers))
                .transpose()?
        }
        Change::Apply(documents) => {
            let mut layers = current_layers(db, &machine)?;
            layers.ad_hoc.documents.clone_from(documents);
            Some(Draft::new(&machine, command, by, machine.spec.clone(), layers)?)
        }
        Change::Rollback => {
            let revisions = db.revisions(&machine.id)?;
            let previous = ledger::previous(&revisions).ok_or_else(|| {
                Error::NotNow(
                    "there is no earlier revision to go back to; see `machine history`".into(),
                )
            })?;
            Some(Draft::repeat(db, &machine, previous, command, by)?)
        }
    };
    draft.iter_mut().for_each(|draft| draft.revision.options = options);
    Ok(Prepared { machine, host, draft })
}

pub(super) fn current_layers(db: Db, machine: &Machine) -> Result<Layers> {
    let content = machine.current.map(|generation| db.content(&machine.id, generation));
    Ok(content.transpose()?.unwrap_or_default().layers)
}

fn relabel(db: Db, machine: &mut Machine, edit: &v1::Edit) -> Result<()> {
    machine.labels = machine.labels.edited(edit)?;
    let Some(name) = &machine.labels.name else { return Ok(()) };
    let holder = db.id_with_name(name)?.or(db.machine(name)?.map(|other| other.id));
    match holder.filter(|holder| *holder != machine.id) {
        Some(holder) => Err(Error::invalid("name", format!("{name} is taken by machine {holder}"))),
        None => Ok(()),
    }
}

pub(super) fn checked(options: &v1::ChangeOptions, rollback: bool) -> Result<Options> {
    let v1::ChangeOptions { confirm_within_ms, mut hold_ms, skip_conflict_check, .. } = *options;
    let mode = Mode::try_from(options.mode)
        .map_err(|_| Error::invalid("mode", "this controller knows auto, staged and now"))?;
    let window = confirm_within_ms.unwrap_or(DEFAULT_WINDOW_MS);
    if !(1..=LONGEST_WINDOW_MS).contains(&window) {
        return Err(Error::invalid("confirm-within", "give a time of up to a day, such as 60s"));
    }
    match hold_ms {
        Some(hold) if hold >= window => {
            return Err(Error::invalid(
                "hold",
                "it must be shorter than the time to confirm within",
            ));
        }
        // The usual hold would use up a short window, and no change could be confirmed.
        None if window < 3 * DEFAULT_HOLD_MS => hold_ms = Some(window / 3),
        _ => {}
    }
    Ok(Options { mode, confirm_within_ms, hold_ms, skip_conflict_check, rollback })
}
