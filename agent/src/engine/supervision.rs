//! Keeps systemd informed. The engine's own loop calls this, so the watchdog is fed only while that loop turns.

use std::time::{Duration, Instant};

use belay_protocol::v1;
use sd_notify::NotifyState;

use super::attempt::DEFAULT_WINDOW;
use super::proposal::Occasion;
use super::{Activity, Engine};
use crate::transaction::Judge;
use crate::volumes;

impl Engine {
    /// Whether a service that started now would find every link, lease and volume, and keep them.
    pub(super) fn has_started(&self, status: &v1::Status, now: Instant) -> bool {
        let resolved = &self.survey.resolved;
        resolved.waiting.is_empty()
            && resolved.unleased.is_empty()
            && !status.volumes.iter().any(volumes::is_expected)
            && !self.awaits_boot_verdict(now)
    }

    /// Half the window is left to the services, since one of them may be the way to the controller.
    fn awaits_boot_verdict(&self, now: Instant) -> bool {
        let Activity::Trying(attempt) = &self.activity else { return false };
        let window = attempt.proposal.revision.confirm_within.unwrap_or(DEFAULT_WINDOW);
        attempt.proposal.occasion == Occasion::Boot
            && attempt.trial.judge() != Judge::Operator
            && attempt.trial.time_left(now) > window / 2
    }
}

pub struct Supervision {
    /// Until then, readiness waits for [`Engine::has_started`].
    ready_by: Option<Instant>,
    /// The interval, and the next beat.
    heartbeat: Option<(Duration, Instant)>,
    line: String,
}

impl Supervision {
    pub fn new(nic_wait: Duration, now: Instant) -> Self {
        let heartbeat = sd_notify::watchdog_enabled().map(|timeout| (timeout / 4, now));
        Self { ready_by: Some(now + nic_wait), heartbeat, line: String::new() }
    }

    pub fn wakes_at(&self) -> Option<Instant> {
        self.ready_by.into_iter().chain(self.heartbeat.map(|(_, next)| next)).min()
    }

    pub fn update(&mut self, status: &v1::Status, complete: bool, now: Instant) {
        let line = line(status);
        let mut news = Vec::new();
        if self.ready_by.take_if(|by| complete || now >= *by).is_some() {
            news.push(NotifyState::Ready);
        }
        if let Some((interval, next)) = self.heartbeat.as_mut().filter(|(_, next)| now >= *next) {
            *next = now + *interval;
            news.push(NotifyState::Watchdog);
        }
        if line != self.line {
            news.push(NotifyState::Status(&line));
        }
        if !news.is_empty()
            && let Err(error) = sd_notify::notify(&news)
        {
            tracing::warn!(%error, "cannot notify systemd");
        }
        self.line = line;
    }
}

fn line(status: &v1::Status) -> String {
    let running = status
        .running
        .as_ref()
        .map(|it| format!("running {} revision {}", it.source, it.generation));
    let controller = status.controller.as_ref().map(|it| match it.connected {
        true => format!("{} at the controller", it.state.as_deref().unwrap_or("known")),
        false => "controller out of reach".into(),
    });
    let conditions = [
        (status.fault.is_some(), "STATE UNUSABLE"),
        (status.undo_failed.is_some(), "UNDO FAILED"),
        (status.rescue, "RESCUE"),
        (status.trial.is_some(), "a change is on trial"),
        (status.links.iter().any(|link| link.state == "waiting"), "waiting for a link"),
        (!status.drift.is_empty(), "drifted"),
        (status.overridden, "overridden"),
        (status.reboot_required, "reboot required"),
    ];
    let mut parts = vec![running.unwrap_or_else(|| "no configuration".into())];
    parts.extend(
        conditions
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, text)| text.into())
            .chain(controller),
    );
    belay_protocol::text::escape(&parts.join("; "))
}
