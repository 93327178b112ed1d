//! What ethtool and sysfs know of a link and netlink does not.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use belay_documents::model::LinkFacts;
use nix::libc;

use super::links::Seen;
use crate::ioctl::{DriverInfo, Ethtool};

const UNKNOWN: u8 = 0xff;

/// Remembers what cannot change while a link exists, since some drivers are slow to answer.
#[derive(Default)]
pub struct Hardware {
    cards: HashMap<(u32, String), Card>,
}

#[derive(Default)]
struct Card {
    info: DriverInfo,
    permanent_addr: Vec<u8>,
    port: u32,
    pci_id: String,
    vendor_id: String,
    product_id: String,
    /// udev's record of the link, which names the vendor and the product.
    udev_record: Option<PathBuf>,
}

impl Hardware {
    /// False if a link was renamed or removed meanwhile, so that the answers may be another link's.
    pub fn describe(&mut self, links: &mut [Seen<'_>], socket: BorrowedFd<'_>) -> bool {
        let mut known = std::mem::take(&mut self.cards);
        let mut settled = true;
        for link in links {
            let ethtool = Ethtool { socket, name: link.raw_name };
            let key = (link.facts.index, link.facts.name.clone());
            let Some(card) = known.remove(&key).or_else(|| Card::read(link, &ethtool)) else {
                settled = false;
                continue;
            };
            link.card_port = card.port;
            card.fill(&mut link.facts);
            fill_settings(&mut link.facts, &ethtool);
            self.cards.insert(key, card);
        }
        settled
    }
}

fn is_nic(facts: &LinkFacts) -> bool {
    facts.physical || facts.link_type == libc::ARPHRD_INFINIBAND
}

fn fill_settings(facts: &mut LinkFacts, ethtool: &Ethtool<'_>) {
    (facts.duplex, facts.port) = (UNKNOWN, UNKNOWN);
    if (is_nic(facts) || facts.kind == "bond")
        && let Ok(settings) = ethtool.settings()
    {
        facts.speed_megabits = settings.speed_megabits;
        (facts.duplex, facts.port) = (settings.duplex, settings.port);
    }
}

impl Card {
    fn read(link: &Seen<'_>, ethtool: &Ethtool<'_>) -> Option<Self> {
        let mut card = Self { info: ethtool.driver_info().unwrap_or_default(), ..Self::default() };
        // Drivers of virtual links give "N/A" or their own name as the bus.
        if !is_nic(&link.facts) || matches!(card.info.bus.as_str(), "N/A" | "tap") {
            card.info.bus.clear();
        }
        if !is_nic(&link.facts) {
            return Some(card);
        }
        card.permanent_addr = ethtool.permanent_address().unwrap_or_default();
        if let Some(folder) = sysfs_folder(link) {
            card.read_sysfs(&folder);
            card.udev_record = Some(format!("/run/udev/data/n{}", link.facts.index).into());
        }
        card.read_pci();
        (ethtool.index().ok() == Some(link.facts.index)).then_some(card)
    }

    fn read_sysfs(&mut self, folder: &Path) {
        let uevent = read(&folder.join("device/uevent"));
        if let Some(driver) = property(&uevent, "DRIVER=") {
            self.info.driver = driver;
        }
        if let Some(slot) = property(&uevent, "PCI_SLOT_NAME=") {
            self.info.bus = slot;
        }
        self.port = read(&folder.join("dev_port")).parse().unwrap_or_default();
    }

    /// The PCI bus looks the same from every network namespace.
    fn read_pci(&mut self) {
        if !self.info.bus.is_empty() {
            let device = Path::new("/sys/bus/pci/devices").join(&self.info.bus);
            self.pci_id = property(&read(&device.join("uevent")), "PCI_ID=").unwrap_or_default();
            self.vendor_id = read(&device.join("vendor"));
            self.product_id = read(&device.join("device"));
        }
    }

    fn fill(&self, facts: &mut LinkFacts) {
        if self.permanent_addr.iter().any(|&byte| byte != 0) {
            facts.permanent_addr.clone_from(&self.permanent_addr);
        }
        facts.driver.clone_from(&self.info.driver);
        facts.driver_version.clone_from(&self.info.version);
        facts.firmware_version.clone_from(&self.info.firmware);
        facts.bus_path.clone_from(&self.info.bus);
        facts.pci_id.clone_from(&self.pci_id);
        facts.vendor_id.clone_from(&self.vendor_id);
        facts.product_id.clone_from(&self.product_id);
        // Read each time, as udev writes it some while after the link appears.
        if let Some(record) = self.udev_record.as_deref().map(read) {
            facts.vendor = property(&record, "E:ID_VENDOR_FROM_DATABASE=").unwrap_or_default();
            facts.product = property(&record, "E:ID_MODEL_FROM_DATABASE=").unwrap_or_default();
        }
    }
}

/// `None` when `/sys` shows another namespace, whose link of this name is a different one.
fn sysfs_folder(link: &Seen<'_>) -> Option<PathBuf> {
    let folder = Path::new("/sys/class/net").join(OsStr::from_bytes(link.raw_name));
    let same = read(&folder.join("ifindex")).parse() == Ok(link.facts.index)
        && read(&folder.join("address")) == hex_pairs(&link.facts.hardware_addr);
    same.then_some(folder)
}

/// A hardware address of any length, in lower case with colons.
pub fn hex_pairs(address: &[u8]) -> String {
    address.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

/// Empty when it cannot be read.
pub fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned()
}

fn property(lines: &str, key: &str) -> Option<String> {
    lines.lines().find_map(|line| line.strip_prefix(key)).map(str::to_owned)
}
