//! A host's hardware.

use super::{Cell, Page, Table, Tone, size};
use crate::v1::{Disk, Flag, Host, Inventory, Link, Neighbour, Signature};

pub fn inventory(inventory: &Inventory) -> String {
    let mut page = Page::default();
    if let Some(described) = &inventory.host {
        page.section("Host", host(described));
    }
    match inventory.links.as_slice() {
        [] => page.section("NICs", "none"),
        found => page.section("NICs", links(found)),
    }
    match inventory.disks.as_slice() {
        [] => page.section("Disks", "none"),
        found => page.section("Disks", disks(found)),
    }
    page.list("Warnings", Tone::Warning, &inventory.warnings);
    page.finish()
}

fn host(host: &Host) -> Table {
    let model: Vec<&str> = host.vendor.iter().chain(&host.model).map(String::as_str).collect();
    let mut table = Table::default();
    table.field("hostname", &host.hostname);
    table.field("model", Cell::or_dash(Some(model.join(" "))));
    table.field("serial", Cell::or_dash(host.serial.as_ref()));
    table.field("UUID", Cell::or_dash(host.uuid.as_ref()));
    table.field("kernel", &host.kernel);
    note_flags(&mut table, &host.flags);
    table
}

fn links(links: &[Link]) -> Table {
    let mut table =
        Table::new(&["NAME", "PERMANENT MAC", "SPEED", "CARRIER", "MTU", "DRIVER", "ADDRESSES"]);
    for link in links {
        table.row([
            Tone::Strong.cell(&link.name),
            Cell::or_dash(link.permanent_mac.as_ref()),
            Cell::or_dash(link.speed_mbps.map(speed)),
            if link.carrier { Tone::Good.cell("yes") } else { Tone::Faint.cell("no") },
            link.mtu.to_string().into(),
            Cell::or_dash(link.driver.as_ref()),
            Cell::list(&link.addresses),
        ]);
        if !link.mac.is_empty() && link.permanent_mac.as_ref() != Some(&link.mac) {
            table.note(Tone::Faint.cell(format!("current MAC {}", link.mac)));
        }
        if let Some(neighbour) = &link.lldp {
            table.note(switch_port(neighbour));
        }
        note_flags(&mut table, &link.flags);
    }
    table
}

/// Such as `2.5 Gb/s`.
pub fn speed(megabits: u32) -> String {
    if megabits < 1000 {
        format!("{megabits} Mb/s")
    } else {
        format!("{} Gb/s", f64::from(megabits) / 1000.0)
    }
}

fn switch_port(neighbour: &Neighbour) -> String {
    let switch = neighbour.system_name.as_ref().unwrap_or(&neighbour.chassis_id);
    let mut text = format!("cabled to {switch} port {}", neighbour.port_id);
    text.extend(neighbour.port_description.iter().map(|description| format!(" ({description})")));
    text.extend(neighbour.vlan.map(|vlan| format!(", VLAN {vlan}")));
    text
}

fn disks(disks: &[Disk]) -> Table {
    let mut table = Table::new(&["DEVICE", "SIZE", "TRANSPORT", "MODEL", "CONTENTS"]);
    for disk in disks {
        table.row([
            Tone::Strong.cell(&disk.dev_path),
            size(disk.size).into(),
            Cell::or_dash(disk.transport.as_ref()),
            Cell::or_dash(disk.model.as_ref()),
            contents(disk),
        ]);
        // Each is spelt as approval takes it.
        let wwid = disk.wwid.iter().map(|wwid| format!("wwid:{wwid}"));
        let serial = disk.serial.iter().map(|serial| format!("serial:{serial}"));
        let paths = disk.by_id.iter().chain(&disk.bus_path).cloned();
        wwid.chain(serial).chain(paths).for_each(|identifier| table.note(identifier));
        for partition in &disk.partitions {
            let mut parts = vec![size(partition.size)];
            parts.extend(partition.label.clone());
            parts.extend(uses(partition.signature.as_ref(), &partition.holders, &partition.mounts));
            let number = partition.number;
            table.note(Tone::Faint.cell(format!("partition {number}: {}", parts.join(", "))));
        }
        note_flags(&mut table, &disk.flags);
    }
    table
}

fn contents(disk: &Disk) -> Cell {
    let mut parts: Vec<String> = disk.partition_table.iter().cloned().collect();
    parts.extend(uses(disk.signature.as_ref(), &disk.holders, &disk.mounts));
    let marks = [
        (!disk.probed, "not read"),
        (disk.probed && parts.is_empty() && disk.partitions.is_empty(), "blank"),
        (disk.removable, "removable"),
        (disk.read_only, "read-only"),
        (disk.system, "system disk"),
    ];
    parts.extend(marks.iter().filter(|(set, _)| *set).map(|(_, mark)| mark.to_string()));
    Cell::list(&parts)
}

fn uses(signature: Option<&Signature>, holders: &[String], mounts: &[String]) -> Vec<String> {
    let kind = signature.map(|signature| signature.kind.clone());
    let holders = holders.iter().map(|holder| format!("held by {holder}"));
    let mounts = mounts.iter().map(|mount| format!("mounted at {mount}"));
    kind.into_iter().chain(holders).chain(mounts).collect()
}

fn note_flags(table: &mut Table, flags: &[Flag]) {
    if !flags.is_empty() {
        let flags: Vec<String> =
            flags.iter().map(|flag| format!("{} is {}", flag.field, flag.problem)).collect();
        table.note(Tone::Warning.cell(format!("! {}", flags.join(", "))));
    }
}
