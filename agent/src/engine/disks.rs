//! Volumes follow the confirmed configuration only, since their steps cannot be undone.

use belay_protocol::v1;

use super::proposal::{Occasion, Proposal, Subject};
use super::{Activity, Engine};
use crate::control::{Failure, Reply, Report, Respond};
use crate::volumes::{self, Worker};

impl Engine {
    fn volume_worker(&self) -> Option<&Worker> {
        self.services.as_ref()?.volumes.as_ref()
    }

    pub(super) fn preview_volumes(&self, proposal: &mut Proposal) {
        // Nobody reads a boot's plan, and a slow disk must not delay its network.
        if let Subject::Documents { effective, .. } = &proposal.subject
            && proposal.occasion != Occasion::Boot
            && proposal.survey.is_some()
        {
            volumes::preview(&self.paths, &effective.volumes(), &mut proposal.report);
        }
    }

    pub(super) fn follow_volumes(&self) {
        let Some(worker) = self.volume_worker() else { return };
        let mut wanted = if self.fault.is_none() { self.running.volumes() } else { Vec::new() };
        // What this boot's revision removes or changes is only mounted if that revision fails.
        if let Activity::Trying(attempt) = &self.activity
            && attempt.proposal.occasion == Occasion::Boot
            && let Subject::Documents { effective, .. } = &attempt.proposal.subject
        {
            let next = effective.volumes();
            wanted.retain(|volume| next.contains(volume));
        }
        worker.set_volumes(wanted);
    }

    /// Takes the disk steps of a change that has been confirmed, and then sends its report.
    pub(super) fn provision_volumes(&self, report: Report, respond: Option<Respond>) {
        let (wanted, secrets) = (self.running.volumes(), self.secrets.clone());
        let done = move |result: Result<(), String>| {
            let Some(respond) = respond else { return };
            respond(match result.map_err(|why| secrets.mask(&why)) {
                Ok(()) => Reply::Report(Box::new(report)),
                Err(why) => Reply::Failure(Failure::of(format!(
                    "the change is confirmed, but a disk step failed; apply it again to retry\n{why}"
                ))),
            });
        };
        self.follow_volumes();
        match self.volume_worker().filter(|_| !wanted.is_empty()) {
            Some(worker) => worker.provision(done),
            None => done(volumes::provision(&self.paths, &wanted)),
        }
    }

    pub(super) fn volume_status(&self) -> Vec<v1::VolumeStatus> {
        let mut statuses = match self.volume_worker() {
            Some(worker) => worker.status(),
            None => volumes::status(&self.paths, &self.running.volumes()),
        };
        for reason in statuses.iter_mut().filter_map(|status| status.reason.as_mut()) {
            *reason = self.secrets.mask(reason);
        }
        statuses
    }
}
