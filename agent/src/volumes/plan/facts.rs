//! Disks as selectors see them.

use belay_documents::volume::{DiskFacts, DiskSelector, VolumeFacts};
use belay_protocol::text::size;

use crate::discover::disks::{Disk, Partition};

pub fn of_disk(disk: &Disk) -> DiskFacts {
    let identity = disk.identity.clone();
    DiskFacts {
        system_disk: disk.system,
        size: disk.size,
        io_size: disk.io_size,
        sector_size: disk.sector_size,
        readonly: disk.read_only,
        rotational: disk.rotational,
        cdrom: disk.cdrom,
        dev_path: disk.dev_path.display().to_string(),
        pretty_size: size(disk.size),
        model: identity.model.unwrap_or_default(),
        serial: identity.serial.unwrap_or_default(),
        modalias: identity.modalias.unwrap_or_default(),
        wwid: identity.wwid.unwrap_or_default(),
        uuid: identity.uuid.unwrap_or_default(),
        bus_path: identity.bus_path.unwrap_or_default(),
        sub_system: identity.sub_system.unwrap_or_default(),
        transport: identity.transport.unwrap_or_default(),
        firmware_version: identity.firmware_version.unwrap_or_default(),
        symlinks: disk.symlinks.clone(),
        secondary_disks: disk.members.clone(),
    }
}

/// A partition, or with `None` the whole disk.
pub fn of_volume(disk: &Disk, partition: Option<&Partition>) -> VolumeFacts {
    let signature = partition.map_or(&disk.signature, |it| &it.signature).clone();
    let signature = signature.unwrap_or_default();
    let bytes = partition.map_or(disk.size, |it| it.size);
    let dev_path = partition.map_or(&disk.dev_path, |it| &it.dev_path).display().to_string();
    let whole = VolumeFacts {
        size: bytes,
        sector_size: disk.sector_size,
        io_size: disk.io_size,
        block_size: signature.block_size,
        filesystem_block_size: signature.block_size,
        probed_size: signature.size,
        name: signature.kind,
        uuid: signature.uuid.unwrap_or_default(),
        label: signature.label.unwrap_or_default(),
        device_type: "disk".into(),
        device_path: dev_path.clone(),
        dev_path,
        pretty_size: size(bytes),
        ..VolumeFacts::default()
    };
    let Some(partition) = partition else { return whole };
    VolumeFacts {
        partition_index: partition.number.into(),
        offset: partition.start,
        partition_uuid: partition.uuid.clone().unwrap_or_default(),
        partition_type: partition.type_id.clone().unwrap_or_default(),
        partition_label: partition.label.clone().unwrap_or_default(),
        device_type: "partition".into(),
        parent: disk.name.clone(),
        parent_dev_path: disk.dev_path.display().to_string(),
        ..whole
    }
}

/// Why a disk that `matches` is not picked: that rests on an identifier that cannot be trusted.
pub fn weak_match(disk: &Disk, matches: impl Fn(&DiskFacts) -> bool) -> Option<String> {
    if disk.flags.is_empty() || matches(&of_disk(&disk.without_flagged_identifiers())) {
        return None;
    }
    let flaws = disk.flags.iter().map(|flag| format!("its {} is {}", flag.field, flag.problem));
    Some(format!("{}; select it by another identifier", flaws.collect::<Vec<_>>().join(" and ")))
}

/// Whether a selector asks for this very disk, rather than for any disk like it. A name such as
/// `/dev/sda` does not: after a reboot it may be another disk's.
pub fn singles_out(selector: &DiskSelector, disk: &Disk) -> bool {
    let anonymous = DiskFacts {
        system_disk: false,
        serial: String::new(),
        wwid: String::new(),
        uuid: String::new(),
        bus_path: String::new(),
        symlinks: Vec::new(),
        ..of_disk(disk)
    };
    selector.matches(&anonymous) == Ok(false)
}
