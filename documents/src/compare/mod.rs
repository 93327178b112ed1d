//! The difference between two configurations, and the part of it that must wait for a reboot.

mod aliases;
mod describe;
mod hold;
mod host;
mod links;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use crate::bind::{self, Aliases, Names, Sites};
use crate::model::LinkFacts;
use crate::{Class, Config};
use describe::Description;
use hold::{Subject, Ties};
pub(crate) use volumes::keep_field as keep_volume_field;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// The items to [`Config::keep`] as they are running, such as `link/bond0`, `alias/net0`,
    /// `rule/1000`, `hostname`, `volume/data` and `volume/data/mount`. They may be stored.
    pub held: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// As the documents spell it, such as `LinkConfig.addresses`.
    pub path: String,
    /// Which document or interface; empty where there can be only one.
    pub name: String,
    pub class: Class,
    pub action: Action,
    /// Never given for unmanaged values.
    pub before: Option<String>,
    pub after: Option<String>,
    /// It waits for a reboot, because of its class or because it is tied to a change that does.
    pub held: bool,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Add,
    Change,
    Remove,
}

/// What changes on a host with these links when `next` replaces `running`.
pub fn compare(running: &Config, next: &Config, links: &[LinkFacts]) -> Comparison {
    let (old_aliases, new_aliases) =
        (Aliases::assign(running, links), Aliases::assign(next, links));
    // An alias that both have means the same NIC on both sides. Re-pointing it is then one change,
    // not the removal and addition of everything that is said about it.
    let in_both =
        |alias: &String| running.alias_for(alias).is_some() && next.alias_for(alias).is_some();
    let only_old = old_aliases.links().into_iter().filter(|(alias, _)| !in_both(alias));
    let shared = new_aliases.links().into_iter().filter(|(alias, _)| in_both(alias));
    let old = Side::new(Names::new(running, links, only_old.chain(shared).collect()), old_aliases);
    let new = Side::new(Names::new(next, links, new_aliases.links()), new_aliases);

    let mut diff = Diff::default();
    aliases::compare(&old, &new, &mut diff);
    links::compare(&old, &new, &mut diff);
    host::compare(&old, &new, &mut diff);
    volumes::compare(running, next, &mut diff);
    diff.ties.settle(diff.changes)
}

/// One of the two configurations, bound to the host.
struct Side<'a> {
    config: &'a Config,
    aliases: Aliases,
    names: Names<'a>,
    sites: Sites<'a>,
}

impl<'a> Side<'a> {
    fn new(names: Names<'a>, aliases: Aliases) -> Self {
        let config = names.config;
        Self { config, aliases, sites: bind::sites(config, &names).0, names }
    }
}

#[derive(Default)]
struct Diff {
    /// Each with what is held if it is; `None` for a change that never waits.
    changes: Vec<(Change, Option<Subject>)>,
    ties: Ties,
}

impl Change {
    /// A change at a typed path, in that path's class.
    fn new(path: String, name: &str, before: Option<String>, after: Option<String>) -> Self {
        Self::of_class(Class::of(&path), path, name, before, after)
    }

    fn of_class(
        class: Class,
        path: String,
        name: &str,
        before: Option<String>,
        after: Option<String>,
    ) -> Self {
        let action = Action::between(&before, &after);
        Self {
            path,
            name: name.to_owned(),
            class,
            action,
            before,
            after,
            held: false,
            reason: None,
        }
    }
}

impl Action {
    fn between<T>(before: &Option<T>, after: &Option<T>) -> Self {
        match (before, after) {
            (None, _) => Self::Add,
            (_, None) => Self::Remove,
            _ => Self::Change,
        }
    }
}

/// One change for each field that differs, or one for a whole document that comes or goes. The
/// field is empty then.
fn differences(
    name: &str,
    before: Option<Description>,
    after: Option<Description>,
) -> Vec<(&'static str, Change)> {
    let whole = |it: &Description, before, after| {
        ("", Change::new(it.kind.to_owned(), name, before, after))
    };
    match (before, after) {
        (Some(before), Some(after)) if before.kind == after.kind => {
            let only_before = before.keys().filter(|key| after.get(key).is_none());
            let changed =
                after.keys().chain(only_before).filter(|key| before.get(key) != after.get(key));
            let change = |key| {
                let [old, new] = [&before, &after].map(|side| side.get(key).map(str::to_owned));
                (key, Change::new(format!("{}.{key}", after.kind), name, old, new))
            };
            changed.map(change).collect()
        }
        (before, after) => {
            let removed = before.map(|it| whole(&it, Some(it.to_string()), None));
            removed
                .into_iter()
                .chain(after.map(|it| whole(&it, None, Some(it.to_string()))))
                .collect()
        }
    }
}

/// Every key of two maps, with its value in each.
fn paired<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, old.get(key), new.get(key)))
}
