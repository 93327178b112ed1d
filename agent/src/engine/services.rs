//! The threads that only the daemon runs, and what the engine tells them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use belay_protocol::v1;

use super::hardware::Hardware;
use super::supervision::Supervision;
use super::{Engine, Event};
use crate::control::Failure;
use crate::dhcp::Dhcp;
use crate::lldp::Lldp;
use crate::metrics::Metrics;
use crate::plan::Snapshot;
use crate::uplink::{self, Uplink, UplinkError};
use crate::{discover, kernel, volumes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DriftPolicy {
    /// Put back what another program changes
    #[default]
    Repair,
    /// Only show it in the status
    Report,
}

#[derive(Clone)]
pub struct DaemonSettings {
    pub controllers: Vec<String>,
    pub token: Option<String>,
    pub drift: DriftPolicy,
    pub reboot_command: Option<String>,
    pub bootstrap_dhcp: bool,
    /// `None` turns rescue off.
    pub rescue_after: Option<Duration>,
    pub nic_wait: Duration,
    pub metrics: Option<SocketAddr>,
}

pub struct Services {
    pub settings: DaemonSettings,
    pub dhcp: Option<Dhcp>,
    lldp: Option<Lldp>,
    metrics: Option<Metrics>,
    pub volumes: Option<volumes::Worker>,
    uplink: Option<Uplink>,
    hardware: Option<Hardware>,
    inventory: Option<v1::Inventory>,
    pub supervision: Supervision,
    /// Set while a wake-up is on its way, so that a storm of events queues only one.
    woken: Arc<AtomicBool>,
    pub controller: Option<v1::ControllerStatus>,
    pub unreachable_since: Option<Instant>,
    /// The controller's latest revision, until the engine is free for it.
    pub queued: Option<v1::Revision>,
    /// Settings that are left out, and services that could not start.
    pub warnings: Vec<String>,
}

impl Engine {
    pub(super) fn start_services(
        &mut self,
        settings: DaemonSettings,
        mut problems: Vec<String>,
    ) -> Result<(), Failure> {
        let mut warnings = Vec::new();
        let started = self.start_configured_uplink(&settings, &mut problems);
        let uplink = optional(started, "the controller is not contacted", &mut warnings).flatten();
        let metrics = settings.metrics.and_then(|address| {
            Metrics::start(&self.paths, address, &self.store.history)
                .map_err(|why| problems.push(format!("cannot serve metrics on {address}: {why}")))
                .ok()
        });
        // A typo must not keep a configured host off the network.
        let blank = self.running.manages_nothing()
            && self.store.staged.is_none()
            && !self.store.fallback.bootstrap;
        let bootstrap =
            settings.bootstrap_dhcp || self.store.fallback.bootstrap && !problems.is_empty();
        if !problems.is_empty() && blank && !uplink::is_enrolled(&self.paths) {
            return Err(Failure::Input(problems.join("\n")));
        }
        problems.iter().for_each(|problem| tracing::error!("a setting is left out: {problem}"));
        warnings.extend(problems);

        let (woken, events) = (Arc::new(AtomicBool::new(false)), self.events());
        let wake = {
            let woken = woken.clone();
            move || {
                if !woken.swap(true, Ordering::SeqCst) {
                    let _ = events.send(Event::Wake);
                }
            }
        };
        kernel::watch(wake.clone()).map_err(Failure::of)?;
        let dhcp = Dhcp::start(&self.paths, wake.clone());
        if let Err(error) = &dhcp {
            // Without its leases, a repair would withdraw the leased addresses.
            self.fault.get_or_insert(error.to_string());
        }
        match &self.fault {
            Some(fault) => tracing::error!("the network is left as it is: {fault}"),
            None if self.store.fallback.bootstrap == bootstrap => {}
            None => self.store.note(|state| state.fallback.bootstrap = bootstrap),
        }
        let volumes = volumes::Worker::start(&self.paths, wake.clone());
        self.services = Some(Services {
            supervision: Supervision::new(settings.nic_wait, Instant::now()),
            settings,
            dhcp: dhcp.ok(),
            volumes: optional(volumes, "volumes are not set up at start", &mut warnings),
            lldp: optional(Lldp::start(wake), "LLDP is not received", &mut warnings),
            metrics,
            uplink: None,
            hardware: None,
            inventory: None,
            woken,
            controller: None,
            unreachable_since: None,
            queued: None,
            warnings,
        });
        self.use_uplink(uplink);
        self.refresh_leases();
        Ok(())
    }

    /// Leaves out a bad token or URL: an enrolled host needs no token, and knows where its controller was.
    fn start_configured_uplink(
        &self,
        settings: &DaemonSettings,
        problems: &mut Vec<String>,
    ) -> Result<Option<Uplink>, Failure> {
        match self.start_uplink(settings.controllers.clone(), settings.token.clone()) {
            Err(Failure::Input(problem)) => {
                problems.push(problem);
                let without_token = self.start_uplink(settings.controllers.clone(), None);
                Ok(without_token.or_else(|_| self.start_uplink(Vec::new(), None)).ok().flatten())
            }
            started => started,
        }
    }

    fn start_uplink(
        &self,
        urls: Vec<String>,
        token: Option<String>,
    ) -> Result<Option<Uplink>, Failure> {
        let events = self.events();
        Ok(Uplink::start(&self.paths, uplink::Settings { urls, token }, move |event| {
            drop(events.send(Event::Uplink(event)))
        })?)
    }

    fn use_uplink(&mut self, uplink: Option<Uplink>) {
        let events = self.events();
        let (Some(services), Some(uplink)) = (&mut self.services, uplink) else { return };
        services.inventory.iter().for_each(|inventory| uplink.set_inventory(inventory.clone()));
        services.hardware.get_or_insert_with(|| {
            Hardware::watch(move |it| drop(events.send(Event::Inventory(Box::new(it)))))
        });
        (services.uplink, services.controller, services.unreachable_since) =
            (Some(uplink), None, Some(Instant::now()));
    }

    pub(super) fn join(&mut self, url: String, token: String) -> Result<(), Failure> {
        self.ready_for_a_change()?;
        let services = self
            .services
            .as_ref()
            .ok_or_else(|| Failure::of("only the daemon can take this request"))?;
        if let Some(controller) =
            services.controller.as_ref().filter(|controller| controller.connected)
        {
            let id = controller.machine_id.as_deref().unwrap_or_default();
            return Err(Failure::of(format!(
                "this host is connected as {id} already; run `belayctl machine remove {id}` first"
            )));
        }
        let uplink = self.start_uplink(vec![url], Some(token))?;
        self.use_uplink(uplink);
        self.repairs.request(Instant::now());
        Ok(())
    }

    /// Goes back to the controller that the daemon was started with, if any.
    pub(super) fn abandon_join(&mut self) {
        let Some(services) = &mut self.services else { return };
        (services.uplink, services.controller, services.unreachable_since) = (None, None, None);
        let settings = services.settings.clone();
        self.use_uplink(self.start_configured_uplink(&settings, &mut Vec::new()).ok().flatten());
    }

    pub(super) fn set_inventory(&mut self, inventory: v1::Inventory) {
        self.uplink().inspect(|uplink| uplink.set_inventory(inventory.clone()));
        self.services.iter_mut().for_each(|services| services.inventory = Some(inventory.clone()));
    }

    pub(super) fn metrics(&self) -> Option<&Metrics> {
        self.services.as_ref()?.metrics.as_ref()
    }

    pub(super) fn uplink(&self) -> Option<&Uplink> {
        self.services.as_ref()?.uplink.as_ref()
    }

    /// Dials afresh if the stream may be dead, or there is none and the network has just changed.
    pub(super) fn reconnect(&self, even_if_connected: bool) {
        let connected = self
            .services
            .as_ref()
            .and_then(|it| it.controller.as_ref())
            .is_some_and(|it| it.connected);
        if let Some(uplink) = self.uplink().filter(|_| even_if_connected || !connected) {
            uplink.reconnect();
        }
    }

    /// Call before reading: an event from now on wakes the engine again.
    pub(super) fn rearm(&self) {
        self.services.iter().for_each(|services| services.woken.store(false, Ordering::SeqCst));
    }

    pub(super) fn refresh_leases(&mut self) {
        if let Some(dhcp) = self.services.as_ref().and_then(|services| services.dhcp.as_ref()) {
            self.leases = dhcp.leases();
        }
    }

    pub(super) fn follow_survey(&self) {
        let Some(services) = &self.services else { return };
        let host = &self.survey.snapshot;
        if let Some(dhcp) = &services.dhcp {
            dhcp.set_clients(self.survey.resolved.clients.clone());
        }
        if let Some(lldp) = &services.lldp {
            lldp.set_links(
                &host
                    .links
                    .iter()
                    .filter(|it| it.facts.physical)
                    .map(|it| it.facts.index)
                    .collect::<Vec<_>>(),
            );
        }
        if let Some(hardware) = &services.hardware {
            hardware.set_links(self.describe_links(host));
        }
    }

    pub(super) fn describe_links(&self, host: &Snapshot) -> Vec<v1::Link> {
        let mut links = discover::links::describe(&host.links, &host.addresses);
        let lldp = self.services.as_ref().and_then(|services| services.lldp.as_ref());
        for link in &mut links {
            link.lldp = lldp
                .zip(host.link_named(&link.name))
                .and_then(|(lldp, it)| lldp.neighbour(it.facts.index));
            link.addresses.iter_mut().for_each(|address| *address = self.secrets.mask(address));
        }
        links
    }

    pub(super) fn publish(&mut self) {
        if self.services.is_none() {
            return;
        }
        let (status, now) = (self.status(&self.survey), Instant::now());
        let complete = self.has_started(&status, now);
        let Some(services) = &mut self.services else { return };
        services.supervision.update(&status, complete, now);
        services.metrics.iter().for_each(|metrics| metrics.update(&status, &self.store.history));
        if let Some(uplink) = &services.uplink {
            uplink.set_status(status);
            uplink.set_outcomes(self.store.unacknowledged());
        }
    }
}

impl From<UplinkError> for Failure {
    fn from(error: UplinkError) -> Self {
        if error.is_bad_input() { Self::Input(error.to_string()) } else { Self::of(error) }
    }
}

fn optional<T>(
    started: Result<T, impl std::fmt::Display>,
    consequence: &str,
    warnings: &mut Vec<String>,
) -> Option<T> {
    let warn = |error: &_| {
        tracing::error!("{consequence}: {error}");
        warnings.push(format!("{consequence}: {error}"));
    };
    started.inspect_err(warn).ok()
}
