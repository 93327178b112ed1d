//! The agent's state file, with its journal.
#![cfg_attr(fuzzing, no_main)]

mod harness;

harness::target!(belay_agent::fuzz::state);
