//! Requests from the command line.

use belay_protocol::v1::Mode;

use super::declaration::links_here;
use super::proposal::{Occasion, Proposal};
use super::{Activity, Engine, running};
use crate::control::{Documents, Failure, Guard, Options, Reply, Request, Respond};
use crate::network::Step;
use crate::plan::Write;
use crate::store::file::sha256;
use crate::store::{Revision, Source};
use crate::transaction::Judge;

impl Engine {
    pub(super) fn request(&mut self, request: Request, respond: Respond) {
        self.refresh_leases();
        let reply = match request {
            Request::Apply(documents, options) => {
                return self.apply(documents, &options, Occasion::Request, respond);
            }
            Request::Rollback(options) => return self.rollback(options, respond),
            Request::Confirm { force } => return self.confirm(force, respond),
            Request::Release(options) => match Documents::revision("release", "".into()) {
                Ok(nothing) => return self.apply(nothing, &options, Occasion::Release, respond),
                Err(errors) => Err(Failure::of(errors)),
            },
            Request::Join { url, token } => {
                self.join(url, token).and_then(|()| self.fresh_status())
            }
            Request::Plan(documents, options) => {
                let revision = self.local_revision(&documents, &options);
                self.propose(documents, revision, Occasion::Request)
                    .map(|proposal| Reply::Plan(proposal.report))
            }
            Request::AbandonJoin => {
                self.abandon_join();
                self.fresh_status()
            }
            Request::Resume => self.resume().and_then(|()| self.fresh_status()),
            Request::Status => self.fresh_status(),
            Request::History => self.usable().map(|()| Reply::History(self.store.history.clone())),
            Request::Links => self
                .reconciler
                .read_links()
                .map(|host| Reply::Links(self.describe_links(&host)))
                .map_err(Failure::of),
        };
        respond(reply.unwrap_or_else(|failure| Reply::Failure(self.mask_failure(failure))));
    }

    fn local_revision(&self, documents: &Documents, options: &Options) -> Revision {
        let hash = sha256(documents.text.as_bytes());
        Revision {
            source: Source::Local,
            generation: self.store.local_generation + 1,
            // A rollback may return to a controller's revision.
            secrets: self
                .store
                .revisions()
                .find(|it| it.hash == hash)
                .map(|it| it.secrets.clone())
                .unwrap_or_default(),
            hash,
            requested_by: options.requested_by.clone(),
            mode: options.mode.unwrap_or(Mode::Auto),
            confirm_within: if let Guard::ConfirmWithin(window) = options.guard {
                Some(window)
            } else {
                None
            },
            hold: None,
        }
    }

    fn apply(
        &mut self,
        documents: Documents,
        options: &Options,
        occasion: Occasion,
        respond: Respond,
    ) {
        let revision = self.local_revision(&documents, options);
        let proposal =
            self.ready_for_a_change().and_then(|()| self.propose(documents, revision, occasion));
        match proposal.and_then(|proposal| self.vet(proposal, options.guard)) {
            Ok(proposal) => {
                let judge = if proposal.revision.confirm_within.is_some() {
                    Judge::Operator
                } else {
                    Judge::ReadBack
                };
                self.begin(proposal, judge, options.check_conflicts, Some(respond));
            }
            Err(failure) => respond(Reply::Failure(self.mask_failure(failure))),
        }
    }

    /// What only a local change can run into.
    fn vet(&self, mut proposal: Proposal, guard: Guard) -> Result<Proposal, Failure> {
        if let Some(survey) = proposal.survey.as_ref().filter(|_| self.services.is_none()) {
            if !proposal.report.waiting.is_empty() {
                let missing = proposal.report.waiting.join("\n  ");
                return Err(Failure::of(format!(
                    "nothing was changed, because links are missing:\n  {missing}\n{}",
                    links_here(&survey.snapshot)
                )));
            }
            if !survey.resolved.unproven.is_empty() {
                let removes = survey.plan.steps.iter().any(|step| {
                    matches!(
                        step.write,
                        Write::Kernel(
                            Step::DeleteAddress(_) | Step::DeleteRoute(_) | Step::DeleteLink(_)
                        )
                    )
                });
                if removes && !survey.resolved.unproven.is_subset(&proposal.excused) {
                    return Err(Failure::of(
                        "nothing was changed: moving to DHCP needs the daemon; start `belay run` first",
                    ));
                }
                proposal.excused.clone_from(&survey.resolved.unproven);
                proposal.report.warnings.push(
                    "DHCP needs the daemon: there is no lease until `belay run` starts".into(),
                );
            }
        }
        if proposal.revision.confirm_within.is_none()
            && proposal.acts()
            && !proposal.probes().is_empty()
        {
            proposal
                .report
                .warnings
                .push("probes judge only a trial; pass --confirm-within to have them run".into());
        }
        if guard == Guard::Unspecified && proposal.report.may_cut_management {
            let risky = proposal.report.steps.into_iter().filter(|step| step.may_cut_management);
            return Err(Failure::MayCutManagement(risky.map(|step| step.description).collect()));
        }
        Ok(proposal)
    }

    fn rollback(&mut self, mut options: Options, respond: Respond) {
        if let Some(attempt) = self.take_attempt() {
            if attempt.proposal.revision.source == Source::Controller {
                self.store.note(|state| state.overridden = true);
            }
            return self.end_trial(
                *attempt,
                format!("rolled back by {}", options.requested_by),
                Some(respond),
            );
        }
        if let Activity::Undoing(undoing) = &self.activity {
            let why = undoing
                .error()
                .map(|why| format!(", but that cannot finish: {why}"))
                .unwrap_or_default();
            return respond(Reply::Failure(Failure::of(format!(
                "the last change is being undone already{why}"
            ))));
        }
        let previous = self.usable().and_then(|()| match &self.store.accepted[..] {
            [.., previous, latest] => {
                // What was applied at once is taken back at once.
                options.mode =
                    options.mode.or((latest.revision.mode == Mode::Now).then_some(Mode::Now));
                running::documents(&self.store, &previous.revision.hash)
            }
            _ => Err(Failure::of(
                "no change is on trial, and there is no earlier revision to return to",
            )),
        });
        match previous {
            Ok(documents) => self.apply(documents, &options, Occasion::Rollback, respond),
            Err(failure) => respond(Reply::Failure(failure)),
        }
    }

    fn resume(&mut self) -> Result<(), Failure> {
        self.usable()?;
        if !self.store.overridden {
            return Ok(());
        }
        self.store.update(|state| state.overridden = false).map_err(Failure::of)
    }
}
