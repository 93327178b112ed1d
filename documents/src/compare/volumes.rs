//! Changes to volumes. Fields are held one by one, since some of them never wait.

use std::mem::discriminant;

use super::describe::{Description, list};
use super::hold::Subject;
use super::{Diff, differences, paired};
use crate::volume::{MaxSize, MountOptions, Volume, VolumeKind, format_size};
use crate::{Class, Config};

pub(super) const NO_EFFECT: &str = "accepted, no effect";

const DISK: &str = "provisioning.diskSelector.match";
const MIN_SIZE: &str = "provisioning.minSize";
const MAX_SIZE: &str = "provisioning.maxSize";
const GROW: &str = "provisioning.grow";
const VOLUME: &str = "discovery.volumeSelector.match";
const FILESYSTEM: &str = "filesystem.type";
const QUOTA: &str = "filesystem.projectQuotaSupport";
const MOUNT: &str = "mount";
const ENCRYPTION: &str = "encryption";

pub(super) fn compare(old: &Config, new: &Config, diff: &mut Diff) {
    for (key, before, after) in paired(&old.volumes, &new.volumes) {
        let name = before.or(after).map_or("", |volume| &volume.name);
        let edited = before
            .zip(after)
            .filter(|(old, new)| discriminant(&old.kind) == discriminant(&new.kind));
        for (field, mut change) in differences(name, before.map(describe), after.map(describe)) {
            let Some((before, after)) = edited else {
                diff.changes.push((change, Some(Subject::Item(format!("volume/{key}")))));
                continue;
            };
            if is_lowered(field, before, after)
                || (change.class == Class::InstallTimeOnly && field == DISK)
            {
                (change.class, change.reason) =
                    (Class::InstallTimeOnly, Some(NO_EFFECT.to_owned()));
            }
            let waits = change.class == Class::RebootRequired;
            diff.changes
                .push((change, waits.then(|| Subject::Item(format!("volume/{key}/{field}")))));
        }
    }
}

/// Nothing shrinks.
fn is_lowered(field: &str, before: &Volume, after: &Volume) -> bool {
    use MaxSize::{Bytes, LeaveBytes, LeavePercent, Percent};
    let Some((before, after)) = before.partition().zip(after.partition()) else { return false };
    match (field, before.max_size, after.max_size) {
        (MIN_SIZE, ..) => after.min_size < before.min_size,
        (MAX_SIZE, None, Some(_)) => true,
        (MAX_SIZE, Some(Bytes(old)), Some(Bytes(new))) => new < old,
        (MAX_SIZE, Some(LeaveBytes(old)), Some(LeaveBytes(new))) => new > old,
        (
            MAX_SIZE,
            Some(old @ (Percent(_) | LeavePercent(_))),
            Some(new @ (Percent(_) | LeavePercent(_))),
        ) => new.within(100) < old.within(100),
        _ => false,
    }
}

fn describe(volume: &Volume) -> Description {
    let user = |volume_type| {
        Description::of("UserVolumeConfig").with_default(
            "volumeType",
            volume_type,
            volume_type == "partition",
        )
    };
    let mut description = match &volume.kind {
        VolumeKind::Ephemeral(_) => Description::of("VolumeConfig"),
        VolumeKind::UserPartition(_) => {
            user("partition").with(FILESYSTEM, volume.filesystem.name())
        }
        VolumeKind::UserDisk(disk) => {
            user("disk").with(FILESYSTEM, volume.filesystem.name()).with(DISK, disk)
        }
        VolumeKind::UserDirectory => user("directory"),
        VolumeKind::Raw(_) => Description::of("RawVolumeConfig"),
        VolumeKind::Existing(selector) => {
            Description::of("ExistingVolumeConfig").with(VOLUME, selector)
        }
    };
    if let Some(partition) = volume.partition() {
        description = description
            .with(DISK, &partition.disk)
            .with(MIN_SIZE, format_size(partition.min_size))
            .with_some(MAX_SIZE, partition.max_size)
            .with_flag(GROW, partition.grow);
    }
    let MountOptions { secure, no_access_time, read_only, project_quota, .. } = volume.mount;
    let options =
        [("secure", secure), ("disableAccessTime", no_access_time), ("readOnly", read_only)];
    description
        .with_some(MOUNT, list(options.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name)))
        .with_flag(QUOTA, project_quota)
        .with_flag(ENCRYPTION, volume.encrypted)
}

/// Makes one field of `volume` as it is in `from`.
pub(crate) fn keep_field(volume: &mut Volume, field: &str, from: &Volume) {
    use VolumeKind::{Ephemeral, Raw, UserPartition};
    match (field, &mut volume.kind, from.partition()) {
        (FILESYSTEM, ..) => volume.filesystem = from.filesystem,
        (QUOTA, ..) => volume.mount.project_quota = from.mount.project_quota,
        (MOUNT, ..) => {
            volume.mount = MountOptions { project_quota: volume.mount.project_quota, ..from.mount }
        }
        (ENCRYPTION, ..) => volume.encrypted = from.encrypted,
        (_, Ephemeral(partition) | UserPartition(partition) | Raw(partition), Some(from)) => {
            match field {
                DISK => partition.disk = from.disk.clone(),
                MIN_SIZE => partition.min_size = from.min_size,
                MAX_SIZE => partition.max_size = from.max_size,
                GROW => partition.grow = from.grow,
                _ => {}
            }
        }
        (DISK | VOLUME, kind, _) => *kind = from.kind.clone(),
        _ => {}
    }
}
