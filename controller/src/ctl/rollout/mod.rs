//! `belayctl rollout`.

mod plan;
mod prepare;
mod progress;

use std::io::Write;
use std::path::PathBuf;

use belay_protocol::v1;
use clap::{Args, Subcommand};

use self::plan::FleetPlan;
use self::prepare::Target;
use super::change::TrialFlags;
use super::client::RolloutClient;
use super::{Context, Result, ask, should_ask};

#[derive(Subcommand)]
pub enum Command {
    /// Ask each host what a cluster folder would change on it
    Plan(Selection),
    /// Send a cluster folder to a canary, then to the other hosts in batches. It stops at the
    /// first rollback
    Start(StartArguments),
    /// Show how far a rollout has come
    Status {
        /// [default: the latest]
        id: Option<u64>,
        /// Follow it for as long as it runs
        #[arg(long)]
        watch: bool,
    },
    /// Send to no more hosts. Those that have the change keep it
    Abort {
        /// [default: every rollout that is still open]
        id: Option<u64>,
    },
}

#[derive(Args)]
pub struct Selection {
    /// The cluster folder, with its topf.yaml
    dir: PathBuf,
    /// Only machines with this label, or this `name` or `role`. Each one given must match
    #[arg(long, value_name = "LABEL=VALUE", value_delimiter = ',', value_parser = label)]
    selector: Vec<(String, String)>,
    #[command(flatten)]
    trial: TrialFlags,
}

#[derive(Args)]
pub struct StartArguments {
    #[command(flatten)]
    selection: Selection,
    /// How many hosts are in a batch [default: 5, or 1 with --reboot]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_parallel: Option<u32>,
    /// Reboot each host that holds changes, and wait for it to confirm before the next
    #[arg(long)]
    reboot: bool,
    /// Do not show the plan and ask first
    #[arg(short, long)]
    yes: bool,
    /// Return once the controller has the rollout
    #[arg(long)]
    no_wait: bool,
}

fn label(text: &str) -> std::result::Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(label, _)| !label.is_empty());
    pair.map(|(label, value)| (label.into(), value.into())).ok_or("write it like rack=r1")
}

pub async fn run(context: &Context, command: Command) -> Result<()> {
    let mut client = context.connect_rollouts().await?;
    match command {
        Command::Plan(selection) => {
            let (_, plan) = survey(&mut client, &selection).await?;
            context.print(&plan, || plan.describe())
        }
        Command::Start(arguments) => start(context, client, arguments).await,
        Command::Status { id, watch } => {
            let mut news = client.watch_rollout(v1::RolloutRequest { id }).await?.into_inner();
            let rollout = news.message().await?.unwrap_or_default();
            if watch {
                progress::follow(context, rollout).await
            } else {
                progress::print(context, &rollout)
            }
        }
        Command::Abort { id } => progress::print(
            context,
            client.abort_rollout(v1::RolloutRequest { id }).await?.get_ref(),
        ),
    }
}

/// Fails if any host's documents are invalid, here or in the eyes of its agent.
async fn survey(
    client: &mut RolloutClient,
    selection: &Selection,
) -> Result<(Vec<Target>, FleetPlan)> {
    let mut stream = client.list_bases(v1::ListBasesRequest {}).await?.into_inner();
    let mut bases = Vec::new();
    while let Some(base) = stream.message().await? {
        bases.push(base);
    }
    let targets = prepare::targets(&selection.dir, &selection.selector, bases)?;
    let plan = plan::gather(client, &targets, selection.trial.options(true)).await?;
    Ok((targets, plan))
}

async fn start(
    context: &Context,
    mut client: RolloutClient,
    arguments: StartArguments,
) -> Result<()> {
    let StartArguments { selection, max_parallel, reboot, yes, no_wait } = arguments;
    let (mut targets, plan) = survey(&mut client, &selection).await?;
    if should_ask(yes) {
        let _ = writeln!(anstream::stderr(), "{}", plan.describe());
        ask(if reboot { "Start the rollout, and reboot hosts?" } else { "Start the rollout?" })?;
    }
    let risks = plan.risks();
    targets.sort_by_key(|target| std::cmp::Reverse(risks.get(&*target.layer.name).copied()));

    let source = std::path::absolute(&selection.dir).unwrap_or(selection.dir).display().to_string();
    let options = Some(selection.trial.options(false));
    let settings = Some(v1::RolloutSettings { source, max_parallel, reboot, options });
    let part =
        |target: Target| v1::StartRolloutRequest { host: Some(target.layer), settings: None };
    let parts =
        targets.into_iter().map(part).chain([v1::StartRolloutRequest { host: None, settings }]);
    let rollout = client.start_rollout(tokio_stream::iter(parts)).await?.into_inner();
    if no_wait {
        progress::print(context, &rollout)
    } else {
        progress::follow(context, rollout).await
    }
}
