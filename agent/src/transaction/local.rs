//! What each request from the command line means in each phase.

use std::sync::Arc;

use super::context::Context;
use super::{
    Answer, Caller, Documents, Effect, Failure, Phase, Request, State, Submission, Trigger,
};
use crate::model::Source;

pub enum Next {
    /// The caller has its answer, or gets it when the trial ends.
    Wait,
    Submit(Box<Submission>),
    /// Undo the change on trial, for this reason.
    EndTrial(String),
    /// Store this state, which ends the override and the pause.
    Resume(Arc<State>),
}

pub fn serve(
    caller: Caller,
    request: Request,
    phase: &mut Phase,
    cx: &mut Context,
) -> Result<Next, Failure> {
    let (submission, options) = match (request, phase) {
        (Request::Confirm { force }, Phase::Trying(attempt)) => {
            attempt.confirm(caller, force, cx);
            return Ok(Next::Wait);
        }
        (Request::Confirm { .. }, _) => {
            let why = "no change is on trial; `belay history` shows how the last one ended";
            return Err(Failure::of(why));
        }
        (Request::Rollback(options), Phase::Trying(attempt)) => {
            if attempt.proposal().revision.source == Source::Controller {
                cx.note(|state| state.overridden = true);
            }
            return Ok(Next::EndTrial(format!("rolled back by {}", options.requested_by)));
        }
        (Request::Rollback(options), Phase::Undoing(undoing)) => {
            undoing.make_final(&options.requested_by);
            if let Some(why) = undoing.error() {
                return Err(Failure::of(format!(
                    "the last change is being undone already, but that cannot finish: {why}"
                )));
            }
            undoing.add_listener(caller);
            return Ok(Next::Wait);
        }
        (Request::Rollback(options), phase) => {
            phase.usable()?;
            (Submission::rollback(options.clone(), cx.state())?, options)
        }
        (Request::Resume, phase) => return phase.usable().map(|()| resume(caller, cx)),
        (Request::Apply(documents, options), _) => {
            (Submission::given(documents, Trigger::Request, &options, cx.state()), options)
        }
        (Request::Release(options), _) => (
            Submission::given(Documents::nothing(), Trigger::Release, &options, cx.state()),
            options,
        ),
    };
    Ok(Next::Submit(Box::new(Submission { caller: Some((caller, options.guard)), ..submission })))
}

fn resume(caller: Caller, cx: &mut Context) -> Next {
    if cx.state().overridden || cx.state().pause.is_some() {
        return Next::Resume(
            cx.ledger.draft(|state| (state.overridden, state.pause) = (false, None)),
        );
    }
    cx.emit(Effect::Answer(caller, Answer::Resumed));
    Next::Wait
}
