//! Decides whose turn it is in a rollout. Pure: what hosts are doing and the time go in, and
//! actions come out.

mod cohort;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use belay_protocol::v1::{RolloutState, Verdict};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::cohort::Cohort;
use crate::store::Options;

/// Beyond its trial, for a host to undo a change, come back and say so.
const RETURN_PATIENCE: Duration = Duration::from_secs(120);
const REBOOT_PATIENCE: Duration = Duration::from_secs(15 * 60);
/// For this long after the controller starts, a host that seems offline may only be redialling.
const REDIAL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub id: u64,
    pub state: RolloutState,
    pub reason: Option<String>,
    pub source: String,
    pub started_by: String,
    pub started_at: Timestamp,
    pub options: Options,
    pub max_parallel: u32,
    pub reboot: bool,
    pub hosts: Vec<Host>,
    /// The cohorts whose canary has taken the change, so that their hosts may go in batches.
    pub proven: BTreeSet<usize>,
    /// The controller's uptime when the latest turn began. None: before the controller started.
    pub turn_began: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub name: String,
    /// Unset until a machine of that name is approved.
    pub machine: Option<String>,
    pub generation: Option<u64>,
    /// Hosts with the same [`Cohort`] have the same number.
    pub cohort: usize,
    pub canary: bool,
    pub stage: Stage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Stage {
    #[default]
    Queued,
    Away(Absence),
    Applying,
    /// It has the patches, and holds changes for a reboot.
    Held,
    /// `staged` is the generation that the boot will try.
    Rebooting {
        boot_id: String,
        staged: Option<u64>,
        agreed: bool,
    },
    Applied,
    Unchanged,
    Failed(String),
    Skipped(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Absence {
    Unapproved,
    Offline,
    Overridden,
}

/// What the controller knows of one host now.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub machine: Option<String>,
    pub absence: Option<Absence>,
    /// It has not finished with some change.
    pub busy: bool,
    /// It already runs this rollout's patches, or holds them for a reboot.
    pub up_to_date: bool,
    /// The generation that took the patches along with the machine's approval.
    pub approved_with: Option<u64>,
    /// How the change or the reboot that the host's stage waits for has ended.
    pub outcome: Option<(Verdict, String)>,
    pub reboot_required: bool,
    pub staged: Option<u64>,
    pub boot_id: String,
}

/// Each names a host by its place in the rollout.
#[derive(Debug, PartialEq)]
pub enum Action {
    Send(usize),
    Reboot(usize),
}

impl Stage {
    /// The host has been sent nothing yet.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Queued | Self::Away(_))
    }

    fn is_in_flight(&self) -> bool {
        matches!(self, Self::Applying | Self::Rebooting { .. })
    }
}

impl Rollout {
    /// It may still send something.
    pub fn is_open(&self) -> bool {
        matches!(self.state, RolloutState::Running | RolloutState::Waiting)
    }

    /// It is open, or a host has yet to say how its turn ended.
    pub fn is_live(&self) -> bool {
        self.is_open() || self.hosts.iter().any(|host| host.stage.is_in_flight())
    }

    /// Whether [`Self::step`] needs a sight of this host.
    pub fn follows(&self, host: &Host) -> bool {
        host.stage.is_in_flight() || (self.is_open() && self.has_work_for(host))
    }

    fn has_work_for(&self, host: &Host) -> bool {
        host.stage.is_waiting() || (self.reboot && host.stage == Stage::Held)
    }

    /// An approval takes the patches at once, unless a canary is still to test them.
    pub fn applies_with_approval(&self, name: &str) -> bool {
        let waits = |host: &Host| host.machine.is_none() && host.stage.is_waiting();
        (self.state == RolloutState::Waiting || (self.is_open() && !self.proven.is_empty()))
            && self.hosts.iter().any(|host| host.name.eq_ignore_ascii_case(name) && waits(host))
    }

    /// `sights` has one entry for each host. Hosts to be sent to are already marked as applying.
    pub fn step(&mut self, sights: &[Sight], uptime: Duration) -> Vec<Action> {
        for (index, sight) in sights.iter().enumerate() {
            if self.follows(&self.hosts[index]) {
                self.observe(index, sight, uptime);
            }
        }
        if !self.is_open() {
            return Vec::new();
        }
        if !self.hosts.iter().any(|host| host.stage.is_in_flight()) {
            let batch = self.begin_turn(sights, uptime);
            if !batch.is_empty() {
                self.state = RolloutState::Running;
                return batch;
            }
        }
        self.state = self.progress(sights, uptime);
        let unasked = |(host, sight): (&Host, &Sight)| {
            let Stage::Rebooting { boot_id, agreed, .. } = &host.stage else { return false };
            !agreed && *boot_id == sight.boot_id && sight.absence.is_none()
        };
        self.hosts.iter().zip(sights).position(unasked).map(Action::Reboot).into_iter().collect()
    }

    fn observe(&mut self, index: usize, sight: &Sight, uptime: Duration) {
        let waited = uptime.saturating_sub(self.turn_began.unwrap_or_default());
        let trial = Duration::from_millis(self.options.confirm_within_ms.unwrap_or(60_000));
        let host = &mut self.hosts[index];
        let newly_approved = host.machine.is_none();
        host.machine = host.machine.take().or(sight.machine.clone());
        let settled = |stage| if sight.reboot_required { Stage::Held } else { stage };
        host.stage = match (&host.stage, &sight.outcome) {
            (Stage::Queued | Stage::Away(_), _) => match sight.approved_with {
                Some(generation) if newly_approved => {
                    host.generation = Some(generation);
                    host.canary = self.proven.is_empty();
                    self.turn_began = Some(uptime);
                    host.stage = Stage::Applying;
                    return self.observe(index, sight, uptime);
                }
                _ if sight.up_to_date => settled(Stage::Unchanged),
                _ => sight.absence.map_or(Stage::Queued, Stage::Away),
            },
            (Stage::Held, _) => settled(Stage::Applied),
            (_, Some((Verdict::Refused, why))) => {
                return self.fail(index, &format!("refused: {why}"));
            }
            (_, Some((Verdict::RolledBack, why))) => {
                return self.fail(index, &format!("rolled back: {why}"));
            }
            (_, Some((Verdict::UndoFailed, why))) => {
                return self.fail(index, &format!("could not undo the change: {why}"));
            }
            // A host on which nothing changed has tested nothing.
            (Stage::Applying, Some((Verdict::Unchanged, _))) => {
                host.canary = false;
                settled(Stage::Unchanged)
            }
            (Stage::Applying, Some((Verdict::Applied | Verdict::Staged, _))) => {
                if !(self.reboot && sight.reboot_required) {
                    self.proven.insert(host.cohort);
                }
                settled(Stage::Applied)
            }
            (Stage::Applying, _) if waited > trial + RETURN_PATIENCE => {
                return self.fail(index, "did not confirm the change in time");
            }
            (Stage::Rebooting { boot_id, staged, .. }, outcome)
                if *boot_id != sight.boot_id && is_back(sight, staged.is_some(), outcome) =>
            {
                if sight.reboot_required {
                    return self.fail(index, "still holds changes after its reboot");
                }
                self.proven.insert(host.cohort);
                Stage::Applied
            }
            (Stage::Rebooting { .. }, _) if waited > REBOOT_PATIENCE => {
                return self.fail(index, "did not come back from its reboot in time");
            }
            _ => return,
        };
    }

    /// Marks the next host to reboot, or else returns the next batch.
    fn begin_turn(&mut self, sights: &[Sight], uptime: Duration) -> Vec<Action> {
        let ready = |stage: Stage| {
            let hosts = self.hosts.iter().zip(sights).enumerate();
            let free = hosts.filter(|(_, (_, sight))| sight.absence.is_none() && !sight.busy);
            free.filter(move |(_, (host, _))| host.stage == stage).map(|(index, _)| index)
        };
        // Rebooting comes first: a held change is untested until then, and must not spread.
        if let Some(index) = ready(Stage::Held).next().filter(|_| self.reboot) {
            let Sight { boot_id, staged, .. } = sights[index].clone();
            self.hosts[index].stage = Stage::Rebooting { boot_id, staged, agreed: false };
            self.turn_began = Some(uptime);
            return Vec::new();
        }
        let is_due =
            |(host, sight): (&Host, &Sight)| host.stage == Stage::Held && sight.absence.is_none();
        if self.reboot && self.hosts.iter().zip(sights).any(is_due) {
            return Vec::new();
        }
        let canary =
            ready(Stage::Queued).find(|&index| !self.proven.contains(&self.hosts[index].cohort));
        let batch: Vec<usize> = match canary {
            Some(index) => vec![index],
            None => ready(Stage::Queued).take(self.max_parallel as usize).collect(),
        };
        for &index in &batch {
            (self.hosts[index].stage, self.hosts[index].canary) =
                (Stage::Applying, canary.is_some());
            self.turn_began = Some(uptime);
        }
        batch.into_iter().map(Action::Send).collect()
    }

    fn progress(&self, sights: &[Sight], uptime: Duration) -> RolloutState {
        let redialling = self.state == RolloutState::Running
            && self.turn_began.is_none()
            && uptime < REDIAL_PATIENCE;
        let left = || self.hosts.iter().zip(sights).filter(|(host, _)| self.follows(host));
        let is_near = |(host, sight): (&Host, &Sight)| {
            host.stage.is_in_flight()
                || sight.absence.is_none()
                || (redialling && sight.absence == Some(Absence::Offline))
        };
        match left().next() {
            None => RolloutState::Done,
            Some(_) if left().any(is_near) => RolloutState::Running,
            Some(_) => RolloutState::Waiting,
        }
    }

    /// Stops the rollout. Hosts that are in their turn finish it.
    pub fn fail(&mut self, index: usize, why: &str) {
        self.hosts[index].stage = Stage::Failed(why.into());
        self.close(RolloutState::Stopped, format!("{} {why}", self.hosts[index].name));
    }

    pub fn abort(&mut self, by: &str) {
        self.close(RolloutState::Aborted, format!("aborted by {by}"));
    }

    fn close(&mut self, state: RolloutState, reason: String) {
        if self.is_open() {
            (self.state, self.reason) = (state, Some(reason));
            for host in self.hosts.iter_mut().filter(|host| host.stage.is_waiting()) {
                host.stage = Stage::Skipped(String::new());
            }
        }
    }

    /// Leaves to `later` the hosts that both are for.
    pub fn yield_to(&mut self, later: &Self) {
        let taken: HashSet<_> =
            later.hosts.iter().map(|host| host.name.to_ascii_lowercase()).collect();
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            if self.has_work_for(host) && taken.contains(&host.name.to_ascii_lowercase()) {
                self.hosts[index].stage = Stage::Skipped(format!("left to rollout {}", later.id));
            }
        }
    }
}

fn is_back(sight: &Sight, tries_revision: bool, outcome: &Option<(Verdict, String)>) -> bool {
    let confirmed = matches!(outcome, Some((Verdict::Applied | Verdict::Unchanged, _)));
    sight.absence.is_none() && !sight.busy && (confirmed || !tries_revision)
}
