//! Belay's documents: parsing, validation, merging, selection and classification. No I/O happens here.

mod bind;
mod class;
mod compare;
mod config;
mod duration;
mod mac;
pub mod merge;
pub mod model;
mod parse;
mod problem;
#[cfg(test)]
mod reference;
pub mod secrets;
pub mod selector;
mod suggest;
pub mod volume;
pub mod yaml;

pub use class::Class;
pub use compare::{Action, Change, Comparison, compare};
pub use config::Config;
pub use duration::go_duration;
pub use mac::{BadMac, Mac};
pub use parse::{Input, Parsed, parse, parse_nodes};
pub use problem::{Errors, Problem};
