//! What Belay's agent, controller and operators say to each other, and how it is shown.

pub mod dial;
#[cfg(test)]
mod frozen;
pub mod log;
pub mod manual;
pub mod metrics;
mod named;
pub mod output;
pub mod text;
pub mod tls;
pub mod token;

use std::net::SocketAddr;
use std::time::Duration;

/// The `belay.v1` schema, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Room for the largest documents and their secrets.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// Each side pings after this much silence, and hangs up when the answer takes as long again.
pub const KEEPALIVE: Duration = Duration::from_secs(10);

/// An address to listen on. `:PORT` is every IPv4 address, and `localhost` is 127.0.0.1.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let full = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse().map_err(|_| "write an IP address and a port, like 0.0.0.0:7443 or [::]:7443")
}

/// What an agent can name in [`v1::Hello`].
pub mod capability {
    pub const PLAN: &str = "plan";
    pub const REBOOT: &str = "reboot";
}

/// The `belay.v1` messages and services.
///
/// In JSON and YAML, keys are camelCase, enum values are kebab-case names, and unset is null.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("belay.v1");
}
