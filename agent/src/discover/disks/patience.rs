//! Examines disks side by side, and stops waiting for one that does not answer.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Disk;

/// A read cannot be cancelled. A disk that still has one pending gets no second thread.
static STUCK: Mutex<BTreeMap<String, (JoinHandle<()>, Disk)>> = Mutex::new(BTreeMap::new());

/// Its second argument takes what it has found so far, which is kept if it then hangs.
type Examine = fn(&mut Disk, &dyn Fn(&Disk));

pub fn examine_all(mut disks: Vec<Disk>, limit: Duration, examine: Examine) -> Vec<Disk> {
    let stuck = || STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    let silent = |disk: Disk| Disk { unread: Some("the device does not answer".into()), ..disk };
    let deadline = Instant::now() + limit;
    let (sender, reports) = mpsc::channel();
    let mut running = BTreeMap::new();

    stuck().retain(|_, (thread, _)| !thread.is_finished());
    for (index, disk) in disks.iter_mut().enumerate() {
        if let Some((_, last_seen)) = stuck().get(&disk.name) {
            *disk = silent(Disk { identity: last_seen.identity.clone(), ..disk.clone() });
            continue;
        }
        let (sender, mut copy) = (sender.clone(), disk.clone());
        let thread = thread::Builder::new().name(format!("probe {}", disk.name)).spawn(move || {
            examine(&mut copy, &|so_far| drop(sender.send((index, so_far.clone(), false))));
            let _ = sender.send((index, copy, true));
        });
        match thread {
            Ok(thread) => drop(running.insert(index, thread)),
            Err(error) => disk.unread = Some(format!("cannot start a thread: {error}")),
        }
    }
    drop(sender);

    let time_left = || deadline.saturating_duration_since(Instant::now());
    while let Ok((index, disk, finished)) = reports.recv_timeout(time_left()) {
        disks[index] = disk;
        if finished {
            running.remove(&index);
        }
    }
    for (index, thread) in running {
        disks[index] = silent(disks[index].clone());
        stuck().insert(disks[index].name.clone(), (thread, disks[index].clone()));
    }
    disks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examine(disk: &mut Disk, progress: &dyn Fn(&Disk)) {
        disk.identity.serial = Some(disk.name.to_uppercase());
        progress(disk);
        if disk.name == "hung" {
            thread::sleep(Duration::MAX);
        }
        disk.table = Some("gpt".into());
    }

    #[test]
    fn a_hung_disk_holds_up_no_other_and_is_waited_for_only_once() {
        let disks = ["hung", "well"].map(|name| Disk { name: name.into(), ..Disk::default() });
        for limit in [Duration::from_secs(2), Duration::from_secs(86_400)] {
            let found = examine_all(disks.to_vec(), limit, examine);
            assert_eq!(found[0].unread.as_deref(), Some("the device does not answer"));
            assert_eq!(found[0].identity.serial.as_deref(), Some("HUNG"));
            assert_eq!((&found[1].unread, found[1].table.as_deref()), (&None, Some("gpt")));
        }
    }
}
