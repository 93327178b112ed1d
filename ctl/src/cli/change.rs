//! What every command that changes a host does: preview, ask, send, wait.

use std::io::Write;
use std::time::Duration;

use belay_common::check::{self, SkipFlags};
use belay_common::text::{self, Page, Tone};
use belay_protocol::v1;
use clap::{Args, ValueEnum};
use tonic::{Response, Status};

use super::wait::{self, ChangeReport, WaitFlags};
use super::{Context, Failure, Result, ask, milliseconds, note, should_ask, show};

#[derive(Args)]
pub struct Target {
    /// A machine's ID or name, or a prefix of its ID, its hostname, serial or MAC if that is unique
    #[arg(value_name = "ID")]
    pub machine: String,
}

impl From<Target> for v1::MachineRequest {
    fn from(Target { machine }: Target) -> Self {
        Self { machine }
    }
}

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
    /// Do not check whether another machine or a neighbour has a new address already
    #[arg(long)]
    no_conflict_check: bool,
    #[command(flatten)]
    skip: SkipFlags,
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
            skip_checks: check::names(&self.skip.checks()),
        }
    }
}

/// `send` makes the call: for a machine, with options, and with the ID of the review that was agreed to.
pub async fn run(
    context: &Context,
    Target { mut machine }: Target,
    flags: ChangeFlags,
    mut send: impl AsyncFnMut(
        String,
        v1::ChangeOptions,
        Option<String>,
    ) -> std::result::Result<Response<v1::ChangeResponse>, Status>,
) -> Result<()> {
    if flags.dry_run {
        let response = send(machine, flags.trial.options(true), None).await?.into_inner();
        note_dropped_labels(&response, "would drop");
        return print_preview(context, response);
    }
    let mut review_id = None;
    if should_ask(flags.yes) {
        let response = send(machine, flags.trial.options(true), None).await?.into_inner();
        note_dropped_labels(&response, "would drop");
        let previewed = response.machine.unwrap_or_default();
        if let Some(preview) = &response.preview {
            let _ = writeln!(anstream::stderr(), "{}", describe(preview));
            ask(&format!("Send this to {}?", show::title(&previewed)))?;
        } else if !response.dropped_labels.is_empty() {
            ask(&format!("Change the labels of {}?", show::title(&previewed)))?;
        }
        (machine, review_id) = (previewed.id, response.review_id);
    }

    let response = send(machine, flags.trial.options(false), review_id).await?.into_inner();
    note_dropped_labels(&response, "has dropped");
    let (machine, generation) = (response.machine.unwrap_or_default(), response.generation);
    match generation {
        Some(generation) if !flags.wait.no_wait => {
            wait::for_outcome(context, machine, generation, flags.trial.confirm_within, &flags.wait)
                .await
        }
        Some(generation) => {
            let headline = wait::describe_pending(&machine, generation);
            ChangeReport { machine, generation: Some(generation), outcome: None }
                .print(context, &headline)
        }
        None => {
            let headline = format!(
                "{} is approved and up to date; the host needs no change.",
                show::title(&machine)
            );
            ChangeReport { machine, generation, outcome: None }.print(context, &headline)
        }
    }
}

fn note_dropped_labels(response: &v1::ChangeResponse, verb: &str) {
    if !response.dropped_labels.is_empty() {
        let labels = response.dropped_labels.join(", ");
        note(&format!("warning: this {verb} {labels}; --add-label keeps a machine's other labels"));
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
    let mut page = Page::default();
    for notice in &preview.notices {
        let changes = notice.changes.iter().map(|change| format!("\n{}", text::change(change)));
        let message = Tone::Warning.cell(&notice.message);
        page.section(&notice.title, format!("{message}{}", String::from_iter(changes)));
    }
    match &preview.plan {
        Some(plan) => page.block(text::plan(plan)),
        None => {
            page.list("Documents", Tone::Plain, std::slice::from_ref(&preview.documents));
            page.list("No plan", Tone::Warning, preview.error.as_slice());
        }
    }
    page.finish()
}
