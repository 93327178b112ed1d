//! Keeps a volume with the disk that it was on, so that it is neither made anew nor mistaken for another.

use belay_documents::volume::{DiskSelector, Volume};

use super::found::{self, Place};
use super::{Obstacle, label, selector, stable_names};
use crate::discover::disks::Disk;
use crate::volumes::record::Home;
use crate::volumes::survey::{Space, Survey};

/// What to record for a volume on `disk`, under its label.
pub fn on(
    disk: &Disk,
    volume: &Volume,
    selector: &DiskSelector,
    uuid: Option<String>,
) -> Option<(String, Home)> {
    let disk = stable_names(&disk.without_flagged_identifiers()).next()?;
    Some((label(volume), Home { disk, uuid, selector: selector.to_string() }))
}

/// Either sign will do: a new kernel may spell a WWID otherwise, and a restored partition has a new UUID.
pub fn is_at(place: &Place, volume: &Volume, survey: &Survey) -> bool {
    survey.record.homes.get(&label(volume)).is_some_and(|home| {
        is_disk_of(home, place.disk) || home.uuid.is_some() && home.uuid == place.target().uuid
    })
}

/// Stops a volume that is not where it was, until its selector changes.
pub fn wait_for(volume: &Volume, survey: &Survey) -> Result<(), Obstacle> {
    let Some(home) = missed(volume, survey) else { return Ok(()) };
    let problem = match survey.disks.iter().find(|(disk, _)| is_disk_of(home, disk)) {
        Some((_, Space::Closed(why))) => why,
        _ => "it is missing",
    };
    Err(Obstacle::Waiting(format!(
        "it was on {}, and {problem}; if it is gone for good, change the selector",
        home.disk
    )))
}

/// A volume's data may still lie behind a lost table entry, so what looks free on that disk is not.
pub fn close_if_lost(volume: &Volume, survey: &mut Survey) {
    let Some(home) = missed(volume, survey).cloned() else { return };
    for (disk, space) in &mut survey.disks {
        if is_disk_of(&home, disk) && !matches!(space, Space::Closed(_)) {
            let name = &volume.name;
            *space = Space::Closed(format!(
                "it no longer shows volume {name}, whose data may still be there"
            ));
        }
    }
}

fn missed<'a>(volume: &Volume, survey: &'a Survey) -> Option<&'a Home> {
    let home = survey.record.homes.get(&label(volume))?;
    let is_there = found::by_label(volume, survey).iter().any(|it| is_at(it, volume, survey));
    (!is_there && home.selector == selector(volume)?.to_string()).then_some(home)
}

fn is_disk_of(home: &Home, disk: &Disk) -> bool {
    stable_names(disk).any(|name| name == home.disk)
}
