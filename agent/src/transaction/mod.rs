//! The life of a revision, as a pure state machine.
//!
//! [`Machine::step`] takes an [`Event`] and the time, and returns [`Effect`]s. Nothing here reads
//! the kernel, a file or a clock, so the simulation can drive it through any order of events.
//!
//! - `machine` routes each event, and `phase` says what the agent is doing.
//! - `queue` holds requests until their turn, `local` serves those of the command line, and
//!   `proposal` works out what a revision would do.
//! - `attempt` takes a proposal through its `trial`, and `undoing` takes it back.
//!   `checking` holds the trial against how things were before it.
//! - `repair` keeps the confirmed configuration in place, and `rescue` notices when it cannot work.
//! - `drain` runs the host's hooks around a disruption, and `pause` holds changes and repairs back.
//! - `probation` watches a revision's first boot, and proposes a fallback if that fails.
//! - `pass` is the loop that changes, undos and repairs write through: read, journal, write, read back.
//! - `ledger` keeps the stored `state` and its outcomes, and `acceptance` adds a confirmed revision.

mod acceptance;
mod attempt;
mod backoff;
mod checking;
mod context;
mod diagnosis;
mod documents;
mod drain;
mod effect;
mod event;
mod failure;
mod ledger;
mod local;
mod machine;
mod pass;
mod pause;
mod phase;
mod probation;
mod proposal;
mod queue;
mod repair;
mod request;
mod rescue;
#[cfg(test)]
mod simulation;
mod staged_boot;
mod state;
mod survey;
mod time;
mod trial;
mod undoing;

pub use diagnosis::Diagnosis;
pub use documents::{Content, Documents};
pub use drain::{Drain, DrainStage, DrainStatus};
pub use effect::{Answer, Effect, Hooks, Level, Operation, Remainder, Report, TrialStatus};
pub use event::{Completion, Connection, Event};
pub use failure::Failure;
pub use ledger::Current;
pub use machine::{Machine, Role};
pub use phase::Phase;
pub use proposal::{Proposal, Subject, held_changes};
pub use repair::{Repair, Upkeep};
pub use request::{Caller, Guard, Offer, Options, Request, Submission, Trigger};
pub use state::{Disruption, Pause, State};
pub use survey::{Goal, Job, Survey, Target, Task};
pub use time::Time;
