//! Belay's documents: parsing, validation, merging, selection and classification. No I/O happens here.

mod mac;
pub mod model;
pub mod secrets;

pub use mac::{BadMac, Mac};
