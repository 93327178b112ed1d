//! A rollout as operators see it.

use belay_protocol::v1::{self, HostStage};

use super::{Absence, Host, Rollout, Stage};

impl From<Rollout> for v1::Rollout {
    fn from(rollout: Rollout) -> Self {
        Self {
            id: rollout.id,
            state: rollout.state.into(),
            reason: rollout.reason,
            source: rollout.source,
            started_by: rollout.started_by,
            started_at: format!("{:.0}", rollout.started_at),
            max_parallel: rollout.max_parallel,
            reboot: rollout.reboot,
            hosts: rollout.hosts.into_iter().map(Into::into).collect(),
            others_open: Vec::new(),
        }
    }
}

impl From<Host> for v1::RolloutHost {
    fn from(Host { name, machine, generation, canary, stage, .. }: Host) -> Self {
        let (stage, reason) = match stage {
            Stage::Queued => (HostStage::Queued, None),
            Stage::Away(Absence::Unapproved) => (HostStage::Unapproved, None),
            Stage::Away(Absence::Offline) => (HostStage::Offline, None),
            Stage::Away(Absence::Overridden) => (HostStage::Overridden, None),
            Stage::Applying => (HostStage::Applying, None),
            Stage::Held => (HostStage::RebootRequired, None),
            Stage::Rebooting { .. } => (HostStage::Rebooting, None),
            Stage::Applied => (HostStage::Applied, None),
            Stage::Unchanged => (HostStage::Unchanged, None),
            Stage::Failed(why) => (HostStage::Failed, Some(why)),
            Stage::Skipped(why) => (HostStage::Skipped, Some(why).filter(|why| !why.is_empty())),
        };
        Self { name, machine_id: machine, stage: stage.into(), generation, reason, canary }
    }
}
