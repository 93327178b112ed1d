//! What Belay's agent, controller and operators say to each other, and how it is shown.

pub mod log;
mod named;
pub mod output;
pub mod text;

/// The `belay.v1` messages and services.
///
/// In JSON and YAML, keys are camelCase, enum values are kebab-case names, and unset is null.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("belay.v1");
}
