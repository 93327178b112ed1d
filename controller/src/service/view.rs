//! A machine as operators see it.

use std::collections::BTreeMap;

use belay_protocol::v1::{self, Flag, MachineState, Verdict};

use super::{State, rfc3339};
use crate::error::Result;
use crate::store::{Description, Machine};

/// Of a host's addresses and identifiers, which every list carries and the fleet page keeps in memory.
const MOST_LISTED: usize = 64;
const LONGEST_LISTED: usize = 253;

impl State {
    /// Without its inventory.
    pub(super) fn view(&self, machine: Machine) -> Result<v1::Machine> {
        let approved = machine.state == MachineState::Approved;
        let status = machine.status.as_ref();
        Ok(v1::Machine {
            state: machine.state.into(),
            role: machine.approval.is_some().then(|| machine.labels.role.as_str().into()),
            online: self.sessions.contains_key(&machine.id),
            reboot_required: status.is_some_and(|status| status.reboot_required),
            overridden: status.is_some_and(|status| status.overridden),
            condition: approved.then(|| condition(&machine).into()),
            addresses: addresses(&machine),
            look_alikes: self.look_alikes(&machine)?,
            spec: Some((&machine.spec).into()),
            generation: machine.latest.unwrap_or(0),
            inventory: None,
            enrolled_at: rfc3339(machine.enrolled_at),
            last_seen: machine.last_seen.map(rfc3339),
            approved_at: machine.approval.as_ref().map(|approval| rfc3339(approval.time)),
            approved_by: machine.approval.map(|approval| approval.by),
            id: machine.id,
            name: machine.labels.name,
            labels: machine.labels.pairs,
            hostname: machine.description.hostname,
            outcome: machine.outcome,
            status: machine.status,
            agent_version: machine.agent_version,
        })
    }

    fn look_alikes(&self, machine: &Machine) -> Result<Vec<v1::LookAlike>> {
        let mut shared = BTreeMap::<String, Vec<String>>::new();
        for identifier in &machine.description.identifiers {
            for other in self.store.read().others_with_identifier(identifier, &machine.id)? {
                shared.entry(other).or_default().push(identifier.clone());
            }
        }
        Ok(shared.into_iter().map(|(id, shares)| v1::LookAlike { id, shares }).collect())
    }
}

/// What most needs an operator's eye.
fn condition(machine: &Machine) -> &'static str {
    let unreported = v1::Status::default();
    let status = machine.status.as_ref().unwrap_or(&unreported);
    let verdict = machine.outcome.as_ref().map(v1::Outcome::verdict);
    let conditions = [
        (status.fault.is_some(), "fault"),
        (status.undo_failed.is_some(), "undo-failed"),
        (status.rescue, "rescue"),
        (status.overridden, "overridden"),
        (status.trial.is_some(), "in-trial"),
        (machine.latest.is_some() && verdict.is_none(), "queued"),
        (verdict == Some(Verdict::Unverified), "unverified"),
        (matches!(verdict, Some(Verdict::RolledBack | Verdict::UndoFailed)), "rolled-back"),
        (verdict == Some(Verdict::Refused), "refused"),
        (!status.drift.is_empty(), "drifted"),
        (status.reboot_required, "reboot-required"),
        (status.links.iter().any(|link| link.state == "waiting"), "waiting"),
    ];
    conditions.into_iter().find(|(holds, _)| *holds).map_or("in-sync", |(_, name)| name)
}

/// Those of the configured links, VLANs and bonds included; failing that, those of the NICs.
fn addresses(machine: &Machine) -> Vec<String> {
    let links = machine.status.iter().flat_map(|status| &status.links);
    let configured = listed(links.flat_map(|link| &link.addresses).filter(worth_showing));
    if !configured.is_empty() {
        return configured;
    }
    listed(machine.description.addresses.iter().filter(worth_showing))
}

fn worth_showing(address: &&String) -> bool {
    !address.starts_with("fe80:")
}

fn listed<'a>(texts: impl Iterator<Item = &'a String>) -> Vec<String> {
    texts.take(MOST_LISTED).map(|text| shortened(text)).collect()
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_LISTED)].into()
}

pub(super) fn describe(inventory: &v1::Inventory) -> Description {
    // A placeholder such as all zeros would make look-alikes of every machine from one vendor.
    let identifier = |label: &str, field: &str, value: &Option<String>, flags: &[Flag]| {
        let placeholder =
            flags.iter().any(|flag| flag.field == field && flag.problem != "repeated");
        let value = value.as_ref().filter(|value| !value.is_empty() && !placeholder)?;
        Some(format!("{label} {value}"))
    };
    let host = inventory.host.clone().unwrap_or_default();
    let mut identifiers = Vec::new();
    identifiers.extend(identifier("UUID", "uuid", &host.uuid, &host.flags));
    identifiers.extend(identifier("serial", "serial", &host.serial, &host.flags));
    for link in &inventory.links {
        identifiers.extend(identifier("MAC", "permanentMac", &link.permanent_mac, &link.flags));
    }
    let mut identifiers = listed(identifiers.iter());
    identifiers.sort();
    identifiers.dedup();
    let addresses =
        listed(inventory.links.iter().flat_map(|link| &link.addresses).filter(worth_showing));
    Description { hostname: shortened(&host.hostname), addresses, identifiers }
}
