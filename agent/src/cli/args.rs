//! The command line's grammar.

use std::path::PathBuf;
use std::time::Duration;

use belay_protocol::output::Format;
use belay_protocol::v1;
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::settings::Run;
use crate::control::{Guard, Options};
use crate::paths::Paths;

/// Configures this host's network and disks from Talos-format documents, and undoes a change that cuts it off
#[derive(Parser)]
#[command(name = "belay", version)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Put every file that Belay keeps or writes under DIR. The kernel is still the live one
    #[arg(long, global = true, value_name = "DIR", env = "BELAY_PREFIX")]
    pub prefix: Option<PathBuf>,
    /// Treat virtual links with such a name as physical, with the MAC first seen as the permanent one
    #[arg(
        long,
        global = true,
        value_name = "GLOB",
        env = "BELAY_ASSUME_PHYSICAL",
        value_delimiter = ','
    )]
    pub assume_physical: Vec<String>,
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        env = "BELAY_OUTPUT",
        default_value = "table"
    )]
    pub output: Format,
}

impl Global {
    pub fn paths(&self) -> Paths {
        Paths::new(self.prefix.clone())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// List this host's NICs and disks
    Discover,
    /// Check documents, without root and without looking at this host
    Validate {
        /// A YAML file, or - for standard input
        file: PathBuf,
    },
    /// Show what `apply` would do
    Plan {
        /// A YAML file, or - for standard input
        file: PathBuf,
        /// Which changes to apply now [default: auto]
        #[arg(long)]
        mode: Option<Mode>,
    },
    /// Make the host match the documents, and remove what they no longer hold
    Apply {
        /// A YAML file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        change: Change,
    },
    /// Keep the change that is on trial
    Confirm {
        /// Keep it even if a probe fails
        #[arg(long)]
        force: bool,
    },
    /// Undo the change that is on trial, or else return to the previous revision
    Rollback {
        #[command(flatten)]
        change: Change,
    },
    /// Show past changes, who asked for them and how they ended
    History,
    /// End a local override, so that the controller's documents apply again
    Resume,
    /// Stop managing this host, and hand its links back to the managers they were taken from
    ///
    /// Addresses, routes, links and mounts stay as they are. Files that Belay replaced are put back.
    Release {
        /// Take the links over again unless `belay confirm` is run within this time, such as 60s
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        confirm_within: Option<Duration>,
    },
    /// Enrol this host with a controller
    Join {
        /// The controller, as https://HOST:PORT
        url: String,
        /// A join token from `belayctl token create`
        token: String,
    },
    /// Show revisions, held changes, drift, links and the controller
    Status,
    /// Check drivers, other managers, the clock, the state folder and the path to the controller
    Doctor,
    /// Run the daemon
    Run(Run),
    /// Keep a trial's deadline for a command that has no daemon to do so
    #[command(hide = true)]
    Guard,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    /// Apply live changes, and hold the rest for a reboot
    Auto,
    /// Hold everything for a reboot
    Staged,
    /// Apply reboot-required changes too
    Now,
}

#[derive(Args, Default)]
pub struct Change {
    /// Which changes to apply now [default: auto]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// Undo the change unless `belay confirm` is run within this time, such as 60s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub confirm_within: Option<Duration>,
    /// Keep the change without confirmation, even if it may cut off the controller or SSH
    #[arg(long, conflicts_with = "confirm_within")]
    pub no_trial: bool,
    /// Do not check whether a neighbour has a new address already
    #[arg(long)]
    pub no_conflict_check: bool,
}

impl Change {
    pub fn options(&self) -> Options {
        let mode = self.mode.map(|mode| match mode {
            Mode::Auto => v1::Mode::Auto,
            Mode::Staged => v1::Mode::Staged,
            Mode::Now => v1::Mode::Now,
        });
        let guard = match self.confirm_within {
            Some(window) => Guard::ConfirmWithin(window),
            None if self.no_trial => Guard::NoTrial,
            None => Guard::Unspecified,
        };
        Options { mode, guard, check_conflicts: !self.no_conflict_check, requested_by: user() }
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let window = humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write it like 60s or 5m"))?;
    let allowed = !window.is_zero() && window <= Duration::from_secs(24 * 60 * 60);
    if allowed { Ok(window) } else { Err("it must be more than zero and at most 24h".into()) }
}

/// The person behind `sudo`, if there is one.
fn user() -> String {
    let uid = nix::unistd::getuid();
    let account = || nix::unistd::User::from_uid(uid).ok().flatten().map(|user| user.name);
    std::env::var("SUDO_USER").ok().or_else(account).unwrap_or_else(|| format!("uid {uid}"))
}
