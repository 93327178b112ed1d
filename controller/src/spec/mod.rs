//! What an operator asks of a machine, checked against what the machine has.

mod disk_ref;
mod disks;
mod labels;
mod network;
#[cfg(test)]
pub mod tests;

use belay_protocol::v1::{self, Edit, Inventory};
use serde::{Deserialize, Serialize};

pub use self::disk_ref::{DiskRef, stable_names};
pub use self::disks::{DiskRole, DiskUse, Volume};
pub use self::labels::Labels;
pub use self::network::{BOND_MODES, Network};
use crate::error::{Error, Result};

const LABEL_FIELDS: [&str; 3] = ["name", "role", "label"];
const NETWORK_FIELDS: [&str; 6] = ["nic", "bond-mode", "address", "gateway", "dns", "vlan"];
const DISK_FIELDS: [&str; 5] =
    ["install-disk", "ephemeral-disk", "user-volume", "storage-volume", "unused-disk"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub network: Network,
    pub disks: Vec<DiskUse>,
}

impl Spec {
    /// Only what the edit gives must be in the inventory: a disk that has died since its approval
    /// is no reason to refuse a new DNS server.
    pub fn edited(&self, edit: &Edit, inventory: &Inventory) -> Result<Self> {
        let cleared = Cleared::parse(edit)?;
        let network = self.network.edited(edit, &cleared, &inventory.links);
        let disks = disks::edited(&self.disks, edit, &cleared, &inventory.disks);
        Error::gather([network.as_ref().err(), disks.as_ref().err()])?;
        Ok(Self { network: network?, disks: disks? })
    }
}

impl From<&Spec> for v1::Spec {
    fn from(spec: &Spec) -> Self {
        Self {
            network: (spec.network != Network::default()).then(|| (&spec.network).into()),
            disks: spec.disks.iter().map(Into::into).collect(),
        }
    }
}

/// Whether the edit gives a name, a role or labels, and nothing that the host would hear of.
pub fn only_labels(edit: &Edit) -> bool {
    let mut rest = Edit { name: None, role: None, labels: Vec::new(), ..edit.clone() };
    rest.clear.retain(|field| !LABEL_FIELDS.contains(&field.as_str()));
    rest == Edit::default() && *edit != Edit::default()
}

/// The fields that an edit unsets.
struct Cleared(Vec<&'static str>);

impl Cleared {
    fn parse(edit: &Edit) -> Result<Self> {
        let known =
            [&LABEL_FIELDS[..], &NETWORK_FIELDS, &DISK_FIELDS, &["network", "disks"]].concat();
        let mut fields = Vec::new();
        for name in &edit.clear {
            match known.iter().find(|field| *field == name) {
                Some(&"network") => fields.extend(NETWORK_FIELDS),
                Some(&"disks") => fields.extend(DISK_FIELDS),
                Some(field) => fields.push(*field),
                None => return Err(not_one_of("clear", name, &known)),
            }
        }
        Ok(Self(fields))
    }

    /// What is `given`, or else what is left of `old`.
    fn list<'a, T: Clone + 'a>(
        &self,
        field: &'static str,
        old: impl IntoIterator<Item = &'a T>,
        given: &[String],
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        if given.is_empty() && !self.0.contains(&field) {
            return Ok(old.into_iter().cloned().collect());
        }
        given
            .iter()
            .map(|text| parse(text.trim()).map_err(|why| Error::invalid(field, why)))
            .collect()
    }

    fn one<T: Clone>(
        &self,
        field: &'static str,
        old: &Option<T>,
        given: &Option<String>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        Ok(self.list(field, old, given.as_slice(), parse)?.pop())
    }
}

fn not_one_of(field: &'static str, text: &str, choices: &[&str]) -> Error {
    Error::invalid(field, choose_from(text, choices))
}

fn choose_from(text: &str, choices: &[&str]) -> String {
    format!("{text:?} is not one of {}", choices.join(", "))
}

/// The first item whose key an earlier one has too.
fn repeated<T, K: PartialEq>(items: &[T], key: impl Fn(&T) -> K) -> Option<&T> {
    let mut indexed = items.iter().enumerate();
    let found =
        indexed.find(|(index, item)| items[..*index].iter().any(|one| key(one) == key(item)));
    found.map(|(_, item)| item)
}
