//! What this host is made of. Nothing here writes.

pub mod disks;
mod host;
mod identifiers;
pub mod links;

use belay_protocol::v1;

pub use disks::watch as watch_disks;
pub use host::{boot_id, hostname};

/// Never fails: what could not be read is listed in the warnings.
pub fn inventory(links: Vec<v1::Link>) -> v1::Inventory {
    let mut warnings = Vec::new();
    let host = host::describe(&mut warnings);
    let disks = disks::list(&mut warnings)
        .into_iter()
        .filter(|disk| disk.kind != disks::Kind::Mapped)
        .map(v1::Disk::from)
        .collect();
    v1::Inventory { host: Some(host), links, disks, warnings }
}

/// Makes text from firmware or a disk safe to print. `None` if nothing is left.
fn printable(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
