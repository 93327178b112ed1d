//! Spreads the hold from changes that need a reboot to everything that is tied to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use super::{Change, Comparison};
use crate::Class;
use crate::model::Family;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    /// A link, by its key among the sites.
    Link(String),
    /// Something that `Config::keep` can keep.
    Item(String),
    /// Where the links that lose and gain an address meet.
    Address(IpAddr),
    /// Where the links that lose and gain DHCP or a default route, of one family, meet.
    Duty(Tie, Family),
}

impl Subject {
    pub fn link(key: &str) -> Self {
        Self::Link(key.to_owned())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    Alias,
    Parent,
    Membership,
    MovingAddress,
    MovingDhcp,
    MovingDefaultRoute,
    /// One document speaks of both.
    Document,
    /// A rule names a link.
    Name,
}

#[derive(Default)]
pub(super) struct Ties {
    edges: BTreeMap<Subject, Vec<(Subject, Tie)>>,
    /// Links that change. An untouched one passes no hold on to its neighbours.
    touched: BTreeSet<Subject>,
}

/// Why something is held.
#[derive(Clone)]
struct Cause {
    /// The change that needs the reboot.
    root: String,
    tie: Option<Tie>,
}

impl Ties {
    /// Holding `from` holds `to`.
    pub fn one_way(&mut self, from: Subject, to: Subject, tie: Tie) {
        self.edges.entry(from).or_default().push((to, tie));
    }

    pub fn both_ways(&mut self, one: Subject, other: Subject, tie: Tie) {
        self.one_way(one.clone(), other.clone(), tie);
        self.one_way(other, one, tie);
    }

    pub fn touch(&mut self, link: &str) {
        self.touched.insert(Subject::link(link));
    }

    pub fn settle(self, changes: Vec<(Change, Option<Subject>)>) -> Comparison {
        let roots = changes.iter().filter(|(change, _)| change.class == Class::RebootRequired);
        let causes = self.spread(roots.filter_map(|(change, subject)| {
            let root = format!("{} {}", change.path, change.name).trim_end().to_owned();
            Some((subject.as_ref()?, Cause { root, tie: None }))
        }));
        let mark = |(mut change, subject): (Change, Option<Subject>)| {
            if let Some(cause) = subject.and_then(|subject| causes.get(&subject)) {
                change.held = true;
                change.reason = Some(cause.explain(&change));
            }
            change
        };
        let items = causes.keys().filter_map(|subject| match subject {
            Subject::Item(item) => Some(item.clone()),
            _ => None,
        });
        Comparison { held: items.collect(), changes: changes.into_iter().map(mark).collect() }
    }

    fn spread<'a>(
        &'a self,
        roots: impl Iterator<Item = (&'a Subject, Cause)>,
    ) -> BTreeMap<Subject, Cause> {
        let mut queue: VecDeque<_> = roots.collect();
        let mut causes = BTreeMap::new();
        while let Some((subject, cause)) = queue.pop_front() {
            if causes.contains_key(subject) {
                continue;
            }
            for (next, tie) in self.edges.get(subject).into_iter().flatten() {
                if !matches!(tie, Tie::Parent | Tie::Membership) || self.touched.contains(subject) {
                    queue.push_back((next, Cause { root: cause.root.clone(), tie: Some(*tie) }));
                }
            }
            causes.insert(subject.clone(), cause);
        }
        causes
    }
}

impl Cause {
    fn explain(&self, change: &Change) -> String {
        if change.class == Class::RebootRequired {
            return why_reboot(&change.path).to_owned();
        }
        let how = match self.tie {
            None => "on the same link as",
            Some(Tie::Alias) => "tied by an alias to",
            Some(Tie::Parent) => "tied as a VLAN or its parent to",
            Some(Tie::Membership) => "tied by membership to",
            Some(Tie::MovingAddress) => "tied by a moving address to",
            Some(Tie::MovingDhcp) => "tied by moving DHCP to",
            Some(Tie::MovingDefaultRoute) => "tied by a moving default route to",
            Some(Tie::Document) => "tied by a shared document to",
            Some(Tie::Name) => "names a link that is tied to",
        };
        format!("{how} {}, which waits for a reboot", self.root)
    }
}

fn why_reboot(path: &str) -> &'static str {
    match path.split('.').next().unwrap_or_default() {
        "LinkAliasConfig" => "it changes which NIC a name stands for",
        kind if kind.ends_with("VolumeConfig") => "volumes are set up at boot",
        _ if path.to_lowercase().contains("hostname") => "running programs keep the old hostname",
        _ => "it changes how links are built, which interrupts their traffic",
    }
}
