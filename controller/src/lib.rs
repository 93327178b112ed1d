//! The Belay controller and `belayctl`.
//!
//! `spec`, `render`, `layers` and `rollout` are pure. `service` holds every rule, over `store`;
//! `grpc` and `web` only carry calls to it.

mod cluster;
mod ctl;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod grpc;
mod layers;
mod metrics;
mod operator_config;
mod pki;
mod render;
mod rollout;
mod seats;
mod server;
mod service;
mod spec;
mod store;
mod systemd;
mod web;

pub use ctl::main as belayctl;
pub use server::main as belay_controller;
