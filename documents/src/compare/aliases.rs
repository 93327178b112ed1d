//! Changes to aliases.

use std::collections::BTreeSet;

use super::hold::{Subject, Tie};
use super::{Change, Diff, Side, paired};
use crate::Class;
use crate::config::{Target, number_in};

pub(super) fn compare(old: &Side, new: &Side, diff: &mut Diff) {
    let displaced = displaced(old, new);
    for (name, before, after) in paired(&old.config.aliases, &new.config.aliases) {
        if before == after {
            continue;
        }
        let [before, after] = [before, after].map(|alias| alias.map(|it| it.selector.to_string()));
        let mut change = Change::new("LinkAliasConfig.selector.match".into(), name, before, after);
        let mut links = reach(name, old, new);
        if let Some(reason) = why_live(name, old, new) {
            (change.class, change.reason) = (Class::Live, Some(reason.to_owned()));
        } else {
            links.extend(displaced.iter().cloned());
        }
        let item = Subject::Item(format!("alias/{name}"));
        for link in links {
            diff.ties.touch(&link);
            diff.ties.both_ways(item.clone(), Subject::Link(link), Tie::Alias);
        }
        diff.changes.push((change, Some(item)));
    }
}

/// An alias changes live only when no configuration leaves a NIC because of it.
fn why_live(name: &str, old: &Side, new: &Side) -> Option<&'static str> {
    let (before, after) = (old.aliases.given_by(name), new.aliases.given_by(name));
    let takes_a_named_nic = || after.keys().any(|nic| old.aliases.labels.contains_key(*nic));
    if !old.config.aliases.contains_key(name) {
        let picked = picked_by_legacy_selectors(old);
        let is_rewrite = !after.is_empty() && after.keys().all(|nic| picked.contains(*nic));
        (is_rewrite && !takes_a_named_nic())
            .then_some("it names the NIC that a device selector already picks")
    } else if before.is_empty() {
        (!takes_a_named_nic()).then_some("the old selector matches no NIC")
    } else {
        (before == after).then_some("it picks the same NIC as before")
    }
}

fn picked_by_legacy_selectors(side: &Side) -> BTreeSet<String> {
    let selectors = side.config.parts().flat_map(|part| {
        let own = match &part.target {
            Target::Selected(selector) | Target::VlanOn(selector, _) => Some(selector),
            Target::Named(_) => None,
        };
        own.into_iter().chain(&part.member_selectors)
    });
    selectors.flat_map(|selector| side.names.select(selector)).collect()
}

/// The NICs that an alias document names on either side, and the missing links that it could name.
fn reach(document: &str, old: &Side, new: &Side) -> BTreeSet<String> {
    let mut links = BTreeSet::new();
    for side in [old, new] {
        links.extend(side.aliases.given_by(document).into_keys().map(str::to_owned));
        // What it names also depends on whether these are taken from other aliases, or given to them.
        let changes_hands =
            |nic: &&String| old.aliases.labels.get(*nic) != new.aliases.labels.get(*nic);
        links.extend(
            side.aliases.matched.get(document).into_iter().flatten().filter(changes_hands).cloned(),
        );
        let rules = side.config.rules.values().flatten();
        let in_rules = rules.flat_map(|rule| rule.input.iter().chain(&rule.output));
        let could_name = |name: &&String| *name == document || number_in(document, name).is_some();
        links.extend(side.sites.keys().chain(in_rules).filter(could_name).cloned());
    }
    links
}

/// What unchanged aliases reach, if they gain or lose a NIC because another alias changed.
fn displaced(old: &Side, new: &Side) -> BTreeSet<String> {
    let unchanged =
        paired(&old.config.aliases, &new.config.aliases).filter(|(_, old, new)| old == new);
    let moved =
        unchanged.filter(|(name, ..)| old.aliases.given_by(name) != new.aliases.given_by(name));
    moved.flat_map(|(name, ..)| reach(name, old, new)).collect()
}
