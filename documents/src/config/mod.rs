//! A configuration after lowering: one shape for every dialect, not yet bound to hardware.

pub(crate) mod bond;
mod device_selector;
mod part;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::model::{Blackhole, Hostname, LinkFacts, Network, Probe, Resolver, Rule};
use crate::selector::LinkSelector;
use crate::volume::{Volume, VolumeKind};
use crate::yaml::Position;
pub(crate) use device_selector::DeviceSelector;
pub(crate) use part::{Origin, Part, Target, vlan_name};

/// The digests of values that Belay does not act on, by path and document name.
pub(crate) type Opaque = BTreeMap<(String, String), [u8; 32]>;

/// A valid set of Talos documents. The default configures nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub(crate) aliases: BTreeMap<String, Alias>,
    /// By the name or selector that the documents give the link.
    pub(crate) links: BTreeMap<String, Vec<Part>>,
    /// By priority: a rule for each family, with link names as written.
    pub(crate) rules: BTreeMap<u32, Vec<Rule>>,
    pub(crate) blackholes: BTreeMap<IpNet, Blackhole>,
    /// By `kind/name`.
    pub(crate) probes: BTreeMap<String, Probe>,
    pub(crate) resolver: Option<Written<Resolver>>,
    pub(crate) hostname: Option<Written<Hostname>>,
    /// By [`volume_key`].
    pub(crate) volumes: BTreeMap<String, Volume>,
    /// Legacy interfaces with `ignore: true`.
    pub(crate) ignored: Vec<Target>,
    pub(crate) opaque: Opaque,
}

/// A LinkAliasConfig. Two are equal wherever they were written.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub selector: LinkSelector,
    pub position: Position,
}

impl PartialEq for Alias {
    fn eq(&self, other: &Self) -> bool {
        self.selector == other.selector
    }
}

/// A setting that either dialect can give.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Written<T> {
    pub value: T,
    pub legacy: bool,
}

pub(crate) const INSTALL: &str = "machine.install";

impl Config {
    /// What this asks of a host with these links.
    pub fn network(&self, links: &[LinkFacts]) -> Network {
        crate::bind::network(self, links)
    }

    pub fn resolver(&self) -> Option<&Resolver> {
        self.resolver.as_ref().map(|written| &written.value)
    }

    pub fn hostname(&self) -> Option<&Hostname> {
        self.hostname.as_ref().map(|written| &written.value)
    }

    pub fn probes(&self) -> Vec<Probe> {
        self.probes.values().cloned().collect()
    }

    /// EPHEMERAL first, then by name, however the documents are ordered.
    pub fn volumes(&self) -> Vec<Volume> {
        let mut volumes: Vec<Volume> = self.volumes.values().cloned().collect();
        volumes.sort_by_key(|volume| !matches!(volume.kind, VolumeKind::Ephemeral(_)));
        volumes
    }

    /// The paths that are valid Talos but that Belay does not implement.
    pub fn unmanaged(&self) -> Vec<String> {
        let paths =
            self.opaque.keys().map(|(path, _)| path).filter(|path| !path.starts_with(INSTALL));
        paths.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether there is nothing here but unmanaged documents and `machine.install`.
    pub fn manages_nothing(&self) -> bool {
        *self == Self { opaque: self.opaque.clone(), ..Self::default() }
    }

    /// Makes one item of [`Comparison::held`](crate::Comparison::held) as it is in `from`, present or absent.
    pub fn keep(&mut self, item: &str, from: &Config) {
        match item.split_once('/').unwrap_or((item, "")) {
            ("alias", name) => copy(&mut self.aliases, &from.aliases, name.to_owned()),
            ("link", name) => copy(&mut self.links, &from.links, name.to_owned()),
            ("rule", priority) => {
                if let Ok(priority) = priority.parse() {
                    copy(&mut self.rules, &from.rules, priority);
                }
            }
            ("hostname", _) => self.hostname.clone_from(&from.hostname),
            ("volume", key) => match key.split_once('/') {
                None => copy(&mut self.volumes, &from.volumes, key.to_owned()),
                Some((key, field)) => {
                    if let Some((volume, from)) =
                        self.volumes.get_mut(key).zip(from.volumes.get(key))
                    {
                        crate::compare::keep_volume_field(volume, field, from);
                    }
                }
            },
            _ => {}
        }
    }

    /// Whether the documents ask for this link to be left alone, also by default DHCP.
    pub fn ignores(&self, link: &LinkFacts) -> bool {
        self.ignored.iter().any(|target| match target {
            Target::Named(name) => *name == link.name,
            Target::Selected(selector) => selector.matches(link),
            Target::VlanOn(..) => false,
        })
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.links.values().flatten()
    }

    pub(crate) fn add_part(&mut self, part: Part) {
        self.links.entry(part.target.to_string()).or_default().push(part);
    }

    /// The alias document that could give a link this name.
    pub(crate) fn alias_for(&self, name: &str) -> Option<(&String, &Alias)> {
        let by_pattern = || self.aliases.iter().find(|(alias, _)| number_in(alias, name).is_some());
        self.aliases.get_key_value(name).or_else(by_pattern)
    }
}

/// 3 for `net%d` and `net3`.
pub(crate) fn number_in(pattern: &str, name: &str) -> Option<u32> {
    let digits = name.strip_prefix(pattern.strip_suffix("%d")?)?;
    digits.parse().ok().filter(|number: &u32| number.to_string() == digits)
}

/// Mounted volumes share one set of names; raw ones have their own.
pub(crate) fn volume_key(volume: &Volume) -> String {
    match volume.kind {
        VolumeKind::Raw(_) => format!("{}.raw", volume.name),
        _ => volume.name.clone(),
    }
}

fn copy<K: Ord, V: Clone>(to: &mut BTreeMap<K, V>, from: &BTreeMap<K, V>, key: K) {
    match from.get(&key) {
        Some(value) => to.insert(key, value.clone()),
        None => to.remove(&key),
    };
}
