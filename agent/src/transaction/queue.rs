//! What waits for its turn, and which of the controller's revisions get one.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::context::Context;
use super::ledger::OutcomeRecord;
use super::{Answer, Caller, Effect, Failure, Offer, Request, Submission, Trigger};
use crate::model::{Baseline, Outcome, Preview, Revision, Source, Verdict};

#[derive(Default)]
pub struct Queue {
    /// Whether this start of the daemon still has to look for a staged revision.
    boot: bool,
    front: Option<Front>,
    requests: VecDeque<(Caller, Request)>,
    /// Only the controller's latest revision matters.
    offer: Option<Offer>,
}

/// A submission that has had to wait for its disks or its baseline. It keeps its place.
struct Front {
    submission: Box<Submission>,
    /// Whether a rollback that arrives now is meant for it, and not for what runs.
    is_withdrawable: bool,
    /// How the wait has ended.
    result: Option<Result<(), Failure>>,
}

pub enum Turn {
    Boot,
    Submission(Box<Submission>),
    Refusal(Box<Submission>, Failure),
    /// A rollback has arrived while the submission waited. It comes with the changes between the two.
    Withdrawal(Box<Submission>, Vec<(Caller, Request)>),
    Request(Caller, Box<Request>),
    Offer(Box<Offer>),
}

impl Queue {
    pub fn at_start_of_daemon() -> Self {
        Self { boot: true, ..Self::default() }
    }

    pub fn has_boot(&self) -> bool {
        self.boot
    }

    pub fn is_empty(&self) -> bool {
        self.front.is_none() && self.requests.is_empty()
    }

    /// Whether a change has had its turn, and has yet to begin.
    pub fn has_front(&self) -> bool {
        self.front.is_some()
    }

    /// Whether that change has passed its hooks.
    pub fn has_drained_change(&self) -> bool {
        self.front.as_ref().is_some_and(|it| it.submission.is_drained)
    }

    pub fn push(&mut self, caller: Caller, request: Request) {
        self.requests.push_back((caller, request));
    }

    pub fn offer(&mut self, offer: Offer) {
        self.offer = Some(offer);
    }

    /// Whether the controller has sent a later revision than this one of its own.
    pub fn supersedes(&self, submission: &Submission) -> bool {
        let Revision { source, generation, .. } = submission.revision;
        source == Source::Controller
            && self.offer.as_ref().is_some_and(|it| it.revision.generation > generation)
    }

    pub fn hold_at_front(&mut self, submission: Box<Submission>, is_withdrawable: bool) {
        self.front = Some(Front { submission, is_withdrawable, result: None });
    }

    pub fn disks_previewed(&mut self, preview: Preview) {
        if let Some(Front { submission, result, .. }) = &mut self.front {
            (submission.disks, *result) = (Some(preview), Some(Ok(())));
        }
    }

    /// A change that nothing can be compared with is refused.
    pub fn baseline_taken(&mut self, baseline: Result<Baseline, String>) {
        if let Some(Front { submission, result, .. }) = &mut self.front {
            let failure =
                |why| Failure::of(format!("cannot measure the network before the change: {why}"));
            *result = Some(baseline.map(|it| submission.baseline = Some(it)).map_err(failure));
        }
    }

    /// A local request is answered even when it has to be refused. An offer waits until the agent
    /// `is_ready` for it.
    pub fn next(&mut self, is_ready: bool) -> Option<Turn> {
        if std::mem::take(&mut self.boot) {
            return Some(Turn::Boot);
        }
        if self.front.is_some() {
            let Front { submission, is_withdrawable, result } =
                self.front.take_if(|it| it.result.is_some())?;
            let withdrawn = if is_withdrawable { self.take_to_last_rollback() } else { Vec::new() };
            return Some(match result {
                _ if !withdrawn.is_empty() => Turn::Withdrawal(submission, withdrawn),
                Some(Err(failure)) => Turn::Refusal(submission, failure),
                _ => Turn::Submission(submission),
            });
        }
        if let Some((caller, request)) = self.requests.pop_front() {
            return Some(Turn::Request(caller, Box::new(request)));
        }
        self.offer.take_if(|_| is_ready).map(|offer| Turn::Offer(Box::new(offer)))
    }

    /// Takes out the rollbacks, and the changes that were asked for before any of them.
    fn take_to_last_rollback(&mut self) -> Vec<(Caller, Request)> {
        let last = self.requests.iter().rposition(|(_, it)| matches!(it, Request::Rollback(_)));
        let (others, changes): (Vec<_>, _) = (self.requests.drain(..last.map_or(0, |it| it + 1)))
            .partition(|(_, it)| matches!(it, Request::Confirm { .. } | Request::Resume));
        others.into_iter().rev().for_each(|it| self.requests.push_front(it));
        changes
    }

    /// Gives an offer its turn again later, unless a newer one has come.
    pub fn put_back(&mut self, offer: Offer) {
        self.offer.get_or_insert(offer);
    }
}

/// Refuses an offer that is out of date or overridden, and drops one that has had its outcome.
pub fn admit(mut offer: Offer, cx: &mut Context) -> Option<Submission> {
    let record = cx.ledger.describe(&offer.revision, false, &[]);
    if let Some(seen) = &cx.state().seen {
        let refusal = match offer.revision.generation.cmp(&seen.generation) {
            Ordering::Less => Some(format!(
                "this host has already seen generation {}, which is newer",
                seen.generation
            )),
            Ordering::Equal if seen.hash != offer.revision.hash => {
                Some("this host has seen other documents under this generation".into())
            }
            Ordering::Equal if !seen.open => return None,
            Ordering::Equal | Ordering::Greater => None,
        };
        if let Some(reason) = refusal {
            let now = cx.now;
            cx.note(|state| record.add_to_history(state, Verdict::Refused, &reason, now));
            return None;
        }
    }
    if cx.state().overridden {
        cx.refuse(&record, "a local change is in force; run `belay resume` on the host");
        return None;
    }
    if offer.trigger == Trigger::Rollback {
        let (state, hash) = (cx.state(), &offer.revision.hash);
        // The host may have undone the change by itself, and must not take back the one before it.
        (offer.trigger, offer.revision.edition) = match state.already_back_at(hash) {
            Some(accepted) => (Trigger::Request, accepted.edition),
            None => (Trigger::Rollback, state.edition_of_earlier(hash)),
        };
    }
    Some(offer.into())
}

/// Ends a submission that was never tried. A local command is told why, and leaves no outcome.
pub fn refuse(submission: &Submission, failure: Failure, cx: &mut Context) {
    if let Some((caller, _)) = submission.caller {
        return cx.fail(caller, failure);
    }
    let record = cx.ledger.describe(&submission.revision, submission.trigger == Trigger::Boot, &[]);
    cx.refuse(&record, &failure.to_string());
}

/// Ends a change that has yet to begin, and those among `requests`. The rollbacks get its outcome.
pub fn withdraw(change: &Submission, requests: &[(Caller, Request)], cx: &mut Context) {
    let Some((_, Request::Rollback(last))) = requests.last() else { return };
    let record = cx.ledger.describe(&change.revision, false, &[]);
    let reason = format!("withdrawn by {} before it began", last.requested_by);
    let Some(outcome) = refuse_on_record(change, &record, &reason, cx) else { return };
    for (caller, request) in requests {
        let answer = match request {
            Request::Rollback(_) => Answer::Ended(Box::new(outcome.clone())),
            _ => Answer::Failure(unchanged(&reason)),
        };
        cx.emit(Effect::Answer(*caller, answer));
    }
}

/// As [`refuse`], but a local command leaves an outcome too. Returns it.
pub fn refuse_on_record(
    change: &Submission,
    record: &OutcomeRecord,
    reason: &str,
    cx: &mut Context,
) -> Option<Outcome> {
    cx.refuse(record, reason);
    if let Some((caller, _)) = change.caller {
        cx.fail(caller, unchanged(reason));
    }
    cx.state().history.last().cloned()
}

pub fn unchanged(reason: &str) -> Failure {
    Failure::of(format!("nothing was changed: {reason}"))
}
