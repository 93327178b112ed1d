//! What every command that changes a host does: preview, ask, send, wait.

use std::io::Write;
use std::time::Duration;

use belay_protocol::text::{self, Page, Tone};
use belay_protocol::v1;
use clap::{Args, ValueEnum};
use tonic::{Response, Status};

use super::machine::Target;
use super::wait::{self, Ending, WaitFlags};
use super::{Context, Failure, Result, ask, milliseconds, should_ask, show};

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Apply what is live, and hold the rest for a reboot
    Auto,
    /// Hold everything for a reboot
    Staged,
    /// Apply reboot-required changes too
    Now,
}

#[derive(Args)]
#[command(next_help_heading = "Applying")]
pub struct TrialFlags {
    /// When the changes take effect
    #[arg(long, default_value = "auto")]
    mode: Mode,
    /// The host undoes the change unless it reaches the controller within this time [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    confirm_within: Option<Duration>,
    /// How long after its first success the host must reach the controller again [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    hold: Option<Duration>,
    /// Do not check by ARP that a new address is free
    #[arg(long)]
    no_conflict_check: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Applying")]
pub struct ChangeFlags {
    #[command(flatten)]
    trial: TrialFlags,
    /// Only show the host's plan
    #[arg(long)]
    dry_run: bool,
    /// Do not show the plan and ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

impl TrialFlags {
    pub fn options(&self, dry_run: bool) -> v1::ChangeOptions {
        let mode = match self.mode {
            Mode::Auto => v1::Mode::Auto,
            Mode::Staged => v1::Mode::Staged,
            Mode::Now => v1::Mode::Now,
        };
        v1::ChangeOptions {
            mode: mode.into(),
            confirm_within_ms: self.confirm_within.map(milliseconds),
            hold_ms: self.hold.map(milliseconds),
            skip_conflict_check: self.no_conflict_check,
            dry_run,
        }
    }
}

/// `send` makes the call, for a machine and with options.
pub async fn run(
    context: &Context,
    Target { mut machine }: Target,
    flags: ChangeFlags,
    mut send: impl AsyncFnMut(
        String,
        v1::ChangeOptions,
    ) -> std::result::Result<Response<v1::ChangeResponse>, Status>,
) -> Result<()> {
    if flags.dry_run {
        return print_preview(
            context,
            send(machine, flags.trial.options(true)).await?.into_inner(),
        );
    }
    if should_ask(flags.yes) {
        let response = send(machine, flags.trial.options(true)).await?.into_inner();
        let previewed = response.machine.unwrap_or_default();
        if let Some(preview) = &response.preview {
            let _ = writeln!(anstream::stderr(), "{}", describe(preview));
            ask(&format!("Send this to {}?", show::title(&previewed)))?;
        }
        machine = previewed.id;
    }

    let response = send(machine, flags.trial.options(false)).await?.into_inner();
    let (machine, generation) = (response.machine.unwrap_or_default(), response.generation);
    match generation {
        Some(generation) if !flags.wait.no_wait => {
            wait::for_outcome(context, machine, generation, flags.trial.confirm_within, &flags.wait)
                .await
        }
        Some(generation) => {
            let headline = wait::stored(&machine, generation);
            Ending { machine, generation: Some(generation), outcome: None }
                .print(context, &headline)
        }
        None => {
            let headline = format!(
                "{} is approved and up to date; the host needs no change.",
                show::title(&machine)
            );
            Ending { machine, generation, outcome: None }.print(context, &headline)
        }
    }
}

pub fn print_preview(context: &Context, response: v1::ChangeResponse) -> Result<()> {
    let unchanged = || v1::Preview { plan: Some(v1::Plan::default()), ..v1::Preview::default() };
    let preview = response.preview.unwrap_or_else(unchanged);
    context.print(&preview, || describe(&preview))?;
    match preview.plan {
        Some(_) => Ok(()),
        None => Err(Failure::Failed("the host gave no plan".into())),
    }
}

fn describe(preview: &v1::Preview) -> String {
    if let Some(plan) = &preview.plan {
        return text::plan(plan);
    }
    let mut page = Page::default();
    page.list("Documents", Tone::Plain, std::slice::from_ref(&preview.documents));
    page.list("No plan", Tone::Warning, preview.error.as_slice());
    page.finish()
}
