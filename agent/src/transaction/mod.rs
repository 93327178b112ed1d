//! Decides whether a change that is in place may stay.

pub mod probe;
mod trial;

pub use trial::{Action, Judge, Trial};
