//! Machines and their history, as text for people.

use belay_protocol::text::{self, Cell, Page, Table, Tone};
use belay_protocol::v1::{self, HistoryEntry, Machine, MachineState};

const CHANGES_SHOWN: usize = 8;

/// Both parts come from the controller's own checks, never from the host.
pub fn title(machine: &Machine) -> String {
    match &machine.name {
        Some(name) => format!("{name} ({})", machine.id),
        None => format!("Machine {}", machine.id),
    }
}

pub fn machines(machines: &[Machine]) -> String {
    if machines.is_empty() {
        return "No machines yet. A host enrols with a token from `belayctl token create`.".into();
    }
    let mut table = Table::new(&[
        "ID",
        "NAME",
        "STATE",
        "ROLE",
        "ONLINE",
        "CONDITION",
        "HOSTNAME",
        "ADDRESSES",
    ]);
    for machine in machines {
        table.row([
            (&machine.id).into(),
            Cell::or_dash(machine.name.as_ref()),
            state(machine),
            Cell::or_dash(machine.role.as_ref()),
            if machine.online { Tone::Good.cell("yes") } else { Tone::Bad.cell("no") },
            condition(machine),
            Cell::or_dash(Some(&machine.hostname)),
            Cell::list(&machine.addresses),
        ]);
        if !machine.look_alikes.is_empty() {
            let ids: Vec<&str> =
                machine.look_alikes.iter().map(|other| other.id.as_str()).collect();
            table.note(Tone::Warning.cell(format!("! looks like {}", ids.join(", "))));
        }
    }
    table.to_string()
}

fn state(machine: &Machine) -> Cell {
    let tone = match machine.state() {
        MachineState::Pending => Tone::Warning,
        MachineState::Rejected => Tone::Faint,
        MachineState::Approved | MachineState::Unspecified => Tone::Plain,
    };
    tone.cell(machine.state().name())
}

fn condition(machine: &Machine) -> Cell {
    let Some(condition) = machine.condition.as_deref() else { return Cell::or_dash(None::<&str>) };
    let tone = match condition {
        "in-sync" => Tone::Good,
        "fault" | "undo-failed" | "rescue" | "rolled-back" | "refused" => Tone::Bad,
        _ => Tone::Warning,
    };
    match machine.reboot_required && condition != "reboot-required" {
        true => tone.cell(format!("{condition}, reboot-required")),
        false => tone.cell(condition),
    }
}

pub fn machine(machine: &Machine) -> String {
    let look_alikes: Vec<String> = (machine.look_alikes.iter())
        .map(|other| format!("machine {} also has {}", other.id, other.shares.join(", ")))
        .collect();
    let mut page = Page::default();
    page.section("Machine", overview(machine));
    page.list("Look-alikes", Tone::Warning, &look_alikes);
    machine.spec.iter().for_each(|asked| page.section("Spec", spec(asked)));
    machine.status.iter().for_each(|status| {
        // The host's view of its connection is stale whenever it would be news.
        page.block(text::status(&v1::Status { controller: None, ..status.clone() }));
    });
    machine.inventory.iter().for_each(|inventory| page.block(text::inventory(inventory)));
    page.finish()
}

fn overview(machine: &Machine) -> Table {
    let labels: Vec<String> =
        machine.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut table = Table::default();
    table.field("ID", &machine.id);
    table.field("name", Cell::or_dash(machine.name.as_ref()));
    table.field("state", state(machine));
    table.field("role", Cell::or_dash(machine.role.as_ref()));
    table.field("labels", Cell::list(&labels));
    let online = match &machine.last_seen {
        _ if machine.online => Tone::Good.cell("yes"),
        Some(time) => Tone::Bad.cell(format!("no, last seen {time}; what follows is from then")),
        None => Tone::Bad.cell("no"),
    };
    table.field("online", online);
    table.field("condition", condition(machine));
    if let Some(outcome) = &machine.outcome {
        let (generation, verdict) = (machine.generation, outcome.verdict().name());
        table.field("last request", format!("generation {generation}: {verdict}"));
        outcome.reason.lines().for_each(|line| table.note(Tone::Warning.cell(line)));
    }
    table.field("enrolled", &machine.enrolled_at);
    if let (Some(time), Some(operator)) = (&machine.approved_at, &machine.approved_by) {
        table.field("approved", format!("{time} by {operator}"));
    }
    table.field("agent", Cell::or_dash(machine.agent_version.as_ref()));
    table
}

fn spec(spec: &v1::Spec) -> Table {
    let network = spec.network.clone().unwrap_or_default();
    let bond = network.bond.map(|bond| format!("{} over {}", bond.mode, bond.members.join(", ")));
    let joined = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let fields = [
        ("NIC", network.mac.filter(|_| bond.is_none())),
        ("bond", bond),
        ("VLAN", network.vlan_id.map(|id| id.to_string())),
        ("addressing", network.addressing),
        ("addresses", joined(network.addresses)),
        ("gateway", network.gateway),
        ("DNS", joined(network.dns_servers)),
    ];
    let mut table = Table::default();
    for (label, value) in fields {
        value.into_iter().for_each(|value| table.field(label, value));
    }
    for entry in &spec.disks {
        let name = entry.name.iter().map(|name| format!("{name}="));
        let size = entry.max_size.iter().map(|size| format!(",size={size}"));
        let kind = if entry.name.is_some() { "volume" } else { "disk" };
        let value: String = name.chain([entry.disk.clone()]).chain(size).collect();
        table.field(&format!("{} {kind}", entry.role), value);
    }
    table
}

pub fn history(entries: &[HistoryEntry]) -> String {
    if entries.is_empty() {
        return "Nothing has been sent to this machine yet.".into();
    }
    let mut table = Table::new(&["TIME", "GENERATION", "COMMAND", "BY", "OUTCOME"]);
    for entry in entries {
        let tone = match entry.verdict.as_str() {
            "applied" | "unchanged" => Tone::Good,
            "refused" | "rolled-back" | "undo-failed" => Tone::Bad,
            _ => Tone::Warning,
        };
        let when = if entry.at_boot { " at boot" } else { "" };
        let reboot = if entry.reboot_required { ", reboot required" } else { "" };
        table.row([
            (&entry.time).into(),
            match entry.source.as_str() {
                "controller" => entry.generation.to_string().into(),
                source => format!("{source} {}", entry.generation).into(),
            },
            Cell::or_dash(entry.command.as_ref()),
            Cell::or_dash(Some(&entry.requested_by)),
            tone.cell(format!("{}{when}{reboot}", entry.verdict)),
        ]);
        entry.reason.lines().for_each(|line| table.note(line));
        entry
            .changes
            .iter()
            .take(CHANGES_SHOWN)
            .for_each(|change| table.note(text::change(change)));
        if entry.changes.len() > CHANGES_SHOWN {
            table.note(
                Tone::Faint.cell(format!("and {} more", entry.changes.len() - CHANGES_SHOWN)),
            );
        }
    }
    table.to_string()
}
