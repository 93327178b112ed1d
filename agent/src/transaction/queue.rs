//! What waits for its turn, and which of the controller's revisions get one.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::context::Context;
use super::{Caller, Failure, Offer, Options, Request, Submission, Trigger};
use crate::model::{Baseline, Preview, Revision, Source, Verdict};

#[derive(Default)]
pub struct Queue {
    /// Whether this start of the daemon still has to look for a staged revision.
    boot: bool,
    /// A submission that has had to wait for its disks or its baseline. It keeps its place at the front.
    front: Option<Box<Submission>>,
    front_is_ready: bool,
    requests: VecDeque<(Caller, Request)>,
    /// Only the controller's latest revision matters.
    offer: Option<Offer>,
}

pub enum Turn {
    Boot,
    Submission(Box<Submission>),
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

    /// Whether a change has passed its hooks, and has yet to begin.
    pub fn has_drained_change(&self) -> bool {
        self.front.as_ref().is_some_and(|it| it.is_drained)
    }

    /// Takes out that change, with the first rollback that has arrived behind it.
    pub fn take_withdrawn(&mut self) -> Option<(Box<Submission>, Caller, Options)> {
        let mut requests = self.requests.iter().enumerate();
        let (index, caller, options) = requests.find_map(|(index, request)| match request {
            (caller, Request::Rollback(options)) => Some((index, *caller, options.clone())),
            _ => None,
        })?;
        let change = self.front.take_if(|it| it.is_drained)?;
        self.requests.remove(index);
        Some((change, caller, options))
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

    pub fn hold_at_front(&mut self, submission: Box<Submission>) {
        (self.front, self.front_is_ready) = (Some(submission), false);
    }

    pub fn disks_previewed(&mut self, preview: Preview) {
        if let Some(submission) = &mut self.front {
            (submission.disks, self.front_is_ready) = (Some(preview), true);
        }
    }

    /// A change that nothing can be compared with is refused.
    pub fn baseline_taken(&mut self, baseline: Result<Baseline, String>, cx: &mut Context) {
        match (baseline, &mut self.front) {
            (Ok(baseline), Some(submission)) => {
                (submission.baseline, self.front_is_ready) = (Some(baseline), true);
            }
            (Err(why), Some(submission)) => {
                let why = format!("cannot measure the network before the change: {why}");
                refuse(submission, Failure::of(why), cx);
                self.front = None;
            }
            (_, None) => {}
        }
    }

    /// A local request is answered even when it has to be refused. An offer waits until the agent
    /// `is_ready` for it.
    pub fn next(&mut self, is_ready: bool) -> Option<Turn> {
        if std::mem::take(&mut self.boot) {
            return Some(Turn::Boot);
        }
        if self.front.is_some() {
            return self.front.take_if(|_| self.front_is_ready).map(Turn::Submission);
        }
        if let Some((caller, request)) = self.requests.pop_front() {
            return Some(Turn::Request(caller, Box::new(request)));
        }
        self.offer.take_if(|_| is_ready).map(|offer| Turn::Offer(Box::new(offer)))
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
