//! Follows a change or a reboot to its end.

use std::time::Duration;

use belay_protocol::text::{self, Cell, Page};
use belay_protocol::v1::{self, Machine, Outcome, Progress, Verdict};
use clap::Args;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Streaming;

use super::{Context, Failure, Result, note, show};

/// Longer than an agent's longest pause between two dials.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(15);
const DEFAULT_WINDOW: Duration = Duration::from_secs(60);
/// After its window, for a host to undo a change, come back and say so.
const RETURN_PATIENCE: Duration = Duration::from_secs(120);
const REBOOT_PATIENCE: Duration = Duration::from_secs(15 * 60);
const REDIAL_PAUSE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct WaitFlags {
    /// Return once the controller has the request
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait for the host. Giving up does not withdraw the request
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "no_wait")]
    timeout: Option<Duration>,
}

/// What a command that changes a host prints.
#[derive(Serialize)]
pub struct Ending {
    pub machine: Machine,
    pub generation: Option<u64>,
    pub outcome: Option<Outcome>,
}

impl Ending {
    pub fn print(&self, context: &Context, headline: &str) -> Result<()> {
        context.print(self, || {
            let mut page = Page::default();
            page.block(Cell::from(headline));
            self.outcome.iter().for_each(|outcome| page.block(text::outcome(outcome)));
            page.finish()
        })
    }

    /// Prints the outcome, and fails unless the host took the revision.
    fn conclude(&self, context: &Context, headline: &str) -> Result<()> {
        self.print(context, headline)?;
        let Some(outcome) = &self.outcome else { return Ok(()) };
        let what = match outcome.verdict() {
            Verdict::Applied | Verdict::Staged | Verdict::Unchanged => return Ok(()),
            Verdict::Refused => "refused the change",
            Verdict::RolledBack => "rolled the change back",
            Verdict::UndoFailed => "could not undo the change, and keeps trying",
            Verdict::Unverified => "could not verify the change, and will try it again",
            Verdict::Unspecified => "gave an answer that this belayctl does not know",
        };
        Err(Failure::Failed(format!("{} {what}: {}", show::title(&self.machine), outcome.reason)))
    }
}

/// What becomes of a generation that has no outcome yet.
pub fn stored(machine: &Machine, generation: u64) -> String {
    let title = show::title(machine);
    if machine.overridden {
        format!(
            "{title} is overridden by a local change. Generation {generation} is stored, and is \
             sent after `belay resume` on the host."
        )
    } else if machine.online {
        format!(
            "{title} was sent generation {generation}; `machine history` will show how it ends."
        )
    } else {
        format!(
            "{title} is offline. Generation {generation} is stored, and is sent when it connects."
        )
    }
}

pub async fn for_outcome(
    context: &Context,
    mut machine: Machine,
    generation: u64,
    window: Option<Duration>,
    flags: &WaitFlags,
) -> Result<()> {
    let started = Instant::now();
    let trial_patience = window.unwrap_or(DEFAULT_WINDOW) + RETURN_PATIENCE;
    let mut watch = Watch::new(context, &machine, Some(generation));
    let (mut reached, mut outcome) = (machine.online, None);
    let why = loop {
        let patience = if reached { trial_patience } else { OFFLINE_PATIENCE };
        let Some(progress) = watch.next(started, flags.timeout.unwrap_or(patience)).await? else {
            break match (reached, machine.online) {
                (true, false) => format!(
                    "{} has not come back in time. It undoes a change that cuts it off; \
                     `machine history` will show how generation {generation} ends.",
                    show::title(&machine)
                ),
                _ => stored(&machine, generation),
            };
        };
        (machine, outcome) = (progress.machine.unwrap_or_default(), progress.outcome);
        if outcome.as_ref().is_some_and(|outcome| outcome.verdict() != Verdict::Unverified) {
            let headline = show::title(&machine);
            return Ending { machine, generation: Some(generation), outcome }
                .conclude(context, &headline);
        }
        if let Some(later) = progress.superseded_by {
            break format!(
                "generation {generation} was superseded by {later}; see `machine history`"
            );
        }
        if machine.overridden {
            break stored(&machine, generation);
        }
        reached |= machine.online;
        watch.narrate(&machine, reached, outcome.as_ref());
    };
    Ending { machine, generation: Some(generation), outcome }.print(context, "")?;
    Err(Failure::Failed(why))
}

pub async fn for_reboot(context: &Context, before: Machine, flags: &WaitFlags) -> Result<()> {
    let (started, title) = (Instant::now(), show::title(&before));
    let old = before.status.clone().unwrap_or_default();
    let staged = old.staged.filter(|staged| staged.source == "controller");
    let generation = staged.map(|staged| staged.generation);
    note(&format!("{title} is rebooting; waiting for it to come back."));

    let mut watch = Watch::new(context, &before, generation);
    while let Some(progress) = watch.next(started, flags.timeout.unwrap_or(REBOOT_PATIENCE)).await?
    {
        let machine = progress.machine.unwrap_or_default();
        let outcome = progress.outcome.filter(|outcome| outcome.at_boot);
        let settled = |status: &v1::Status| status.boot_id != old.boot_id && status.trial.is_none();
        if machine.status.as_ref().is_some_and(settled) && outcome.is_some() == generation.is_some()
        {
            return Ending { machine, generation, outcome }
                .conclude(context, &format!("{title} is back."));
        }
    }
    Err(Failure::Failed(format!("{title} has not come back from its reboot in time")))
}

/// The news of one machine. It outlasts a restart of the controller.
struct Watch<'a> {
    context: &'a Context,
    request: v1::WatchMachineRequest,
    stream: Option<Streaming<Progress>>,
    said: Vec<String>,
}

impl<'a> Watch<'a> {
    fn new(context: &'a Context, machine: &Machine, generation: Option<u64>) -> Self {
        let request = v1::WatchMachineRequest { machine: machine.id.clone(), generation };
        Self { context, request, stream: None, said: Vec::new() }
    }

    /// `None` once patience has run out.
    async fn next(&mut self, started: Instant, patience: Duration) -> Result<Option<Progress>> {
        let deadline = started + patience.min(Duration::from_secs(u32::MAX.into()));
        let news = async {
            loop {
                match self.receive().await {
                    Err(Failure::Disconnected(_)) => {
                        self.say("Lost the controller; reconnecting.".into())
                    }
                    // The request was accepted, so whatever went wrong since is not bad input.
                    Err(Failure::BadInput(why)) => return Err(Failure::Failed(why)),
                    other => return other,
                }
                sleep(REDIAL_PAUSE).await;
            }
        };
        timeout_at(deadline, news).await.ok().transpose()
    }

    async fn receive(&mut self) -> Result<Progress> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self
                .context
                .connect()
                .await?
                .watch_machine(self.request.clone())
                .await?
                .into_inner(),
        };
        let progress = stream.message().await?;
        self.stream = Some(stream);
        progress.ok_or_else(|| {
            self.stream = None;
            Failure::Disconnected("the controller ended the stream".into())
        })
    }

    fn narrate(&mut self, machine: &Machine, reached: bool, unverified: Option<&Outcome>) {
        let title = show::title(machine);
        if let Some(outcome) = unverified {
            self.say(format!(
                "{title} could not verify the change and tries again: {}",
                outcome.reason
            ));
        } else if !reached {
            self.say(format!("{title} is offline; waiting for it to connect."));
        } else if machine.status.as_ref().is_some_and(|status| status.trial.is_some()) {
            self.say(format!("{title} is trying the change, and undoes it unless it can confirm."));
        }
    }

    /// Says each thing once.
    fn say(&mut self, news: String) {
        if !self.said.contains(&news) {
            note(&news);
            self.said.push(news);
        }
    }
}
