//! Turns what documents call links into kernel names.

use std::collections::{BTreeMap, HashMap};

use crate::Config;
use crate::config::{DeviceSelector, Part, Target, vlan_name};
use crate::model::{Device, LinkFacts, Rule};

pub(crate) struct Names<'a> {
    pub config: &'a Config,
    /// The kernel name behind each of Belay's aliases.
    pub aliases: BTreeMap<String, String>,
    links: BTreeMap<&'a str, &'a LinkFacts>,
    /// Altnames and other programs' aliases; `None` where two links share one.
    others: HashMap<&'a str, Option<&'a str>>,
}

impl<'a> Names<'a> {
    pub fn new(
        config: &'a Config,
        links: &'a [LinkFacts],
        aliases: BTreeMap<String, String>,
    ) -> Self {
        let mut others = HashMap::new();
        for link in links {
            // An alias that Belay is about to overwrite would name the link only once.
            let stays = !link.alias.is_empty() && !aliases.values().any(|nic| *nic == link.name);
            for name in link.alt_names.iter().chain(stays.then_some(&link.alias)) {
                let owner = others.entry(name.as_str()).or_insert(Some(link.name.as_str()));
                owner.take_if(|owner| *owner != link.name);
            }
        }
        let links = links.iter().map(|link| (link.name.as_str(), link)).collect();
        Self { config, aliases, links, others }
    }

    pub fn facts(&self, name: &str) -> Option<&'a LinkFacts> {
        self.links.get(name).copied()
    }

    /// The kernel name, or `name` itself if no link answers to it.
    pub fn resolve(&self, name: &str) -> String {
        let found = if self.links.contains_key(name) || self.is_created(name) {
            None
        } else if let Some(nic) = self.aliases.get(name) {
            Some(nic.as_str())
        } else {
            // A declared alias means what its selector says, not a label left from before.
            self.others
                .get(name)
                .copied()
                .flatten()
                .filter(|_| self.config.alias_for(name).is_none())
        };
        found.unwrap_or(name).to_owned()
    }

    fn is_created(&self, name: &str) -> bool {
        self.config
            .links
            .get(name)
            .is_some_and(|parts| parts.iter().any(|part| part.settings.device.is_some()))
    }

    /// The matching links, or the selector's own text if there are none. Bonds and VLANs borrow a
    /// NIC's address and bus path, so virtual links count only when no NIC matches.
    pub fn select(&self, selector: &DeviceSelector) -> Vec<String> {
        let matches = self.links.values().filter(|link| selector.matches(link));
        let (nics, mut others): (Vec<&LinkFacts>, Vec<_>) = matches.partition(|link| link.physical);
        others.retain(|link| link.kind != "vlan" && !self.is_created(&link.name));
        match if nics.is_empty() { others } else { nics } {
            links if links.is_empty() => vec![selector.to_string()],
            links => links.iter().map(|link| link.name.clone()).collect(),
        }
    }

    /// The links that a part is about, each with the device that it is to be.
    pub fn place(&self, part: &Part) -> Vec<(String, Option<Device>)> {
        match &part.target {
            Target::Named(name) => vec![(self.resolve(name), self.device(part))],
            Target::Selected(selector) => {
                self.select(selector).into_iter().map(|key| (key, None)).collect()
            }
            Target::VlanOn(selector, id) => {
                let on = |link: String| {
                    let name = if self.facts(&link).is_some() {
                        vlan_name(&link, *id)
                    } else {
                        part.target.to_string()
                    };
                    let mut device = part.settings.device.clone();
                    if let Some(Device::Vlan { parent, .. }) = &mut device {
                        *parent = link;
                    }
                    (name, device)
                };
                self.select(selector).into_iter().map(on).collect()
            }
        }
    }

    fn device(&self, part: &Part) -> Option<Device> {
        let mut device = part.settings.device.clone()?;
        if let Device::Vlan { parent: name, .. } | Device::Bond { primary: Some(name), .. } =
            &mut device
        {
            *name = self.resolve(name);
        }
        if let Some(members) = device.members_mut() {
            members.iter_mut().for_each(|member| *member = self.resolve(member));
            for selected in part.member_selectors.iter().flat_map(|selector| self.select(selector))
            {
                if !members.contains(&selected) {
                    members.push(selected);
                }
            }
        }
        Some(device)
    }

    pub fn bind_rule(&self, rule: &Rule) -> Rule {
        let resolve = |name: &Option<String>| name.as_deref().map(|name| self.resolve(name));
        Rule { input: resolve(&rule.input), output: resolve(&rule.output), ..rule.clone() }
    }
}
