//! The threads that only the daemon runs, and what the engine tells them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};

use belay_protocol::v1;

use super::{Engine, Event};
use crate::control::Failure;
use crate::dhcp::Dhcp;
use crate::lldp::Lldp;
use crate::plan::Snapshot;
use crate::uplink::{self, Uplink};
use crate::{discover, kernel, volumes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DriftPolicy {
    /// Put back what another program changes
    #[default]
    Repair,
    /// Only show it in the status
    Report,
}

pub struct DaemonSettings {
    pub controllers: Vec<String>,
    pub token: Option<String>,
    pub drift: DriftPolicy,
    pub reboot_command: Option<String>,
}

pub struct Services {
    pub settings: DaemonSettings,
    pub dhcp: Option<Dhcp>,
    lldp: Option<Lldp>,
    pub volumes: Option<volumes::Worker>,
    uplink: Option<Arc<Uplink>>,
    inventory: Option<Sender<Hardware>>,
    /// Set while a wake-up is on its way, so that a storm of events queues only one.
    woken: Arc<AtomicBool>,
    pub controller: Option<v1::ControllerStatus>,
    /// The controller's latest revision, until the engine is free for it.
    pub queued: Option<v1::Revision>,
    /// Services that could not start.
    pub warnings: Vec<String>,
}

enum Hardware {
    Links(Vec<v1::Link>),
    Disks,
}

impl Engine {
    pub(super) fn start_services(&mut self, settings: DaemonSettings) -> Result<(), Failure> {
        let (woken, events) = (Arc::new(AtomicBool::new(false)), self.events());
        let wake = {
            let (woken, events) = (woken.clone(), events.clone());
            move || {
                if !woken.swap(true, Ordering::SeqCst) {
                    let _ = events.send(Event::Wake);
                }
            }
        };
        let on_kernel_event = wake.clone();
        kernel::watch(move |_| on_kernel_event()).map_err(Failure::of)?;

        let mut warnings = Vec::new();
        let dial =
            uplink::Settings { urls: settings.controllers.clone(), token: settings.token.clone() };
        let uplink = match Uplink::start(&self.paths, dial, move |event| {
            drop(events.send(Event::Uplink(event)))
        }) {
            Err(error) if error.is_bad_input() => return Err(Failure::Input(error.to_string())),
            // The network has to come up all the same.
            started => optional(started, "the controller is not contacted", &mut warnings)
                .flatten()
                .map(Arc::new),
        };
        let dhcp = Dhcp::start(&self.paths, wake.clone());
        if let Err(error) = &dhcp {
            // Without its leases, a repair would withdraw the leased addresses.
            self.fault.get_or_insert(error.to_string());
        }
        if let Some(fault) = &self.fault {
            tracing::error!("the network is left as it is: {fault}");
        }
        let volumes = volumes::Worker::start(&self.paths, wake.clone());
        let volumes = optional(volumes, "volumes are not set up at start", &mut warnings);
        let lldp = optional(Lldp::start(wake), "LLDP is not received", &mut warnings);
        let inventory = uplink.clone().map(report_hardware);
        self.services = Some(Services {
            settings,
            dhcp: dhcp.ok(),
            lldp,
            volumes,
            uplink,
            inventory,
            woken,
            controller: None,
            queued: None,
            warnings,
        });
        self.refresh_leases();
        Ok(())
    }

    pub(super) fn uplink(&self) -> Option<&Uplink> {
        self.services.as_ref()?.uplink.as_deref()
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
        if let Some(inventory) = &services.inventory {
            let _ = inventory.send(Hardware::Links(self.describe_links(host)));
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

    pub(super) fn publish(&self) {
        if let Some(uplink) = self.uplink() {
            uplink.set_status(self.status(&self.survey));
            uplink.set_outcomes(self.store.unacknowledged());
        }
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

/// Probing disks can be slow, so the inventory has a thread of its own.
fn report_hardware(uplink: Arc<Uplink>) -> Sender<Hardware> {
    let (sender, changes) = mpsc::channel();
    let on_hotplug = sender.clone();
    if let Err(error) = discover::watch_disks(move || drop(on_hotplug.send(Hardware::Disks))) {
        tracing::warn!(%error, "hot-plugged disks will not be noticed");
    }
    std::thread::spawn(move || {
        let (mut inventory, mut links) = (None, None);
        while let Ok(first) = changes.recv() {
            for change in std::iter::once(first).chain(changes.try_iter()) {
                match change {
                    Hardware::Links(now) => links = Some(now),
                    Hardware::Disks => inventory = None,
                }
            }
            if let Some(links) = &links {
                let inventory: &mut v1::Inventory =
                    inventory.get_or_insert_with(|| discover::inventory(links.clone()));
                inventory.links.clone_from(links);
                uplink.set_inventory(inventory.clone());
            }
        }
    });
    sender
}
