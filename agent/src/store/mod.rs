//! What the agent keeps on disk.

pub mod file;
pub mod pairs;
