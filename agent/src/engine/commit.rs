//! Makes a confirmed change the current one.

use std::time::Instant;

use belay_protocol::v1::{self, Verdict};

use super::attempt::Attempt;
use super::proposal::{Occasion, Proposal, Subject};
use super::undo::Cause;
use super::{Engine, reboot, running};
use crate::control::{Failure, Reply, Report};
use crate::settings;
use crate::store::{Accepted, Revision, Source, Staged, State};

impl Engine {
    pub(super) fn commit(&mut self, attempt: Attempt) {
        let proposal = &attempt.proposal;
        let verdict = match (proposal.acts(), proposal.report.reboot_required) {
            (true, _) => Verdict::Applied,
            (false, _) if proposal.occasion == Occasion::Boot => Verdict::Applied,
            (false, true) if proposal.subject.is_documents() => Verdict::Staged,
            (false, _) => Verdict::Unchanged,
        };
        let (repeat, was_staged) = (self.is_repeat(proposal), self.store.staged.is_some());
        // A local repeat that finds everything in place leaves no trace.
        let traceless = repeat && !proposal.acts() && self.store.journal.is_none();
        if !traceless {
            let enrolled = crate::uplink::is_enrolled(&self.paths);
            let stored = self.store.update(|state| {
                let replaces_undo = state.history.last().is_some_and(|it| it.verdict() == Verdict::UndoFailed);
                if !repeat {
                    accept(state, &attempt, &self.boot_id, enrolled);
                }
                if let Subject::Documents { found, .. } = &proposal.subject {
                    state.owned.clone_from(&proposal.owned);
                    found.objects().for_each(|object| _ = state.owned.objects.remove(&object));
                    state.macs.extend(self.survey.resolved.macs.clone());
                    state.fallback.rescue &= self.survey.resolved.rescuing;
                }
                let note = "it replaces an undo that could not finish; what that had yet to put back is given up";
                proposal.case().close(state, verdict, if replaces_undo { note } else { "" });
            });
            if let Err(error) = stored {
                return self.fail(attempt, Cause::Failure(error.to_string()));
            }
            tracing::info!(source = ?proposal.revision.source, generation = proposal.revision.generation, ?verdict, "revision confirmed");
        }
        let Attempt { proposal, respond, confirming, .. } = attempt;
        let restaged = !repeat
            && (!proposal.report.changes.is_empty() || was_staged != self.store.staged.is_some());
        let changed = proposal.acts() || restaged;
        let is_documents = proposal.subject.is_documents();
        let finished = self.finish(proposal.subject, proposal.report.may_cut_management);
        let outcome = self.store.history.last().filter(|_| !traceless).cloned();
        if let Some((respond, outcome)) = confirming.zip(outcome.clone()) {
            respond(Reply::Ended(outcome));
        }
        let report = Report { plan: proposal.report, changed, trial: None, outcome };
        match (finished, respond) {
            (Ok(()), respond) if is_documents => self.provision_volumes(report, respond),
            (Ok(()), Some(respond)) => respond(Reply::Report(Box::new(report))),
            (Err(failure), Some(respond)) => respond(Reply::Failure(failure)),
            (_, None) => {}
        }
    }

    /// Whether a local request leaves the stored revisions as they are.
    fn is_repeat(&self, proposal: &Proposal) -> bool {
        let Subject::Documents { running, .. } = &proposal.subject else { return true };
        let hash = |revision: Option<&Revision>| revision.map(|it| it.hash.clone());
        let staged = proposal.report.reboot_required.then_some(&proposal.revision);
        proposal.revision.source == Source::Local
            && proposal.occasion == Occasion::Request
            && (hash(running.revision.as_ref()), &running.kept)
                == (hash(self.store.running.revision.as_ref()), &self.store.running.kept)
            && hash(staged) == hash(self.store.staged.as_ref().map(|it| &it.revision))
    }

    /// What may happen only once a change is sure to stay.
    fn finish(&mut self, subject: Subject, touched_management: bool) -> Result<(), Failure> {
        self.reconnect(touched_management);
        match subject {
            Subject::Documents { effective, .. } => {
                (self.running, self.staged) = (*effective, running::staged(&self.store));
                self.note_management();
                reboot::flag(&self.paths, self.store.staged.is_some());
                self.repairs.request(Instant::now());
                Ok(())
            }
            Subject::Declarations { files, .. } => files.iter().try_for_each(|(file, content)| {
                let unwritten = |error| {
                    Failure::of(format!(
                        "the change is in place, but will not outlive a reboot: {error}"
                    ))
                };
                settings::write(&self.paths, file, content).map_err(unwritten)
            }),
        }
    }
}

/// Makes the attempt's revision the current one.
fn accept(state: &mut State, attempt: &Attempt, boot_id: &str, enrolled: bool) {
    let Proposal {
        revision,
        occasion,
        subject: Subject::Documents { text, running, .. },
        report,
        ..
    } = &attempt.proposal
    else {
        return;
    };
    state.documents.insert(revision.hash.clone(), text.clone());
    state.running.clone_from(running);
    state.staged = report
        .reboot_required
        .then(|| Staged { revision: revision.clone(), boot_id: boot_id.into() });
    if !report.reboot_required {
        state.confirmed = Some(revision.clone());
    }
    if *occasion == Occasion::Rollback {
        state.accepted.pop();
    }
    let found = state
        .journal
        .as_ref()
        .map(|journal| journal.undo.found(&state.owned, &attempt.proposal.owned));
    let accepted = Accepted {
        revision: revision.clone(),
        adopted: attempt.adopted.clone(),
        found: found.unwrap_or_default(),
    };
    match state.accepted.pop_if(|last| last.revision.hash == revision.hash) {
        // What counts is what a revision found when it was first applied.
        Some(first)
            if *occasion == Occasion::Rollback || first.revision.mode != v1::Mode::Staged =>
        {
            state.accepted.push(Accepted { revision: accepted.revision, ..first });
        }
        _ => state.accepted.push(accepted),
    }
    if *occasion != Occasion::Boot {
        state.overridden = enrolled && revision.source == Source::Local;
    }
}
