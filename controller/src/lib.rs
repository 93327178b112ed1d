//! The Belay controller and `belayctl`.
//!
//! `spec`, `render` and `layers` are pure. `service` holds every rule, over `store`; `grpc` only
//! carries calls to it.

mod ctl;
mod error;
mod grpc;
mod layers;
mod operator_config;
mod pki;
mod render;
mod server;
mod service;
mod spec;
mod store;
mod systemd;

pub use ctl::main as belayctl;
pub use server::main as belay_controller;
