//! Changes to links, and the ties between them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::net::IpAddr;

use super::describe::{self, Description};
use super::hold::{Subject, Tie, Ties};
use super::{Action, Change, Diff, Side, differences, paired};
use crate::Class;
use crate::bind::Site;
use crate::config::bond::legacy_key;
use crate::config::{Origin, Part};
use crate::model::{Device, Dhcp, Family, Link, MAIN_TABLE, Route};

pub(super) fn compare(old: &Side, new: &Side, diff: &mut Diff) {
    let absent = Site::default();
    tie_structure(old, new, &mut diff.ties);
    for (key, before, after) in paired(&old.sites, &new.sites) {
        let mut pair = Pair {
            before: before.unwrap_or(&absent),
            after: after.unwrap_or(&absent),
            changes: Vec::new(),
        };
        pair.compare(before.is_some() != after.is_some());
        let gains_or_loses_documents = pair.before.parts.is_empty() != pair.after.parts.is_empty();
        if gains_or_loses_documents || !pair.changes.is_empty() {
            diff.ties.touch(key);
        }
        diff.changes
            .extend(pair.changes.into_iter().map(|change| (change, Some(Subject::link(key)))));
    }
    tie_documents(old, new, &mut diff.ties);
    tie_moves(old, new, &mut diff.ties);
}

/// One link on both sides.
struct Pair<'a> {
    before: &'a Site<'a>,
    after: &'a Site<'a>,
    changes: Vec<Change>,
}

impl<'a> Pair<'a> {
    fn compare(&mut self, comes_or_goes: bool) {
        self.device();
        self.scalar("hardwareAddr", |link| link.mac);
        self.scalar("mtu", |link| link.mtu);
        self.scalar("multicast", |link| link.multicast);
        self.list(
            "addresses",
            |link| &link.addresses,
            |it| (it.address, it.metric),
            describe::address,
        );
        self.list(
            "routes",
            |link| &link.routes,
            |it| (it.destination, it.gateway, it.source, it.metric, it.table, it.mtu),
            describe::route,
        );
        self.dhcp("DHCPv4Config", |link| link.dhcp4.as_ref());
        self.dhcp("DHCPv6Config", |link| link.dhcp6.as_ref());
        // Any link that is mentioned is up by default, which is news only if nothing else is.
        let is_down = |site: &Site| site.link.up == Some(false);
        if is_down(self.before) || is_down(self.after) || (self.changes.is_empty() && comes_or_goes)
        {
            self.up();
        }
    }

    fn up(&mut self) {
        let [before, after] =
            [self.before, self.after].map(|site| site.link.up.filter(|_| !site.parts.is_empty()));
        self.differ("up", before, after, |link| link.up.is_some());
    }

    /// The document to report: the new one, unless the change is a removal.
    fn source(&self, action: Action, says: impl Fn(&Link) -> bool) -> Option<&'a Part> {
        if action == Action::Remove {
            self.before.part_with(says)
        } else {
            self.after.part_with(says)
        }
    }

    fn scalar<T: PartialEq + Display>(&mut self, field: &str, get: impl Fn(&Link) -> Option<T>) {
        self.differ(field, get(&self.before.link), get(&self.after.link), |link| {
            get(link).is_some()
        });
    }

    fn differ<T: PartialEq + Display>(
        &mut self,
        field: &str,
        before: Option<T>,
        after: Option<T>,
        says: impl Fn(&Link) -> bool,
    ) {
        if let Some(part) =
            self.source(Action::between(&before, &after), says).filter(|_| before != after)
        {
            let [before, after] = [before, after].map(|value| value.map(|value| value.to_string()));
            let (class, path, name) = locate(part, field);
            self.changes.push(Change::of_class(class, path, &name, before, after));
        }
    }

    fn list<T, K: Hash + Eq>(
        &mut self,
        field: &str,
        get: impl Fn(&Link) -> &Vec<T>,
        key: impl Fn(&T) -> K,
        show: fn(&T) -> String,
    ) {
        for (site, other, is_added) in
            [(self.before, self.after, false), (self.after, self.before, true)]
        {
            let mut seen: HashSet<K> = get(&other.link).iter().map(&key).collect();
            for part in &site.parts {
                let (class, path, name) = locate(part, field);
                for item in get(&part.settings).iter().filter(|item| seen.insert(key(item))) {
                    let (before, after) =
                        if is_added { (None, Some(show(item))) } else { (Some(show(item)), None) };
                    self.changes.push(Change::of_class(class, path.clone(), &name, before, after));
                }
            }
        }
    }

    fn device(&mut self) {
        let describe = |link: &Link| link.device.as_ref().map(describe::device);
        self.block(describe, |origin, kind, field| {
            let block = match (origin, kind) {
                (Origin::LegacyVlan, _) => "",
                (_, "BondConfig") => "bond",
                (_, "BridgeConfig") => "bridge",
                _ => "dummy",
            };
            [block, legacy_key(field)]
        });
    }

    fn dhcp(&mut self, kind: &'static str, get: impl Fn(&Link) -> Option<&Dhcp>) {
        self.block(
            |link| get(link).map(|dhcp| describe::dhcp(kind, dhcp)),
            |_, _, field| match field {
                "routeMetric" => ["dhcpOptions", field],
                "duidRaw" => ["dhcpOptions", "duidv6"],
                _ => ["dhcp", ""],
            },
        );
    }

    /// Compares what a typed document says as a whole. `in_legacy` gives the keys that stand for a
    /// kind's field under a legacy interface.
    fn block(
        &mut self,
        describe: impl Fn(&Link) -> Option<Description>,
        in_legacy: fn(Origin, &str, &'static str) -> [&'static str; 2],
    ) {
        for (field, mut change) in
            differences("", describe(&self.before.link), describe(&self.after.link))
        {
            // A field that goes is an edit of the document that stays.
            let action = if field.is_empty() { change.action } else { Action::Change };
            let Some(part) = self.source(action, |link| describe(link).is_some()) else { continue };
            change.name = part.target.to_string();
            if part.origin.is_legacy() {
                let kind = change.path.split('.').next().unwrap_or_default();
                let keys =
                    in_legacy(part.origin, kind, field).into_iter().filter(|key| !key.is_empty());
                change.path =
                    [part.origin.path()].into_iter().chain(keys).collect::<Vec<_>>().join(".");
            }
            self.changes.push(change);
        }
    }
}

/// The class, source path and name of a field that all link documents have.
fn locate(part: &Part, field: &str) -> (Class, String, String) {
    let class = Class::of(&format!("{}.{field}", part.origin.twin()));
    (class, format!("{}.{field}", part.origin.path()), part.target.to_string())
}

/// Ties devices to their parents and members on both sides.
fn tie_structure(old: &Side, new: &Side, ties: &mut Ties) {
    for (key, site) in old.sites.iter().chain(&new.sites) {
        let Some(device) = &site.link.device else { continue };
        let tie = if matches!(device, Device::Vlan { .. }) { Tie::Parent } else { Tie::Membership };
        for lower in device.lower_links() {
            ties.both_ways(Subject::link(key), Subject::link(lower), tie);
        }
    }
}

/// Documents are kept whole, so all the links that a changed one reaches are held together.
fn tie_documents(old: &Side, new: &Side, ties: &mut Ties) {
    for (name, before, after) in paired(&old.config.links, &new.config.links) {
        let reach = |side: &Side, parts: Option<&Vec<Part>>| -> BTreeSet<String> {
            parts
                .into_iter()
                .flatten()
                .flat_map(|part| side.names.place(part))
                .map(|(key, _)| key)
                .collect()
        };
        let (old_links, new_links) = (reach(old, before), reach(new, after));
        if before != after || old_links != new_links {
            for key in old_links.union(&new_links) {
                ties.both_ways(
                    Subject::Item(format!("link/{name}")),
                    Subject::link(key),
                    Tie::Document,
                );
            }
        }
    }
}

/// An address must not leave one link before it reaches the next, nor reach it before it leaves.
fn tie_moves(old: &Side, new: &Side, ties: &mut Ties) {
    let mut moves: BTreeMap<IpAddr, [Vec<&String>; 2]> = BTreeMap::new();
    for (key, before, after) in paired(&old.sites, &new.sites) {
        let links = [before, after].map(|site| site.map(|site| &site.link));
        let addresses = links.map(|link| {
            link.into_iter()
                .flat_map(|link| &link.addresses)
                .map(|it| it.address.addr())
                .collect::<BTreeSet<_>>()
        });
        for side in [0, 1] {
            for address in addresses[side].difference(&addresses[1 - side]) {
                moves.entry(*address).or_default()[side].push(key);
            }
        }
        tie_duties(key, links, ties);
    }
    for (address, [from, to]) in
        moves.into_iter().filter(|(_, [from, to])| !from.is_empty() && !to.is_empty())
    {
        for key in from.into_iter().chain(to) {
            ties.both_ways(Subject::link(key), Subject::Address(address), Tie::MovingAddress);
        }
    }
}

/// A link keeps its DHCP or its default route for as long as the link that takes it over is held.
fn tie_duties(key: &str, links: [Option<&Link>; 2], ties: &mut Ties) {
    type Has = fn(&Link, Family) -> bool;
    let duties: [(Tie, Has); 2] =
        [(Tie::MovingDhcp, has_dhcp), (Tie::MovingDefaultRoute, has_default_route)];
    for (tie, has) in duties {
        for family in [Family::Ipv4, Family::Ipv6] {
            let (link, duty) = (Subject::link(key), Subject::Duty(tie, family));
            match links.map(|link| link.is_some_and(|link| has(link, family))) {
                [false, true] => ties.one_way(link, duty, tie),
                [true, false] => ties.one_way(duty, link, tie),
                _ => {}
            }
        }
    }
}

fn has_dhcp(link: &Link, family: Family) -> bool {
    match family {
        Family::Ipv4 => link.dhcp4.is_some(),
        Family::Ipv6 => link.dhcp6.is_some(),
    }
}

/// A DHCPv4 lease is taken to bring one.
fn has_default_route(link: &Link, family: Family) -> bool {
    let is_v4 = family == Family::Ipv4;
    let is_default = |route: &Route| {
        let destination = route.destination;
        route.table == MAIN_TABLE
            && destination.prefix_len() == 0
            && destination.addr().is_ipv4() == is_v4
    };
    link.routes.iter().any(is_default)
        || (is_v4 && link.dhcp4.as_ref().is_some_and(|dhcp| !dhcp.ignore_routes))
}
