//! Shows a rollout, and follows it while it runs.

use std::collections::BTreeMap;
use std::time::Duration;

use belay_protocol::text::{Cell, Page, Table, Tone};
use belay_protocol::v1::{self, HostStage, Rollout, RolloutHost, RolloutState};
use tokio::time::{Instant, sleep};

use super::super::{Context, Failure, Result, note};

const REDIAL_PAUSE: Duration = Duration::from_millis(500);
const REDIAL_PATIENCE: Duration = Duration::from_secs(5 * 60);

pub fn print(context: &Context, rollout: &Rollout) -> Result<()> {
    context.print(rollout, || describe(rollout))
}

/// Outlasts a restart of the controller. Fails if the rollout stops or is aborted.
pub async fn follow(context: &Context, mut rollout: Rollout) -> Result<()> {
    note(&format!("Following rollout {}. It carries on if you leave.", rollout.id));
    let mut lost_at = None;
    while is_moving(&rollout) {
        match listen(context, &mut rollout, &mut lost_at).await {
            Ok(()) => {}
            Err(Failure::Disconnected(why)) => {
                let lost_at = lost_at.get_or_insert_with(|| {
                    note("Lost the controller; reconnecting.");
                    Instant::now()
                });
                if lost_at.elapsed() > REDIAL_PATIENCE {
                    return Err(Failure::Disconnected(why));
                }
                sleep(REDIAL_PAUSE).await;
            }
            Err(Failure::BadInput(why) | Failure::Failed(why)) => return Err(Failure::Failed(why)),
        }
    }
    print(context, &rollout)?;
    rollout
        .reason
        .map_or(Ok(()), |why| Err(Failure::Failed(format!("rollout {} ended: {why}", rollout.id))))
}

async fn listen(
    context: &Context,
    rollout: &mut Rollout,
    lost_at: &mut Option<Instant>,
) -> Result<()> {
    let request = v1::RolloutRequest { id: Some(rollout.id) };
    let mut stream = context.connect_rollouts().await?.watch_rollout(request).await?.into_inner();
    while is_moving(rollout) {
        let ended = || Failure::Disconnected("the controller ended the stream".into());
        let news = stream.message().await?.ok_or_else(ended)?;
        narrate(rollout, &news);
        (*rollout, *lost_at) = (news, None);
    }
    Ok(())
}

fn is_moving(rollout: &Rollout) -> bool {
    let in_turn =
        |host: &RolloutHost| matches!(host.stage(), HostStage::Applying | HostStage::Rebooting);
    rollout.state() == RolloutState::Running || rollout.hosts.iter().any(in_turn)
}

fn narrate(before: &Rollout, now: &Rollout) {
    use HostStage::{Applied, Queued, RebootRequired, Skipped, Unchanged};
    let is_done =
        |host: &&RolloutHost| matches!(host.stage(), Applied | Unchanged | RebootRequired);
    let (done, all) = (now.hosts.iter().filter(is_done).count(), now.hosts.len());
    for (host, _) in now.hosts.iter().zip(&before.hosts).filter(|(new, old)| new.stage != old.stage)
    {
        if !matches!(host.stage(), Queued | Skipped) {
            let line =
                format!("[{done}/{all}] {}: {}  {}", host.name, host.stage().name(), detail(host));
            note(line.trim_end());
        }
    }
}

fn detail(host: &RolloutHost) -> String {
    let canary = host.canary.then_some("(canary)");
    canary.into_iter().chain(host.reason.as_deref()).collect::<Vec<_>>().join(" ")
}

fn describe(rollout: &Rollout) -> String {
    let mut counts = BTreeMap::<HostStage, usize>::new();
    let mut hosts = Table::new(&["HOST", "STAGE", "GENERATION", "DETAIL"]);
    for host in &rollout.hosts {
        *counts.entry(host.stage()).or_default() += 1;
        let generation = Cell::or_dash(host.generation.map(|generation| generation.to_string()));
        let stage = tone(host.stage()).cell(host.stage().name());
        hosts.row([Cell::from(&*host.name), stage, generation, Cell::from(&*detail(host))]);
    }
    let counted: Vec<_> = counts.iter().map(|(stage, n)| format!("{n} {}", stage.name())).collect();
    let mut summary = Table::default();
    summary.field("Rollout", &*format!("{} of {}", rollout.id, rollout.source));
    summary.field("Started", &*format!("{} by {}", rollout.started_at, rollout.started_by));
    summary.field("State", &*state(rollout));
    summary.field("Hosts", &*counted.join(", "));
    for id in &rollout.others_open {
        summary.field("Also open", &*format!("rollout {id}; see `belayctl rollout status {id}`"));
    }
    let mut page = Page::default();
    page.block(hosts);
    page.block(summary);
    if counts.contains_key(&HostStage::RebootRequired) && !rollout.reboot {
        page.block(
            "Held changes wait for `belayctl machine reboot` or `belayctl rollout start --reboot`.",
        );
    }
    page.finish()
}

fn state(rollout: &Rollout) -> String {
    match (rollout.state(), &rollout.reason) {
        (RolloutState::Waiting, _) => "waiting: the remaining hosts catch up when they can".into(),
        (RolloutState::Aborted, Some(reason)) => reason.clone(),
        (state, Some(reason)) => format!("{}: {reason}", state.name()),
        (state, None) => state.name(),
    }
}

fn tone(stage: HostStage) -> Tone {
    match stage {
        HostStage::Applied => Tone::Good,
        HostStage::Failed => Tone::Bad,
        HostStage::Offline | HostStage::Overridden | HostStage::RebootRequired => Tone::Warning,
        _ => Tone::Plain,
    }
}
