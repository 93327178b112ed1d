//! Jobs as plans and the status show them.

use std::path::Path;

use belay_documents::volume::{Volume, VolumeKind};
use belay_protocol::text::size;
use belay_protocol::v1;

use super::plan::{Job, Obstacle, Placement, Step};
use crate::discover::disks;

pub const READY: &str = "ready";
pub const PENDING: &str = "pending";
const WAITING: &str = "waiting";
pub const FAILED: &str = "failed";

/// Not ready, but it may be soon without anyone's help.
pub fn is_expected(volume: &v1::VolumeStatus) -> bool {
    [PENDING, WAITING].contains(&volume.state.as_str())
}

pub fn describe(volume: &Volume, job: &Job, step: Step) -> String {
    let point = job.mount_point.as_deref().unwrap_or(Path::new("")).display();
    let Some(target) = &job.target else { return format!("make the folder {point}") };
    let (device, disk, bytes) = (target.device.display(), &target.disk_title, size(target.size()));
    let label = volume.partition_label().unwrap_or_default();
    match step {
        Step::AddPartition { new_table: true } => {
            format!("create a GPT with partition {label} of {bytes} on blank disk {disk}")
        }
        Step::AddPartition { new_table: false } => {
            format!("create partition {label} of {bytes} in free space on {disk}")
        }
        Step::GrowPartition { from } => {
            format!("grow partition {label} on {disk} from {} to {bytes}", size(from))
        }
        Step::Attach => format!("tell the kernel about partition {device}"),
        Step::Format if target.partition.is_none() => {
            format!("format blank disk {disk} as {}", volume.filesystem.name())
        }
        Step::Format => format!("format {device} as {}", volume.filesystem.name()),
        Step::Mount => format!("mount {device} at {point}"),
        Step::Remount => format!("change the mount options of {point}"),
        Step::GrowFilesystem => format!("grow the filesystem at {point} to {bytes}"),
        Step::MakeFolder => format!("make the folder {point}"),
    }
}

/// Adds a volume's steps, and what there is to say about it, to a plan.
pub fn add_to_plan(plan: &mut v1::Plan, volume: &Volume, placement: &Placement) {
    let remark = |text: &String| format!("volume {}: {text}", volume.name);
    let job = match placement {
        Ok(job) => job,
        Err(Obstacle::Waiting(why) | Obstacle::Refused(why)) => {
            return plan.warnings.extend(why.lines().map(|line| remark(&line.into())));
        }
    };
    plan.warnings.extend(job.notes.iter().map(remark));
    plan.steps.extend(job.steps.iter().map(|&step| {
        use Step::{AddPartition, Format, GrowFilesystem, GrowPartition, Remount};
        let changes = matches!(step, GrowPartition { .. } | GrowFilesystem | Remount);
        v1::Step {
            action: if changes { v1::Action::Change } else { v1::Action::Add }.into(),
            description: describe(volume, job, step),
            class: v1::Class::RebootRequired.into(),
            irreversible: matches!(
                step,
                AddPartition { .. } | GrowPartition { .. } | Format | GrowFilesystem
            ),
            ..v1::Step::default()
        }
    }));
}

/// A volume of which nothing is known but its `state`.
pub fn bare_status(volume: &Volume, state: &str, reason: Option<String>) -> v1::VolumeStatus {
    let kind = match volume.kind {
        VolumeKind::Ephemeral(_) => "ephemeral",
        VolumeKind::UserPartition(_) => "partition",
        VolumeKind::UserDisk(_) => "disk",
        VolumeKind::UserDirectory => "directory",
        VolumeKind::Raw(_) => "raw",
        VolumeKind::Existing(_) => "existing",
    };
    let (name, kind, state) = (volume.name.clone(), kind.into(), state.into());
    v1::VolumeStatus { name, kind, state, reason, ..v1::VolumeStatus::default() }
}

pub fn status(volume: &Volume, placement: &Placement) -> v1::VolumeStatus {
    let job = match placement {
        Ok(job) => job,
        Err(Obstacle::Waiting(why)) => return bare_status(volume, WAITING, Some(why.clone())),
        Err(Obstacle::Refused(why)) => return bare_status(volume, "refused", Some(why.clone())),
    };
    let (state, reason) = match job.steps.first() {
        None => (READY, Some(job.notes.join("\n")).filter(|notes| !notes.is_empty())),
        Some(&next) => (PENDING, Some(format!("yet to {}", describe(volume, job, next)))),
    };
    let has_step = |wanted: &[Step]| job.steps.iter().any(|step| wanted.contains(step));
    let made =
        job.target.as_ref().filter(|target| target.uuid.is_some() || !has_step(&[Step::Format]));
    let made = made.filter(|_| !matches!(job.steps.first(), Some(Step::AddPartition { .. })));
    let mount_point =
        job.mount_point.as_ref().filter(|_| !has_step(&[Step::Mount, Step::MakeFolder]));
    v1::VolumeStatus {
        dev_path: made.map(|target| target.device.display().to_string()),
        mount_point: mount_point.map(|point| point.display().to_string()),
        filesystem: made
            .filter(|_| !has_step(&[Step::Format]))
            .and_then(|it| it.filesystem.clone()),
        size: match job.steps.first() {
            Some(Step::GrowPartition { from }) => *from,
            _ => made.map_or(0, |target| target.size()),
        },
        ..bare_status(volume, state, reason)
    }
}

/// Adds what changes without a disk event: how full a volume is, and whether it is still mounted.
pub fn measure(mut status: v1::VolumeStatus) -> v1::VolumeStatus {
    let Some(point) = status.mount_point.as_ref().filter(|_| status.dev_path.is_some()) else {
        return status;
    };
    if disks::mounts()
        .is_ok_and(|mounts| mounts.iter().all(|mount| mount.point != Path::new(point)))
    {
        let reason = Some("it has been unmounted; the next apply or start mounts it again".into());
        return v1::VolumeStatus { state: PENDING.into(), reason, mount_point: None, ..status };
    }
    match nix::sys::statvfs::statvfs(point.as_str()) {
        Ok(it) => {
            status.used = Some(it.blocks().saturating_sub(it.blocks_free()) * it.fragment_size())
        }
        Err(error) => {
            (status.state, status.reason) =
                (FAILED.into(), Some(format!("cannot read {point}: {error}")));
        }
    }
    status
}
