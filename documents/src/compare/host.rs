//! Changes that belong to no one link.

use super::describe::{self, list};
use super::hold::{Subject, Tie};
use super::{Action, Change, Diff, Side, differences, paired};
use crate::config::{INSTALL, Written};
use crate::model::{Hostname, Resolver, Rule};
use crate::{Class, Config};

pub(super) fn compare(old: &Side, new: &Side, diff: &mut Diff) {
    rules(old, new, diff);
    let (old, new) = (old.config, new.config);
    let blackholes = paired(&old.blackholes, &new.blackholes).flat_map(|(name, before, after)| {
        differences(
            &name.to_string(),
            before.map(describe::blackhole),
            after.map(describe::blackhole),
        )
    });
    let probes = paired(&old.probes, &new.probes).flat_map(|(_, before, after)| {
        let name = before.or(after).map_or("", |probe| &probe.name);
        differences(name, before.map(describe::probe), after.map(describe::probe))
    });
    let never_held = blackholes.chain(probes).map(|(_, change)| change).chain(resolver(old, new));
    diff.changes.extend(never_held.chain(opaque(old, new)).map(|change| (change, None)));
    diff.changes
        .extend(hostname(old, new).map(|change| (change, Some(Subject::Item("hostname".into())))));
}

fn rules(old: &Side, new: &Side, diff: &mut Diff) {
    for (priority, before, after) in paired(&old.config.rules, &new.config.rules) {
        let describe = |side: &Side, rules: Option<&Vec<Rule>>| {
            Some(describe::rule(&side.names.bind_rule(rules?.first()?), rules?.len() == 1))
        };
        let changes =
            differences(&priority.to_string(), describe(old, before), describe(new, after));
        if before == after && changes.is_empty() {
            continue;
        }
        let item = Subject::Item(format!("rule/{priority}"));
        let names = before
            .into_iter()
            .chain(after)
            .flatten()
            .flat_map(|rule| rule.input.iter().chain(&rule.output));
        for name in names {
            tie_rule(&item, name, old, new, diff);
        }
        diff.changes.extend(changes.into_iter().map(|(_, change)| (change, Some(item.clone()))));
    }
}

/// A rule waits for what gives a name its meaning: an alias, or the making or removal of a link.
fn tie_rule(rule: &Subject, name: &str, old: &Side, new: &Side, diff: &mut Diff) {
    let sides = [old, new];
    let keys = sides.map(|side| side.names.resolve(name));
    let aliases = sides.map(|side| side.config.alias_for(name));
    let given = sides.map(|side| side.aliases.links().remove(name));
    let created =
        sides.map(|side| side.sites.get(name).is_some_and(|site| site.link.device.is_some()));
    if keys[0] != keys[1]
        || aliases[0] != aliases[1]
        || given[0] != given[1]
        || created[0] != created[1]
    {
        for key in keys {
            diff.ties.one_way(Subject::Link(key), rule.clone(), Tie::Name);
        }
    }
}

fn resolver(old: &Config, new: &Config) -> Vec<Change> {
    type Read = fn(&Resolver) -> Option<String>;
    let fields: [(&str, &str, Read); 3] = [
        ("nameservers", "nameservers", |it| list(&it.nameservers)),
        ("searchDomains.domains", "searchDomains", |it| {
            Some(list(it.search_domains.as_ref()?).unwrap_or("[]".into()))
        }),
        ("searchDomains.disableDefault", "disableSearchDomain", |it| {
            it.disable_default_search.then(|| "true".into())
        }),
    ];
    let change = |(typed, legacy, read): (&str, &str, Read)| {
        let (before, after) = (old.resolver().and_then(read), new.resolver().and_then(read));
        let source = if after.is_some() { &new.resolver } else { &old.resolver };
        let mut change = Change::new(format!("ResolverConfig.{typed}"), "", before, after);
        if source.as_ref()?.legacy {
            change.path = format!("machine.network.{legacy}");
        }
        (change.before != change.after).then_some(change)
    };
    fields.into_iter().filter_map(change).collect()
}

fn hostname(old: &Config, new: &Config) -> Option<Change> {
    let Written { value, legacy } = new.hostname.as_ref().or(old.hostname.as_ref())?;
    let (typed, legacy_path) = match value {
        Hostname::Fixed(_) => ("HostnameConfig.hostname", "machine.network.hostname"),
        Hostname::Stable => ("HostnameConfig.auto", "machine.features.stableHostname"),
    };
    let [before, after] = [old, new].map(|config| {
        config.hostname().map(|hostname| match hostname {
            Hostname::Fixed(name) => name.clone(),
            Hostname::Stable => "stable".to_owned(),
        })
    });
    let path = if *legacy { legacy_path } else { typed };
    (old.hostname() != new.hostname())
        .then(|| Change::of_class(Class::of(typed), path.into(), "", before, after))
}

fn opaque<'a>(old: &'a Config, new: &'a Config) -> impl Iterator<Item = Change> {
    let changed = paired(&old.opaque, &new.opaque).filter(|(_, before, after)| before != after);
    changed.map(|((path, name), before, after)| {
        let (class, reason) = match path.starts_with(INSTALL) {
            true => (Class::of(path), super::volumes::NO_EFFECT),
            false => (Class::Unmanaged, "Belay does not implement this"),
        };
        let (action, reason) = (Action::between(&before, &after), Some(reason.to_owned()));
        Change { action, reason, ..Change::of_class(class, path.clone(), name, None, None) }
    })
}
