//! Other programs that configure links: finding them, and taking a link over from those that can be asked.

mod rivals;

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::path::PathBuf;

use belay_documents::Mac;
pub use rivals::rival;
use serde::{Deserialize, Serialize};

use crate::network::{Link, LinkId};
use crate::paths::Paths;
use crate::plan::{Desired, Object, Owned, Snapshot};
use crate::settings::{Setting, Value};

const HEADER: &str = "# Belay manages this link. `belay release` hands it back.";

/// A manager that lets go of a link when a file tells it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Manager {
    Networkd,
    NetworkManager,
}

impl Manager {
    pub const ALL: [Self; 2] = [Self::Networkd, Self::NetworkManager];

    pub fn unit(self) -> &'static str {
        match self {
            Self::Networkd => "systemd-networkd.service",
            Self::NetworkManager => "NetworkManager.service",
        }
    }

    /// Its state files outlive it, so they alone do not tell.
    pub fn is_running(self, paths: &Paths) -> bool {
        fs::symlink_metadata(paths.host(format!("/run/systemd/units/invocation:{}", self.unit())))
            .is_ok()
    }

    /// Whether it configures the link with this index.
    pub fn holds(self, paths: &Paths, index: u32) -> bool {
        let (folder, sign) = match self {
            Self::Networkd => ("/run/systemd/netif/links", "NETWORK_FILE="),
            Self::NetworkManager => ("/run/NetworkManager/devices", "managed=true"),
        };
        let state =
            || fs::read_to_string(paths.host(format!("{folder}/{index}"))).unwrap_or_default();
        self.is_running(paths) && state().lines().any(|line| line.starts_with(sign))
    }

    /// networkd uses the first file that matches a link, so this one sorts ahead of all usual names.
    pub fn claim_file(self, link: &LinkId) -> PathBuf {
        let name: String = link.label().chars().filter(|it| !matches!(it, ':' | '/')).collect();
        match self {
            Self::Networkd => format!("/etc/systemd/network/00-0-belay-{name}.network").into(),
            Self::NetworkManager => {
                format!("/etc/NetworkManager/conf.d/zz-belay-{name}.conf").into()
            }
        }
    }

    fn claim_text(self, name: &str, hardware: Option<Mac>) -> String {
        match (self, hardware) {
            (Self::Networkd, Some(mac)) => {
                format!("{HEADER}\n[Match]\nPermanentMACAddress={mac}\n\n[Link]\nUnmanaged=yes\n")
            }
            (Self::Networkd, None) => {
                format!("{HEADER}\n[Match]\nName={name}\n\n[Link]\nUnmanaged=yes\n")
            }
            // By MAC it would also match the VLANs on the link, which may be its own.
            (Self::NetworkManager, _) => {
                format!("{HEADER}\n[keyfile]\nunmanaged-devices+=interface-name:={name}\n")
            }
        }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.unit().trim_end_matches(".service"))
    }
}

/// The claims that keep the managers off the links that `desired` configures.
pub fn claims(
    paths: &Paths,
    desired: &Desired,
    host: &Snapshot,
    owned: &Owned,
) -> Vec<(Setting, Value)> {
    let mut claims = Vec::new();
    // An alias alone takes nothing from anyone.
    for (id, wanted) in
        desired.links.iter().filter(|(id, link)| link.up.is_some() && host.name(id) != "lo")
    {
        let link = host.link(id);
        let is_nic = |link: &&Link| {
            link.facts.kind.is_empty()
                && link.permanent_mac().map(LinkId::hardware).as_ref() == Some(id)
        };
        for manager in Manager::ALL {
            let claim = Setting::Claim { manager, link: id.clone() };
            // A link that Belay makes is claimed at once, since a pattern such as `en*` may match it.
            let needed = owned.displaced.contains_key(&claim)
                || wanted.device.is_some() && manager.is_running(paths)
                || link.is_some_and(|link| manager.holds(paths, link.facts.index));
            if needed {
                let text = manager
                    .claim_text(host.name(id), link.filter(is_nic).and_then(Link::permanent_mac));
                claims.push((claim, Value::file(text, 0o644)));
            }
        }
    }
    claims
}

/// The NICs that a manager holds, or that have an address from someone else.
pub fn taken(paths: &Paths, host: &Snapshot, owned: &Owned) -> BTreeSet<LinkId> {
    let is_taken = |link: &&Link| {
        host.addresses_on(&link.id)
            .any(|it| !it.is_automatic() && !owned.has(&Object::Address(it.key.clone())))
            || Manager::ALL.iter().any(|manager| manager.holds(paths, link.facts.index))
            || rival(paths, link, host).is_some()
    };
    host.links
        .iter()
        .filter(|link| link.facts.physical)
        .filter(is_taken)
        .map(|link| link.id.clone())
        .collect()
}
