//! Which disk is for what.

use belay_documents::volume::parse_size;
use belay_protocol::v1::{self, Disk, Edit};
use serde::{Deserialize, Serialize};

use super::{Cleared, DiskRef, repeated};
use crate::error::{Error, Result};

const MOST_ENTRIES: usize = 8;
const LONGEST_NAME: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskUse {
    pub role: DiskRole,
    pub disk: DiskRef,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DiskRole {
    Install,
    Ephemeral,
    User(Volume),
    Storage(Volume),
    Unused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub max_size: Option<String>,
}

impl DiskRole {
    fn field(&self) -> &'static str {
        match self {
            Self::Install => "install-disk",
            Self::Ephemeral => "ephemeral-disk",
            Self::User(_) => "user-volume",
            Self::Storage(_) => "storage-volume",
            Self::Unused => "unused-disk",
        }
    }

    fn volume(&self) -> Option<&Volume> {
        match self {
            Self::User(volume) | Self::Storage(volume) => Some(volume),
            _ => None,
        }
    }

    /// The volume's name, if it grows until its disk is full.
    fn unbounded(&self) -> Option<&str> {
        match self.volume() {
            Some(volume) => volume.max_size.is_none().then_some(&volume.name),
            None => (*self == Self::Ephemeral).then_some("EPHEMERAL"),
        }
    }
}

impl From<&DiskUse> for v1::DiskSpec {
    fn from(DiskUse { role, disk }: &DiskUse) -> Self {
        Self {
            role: role.field().split('-').take(1).collect(),
            disk: disk.to_string(),
            name: role.volume().map(|volume| volume.name.clone()),
            max_size: role.volume().and_then(|volume| volume.max_size.clone()),
        }
    }
}

pub(super) fn edited(
    old: &[DiskUse],
    edit: &Edit,
    cleared: &Cleared,
    disks: &[Disk],
) -> Result<Vec<DiskUse>> {
    let old_ones = |field| old.iter().filter(move |entry| entry.role.field() == field);
    let whole = |role: DiskRole, given| {
        let parse =
            |text: &str| Ok(DiskUse { role: role.clone(), disk: DiskRef::parse(text, disks)? });
        cleared.list(role.field(), old_ones(role.field()), given, parse)
    };
    let volumes = |field, role: fn(Volume) -> DiskRole, given| {
        cleared.list(field, old_ones(field), given, |text| {
            let (volume, disk) = parse_volume(text)?;
            Ok(DiskUse { role: role(volume), disk: DiskRef::parse(disk, disks)? })
        })
    };
    let lists = [
        whole(DiskRole::Install, edit.install_disk.as_slice()),
        whole(DiskRole::Ephemeral, edit.ephemeral_disk.as_slice()),
        volumes("user-volume", DiskRole::User, &edit.user_volumes),
        volumes("storage-volume", DiskRole::Storage, &edit.storage_volumes),
        whole(DiskRole::Unused, &edit.unused_disks),
    ];
    Error::gather(lists.iter().map(|list| list.as_ref().err()))?;
    let entries: Vec<_> = lists.into_iter().flatten().flatten().collect();
    if entries != old {
        check_list(&entries)?;
        entries.iter().try_for_each(|entry| check_placement(entry, &entries, disks))?;
    }
    Ok(entries)
}

fn check_list(entries: &[DiskUse]) -> Result<()> {
    if let Some(extra) = entries.get(MOST_ENTRIES) {
        let count = entries.len();
        let message = format!("that makes {count} disk entries, and the limit is {MOST_ENTRIES}");
        return Err(Error::invalid(extra.role.field(), message));
    }
    let names: Vec<(&str, &'static str)> = entries
        .iter()
        .filter_map(|entry| Some((entry.role.volume()?.name.as_str(), entry.role.field())))
        .collect();
    match repeated(&names, |(name, _)| *name) {
        Some((name, field)) => Err(Error::invalid(field, format!("two volumes are named {name}"))),
        None => Ok(()),
    }
}

/// Compares disks, not names: one disk has several.
fn check_placement(entry: &DiskUse, entries: &[DiskUse], disks: &[Disk]) -> Result<()> {
    let found = entry.disk.find(disks).ok();
    let same_disk = |other: &DiskRef| {
        *other == entry.disk || (found.is_some() && other.find(disks).ok() == found)
    };
    let also = |role| entries.iter().find(|other| other.role == role && same_disk(&other.disk));
    let earlier = entries.iter().take_while(|other| *other != entry);
    let rival = earlier.filter(|other| same_disk(&other.disk)).find_map(|it| it.role.unbounded());
    let disk = &entry.disk;
    let problem = match (&entry.role, also(DiskRole::Unused), also(DiskRole::Install)) {
        (DiskRole::Unused, ..) => return Ok(()),
        (_, Some(unused), _) => {
            format!("{disk} is the disk that is marked unused ({})", unused.disk)
        }
        (DiskRole::Ephemeral | DiskRole::User(_) | DiskRole::Storage(_), _, Some(system)) => {
            format!(
                "{disk} is the system disk ({}), which is never written to; choose another",
                system.disk
            )
        }
        (DiskRole::Ephemeral, ..) if found.is_some_and(|disk| disk.system) => {
            format!("{disk} is the system disk, which the host runs from; choose another")
        }
        _ => match rival.zip(entry.role.unbounded()) {
            Some((first, second)) => format!(
                "{disk} would be filled by {first}, leaving no room for {second}; give {second} a size"
            ),
            None => return Ok(()),
        },
    };
    Err(Error::invalid(entry.role.field(), problem))
}

/// `NAME=DISK[,size=SIZE]`. A disk's name may hold commas too.
fn parse_volume(text: &str) -> Result<(Volume, &str), String> {
    let (name, rest) =
        text.split_once('=').ok_or_else(|| format!("{text:?} is not NAME=DISK[,size=200GiB]"))?;
    let plain = name.chars().all(|next| next.is_ascii_alphanumeric() || next == '-');
    if !plain || !(1..=LONGEST_NAME).contains(&name.len()) {
        return Err(format!(
            "{name:?} is not a volume name; use 1 to {LONGEST_NAME} letters, digits and hyphens"
        ));
    }
    if name == "EPHEMERAL" {
        return Err("the name EPHEMERAL belongs to the ephemeral disk".into());
    }
    let (disk, max_size) = match rest.rsplit_once(",size=") {
        Some((disk, size)) => (disk, Some(parse_max_size(size)?)),
        None => (rest, None),
    };
    Ok((Volume { name: name.into(), max_size }, disk))
}

fn parse_max_size(text: &str) -> Result<String, String> {
    let binary = ["MiB", "GiB", "TiB"].iter().any(|unit| text.ends_with(unit));
    match parse_size(text) {
        Ok(bytes) if binary && bytes >= 1 << 20 => Ok(text.replace(' ', "")),
        _ => Err(format!("{text:?} is not a size in MiB, GiB or TiB, like 200GiB")),
    }
}
