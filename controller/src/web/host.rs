//! One host: its network, volumes, held changes, history and hardware.

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::Response;
use belay_protocol::v1::{HistoryEntry, Inventory, Machine, MachineState, Status};

use super::diagram::Diagram;
use super::gate::Viewer;
use super::page::{Fields, render};
use super::{App, hardware, show};
use crate::error::Result;
use crate::render::Contract;

#[derive(Template)]
#[template(path = "host.html")]
struct HostPage {
    viewer: Viewer,
    machine: Machine,
    status: Status,
    inventory: Inventory,
    diagram: Diagram,
    /// Newest first.
    history: Vec<HistoryEntry>,
    /// With secrets masked.
    documents: String,
    rebooting: bool,
}

impl HostPage {
    fn is_approved(&self) -> bool {
        self.machine.state() == MachineState::Approved
    }

    /// What needs the operator's eye, the worst first: a tone, a headline and the reason.
    fn notices(&self) -> Vec<(&'static str, &'static str, String)> {
        let (machine, status) = (&self.machine, &self.status);
        let reason = |condition| {
            let outcome = machine.outcome.as_ref().filter(|_| machine.condition() == condition);
            outcome.map(|outcome| show::sentence(&outcome.reason))
        };
        let when = |holds: bool, text: &str| holds.then(|| text.to_owned());
        let trial = status.trial.as_ref().map(|trial| {
            format!("The host undoes it unless it is confirmed. So far, {}.", trial.waiting_for)
        });
        let queued = match machine.online {
            true => "The host has not answered yet.",
            false => "The host gets it when it connects again.",
        };
        let overridden =
            "A local change is in force. The host is sent nothing until `belay resume`.";
        let rescue = "Its management NIC is gone, so it runs DHCP on others. Pick a new NIC.";
        let drift = status.drift.join("\n");
        let notices = [
            ("bad", "The agent has stopped writing", status.fault.as_ref().map(show::sentence)),
            ("bad", "An undo has not finished", status.undo_failed.as_ref().map(show::sentence)),
            ("bad", "The last change was rolled back", reason("rolled-back")),
            ("bad", "The host refused the last change", reason("refused")),
            ("warn", "The last change could not be verified", reason("unverified")),
            ("bad", "In rescue", when(status.rescue, rescue)),
            ("warn", "Overridden", when(status.overridden, overridden)),
            ("warn", "Fighting", when(status.fighting, "Another program keeps undoing repairs.")),
            ("warn", "Drifted; these steps would repair it", when(!drift.is_empty(), &drift)),
            ("busy", "A change is on trial", trial),
            ("busy", "A change is queued", when(machine.condition() == "queued", queued)),
            ("busy", "Reboot", when(self.rebooting, "The host has agreed to reboot.")),
        ];
        let warnings = status.warnings.iter().chain(&self.inventory.warnings);
        (notices.into_iter().filter_map(|(tone, title, text)| Some((tone, title, text?))))
            .chain(warnings.map(|warning| ("plain", "Warning", show::sentence(warning))))
            .collect()
    }
}

pub async fn show(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Extension(query): Extension<Fields>,
    Path(id): Path<String>,
) -> Result<Response> {
    let page = app.service.run(move |service| {
        let mut machine = service.machine(&id)?;
        let status = machine.status.take().unwrap_or_default();
        let inventory = machine.inventory.take().unwrap_or_default();
        Ok(HostPage {
            viewer,
            diagram: Diagram::new(&status.links, &inventory.links),
            history: service.history(&machine.id)?.entries.into_iter().rev().collect(),
            documents: service.render(&machine.id, Contract::Typed, false)?,
            rebooting: query.one("done") == "reboot",
            machine,
            status,
            inventory,
        })
    });
    render(&page.await?)
}
