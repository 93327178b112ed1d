//! Belay's documents: parsing, validation, merging, selection and classification. No I/O happens here.

mod mac;
pub mod merge;
pub mod model;
mod problem;
pub mod secrets;
pub mod selector;
mod suggest;
pub mod volume;
pub mod yaml;

pub use mac::{BadMac, Mac};
pub use problem::{Errors, Problem};
