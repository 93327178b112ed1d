//! Carries rollouts out: looks at their hosts, lets [`Rollout::step`] decide, and acts.
//!
//! A step and the revisions that it issues are stored together, so a restart neither repeats nor
//! forgets a host.

use std::time::{Duration, Instant};

use belay_protocol::text::escape;
use belay_protocol::v1::{self, MachineState, Mode, Verdict};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::changes::current_layers;
use super::rollouts::{ROLLOUT_CHANGED, approved, draft};
use super::{Service, State};
use crate::error::{Error, Result};
use crate::rollout::{Absence, Action, Host, Rollout, Sight, Stage};
use crate::store::{Db, Durability, Machine, Standing};

/// The least time between two looks, so that a burst of reports costs one.
const PAUSE: Duration = Duration::from_millis(100);
/// The most time between two looks while a deadline may be running.
const TICK: Duration = Duration::from_secs(5);

struct Reboot {
    rollout: u64,
    index: usize,
    machine: String,
}

impl Service {
    /// Runs for as long as the controller does.
    pub async fn drive_rollouts(self) {
        loop {
            let mut changed = self.subscribe();
            let began = Instant::now();
            let advanced = self.run(Self::advance_rollouts).await;
            // Looking at a large fleet holds the lock for long: leave most of the time to its hosts.
            let pause = PAUSE.max(4 * began.elapsed());
            let (live, reboots) = advanced.unwrap_or_else(|why| {
                error!("cannot advance the rollout: {why}");
                (true, Vec::new())
            });
            for reboot in reboots {
                if let Err(why) = self.reboot_in_turn(reboot).await {
                    error!("cannot record a reboot: {why}");
                }
            }
            if live {
                sleep(pause).await;
                let _ = timeout(TICK, changed.recv()).await;
            } else {
                while changed.recv().await.is_ok_and(|what| what != ROLLOUT_CHANGED) {}
            }
        }
    }

    /// Whether any rollout is live, and the hosts to reboot.
    fn advance_rollouts(&self) -> Result<(bool, Vec<Reboot>)> {
        let mut state = self.state();
        let rollouts = state.store.read().live_rollouts()?;
        let (live, mut reboots) = (!rollouts.is_empty(), Vec::new());
        for rollout in rollouts {
            reboots.extend(state.advance(rollout, self.uptime())?);
        }
        Ok((live, reboots))
    }

    async fn reboot_in_turn(&self, Reboot { rollout, index, machine }: Reboot) -> Result<()> {
        info!(%machine, rollout, "reboot for a rollout");
        let answer = self.ask_to_reboot(&machine).await;
        self.run(move |service| {
            let mut state = service.state();
            let Some(mut rollout) = state.store.read().rollout(Some(rollout))? else {
                return Ok(());
            };
            match (answer, &mut rollout.hosts[index].stage) {
                // A host that hung up without a word may well be on its way down.
                (Err(why), _) if state.sessions.contains_key(&machine) => {
                    rollout.fail(index, &format!("was not rebooted: {why}"));
                }
                (_, Stage::Rebooting { agreed, .. }) => *agreed = true,
                _ => {}
            }
            state.announce(ROLLOUT_CHANGED);
            state.store.write(Durability::Now, |db| db.save_rollout(&rollout))
        })
        .await
    }
}

/// Deadlines are measured in uptime, so each starts afresh with the controller.
pub(super) fn restart_deadlines(db: Db) -> Result<()> {
    let restart = |rollout| db.save_rollout(&Rollout { turn_began: None, ..rollout });
    db.live_rollouts()?.into_iter().try_for_each(restart)
}

impl State {
    fn advance(&mut self, before: Rollout, uptime: Duration) -> Result<Option<Reboot>> {
        let mut rollout = before.clone();
        let sights = before.hosts.iter().map(|host| self.sight(&before, host));
        let actions = rollout.step(&sights.collect::<Result<Vec<_>>>()?, uptime);
        if rollout != before {
            let issued = self.store.write(Durability::Now, |db| {
                let issued = issue(db, &mut rollout, &actions)?;
                db.save_rollout(&rollout).map(|()| issued)
            })?;
            issued.iter().for_each(|machine| self.publish(machine));
            self.announce(ROLLOUT_CHANGED);
        }
        if rollout.state != before.state {
            let reason = escape(rollout.reason.as_deref().unwrap_or_default());
            info!(rollout = rollout.id, "{}", [rollout.state.name(), reason].join(" ").trim_end());
        }
        let [Action::Reboot(index)] = actions[..] else { return Ok(None) };
        let machine = rollout.hosts[index].machine.clone();
        Ok(machine.map(|machine| Reboot { rollout: rollout.id, index, machine }))
    }

    fn sight(&self, rollout: &Rollout, host: &Host) -> Result<Sight> {
        let db = self.store.read();
        let machine = match &host.machine {
            _ if !rollout.follows(host) => None,
            Some(id) if !host.stage.is_waiting() => db.machine(id)?,
            _ => approved(db, &host.name)?,
        };
        let Some(machine) = machine else {
            return Ok(Sight { absence: Some(Absence::Unapproved), ..Sight::default() });
        };
        let status = machine.status.clone().unwrap_or_default();
        let verdict = machine.outcome.as_ref().map(v1::Outcome::verdict);
        let staged = status.staged.filter(|staged| staged.source == "controller");
        let mut sight = Sight {
            machine: Some(machine.id.clone()),
            absence: self.absence(&machine, status.overridden),
            busy: status.trial.is_some()
                || (machine.latest.is_some() && verdict.is_none_or(|v| v == Verdict::Unverified)),
            outcome: awaited_outcome(db, &machine, host)?.map(|o| (o.verdict(), o.reason)),
            reboot_required: status.reboot_required,
            staged: staged.map(|staged| staged.generation),
            boot_id: status.boot_id,
            ..Sight::default()
        };
        if host.stage.is_waiting() {
            compare_layers(db, rollout, host, &machine, &mut sight)?;
        }
        Ok(sight)
    }

    fn absence(&self, machine: &Machine, overridden: bool) -> Option<Absence> {
        if machine.state != MachineState::Approved {
            Some(Absence::Unapproved)
        } else if !self.sessions.get(&machine.id).is_some_and(|session| session.reported) {
            Some(Absence::Offline)
        } else {
            overridden.then_some(Absence::Overridden)
        }
    }
}

fn awaited_outcome(db: Db, machine: &Machine, host: &Host) -> Result<Option<v1::Outcome>> {
    Ok(match (&host.stage, host.generation) {
        (Stage::Rebooting { staged: Some(staged), .. }, _) => {
            db.last_outcome(&machine.id, *staged)?.filter(|outcome| outcome.at_boot)
        }
        (Stage::Applying, Some(generation)) => {
            let own = db.last_outcome(&machine.id, generation)?;
            // A later request builds on this one, so its outcome speaks for both.
            let later = machine.outcome.clone().filter(|_| machine.latest > Some(generation));
            own.filter(|outcome| outcome.verdict() != Verdict::Unverified).or(later)
        }
        _ => None,
    })
}

fn compare_layers(
    db: Db,
    rollout: &Rollout,
    host: &Host,
    machine: &Machine,
    sight: &mut Sight,
) -> Result<()> {
    let layer = db.rollout_layer(rollout.id, &host.name)?;
    if let (None, Some(latest)) = (&host.machine, machine.latest) {
        let has_layer = db.content(&machine.id, latest)?.layers.rollout == layer;
        sight.approved_with = has_layer.then_some(latest);
    }
    let current = machine.current.map(|current| db.revision(&machine.id, current)).transpose()?;
    let is_settled = current.is_none_or(|current| current.standing != Standing::Open);
    let forces_held = rollout.options.mode == Mode::Now && sight.reboot_required;
    sight.up_to_date = is_settled && !forces_held && current_layers(db, machine)?.rollout == layer;
    Ok(())
}

/// Issues a batch's revisions, or none of them if one is no longer valid.
fn issue(db: Db, rollout: &mut Rollout, actions: &[Action]) -> Result<Vec<Machine>> {
    let batch = actions.iter().filter_map(|action| match action {
        Action::Send(index) => Some(*index),
        Action::Reboot(_) => None,
    });
    let mut drafts = Vec::new();
    for index in batch.clone() {
        let name = &rollout.hosts[index].name;
        let machine =
            approved(db, name)?.ok_or_else(|| Error::internal("a machine has vanished"))?;
        let layer = db.rollout_layer(rollout.id, name)?;
        match draft(db, &machine, layer, &rollout.started_by, rollout.options) {
            Ok(draft) => drafts.push((index, machine, draft)),
            Err(why @ Error::Invalid { .. }) => {
                batch.for_each(|index| rollout.hosts[index].stage = Stage::Queued);
                rollout.fail(index, &format!("has changed, and the patches no longer fit: {why}"));
                return Ok(Vec::new());
            }
            Err(other) => return Err(other),
        }
    }
    let mut issued = Vec::new();
    for (index, mut machine, draft) in drafts {
        draft.issue(db, &mut machine)?;
        db.save_machine(&machine)?;
        let host = &mut rollout.hosts[index];
        (host.machine, host.generation) = (Some(machine.id.clone()), machine.latest);
        issued.push(machine);
    }
    Ok(issued)
}
