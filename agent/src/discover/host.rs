//! The machine itself: its SMBIOS description and its running kernel.

use std::{fs, io, iter};

use belay_protocol::v1;

use super::{identifiers, printable};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string(BOOT_ID)?.trim().to_owned())
}

pub fn hostname() -> String {
    fs::read("/proc/sys/kernel/hostname")
        .ok()
        .and_then(|bytes| printable(&bytes))
        .unwrap_or_default()
}

pub fn describe(warnings: &mut Vec<String>) -> v1::Host {
    let mut flags = Vec::new();
    let mut read = |path: &str, identifier: Option<&str>| {
        let value = match fs::read(path) {
            Ok(bytes) => printable(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            // The value may well be there, so it is not flagged as missing.
            Err(error) => {
                warnings.push(format!("cannot read {path}: {}", explain(&error)));
                return None;
            }
        };
        flags.extend(
            identifier.and_then(|field| identifiers::flag(field, value.as_deref(), iter::empty())),
        );
        value
    };
    v1::Host {
        hostname: hostname(),
        kernel: read("/proc/sys/kernel/osrelease", None).unwrap_or_default(),
        boot_id: read(BOOT_ID, None).unwrap_or_default(),
        uuid: read("/sys/class/dmi/id/product_uuid", Some("uuid")),
        serial: read("/sys/class/dmi/id/product_serial", Some("serial")),
        vendor: read("/sys/class/dmi/id/sys_vendor", None),
        model: read("/sys/class/dmi/id/product_name", None),
        flags,
    }
}

pub(super) fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied if !nix::unistd::geteuid().is_root() => {
            "permission denied; run this as root".into()
        }
        _ => error.to_string(),
    }
}
