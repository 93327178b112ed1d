//! What the kernel already knows about block devices. Nothing here waits for a device.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Disk, Kind, Partition};
use crate::discover::printable;

/// The unit of sizes and offsets in sysfs and libblkid, whatever the disk's own sector is.
pub const SECTOR: u64 = 512;

/// The folder of a disk or partition.
pub struct Node(PathBuf);

impl Node {
    pub fn new(name: &str) -> Self {
        Self(Path::new("/sys/class/block").join(name))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn text(&self, attribute: &str) -> Option<String> {
        printable(&fs::read(self.0.join(attribute)).ok()?)
    }

    fn number(&self, attribute: &str) -> u64 {
        self.text(attribute).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn entries(&self, folder: &str) -> Vec<String> {
        entries(&self.0.join(folder))
    }

    pub fn device_number(&self) -> Option<u64> {
        let text = self.text("dev")?;
        let (major, minor) = text.split_once(':')?;
        Some(nix::sys::stat::makedev(major.parse().ok()?, minor.parse().ok()?))
    }

    /// The bytes of this disk that the kernel has a partition for.
    pub fn partition_extent(&self, number: u32) -> Option<Range<u64>> {
        let (name, _) = self.own_partitions().find(|(_, found)| *found == number)?;
        let [start, size] = ["start", "size"].map(|file| Self::new(&name).number(file) * SECTOR);
        Some(start..start + size)
    }

    fn own_partitions(&self) -> impl Iterator<Item = (String, u32)> {
        self.entries("").into_iter().filter_map(|name| {
            let number = self.text(&format!("{name}/partition"))?.parse().ok()?;
            Some((name, number))
        })
    }

    /// The state of a device that would make a read wait.
    pub fn stopped(&self) -> Option<String> {
        if self.number("dm/suspended") == 1 {
            return Some("suspended".into());
        }
        self.text("device/state").filter(|state| !matches!(state.as_str(), "running" | "live"))
    }

    /// The number of the partition that kpartx made this map for.
    fn mapped_partition(&self) -> Option<u32> {
        self.text("dm/uuid")?.strip_prefix("part")?.split_once('-')?.0.parse().ok()
    }

    fn holders(&self) -> Vec<String> {
        let paths = self.entries("holders").into_iter().map(|name| dev_path(&name));
        paths.map(|path| path.display().to_string()).collect()
    }
}

pub fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

/// The last part of the path that `link` leads to.
pub fn target_name(link: &Path) -> Option<String> {
    Some(fs::canonicalize(link).ok()?.file_name()?.display().to_string())
}

pub fn dev_path(name: &str) -> PathBuf {
    // A name such as cciss/c0d0 is spelled with `!` in sysfs.
    Path::new("/dev").join(name.replace('!', "/"))
}

pub fn disks() -> io::Result<Vec<Disk>> {
    let mut enumerator = udev::Enumerator::new()?;
    enumerator.match_subsystem("block")?;
    enumerator.match_property("DEVTYPE", "disk")?;
    let mut symlinks = symlinks();
    let mut disks: Vec<_> = enumerator
        .scan_devices()?
        .filter_map(|device| describe(device.syspath().file_name()?.to_str()?))
        .map(|disk| Disk { symlinks: symlinks.remove(&disk.name).unwrap_or_default(), ..disk })
        .collect();
    disks.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(disks)
}

/// `None` for what is no place for data: RAM disks, empty drives and the kernel's inner devices.
fn describe(name: &str) -> Option<Disk> {
    let node = Node::new(name);
    let size = node.number("size").saturating_mul(SECTOR);
    let in_memory = name.starts_with("ram") || name.starts_with("zram");
    if size == 0 || in_memory || node.number("hidden") == 1 || node.mapped_partition().is_some() {
        return None;
    }
    let kind = match node.text("dm/uuid") {
        Some(uuid) if uuid.starts_with("mpath-") => Kind::Multipath,
        // LVM gives its private maps a suffix, as in LVM-<id>-tpool.
        Some(uuid) if uuid.strip_prefix("LVM-").is_some_and(|id| id.contains('-')) => return None,
        _ if name.starts_with("dm-") => Kind::Mapped,
        _ => Kind::Plain,
    };
    let on_usb = fs::canonicalize(node.path()).is_ok_and(|path| {
        path.iter().any(|part| part.to_str().is_some_and(|part| part.starts_with("usb")))
    });
    Some(Disk {
        name: name.into(),
        dev_path: dev_path(name),
        kind,
        size,
        sector_size: node.number("queue/logical_block_size").max(SECTOR),
        io_size: node.number("queue/optimal_io_size").max(node.number("queue/minimum_io_size")),
        rotational: node.number("queue/rotational") == 1,
        // The kernel's flag is about the medium, and many USB sticks and SD cards do not set it.
        removable: node.number("removable") == 1
            || on_usb
            || node.text("device/type").as_deref() == Some("SD"),
        read_only: node.number("ro") == 1,
        cdrom: name.starts_with("sr"),
        partitionable: node.number("ext_range") > 1,
        members: node.entries("slaves"),
        partitions: partitions(&node),
        holders: node.holders(),
        ..Disk::default()
    })
}

fn partitions(disk: &Node) -> Vec<Partition> {
    let mapped = disk.entries("holders").into_iter().filter_map(|name| {
        let number = Node::new(&name).mapped_partition()?;
        Some((name, number))
    });
    disk.own_partitions()
        .chain(mapped)
        .map(|(name, number)| {
            let node = Node::new(&name);
            Partition {
                dev_path: dev_path(&name),
                name: Some(name),
                number,
                start: node.number("start").saturating_mul(SECTOR),
                size: node.number("size").saturating_mul(SECTOR),
                holders: node.holders(),
                ..Partition::default()
            }
        })
        .collect()
}

/// The links under /dev/disk, by the name of the device that they lead to.
fn symlinks() -> BTreeMap<String, Vec<String>> {
    let root = Path::new("/dev/disk");
    let mut links = BTreeMap::<_, Vec<_>>::new();
    for folder in entries(root).into_iter().map(|folder| root.join(folder)) {
        for link in entries(&folder).into_iter().map(|link| folder.join(link)) {
            if let Some(name) = target_name(&link) {
                links.entry(name).or_default().push(link.display().to_string());
            }
        }
    }
    links
}
