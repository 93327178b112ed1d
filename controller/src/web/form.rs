//! The approval form as it was typed, and the edit that it stands for. The service judges the values.

use std::collections::BTreeMap;

use belay_protocol::tls::Fingerprint;
use belay_protocol::v1::{self, Machine, Mode};

use super::hardware;
use super::page::Fields;
use crate::error::{Error, Result};

/// The flags of `belayctl machine set` that give a disk a role, and what the form calls them.
pub const DISK_ROLES: [(&str, &str); 5] = [
    ("install-disk", "System disk"),
    ("ephemeral-disk", "Ephemeral"),
    ("user-volume", "User volume"),
    ("storage-volume", "Storage volume"),
    ("unused-disk", "Keep unused"),
];
const NETWORK: [&str; 6] = ["nic", "bond-mode", "addressing", "address", "gateway", "vlan"];
/// Each copies the fields that make sense only together.
const GROUPS: [fn(&mut Form, Form); 8] = [
    |to, from| to.name = from.name,
    |to, from| to.role = from.role,
    |to, from| to.labels = from.labels,
    |to, from| (to.nics, to.bond_mode) = (from.nics, from.bond_mode),
    |to, from| {
        (to.is_static, to.addresses, to.gateway) = (from.is_static, from.addresses, from.gateway)
    },
    |to, from| to.dns = from.dns,
    |to, from| to.vlan = from.vlan,
    |to, from| to.disks = from.disks,
];

#[derive(Clone, Debug, Default)]
pub struct Form {
    pub name: String,
    pub role: String,
    pub labels: String,
    pub nics: Vec<String>,
    pub bond_mode: String,
    pub is_static: bool,
    pub addresses: String,
    pub gateway: String,
    pub dns: String,
    pub vlan: String,
    pub disks: Vec<DiskRow>,
    pub mode: String,
    pub confirm_within: String,
}

#[derive(Clone, Debug, Default)]
pub struct DiskRow {
    pub disk: String,
    /// One of [`DISK_ROLES`], or empty.
    pub role: String,
    pub name: String,
    pub size: String,
}

impl DiskRow {
    fn value(&self) -> String {
        let Self { disk, name, size, .. } = self;
        match (self.role.ends_with("-volume"), size.is_empty()) {
            (false, _) => disk.clone(),
            (true, true) => format!("{name}={disk}"),
            (true, false) => format!("{name}={disk},size={size}"),
        }
    }

    /// Whether a message about this row's role is about this very row.
    pub fn is_named_in(&self, message: &str) -> bool {
        let is_quoted = |value: &String| message.starts_with(&format!("{value:?} "));
        (message.contains("volume name") && is_quoted(&self.name))
            || (message.contains("a size") && is_quoted(&self.size))
            || message.starts_with(&format!("{} ", self.disk))
            || message.ends_with(&format!(" named {}", self.name))
    }
}

/// Changes whenever somebody changes the machine, so that a form from before can be told.
/// It has a digest for each of [`GROUPS`], and one for the rest.
pub fn basis(machine: &Machine) -> String {
    let groups = GROUPS.map(|copy| {
        let mut alone = Form::default();
        copy(&mut alone, Form::stored(machine));
        format!("{alone:?}")
    });
    let parts = groups.into_iter().chain([format!("{} {}", machine.state, machine.generation)]);
    let digest = |part: String| format!("{:.16}", Fingerprint::of(part.as_bytes()).to_string());
    parts.map(digest).collect::<Vec<_>>().join(".")
}

pub fn check_basis(fields: &Fields, machine: &Machine) -> Result<()> {
    if fields.one("basis") == basis(machine) {
        return Ok(());
    }
    Err(Error::NotNow(
        "this host has changed since you opened the page, so nothing was sent; check it again"
            .into(),
    ))
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|next: char| next == ',' || next.is_whitespace());
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

impl Form {
    fn stored(machine: &Machine) -> Self {
        let spec = machine.spec.clone().unwrap_or_default();
        let network = spec.network.unwrap_or_default();
        let labels = machine.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let row = |entry: v1::DiskSpec| {
            let role = DISK_ROLES.iter().find(|(flag, _)| flag.starts_with(&entry.role));
            DiskRow {
                role: role.map_or("", |role| role.0).into(),
                disk: entry.disk,
                name: entry.name.unwrap_or_default(),
                size: entry.max_size.unwrap_or_default(),
            }
        };
        let (nics, bond_mode) = match network.bond {
            Some(bond) => (bond.members, bond.mode),
            None => (network.mac.into_iter().collect(), String::new()),
        };
        Self {
            name: machine.name.clone().unwrap_or_default(),
            role: machine.role.clone().unwrap_or_default(),
            labels: labels.collect::<Vec<_>>().join(", "),
            nics,
            bond_mode,
            is_static: !network.addresses.is_empty(),
            addresses: network.addresses.join(", "),
            gateway: network.gateway.unwrap_or_default(),
            dns: network.dns_servers.join(", "),
            vlan: network.vlan_id.map(|id| id.to_string()).unwrap_or_default(),
            disks: spec.disks.into_iter().map(row).collect(),
            ..Self::default()
        }
    }

    /// What the machine has, and for a new one the first NIC with carrier.
    pub fn opening(machine: &Machine, links: &[v1::Link]) -> Self {
        let mut form = Self::stored(machine);
        if machine.approved_at.is_none() && form.nics.is_empty() {
            let mut live = links.iter().filter(|link| link.carrier);
            form.nics.extend(live.find_map(|link| hardware::own_mac(link, links)));
        }
        form
    }

    /// Takes over what has changed since `old_basis`, so that sending the form does not undo it.
    pub fn catch_up(&mut self, old_basis: &str, machine: &Machine) {
        let (new_basis, mut old) = (basis(machine), old_basis.split('.'));
        for (copy, new) in GROUPS.iter().zip(new_basis.split('.')) {
            if old.next() != Some(new) {
                copy(self, Self::stored(machine));
            }
        }
    }

    pub fn read(fields: &Fields) -> Self {
        let text = |name| fields.one(name).to_owned();
        let volumes = fields.all("volume-name").zip(fields.all("volume-size"));
        let rows = fields.all("disk").zip(fields.all("disk-role")).zip(volumes);
        let rows = rows.map(|((disk, role), (name, size))| DiskRow {
            disk: disk.into(),
            role: role.into(),
            name: name.into(),
            size: size.into(),
        });
        Self {
            name: text("name"),
            role: text("role"),
            labels: text("label"),
            nics: fields.all("nic").flat_map(words).collect(),
            bond_mode: text("bond-mode"),
            is_static: fields.one("addressing") == "static",
            addresses: text("address"),
            gateway: text("gateway"),
            dns: text("dns"),
            vlan: text("vlan"),
            disks: rows.filter(|row| !row.role.is_empty()).collect(),
            mode: text("mode"),
            confirm_within: text("confirm-within"),
        }
    }

    /// The values of each flag. Fields that the page hides count for nothing.
    fn flags(&self, is_bond: bool) -> BTreeMap<&'static str, Vec<String>> {
        let one = |text: &str| Vec::from_iter((!text.is_empty()).then(|| text.to_owned()));
        let when = |shown: bool, values| if shown { values } else { Vec::new() };
        let addressing = one(if self.is_static { "static" } else { "dhcp" });
        let mut flags = BTreeMap::from([
            ("name", one(&self.name)),
            ("role", one(&self.role)),
            ("label", words(&self.labels)),
            ("nic", self.nics.clone()),
            ("bond-mode", when(is_bond, one(&self.bond_mode))),
            ("addressing", when(self.is_static || !self.nics.is_empty(), addressing)),
            ("address", when(self.is_static, words(&self.addresses))),
            ("gateway", when(self.is_static, one(&self.gateway))),
            ("dns", words(&self.dns)),
            ("vlan", one(&self.vlan)),
        ]);
        for (flag, _) in DISK_ROLES {
            let rows = self.disks.iter().filter(|row| row.role == flag);
            flags.insert(flag, rows.map(DiskRow::value).collect());
        }
        flags
    }

    /// Only what differs from the machine, so that a disk that has died does not stand in the way
    /// of a new address, and a new label is not sent to the host.
    pub fn edit(&self, machine: &Machine) -> Result<v1::Edit> {
        let stored = Self::stored(machine);
        let old = stored.flags(true);
        let bond_of_one = self.nics.len() == 1 && self.nics == stored.nics;
        let mut new = self.flags(self.nics.len() > 1 || bond_of_one);
        // Cards come in the inventory's order, but a member's place in a bond names its alias.
        for flag in DISK_ROLES.map(|role| role.0).into_iter().chain(["nic"]) {
            let place = |value: &String| old[flag].iter().position(|old| old == value);
            new.entry(flag).or_default().sort_by_key(|value| place(value).unwrap_or(usize::MAX));
        }
        let network_differs = NETWORK.iter().any(|flag| new[flag] != old[flag]);
        new.retain(|flag, values| match *flag {
            "addressing" => network_differs && !values.is_empty(),
            _ => *values != old[flag],
        });

        let list = |flag| new.get(flag).cloned().unwrap_or_default();
        let one = |flag| match list(flag).as_slice() {
            [_, _, ..] => Err(Error::invalid(flag, "only one disk can have this role")),
            values => Ok(values.first().cloned()),
        };
        let vlan = |text: String| {
            let why = format!("{text:?} is not a VLAN ID; they run from 1 to 4094");
            text.parse().map_err(|_| Error::invalid("vlan", why))
        };
        let cleared = new.iter().filter(|(_, values)| values.is_empty());
        Ok(v1::Edit {
            replace: None,
            name: one("name")?,
            role: one("role")?,
            labels: list("label"),
            nics: list("nic"),
            bond_mode: one("bond-mode")?,
            addressing: one("addressing")?,
            addresses: list("address"),
            gateway: one("gateway")?,
            dns_servers: list("dns"),
            vlan_id: one("vlan")?.map(vlan).transpose()?,
            install_disk: one("install-disk")?,
            ephemeral_disk: one("ephemeral-disk")?,
            user_volumes: list("user-volume"),
            storage_volumes: list("storage-volume"),
            unused_disks: list("unused-disk"),
            clear: cleared.map(|(flag, _)| flag.to_string()).collect(),
        })
    }

    pub fn options(&self, dry_run: bool) -> Result<v1::ChangeOptions> {
        let mode = match self.mode.as_str() {
            "" | "auto" => Mode::Auto,
            "staged" => Mode::Staged,
            "now" => Mode::Now,
            _ => return Err(Error::invalid("mode", "choose one of the three")),
        };
        let window = Some(self.confirm_within.as_str()).filter(|text| !text.is_empty());
        let window = window.map(humantime::parse_duration).transpose();
        let window =
            window.map_err(|_| Error::invalid("confirm-within", "write a time like 60s"))?;
        Ok(v1::ChangeOptions {
            mode: mode.into(),
            confirm_within_ms: window.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
            dry_run,
            ..Default::default()
        })
    }
}
