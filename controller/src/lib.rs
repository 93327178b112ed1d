//! The Belay controller and `belayctl`.
//!
//! `spec`, `render`, `layers` and `rollout` are pure. `service` holds every rule, over `store`; `grpc` only
//! carries calls to it.

mod cluster;
mod ctl;
mod error;
mod grpc;
mod layers;
mod operator_config;
mod pki;
mod render;
mod rollout;
mod server;
mod service;
mod spec;
mod store;
mod systemd;

pub use ctl::main as belayctl;
pub use server::main as belay_controller;
