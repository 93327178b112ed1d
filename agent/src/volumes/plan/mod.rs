//! Decides what each volume needs, from a survey alone.

mod facts;
mod found;
mod home;
mod place;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;

use belay_documents::volume::{DiskSelector, Volume, VolumeKind};

use super::filesystem;
use super::record::Home;
use super::survey::{Space, Survey};
use crate::discover::disks::{Disk, Identity, Partition};

const MIB: u64 = 1 << 20;

/// What one volume needs. With no steps, it is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// `None` for a directory.
    pub target: Option<Target>,
    pub steps: Vec<Step>,
    /// `None` for a raw volume.
    pub mount_point: Option<PathBuf>,
    /// The other disks that matched, or why the volume cannot grow.
    pub notes: Vec<String>,
}

/// A partition or a whole disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub disk_name: String,
    pub disk_path: PathBuf,
    /// For people.
    pub disk_title: String,
    pub identity: Identity,
    pub sector_size: u64,
    pub device: PathBuf,
    pub partition: Option<u32>,
    /// On the disk, once the steps are done.
    pub extent: Range<u64>,
    /// The partition's, or on a whole disk the filesystem's. `None` until it is made.
    pub uuid: Option<String>,
    /// The type of filesystem that it has or gets.
    pub filesystem: Option<String>,
    pub home: Option<(String, Home)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    AddPartition {
        new_table: bool,
    },
    GrowPartition {
        from: u64,
    },
    /// Tells the kernel of a partition that is in the table.
    Attach,
    Format,
    Mount,
    Remount,
    GrowFilesystem,
    MakeFolder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A disk that comes later may help.
    Waiting(String),
    /// Someone has to decide.
    Refused(String),
}

pub type Placement = Result<Job, Obstacle>;

/// In the order in which the jobs are to be done: each counts on the space that the earlier leave,
/// apart from those that the caller has given up on.
pub fn plan<'a>(
    volumes: &'a [Volume],
    survey: &Survey,
    will_try: impl Fn(&Volume, &Job) -> bool,
) -> Vec<(&'a Volume, Placement)> {
    let mut volumes: Vec<_> = volumes.iter().collect();
    volumes.sort_by_cached_key(|volume| turn(volume, survey));
    let mut survey = survey.clone();
    volumes.iter().for_each(|volume| home::close_if_lost(volume, &mut survey));
    let place = |volume| {
        let placement = plan_volume(volume, &survey);
        if let Ok(job) = &placement
            && will_try(volume, job)
        {
            reserve(&mut survey, volume, job);
        }
        (volume, placement)
    };
    volumes.into_iter().map(place).collect()
}

/// Volumes that take all that they find come last, so that they crowd out no other.
fn turn(volume: &Volume, survey: &Survey) -> u8 {
    let Some(partition) = volume.partition() else { return 0 };
    match (partition.max_size.is_some(), found::by_label(volume, survey).is_empty()) {
        (true, false) => 1,
        (true, true) => 2,
        (false, true) => 3,
        (false, false) => 4,
    }
}

fn plan_volume(volume: &Volume, survey: &Survey) -> Placement {
    if volume.encrypted {
        let why = "it asks for encryption, which Belay does not provide; remove `encryption`, or \
                   set up LUKS yourself and mount it with an ExistingVolumeConfig";
        return Err(Obstacle::Refused(why.into()));
    }
    let Some(selector) = selector(volume) else {
        return match &volume.kind {
            VolumeKind::Existing(selector) => found::existing(volume, selector, survey),
            _ => Ok(folder(volume, survey)),
        };
    };
    home::wait_for(volume, survey)?;
    let is_selected = |disk: &Disk| selector.matches(&facts::of_disk(disk)) == Ok(true);
    // Any other disk with the label is another system's. One with no stable name cannot be told apart.
    let (mut places, foreign): (Vec<_>, Vec<_>) =
        found::by_label(volume, survey).into_iter().partition(|it| {
            is_selected(it.disk)
                || home::is_at(it, volume, survey)
                || stable_names(&it.disk.without_flagged_identifiers()).next().is_none()
        });
    if places.len() > 1 {
        let all = places.iter().map(|it| it.device().display().to_string()).collect::<Vec<_>>();
        places.retain(|it| is_selected(it.disk));
        if places.len() != 1 {
            let (label, all) = (label(volume), all.join(" and "));
            let why = format!("{all} have the same label {label}; make the selector match one");
            return Err(Obstacle::Refused(why));
        }
    }
    if let Some(place) = places.pop() {
        return found::finish(volume, selector, &place, survey);
    }
    let mut job = place::create(volume, selector, survey)?;
    job.notes.extend(foreign.iter().map(|it| {
        format!("{} has its label, but is not selected and is left alone", it.device().display())
    }));
    Ok(job)
}

fn folder(volume: &Volume, survey: &Survey) -> Job {
    let folder = survey.root.join(&volume.name);
    let steps = Vec::from_iter((!survey.folders.contains(&folder)).then_some(Step::MakeFolder));
    Job { target: None, steps, mount_point: Some(folder), notes: Vec::new() }
}

/// Of a volume that Belay makes on a disk.
fn selector(volume: &Volume) -> Option<&DiskSelector> {
    match &volume.kind {
        VolumeKind::Ephemeral(it) | VolumeKind::UserPartition(it) | VolumeKind::Raw(it) => {
            Some(&it.disk)
        }
        VolumeKind::UserDisk(selector) => Some(selector),
        VolumeKind::Existing(_) | VolumeKind::UserDirectory => None,
    }
}

/// The name by which a volume is found again: its partition's, or else its filesystem's.
fn label(volume: &Volume) -> String {
    volume.partition_label().unwrap_or_else(|| filesystem::label(volume))
}

fn reserve(survey: &mut Survey, volume: &Volume, job: &Job) {
    let Some(target) = &job.target else { return };
    let entry = survey.disks.iter_mut().find(|(disk, _)| disk.name == target.disk_name);
    let Some((disk, space)) = entry else { return };
    match (target.partition, job.steps.first()) {
        (None, Some(Step::Format)) => {
            *space = Space::Closed(format!("volume {} takes it", volume.name))
        }
        (Some(number), Some(Step::AddPartition { .. } | Step::GrowPartition { .. })) => {
            if *space == Space::Blank {
                *space = Space::Gpt(super::gpt::Layout::fresh(disk.size, disk.sector_size));
            }
            disk.partitions.retain(|partition| partition.number != number);
            disk.partitions.push(Partition {
                number,
                start: target.extent.start,
                size: target.extent.end - target.extent.start,
                label: volume.partition_label(),
                ..Partition::default()
            });
        }
        _ => {}
    }
}

impl Job {
    /// The part of a job that mounts an existing volume as it is. A growth that fails must not keep
    /// data out of reach.
    pub fn mount_before_growth(&self) -> Option<Self> {
        let has = |step| self.steps.contains(&step);
        if !has(Step::Mount) || !has(Step::GrowFilesystem) || has(Step::Format) {
            return None;
        }
        let mut target = self.target.clone()?;
        if let Some(Step::GrowPartition { from }) = self.steps.first() {
            target.extent.end = target.extent.start + from;
        }
        Some(Self { target: Some(target), steps: vec![Step::Mount], ..self.clone() })
    }
}

impl Target {
    /// The whole of `disk`.
    fn new(disk: &Disk) -> Self {
        Self {
            disk_name: disk.name.clone(),
            disk_path: disk.dev_path.clone(),
            disk_title: title(disk),
            identity: disk.identity.clone(),
            sector_size: disk.sector_size,
            device: disk.dev_path.clone(),
            partition: None,
            extent: 0..disk.size,
            uuid: None,
            filesystem: None,
            home: None,
        }
    }

    pub fn size(&self) -> u64 {
        self.extent.end - self.extent.start
    }
}

fn stable_names(disk: &Disk) -> impl Iterator<Item = String> {
    let serial = disk.identity.serial.iter().map(|serial| format!("serial:{serial}"));
    disk.identity.wwid.iter().map(|wwid| format!("wwid:{wwid}")).chain(serial)
}

fn title(disk: &Disk) -> String {
    match stable_names(disk).last() {
        Some(name) => format!("{} ({name})", disk.dev_path.display()),
        None => disk.dev_path.display().to_string(),
    }
}
