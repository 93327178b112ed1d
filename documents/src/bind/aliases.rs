//! Gives NICs their aliases.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Alias, number_in};
use crate::mac::colon_hex;
use crate::model::LinkFacts;
use crate::{Config, Problem};

#[derive(Default)]
pub(crate) struct Aliases {
    /// By the NIC's kernel name.
    pub labels: BTreeMap<String, Label>,
    /// The NICs that each document's selector matches, whether or not it got to name them.
    pub matched: BTreeMap<String, Vec<String>>,
    /// Documents that name no NIC, and why.
    pub unmatched: BTreeMap<String, String>,
    pub conflicts: Vec<Problem>,
}

#[derive(PartialEq)]
pub(crate) struct Label {
    pub alias: String,
    /// Differs from `alias` for a pattern.
    pub document: String,
}

impl Alias {
    fn conflict(&self, message: String) -> Problem {
        Problem::new(&self.position, "LinkAliasConfig", message)
    }
}

impl Aliases {
    pub fn assign(config: &Config, links: &[LinkFacts]) -> Self {
        let mut nics: Vec<&LinkFacts> = links.iter().filter(|link| link.physical).collect();
        nics.sort_by_key(|nic| (nic.lasting_addr(), &nic.bus_path, &nic.name));
        let mut aliases = Self::default();
        for (name, alias) in &config.aliases {
            let matches = aliases.matches(name, alias, &nics);
            aliases
                .matched
                .insert(name.clone(), matches.iter().map(|nic| nic.name.clone()).collect());
            match name.strip_suffix("%d") {
                _ if matches.is_empty() => aliases.give_up(name, alias, links),
                Some(prefix) => aliases.number(name, prefix, matches),
                None => aliases.name_one(name, alias, &matches),
            }
        }
        for (nic, Label { alias, document }) in &aliases.labels {
            if alias != nic && links.iter().any(|link| link.name == *alias) {
                let conflict = format!(
                    "the alias {alias} for {nic} is the kernel's name for another link; choose another alias"
                );
                aliases.conflicts.push(config.aliases[document].conflict(conflict));
            }
        }
        aliases
    }

    /// The kernel name behind each alias.
    pub fn links(&self) -> BTreeMap<String, String> {
        self.labels.iter().map(|(nic, label)| (label.alias.clone(), nic.clone())).collect()
    }

    /// The NICs that one document names, and their aliases.
    pub fn given_by(&self, document: &str) -> BTreeMap<&str, &str> {
        let labels = self.labels.iter().filter(|(_, label)| label.document == document);
        labels.map(|(nic, label)| (nic.as_str(), label.alias.as_str())).collect()
    }

    fn matches<'a>(
        &mut self,
        name: &str,
        alias: &Alias,
        nics: &[&'a LinkFacts],
    ) -> Vec<&'a LinkFacts> {
        let matches = |nic: &&LinkFacts| {
            alias.selector.matches(nic).unwrap_or_else(|error| {
                self.conflicts.push(alias.conflict(format!(
                    "the alias {name} cannot be tried on {}: {error}",
                    nic.name
                )));
                false
            })
        };
        nics.iter().copied().filter(matches).collect()
    }

    fn give_up(&mut self, name: &str, alias: &Alias, links: &[LinkFacts]) {
        if links.iter().any(|link| link.name == name) {
            self.conflicts.push(alias.conflict(format!("the alias {name} is the kernel's name for a link that it does not select; choose another alias")));
        } else {
            self.unmatched.insert(name.to_owned(), format!("no NIC matches `{}`", alias.selector));
        }
    }

    fn name_one(&mut self, name: &str, alias: &Alias, matches: &[&LinkFacts]) {
        let labelled: Vec<_> = matches.iter().copied().filter(|nic| nic.alias == name).collect();
        let (([nic], _) | (_, [nic])) = (matches, &labelled[..]) else {
            let describe =
                |nic: &&LinkFacts| format!("{} ({})", nic.name, colon_hex(nic.lasting_addr()));
            let nics = matches.iter().map(describe).collect::<Vec<_>>().join(", ");
            return self.conflicts.push(alias.conflict(format!(
                "the alias {name} matches {} NICs: {nics}; narrow its selector, for example by \
                 `link.bus_path`, or make the name a pattern like net%d",
                matches.len()
            )));
        };
        let holder = self.labels.iter().find(|(_, label)| label.alias == name);
        match (holder, self.labels.get(&nic.name)) {
            (Some((holder, _)), _) if *holder == nic.name => {}
            (Some((holder, label)), _) => self.conflicts.push(alias.conflict(format!(
                "the alias {name} selects {}, but {} gave it to {holder}; rename one of the two",
                nic.name, label.document
            ))),
            (None, Some(label)) => {
                let reason =
                    format!("it selects {}, which already has the alias {}", nic.name, label.alias);
                self.unmatched.insert(name.to_owned(), reason);
            }
            (None, None) => self.label(nic, name.to_owned(), name),
        }
    }

    /// A NIC keeps the number that it carries, so that losing or adding one renumbers no other.
    fn number(&mut self, pattern: &str, prefix: &str, mut nics: Vec<&LinkFacts>) {
        nics.retain(|nic| !self.labels.contains_key(&nic.name));
        let labels = self.labels.values();
        let mut taken: BTreeSet<u32> =
            labels.filter_map(|label| number_in(pattern, &label.alias)).collect();
        let (kept, new): (Vec<_>, Vec<_>) = nics.into_iter().partition(|nic| {
            number_in(pattern, &nic.alias).is_some_and(|number| taken.insert(number))
        });
        for nic in kept {
            self.label(nic, nic.alias.clone(), pattern);
        }
        for (nic, number) in new.into_iter().zip((0..).filter(|number| !taken.contains(number))) {
            self.label(nic, format!("{prefix}{number}"), pattern);
        }
    }

    fn label(&mut self, nic: &LinkFacts, alias: String, document: &str) {
        self.labels.insert(nic.name.clone(), Label { alias, document: document.to_owned() });
    }
}
