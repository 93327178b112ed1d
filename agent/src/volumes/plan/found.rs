//! What is left to do for a volume that is already on a disk.

use std::path::Path;

use belay_documents::volume::{DiskSelector, MaxSize, Volume, VolumeKind, VolumeSelector};
use belay_protocol::text::size;

use super::place::free_extents;
use super::{Job, MIB, Obstacle, Placement, Step, Target, facts, home, label};
use crate::discover::disks::{Disk, Kind, Partition, Signature};
use crate::volumes::filesystem;
use crate::volumes::record::Leftover;
use crate::volumes::survey::{Space, Survey};

/// A partition, or a whole disk.
pub struct Place<'a> {
    pub disk: &'a Disk,
    space: &'a Space,
    partition: Option<&'a Partition>,
}

impl Place<'_> {
    pub fn device(&self) -> &Path {
        self.partition.map_or(&self.disk.dev_path, |it| &it.dev_path)
    }

    fn name(&self) -> Option<&str> {
        self.partition.map_or(Some(&self.disk.name), |it| it.name.as_deref())
    }

    fn signature(&self) -> Option<&Signature> {
        self.partition.map_or(&self.disk.signature, |it| &it.signature).as_ref()
    }

    fn holders(&self) -> &[String] {
        self.partition.map_or(&self.disk.holders, |it| &it.holders)
    }

    pub fn target(&self) -> Target {
        let filesystem = self.signature().map(|it| it.kind.clone());
        let whole = Target { filesystem, ..Target::new(self.disk) };
        match self.partition {
            None => Target { uuid: self.signature().and_then(|it| it.uuid.clone()), ..whole },
            Some(partition) => Target {
                device: partition.dev_path.clone(),
                partition: Some(partition.number),
                extent: partition.start..partition.start.saturating_add(partition.size),
                uuid: partition.uuid.clone(),
                ..whole
            },
        }
    }

    fn refuse(&self, why: impl AsRef<str>) -> Obstacle {
        Obstacle::Refused(format!("{} {}", self.device().display(), why.as_ref()))
    }
}

fn places(survey: &Survey) -> impl Iterator<Item = Place<'_>> {
    // A path shows the contents of its multipath disk, and a mirror those of its array.
    survey.disks.iter().filter(|(disk, _)| disk.kind != Kind::Path).flat_map(|(disk, space)| {
        let partitions = disk.partitions.iter().filter(|_| disk.signature.is_none()).map(Some);
        [None].into_iter().chain(partitions).map(move |partition| Place { disk, space, partition })
    })
}

pub fn by_label<'a>(volume: &Volume, survey: &'a Survey) -> Vec<Place<'a>> {
    let wanted = Some(label(volume));
    let has_label = |place: &Place| match (volume.partition(), place.partition) {
        (Some(_), Some(partition)) => partition.label == wanted,
        (None, None) => place.signature().is_some_and(|it| it.label == wanted),
        _ => false,
    };
    // Anyone can plug in a stick with a label, and a logical volume may hold a guest's disk.
    let is_ours = |disk: &Disk| !disk.removable && disk.kind != Kind::Mapped;
    places(survey).filter(|place| is_ours(place.disk) && has_label(place)).collect()
}

pub fn finish(
    volume: &Volume,
    selector: &DiskSelector,
    place: &Place,
    survey: &Survey,
) -> Placement {
    if let Some(why) = &place.disk.unread {
        return Err(Obstacle::Waiting(format!("cannot read {}: {why}", place.device().display())));
    }
    let mut target = place.target();
    target.home = home::on(place.disk, volume, selector, target.uuid.clone());
    let (mut steps, mut notes, mut mount_point) = (Vec::new(), Vec::new(), None);
    match growth(volume, place) {
        Ok(Some(end)) => {
            steps.push(Step::GrowPartition { from: target.size() });
            target.extent.end = end;
        }
        Ok(None) => {}
        Err(why) => notes.push(why),
    }
    let ungrown = target.uuid.as_ref().is_some_and(|uuid| survey.record.ungrown.contains(uuid));
    let grows = !steps.is_empty() || ungrown;
    let is_raw = matches!(volume.kind, VolumeKind::Raw(_));
    if steps.is_empty() && (place.name().is_none() || (is_raw && ungrown)) {
        steps.push(Step::Attach);
    }
    if !is_raw {
        if place.disk.read_only {
            return Err(place.refuse("is read-only"));
        }
        if !place.holders().is_empty() {
            return Err(place.refuse(format!("is held by {}", place.holders().join(", "))));
        }
        steps.extend(format(volume, place, target.uuid.as_ref(), survey)?);
        steps.extend(mount(volume, place.name(), survey)?);
        steps.extend(grows.then_some(Step::GrowFilesystem));
        target.filesystem = Some(volume.filesystem.name().into());
        mount_point = Some(survey.root.join(&volume.name));
    }
    Ok(Job { target: Some(target), steps, mount_point, notes })
}

/// The partition's new end, or why it cannot have the size that is asked for.
fn growth(volume: &Volume, place: &Place) -> Result<Option<u64>, String> {
    let wanted = volume.partition().filter(|wanted| wanted.grow);
    let Some((wanted, partition)) = wanted.zip(place.partition) else { return Ok(None) };
    let end = partition.start.saturating_add(partition.size);
    // Such a member keeps its metadata at its end, and would lose it.
    let is_member =
        place.signature().is_some_and(|it| it.kind.ends_with("_member") || it.kind == "drbd");
    let (limit, obstacle) = match place.space {
        _ if is_member || !place.holders().is_empty() => (end, "another program builds on it"),
        Space::Gpt(layout) => {
            let next = free_extents(place.disk, layout).into_iter().find(|it| it.start >= end);
            let adjoins = |start: u64| {
                !place.disk.partitions.iter().any(|other| (end..start).contains(&other.start))
            };
            let limit = next.filter(|it| adjoins(it.start)).map_or(end, |it| it.end);
            (limit, "no free space follows it")
        }
        Space::Closed(why) => (end, why.as_str()),
        Space::Blank => return Ok(None),
    };
    let room = limit - partition.start;
    let allowed = wanted.max_size.map_or(room, |max| max.within(room)) / MIB * MIB;
    match wanted.max_size {
        _ if allowed > partition.size.saturating_add(MIB) => Ok(Some(partition.start + allowed)),
        Some(MaxSize::Bytes(max)) if max / MIB > partition.size / MIB + 1 => {
            Err(format!("it cannot grow to {}: {obstacle}", size(max)))
        }
        _ => Ok(None),
    }
}

/// Only what Belay has just made is formatted, and only while nobody has put anything there.
fn format(
    volume: &Volume,
    place: &Place,
    uuid: Option<&String>,
    survey: &Survey,
) -> Result<Option<Step>, Obstacle> {
    let wanted = volume.filesystem.name();
    if let Some((uuid, leftover)) = uuid.and_then(|it| survey.record.unformatted.get_key_value(it))
        && place.signature().is_none_or(|found| {
            survey.half_made.contains(uuid) || *leftover == Some(Leftover::from(found))
        })
    {
        return Ok(Some(Step::Format));
    }
    match place.signature() {
        Some(found) if found.kind == wanted => Ok(None),
        Some(found) => Err(place.refuse(format!(
            "holds {}, not {wanted}, and Belay never formats anything again",
            found.kind
        ))),
        None => Err(place.refuse(format!(
            "has the volume's label but no filesystem, and Belay did not just make it; \
             run mkfs.{wanted} on it if it holds nothing"
        ))),
    }
}

/// `device` is the kernel's name for the volume, if it has one yet.
pub fn mount(
    volume: &Volume,
    device: Option<&str>,
    survey: &Survey,
) -> Result<Option<Step>, Obstacle> {
    let point = survey.root.join(&volume.name);
    match survey.mounts.iter().rfind(|mount| mount.point == point) {
        None => Ok(Some(Step::Mount)),
        Some(mount) if device.is_some() && mount.device.as_deref() == device => {
            Ok((!filesystem::has_options(mount, volume.mount)).then_some(Step::Remount))
        }
        Some(_) => Err(Obstacle::Waiting(format!(
            "something else is mounted at {}; unmount it or reboot",
            point.display()
        ))),
    }
}

pub fn existing(volume: &Volume, selector: &VolumeSelector, survey: &Survey) -> Placement {
    let (mut usable, mut refusals) = (Vec::new(), Vec::new());
    for place in places(survey) {
        let seen = facts::of_volume(place.disk, place.partition);
        let failed = |error| place.refuse(format!("cannot be matched: {error}"));
        if !selector.matches(&seen, &facts::of_disk(place.disk)).map_err(failed)? {
            continue;
        }
        let weak = facts::weak_match(place.disk, |disk| selector.matches(&seen, disk) == Ok(true));
        match weak.or_else(|| unmountable(&place)) {
            Some(why) => refusals.push(format!("\n{}: {why}", place.device().display())),
            None => usable.push(place),
        }
    }
    // One that is mounted already stays the choice when another that matches appears.
    usable.sort_by_key(|place| mount(volume, place.name(), survey).is_err());
    let Some((place, others)) = usable.split_first() else {
        return Err(Obstacle::Waiting(format!(
            "no filesystem matches `{selector}`{}",
            refusals.concat()
        )));
    };
    let attach = place.name().is_none().then_some(Step::Attach);
    let chosen = place.device().display();
    Ok(Job {
        target: Some(place.target()),
        steps: attach.into_iter().chain(mount(volume, place.name(), survey)?).collect(),
        mount_point: Some(survey.root.join(&volume.name)),
        notes: others
            .iter()
            .map(|it| format!("chose {chosen} over {}", it.device().display()))
            .collect(),
    })
}

fn unmountable(place: &Place) -> Option<String> {
    match (&place.disk.unread, place.signature()) {
        (Some(why), _) => Some(format!("its contents cannot be read: {why}")),
        _ if !place.holders().is_empty() => {
            Some(format!("it is held by {}", place.holders().join(", ")))
        }
        (_, None) => Some("it has no filesystem".into()),
        (_, Some(found)) => {
            (!found.is_filesystem).then(|| format!("{} is no filesystem", found.kind))
        }
    }
}
