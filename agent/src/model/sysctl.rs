//! The kernel's network parameters, and what writing one does to the others.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use belay_documents::model::{self, Family, sysctl_key};
use serde::{Deserialize, Serialize};

use super::{IPV6_MIN_MTU, Link, LinkId};

const IPV4: &str = "net/ipv4/conf";
const IPV6: &str = "net/ipv6/conf";

/// While this is on, a link's routes take no traffic unless it has carrier.
pub const IGNORE_LINKDOWN: &str = "ignore_routes_with_linkdown";

/// A write to one of these under `net.ipv6.conf.all` is a write to `default` and to every link.
const SPREAD_IN_IPV6: [&str; 6] = [
    "forwarding",
    "force_forwarding",
    "disable_ipv6",
    "disable_policy",
    "addr_gen_mode",
    IGNORE_LINKDOWN,
];

/// How the names start of the sysctls that can make a host drop packets, or lose an address or a route.
const FILTERING: [&str; 12] = [
    "rp_filter",
    "arp_ignore",
    "arp_filter",
    "disable_ipv6",
    "accept_ra",
    "autoconf",
    "drop_",
    "ip_default_ttl",
    "hop_limit",
    "bridge-nf-",
    "nf_conntrack_max",
    "tcp_l3mdev_accept",
];

/// The file `/proc/sys/FOLDER/LINK/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sysctl {
    pub folder: String,
    /// `all` and `default` are no links, and so are part of the folder.
    pub link: Option<LinkId>,
    pub name: String,
}

/// What a sysctl held before Belay changed it, and holds again when no document asks for the change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Original {
    pub value: String,
    /// Belay does not set this one itself. Another one that it sets has overwritten it.
    pub is_side_effect: bool,
}

impl Sysctl {
    pub fn new(declared: &model::Sysctl, link: Option<LinkId>) -> Self {
        Self { folder: declared.folder.clone(), link, name: declared.name.clone() }
    }

    /// `net.ipv4.conf.LINK.NAME`, or the same for IPv6.
    pub fn of_link(family: Family, link: &LinkId, name: &str) -> Self {
        let folder = if family == Family::Ipv4 { IPV4 } else { IPV6 };
        Self { folder: folder.into(), link: Some(link.clone()), name: name.into() }
    }

    pub fn ipv6(link: &LinkId, name: &str) -> Self {
        Self::of_link(Family::Ipv6, link, name)
    }

    fn global(folder: String, name: &str) -> Self {
        Self { folder, link: None, name: name.into() }
    }

    /// As `sysctl` spells it.
    pub fn key<'a>(&'a self, name_of: impl FnOnce(&'a LinkId) -> &'a str) -> String {
        sysctl_key(&self.folder, self.link.as_ref().map(name_of), &self.name)
    }

    /// Whether it is the IPv6 setting `name` of a link, or of all links.
    pub fn is_ipv6(&self, name: &str) -> bool {
        self.name == name && self.folder.starts_with(IPV6) && !self.is_default()
    }

    pub fn belongs_to_ipv6(&self) -> bool {
        self.folder.starts_with("net/ipv6")
    }

    /// Whether its link, as given, has it. One whose MTU is too small for IPv6 has none of IPv6's.
    pub fn exists_on(&self, link: &Link) -> bool {
        !self.belongs_to_ipv6() || link.facts.mtu >= IPV6_MIN_MTU
    }

    pub fn can_cut_traffic(&self) -> bool {
        FILTERING.iter().any(|start| self.name.starts_with(start))
    }

    /// Whether its value must not be shown. No document can set it, but an undo puts it back.
    pub fn is_secret(&self) -> bool {
        self.name == "stable_secret"
    }

    /// Whether it is what new links start with.
    pub fn is_default(&self) -> bool {
        self.folder.ends_with("/default")
    }

    /// If this is a default, the setting in which a new link keeps its `value`.
    pub fn inherited_by(&self, link: &LinkId, value: &str) -> Option<Self> {
        let is_kept = match self.name.as_str() {
            // No link has these.
            "gc_interval" | "gc_thresh1" | "gc_thresh2" | "gc_thresh3" => false,
            // The link's MTU, addresses and routes decide these, and forwarding may make a 2 of the 1.
            "mtu" | "promote_secondaries" | "ignore_routes_with_linkdown" => false,
            "accept_ra" => !self.holds(value, "1"),
            _ => true,
        };
        let folder = self.folder.strip_suffix("/default").filter(|_| is_kept)?;
        Some(Self { folder: folder.into(), link: Some(link.clone()), name: self.name.clone() })
    }

    pub fn is_ipv4_forwarding(&self) -> bool {
        (self.folder.as_str(), self.name.as_str()) == ("net/ipv4", "ip_forward")
    }

    /// The folder and the name of the links' settings that a write to this one overwrites.
    fn spreads_to(&self) -> Option<(&'static str, &str)> {
        if self.is_ipv4_forwarding() {
            return Some((IPV4, "forwarding"));
        }
        let spreads = self.link.is_none() && SPREAD_IN_IPV6.iter().any(|name| self.is_ipv6(name));
        spreads.then_some((IPV6, &self.name))
    }

    pub fn spreads(&self) -> bool {
        self.spreads_to().is_some()
    }

    /// Those that a write to this one may overwrite, on a host with these links.
    pub fn followers<'a>(&self, links: impl Iterator<Item = &'a LinkId>) -> Vec<Self> {
        if let Some(folder) = self.folder.strip_suffix("/default") {
            let on = |link: &LinkId| Self {
                link: Some(link.clone()),
                ..Self::global(folder.into(), &self.name)
            };
            return links.map(on).collect();
        }
        let Some((folder, name)) = self.spreads_to() else { return Vec::new() };
        let on =
            |link: &LinkId| Self { link: Some(link.clone()), ..Self::global(folder.into(), name) };
        let redirects = self.is_ipv4_forwarding().then(Self::redirects);
        links
            .map(on)
            .chain([Self::global(format!("{folder}/default"), name)])
            .chain(redirects)
            .collect()
    }

    /// What writing `value` to this one makes of `other`. `None` if that is no follower of it.
    pub fn implies(&self, value: &str, other: &Self) -> Option<String> {
        let (folder, name) = self.spreads_to()?;
        if self.is_ipv4_forwarding() && *other == Self::redirects() {
            return Some(u8::from(!is_on(value)).to_string());
        }
        let is_copy = other.link.is_some() || other.is_default();
        (is_copy && other.name == name && other.folder.starts_with(folder)).then(|| value.into())
    }

    /// Whether `other` may follow this default. IPv4 links do until they get an address or a value of their own.
    pub fn may_pass_to(&self, other: &Self) -> bool {
        self.name == other.name && self.folder.strip_suffix("/default") == Some(&other.folder)
    }

    /// The one that [may pass](Self::may_pass_to) its value to this one.
    pub fn its_default(&self) -> Self {
        Self::global(format!("{}/default", self.folder), &self.name)
    }

    /// A router accepts no redirects, so the kernel switches this opposite to IPv4 forwarding.
    fn redirects() -> Self {
        Self::global(format!("{IPV4}/all"), "accept_redirects")
    }

    /// Whether the kernel's `current` text is `wanted`, in whichever spelling.
    pub fn holds(&self, current: &str, wanted: &str) -> bool {
        let (has, wants) = (current.split_whitespace(), wanted.split_whitespace());
        match self.name.as_str() {
            _ if current == wanted => true,
            "ip_local_reserved_ports" | "ratemask" => {
                members(wanted).is_some_and(|wanted| Some(wanted) == members(current))
            }
            "tcp_allowed_congestion_control" => {
                BTreeSet::from_iter(has) == BTreeSet::from_iter(wants)
            }
            "flow_limit_cpu_bitmap" | "rps_default_mask" => {
                let digits =
                    |mask: &str| mask.replace(',', "").trim_start_matches('0').to_lowercase();
                digits(current) == digits(wanted)
            }
            // A write of fewer numbers than the kernel has leaves the rest as they are.
            _ => match [has, wants].map(|words| words.map(number).collect::<Option<Vec<_>>>()) {
                [Some(has), Some(wants)] => !wants.is_empty() && has.starts_with(&wants),
                _ => false,
            },
        }
    }
}

pub fn is_on(value: &str) -> bool {
    number(value).is_some_and(|number| number != 0)
}

/// As the kernel reads one, which is as C does.
fn number(text: &str) -> Option<i128> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => i128::from_str_radix(hex, 16).ok(),
        None => i128::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// The numbers in a list such as `80,8000-8010`.
fn members(list: &str) -> Option<BTreeSet<u16>> {
    let range = |item: &str| -> Option<RangeInclusive<u16>> {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let [first, last] = [first, last].map(|end| number(end.trim())?.try_into().ok());
        Some(first?..=last?)
    };
    let ranges = list.split(',').filter(|item| !item.is_empty()).map(range);
    Some(ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_holds_in_any_spelling_that_the_kernel_reads_alike() {
        for (name, current, wanted, holds) in [
            ("tcp_fastopen", "1027", "0x403", true),
            ("tcp_fastopen", "8", "010", true),
            ("tcp_fastopen", "10", "010", false),
            ("tcp_fastopen", "1", "", false),
            ("tcp_rmem", "4096 131072 6291456", "4096 131072", true),
            ("tcp_rmem", "4096 131072", "4096 131072 6291456", false),
            ("tcp_congestion_control", "cubic", "bbr", false),
            ("tcp_allowed_congestion_control", "reno cubic", "cubic reno", true),
            ("ip_local_reserved_ports", "80-82,443", "443,80,81-82", true),
            ("ip_local_reserved_ports", "80-82,443", "80-82", false),
            ("ip_local_reserved_ports", "80", "", false),
            ("flow_limit_cpu_bitmap", "00000000,000000ff", "FF", true),
        ] {
            let sysctl = Sysctl::global("net/ipv4".into(), name);
            assert_eq!(sysctl.holds(current, wanted), holds, "{name}: {current} and {wanted}");
        }
    }
}
