//! What hosts report, and what follows from it.

use belay_protocol::text::escape;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, Outcome, Status};
use jiff::Timestamp;
use tracing::info;

use super::changes::Draft;
use super::sessions::SessionId;
use super::{Service, access, fallback, ledger, masking, rfc3339, view};
use crate::error::{Error, Result};
use crate::store::{Db, Durability, Machine, Received, Standing};

/// Well above the history that an agent keeps.
const MOST_OUTCOMES: usize = 256;

impl Service {
    pub fn report(&self, id: &SessionId, mut report: v1::Report) -> Result<()> {
        if report.outcomes.len() > MOST_OUTCOMES {
            return Err(Error::NotNow(format!("a report has at most {MOST_OUTCOMES} outcomes")));
        }
        let mut state = self.state();
        state.session(id)?;
        let before = state.store.read().machine(&id.machine)?.ok_or_else(access::removed)?;
        masking::mask_report(state.store.read(), &id.machine, &mut report)?;
        let resumed = Option::zip(before.status.as_ref(), report.status.as_ref())
            .is_some_and(|(old, new)| has_resumed(old, new));
        let has_status = report.status.is_some();
        let acknowledged = report.outcomes.iter().map(|outcome| outcome.sequence).max();

        // A host forgets an outcome once it is acknowledged.
        let durability = if acknowledged.is_some() { Durability::Now } else { Durability::Soon };
        let (machine, verdicts) = state.store.write(durability, |db| {
            let mut machine = before.clone();
            let verdicts = absorb(db, &mut machine, report)?;
            reissue(db, &mut machine, resumed)?;
            if machine != before {
                db.save_machine(&machine)?;
            }
            Ok((machine, verdicts))
        })?;
        state.tally.count(verdicts);

        let session = state.session(id)?;
        session.reported |= has_status;
        session.sent.take_if(|_| resumed);
        if let Some(sequence) = acknowledged {
            state.send(&machine.id, Down::Acknowledgement(v1::Acknowledgement { sequence }));
        }
        state.publish(&machine);
        Ok(())
    }
}

/// An override has ended, perhaps one that began and ended while the host was out of reach.
fn has_resumed(old: &Status, new: &Status) -> bool {
    let runs_local = new.running.as_ref().is_some_and(|running| running.source == "local");
    let unseen = runs_local && new.trial.is_none() && old.running != new.running;
    !new.overridden && (old.overridden || unseen)
}

/// Returns the verdicts that were news.
fn absorb(db: Db, machine: &mut Machine, report: v1::Report) -> Result<Vec<v1::Verdict>> {
    if let Some(inventory) = report.inventory
        && inventory != db.inventory(&machine.id)?
    {
        machine.description = view::describe(&inventory);
        db.save_inventory(machine, &inventory)?;
    }
    if report.status.is_some() {
        machine.status = report.status;
    }
    let mut verdicts = Vec::new();
    for outcome in report.outcomes {
        if !db.has_outcome(&machine.id, &outcome)? {
            verdicts.push(outcome.verdict());
            let generation = settle(db, machine, &outcome)?;
            let (verdict, reason) = (outcome.verdict().name(), escape(&outcome.reason));
            info!(machine = %machine.id, generation, "{}", [verdict, reason].join(" ").trim_end());
            let received = Received { time: rfc3339(Timestamp::now()), generation, outcome };
            db.add_outcome(&machine.id, &received)?;
        }
    }
    Ok(verdicts)
}

/// Applies an outcome to the revision that it answers, and returns that one's generation.
fn settle(db: Db, machine: &mut Machine, outcome: &Outcome) -> Result<Option<u64>> {
    let named = outcome.revision.as_ref().filter(|id| id.source == "controller");
    let generation = named.map(|id| id.generation);
    let before = db.revisions(&machine.id)?;
    // The number alone may be from an earlier enrolment.
    let position = before.iter().position(|one| one.sent && Some(one.generation) == generation);
    let Some(position) = position else { return Ok(None) };

    let mut revisions = before.clone();
    ledger::settle(&mut revisions[..=position], outcome);
    for (revision, _) in revisions.iter().zip(&before).filter(|(new, old)| new != old) {
        db.update_revision(&machine.id, revision)?;
    }
    let current = ledger::current(&revisions);
    machine.current = current.map(|current| current.generation);
    machine.spec = current.map(|current| current.spec.clone()).unwrap_or_default();
    if generation == machine.latest {
        machine.outcome = Some(Outcome { changes: Vec::new(), ..outcome.clone() });
        let abandoned: Vec<_> = (revisions.iter().zip(&before))
            .filter(|(new, old)| (old.standing, new.standing) == (Standing::Held, Standing::Failed))
            .map(|(new, _)| new)
            .collect();
        if !abandoned.is_empty() {
            fallback::record(db, machine, &abandoned)?;
        }
    }
    Ok(generation)
}

/// A host ignores a generation that it has been through, so the current revision needs a new one
/// after an override, or if it was numbered before the host said how far it had come.
fn reissue(db: Db, machine: &mut Machine, resumed: bool) -> Result<()> {
    let (Some(current), Some(status)) = (machine.current, &machine.status) else { return Ok(()) };
    if !resumed && machine.outcome.is_some() {
        return Ok(());
    }
    let (revision, seen) = (db.revision(&machine.id, current)?, status.controller_generation);
    let draft = match revision.standing {
        Standing::Open if current < seen || (current == seen && !revision.sent) => {
            let mut draft =
                Draft::repeat(db, machine, &revision, &revision.command, &revision.requested_by)?;
            draft.revision.options = revision.options;
            draft
        }
        Standing::Confirmed | Standing::Held if resumed => {
            Draft::repeat(db, machine, &revision, "resume", "belay resume")?
        }
        _ => return Ok(()),
    };
    draft.issue(db, machine)
}
