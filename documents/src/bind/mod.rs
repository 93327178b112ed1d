//! Binds a configuration to a host's links.

mod aliases;
mod checks;
mod names;
mod overlay;

use std::collections::BTreeMap;

use crate::config::{Alias, Origin, Part};
use crate::model::{Device, Link, LinkFacts, Network, Rule, Waiting};
use crate::{Config, Problem};
pub(crate) use aliases::Aliases;
pub(crate) use names::Names;

/// The kernel stacks links no deeper than this.
const MAX_STACK: usize = 8;

/// Every link that the documents speak of. The key is its kernel name or, if it is missing, what
/// the documents call it.
pub(crate) type Sites<'a> = BTreeMap<String, Site<'a>>;

#[derive(Default)]
pub(crate) struct Site<'a> {
    /// Empty for a member or a parent without a document.
    pub parts: Vec<&'a Part>,
    /// The parts overlaid, with other links named by their keys.
    pub link: Link,
}

impl<'a> Site<'a> {
    /// The first part that says something of interest, or else the first.
    pub fn part_with(&self, says: impl Fn(&Link) -> bool) -> Option<&'a Part> {
        self.parts.iter().find(|part| says(&part.settings)).or(self.parts.first()).copied()
    }
}

/// Overlays the documents that reach each link, and finds where they contradict each other.
pub(crate) fn sites<'a>(config: &'a Config, names: &Names) -> (Sites<'a>, Vec<Problem>) {
    let mut sites = Sites::new();
    let mut problems = Vec::new();
    for part in config.parts() {
        for (key, device) in names.place(part) {
            for lower in device.iter().flat_map(Device::lower_links) {
                sites.entry(lower.clone()).or_default();
            }
            let site = sites.entry(key.clone()).or_default();
            overlay::settings(&key, site, part, device, &mut problems);
        }
    }
    for (key, site) in &mut sites {
        overlay::lists(key, site, &mut problems);
        site.link.up.get_or_insert(true);
    }
    problems.extend(checks::structure(&sites, names));
    (sites, problems)
}

/// What is wrong whatever the hardware.
pub(crate) fn contradictions(config: &Config) -> Vec<Problem> {
    sites(config, &Names::new(config, &[], BTreeMap::new())).1
}

pub(crate) fn network(config: &Config, links: &[LinkFacts]) -> Network {
    let aliases = Aliases::assign(config, links);
    let names = Names::new(config, links, aliases.links());
    let (sites, problems) = sites(config, &names);
    let mut waiting = aliases.unmatched.clone();
    let mut wait_for = |key: &String| {
        let reason = match (
            sites.get(key).and_then(|site| site.link.device.as_ref()),
            config.alias_for(key),
        ) {
            (Some(Device::Vlan { parent, .. }), _) => format!("its parent {parent} is missing"),
            (_, Some((alias, Alias { selector, .. }))) => {
                format!("no NIC is left for it among those that {alias} selects with `{selector}`")
            }
            _ if key.starts_with('{') => "no link matches this device selector".to_owned(),
            _ => "there is no link with this name or alias".to_owned(),
        };
        waiting.entry(key.clone()).or_insert(reason);
    };
    let mut is_there = |key: &String| {
        let present = is_present(key, &sites, &names);
        if !present {
            wait_for(key);
        }
        present
    };
    let present: Vec<bool> = sites.keys().map(&mut is_there).collect();
    let mut rules: Vec<Rule> =
        config.rules.values().flatten().map(|rule| names.bind_rule(rule)).collect();
    rules.retain(|rule| rule.input.iter().chain(&rule.output).all(&mut is_there));

    let links = sites.into_iter().zip(present).filter(|(_, present)| *present);
    let mut links: BTreeMap<_, _> = links.map(|((key, site), _)| (key, site.link)).collect();
    links
        .values_mut()
        .filter_map(|link| link.device.as_mut())
        .for_each(|device| drop_missing(device, &waiting));
    Network {
        links,
        aliases: names.aliases.iter().map(|(alias, link)| (link.clone(), alias.clone())).collect(),
        rules,
        blackholes: config.blackholes.values().copied().collect(),
        waiting: waiting.into_iter().map(|(name, reason)| Waiting { name, reason }).collect(),
        conflicts: aliases.conflicts.iter().chain(&problems).map(Problem::to_string).collect(),
    }
}

/// Whether the link exists or can be created.
fn is_present<'a>(mut key: &'a str, sites: &'a Sites, names: &Names) -> bool {
    for _ in 0..=MAX_STACK {
        match sites.get(key).and_then(|site| site.link.device.as_ref()) {
            Some(Device::Vlan { parent, .. }) => key = parent,
            Some(_) => return true,
            None => return names.facts(key).is_some(),
        }
    }
    false
}

fn drop_missing(device: &mut Device, missing: &BTreeMap<String, String>) {
    if let Some(members) = device.members_mut() {
        members.retain(|member| !missing.contains_key(member));
    }
    if let Device::Bond { members, primary, .. } = device {
        primary.take_if(|primary| !members.contains(primary));
    }
}

fn problem(part: &Part, field: &str, message: String, fix: &str) -> Problem {
    let field = match part.origin {
        Origin::Kind(kind) if !field.is_empty() => format!("{kind}.{field}"),
        origin => origin.path().to_owned(),
    };
    Problem::new(&part.position, field, message).with_fix(fix)
}
