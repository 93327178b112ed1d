//! The `gateways` check: a destination whose gateway answered must still have one that does.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use belay_documents::model::{MAIN_TABLE, RuleAction};
use ipnet::IpNet;

use super::Finding;
use crate::model::{Adjacency, Baseline, Desired, Gateway, LinkId, Reading, Route, RouteKey};

/// One finding for each declared gateway that is silent.
pub(super) fn judge(
    baseline: &Baseline,
    desired: &Desired,
    now: &Reading,
    is_judged: impl Fn(&LinkId) -> bool,
) -> Vec<Finding> {
    let earlier = Earlier::new(baseline, desired);
    let is_unused = |hop: &Adjacency, route: &RouteKey| {
        now.host.link(&hop.link).is_none_or(|it| desired.passes_over(it, route.destination.addr()))
    };
    let works = |route: &&Route| Adjacency::of(route).any(|hop| now.answering.contains(&hop));
    let place = |route: &Route| (route.key.table, route.key.destination);
    let served =
        LazyCell::new(|| BTreeSet::from_iter(desired.routes.iter().filter(works).map(place)));
    let mut silent = BTreeMap::new();
    for route in &desired.routes {
        for hop in Adjacency::of(route).filter(|hop| !now.answering.contains(hop)) {
            // The kernel sends its traffic through another gateway, which answers.
            let is_covered = is_unused(&hop, &route.key) && served.contains(&place(route));
            let before = earlier.replaced_by(&route.key, &hop);
            let before = before.filter(|it| it.answered && !is_covered);
            let worked: &mut Option<_> = silent.entry(hop).or_default();
            *worked = worked.or(before.map(|it| (route.key.destination, it.address)));
        }
    }
    let judged = silent.into_iter().filter(|(hop, _)| is_judged(&hop.link));
    let word = |(Adjacency { link, address }, worked): (Adjacency, Option<_>)| {
        let link = now.host.name(&link);
        match worked {
            Some((destination, before)) => Finding::Worse(format!(
                "{destination} went through {before}, which answered, and now has the gateway \
                 {address} on {link}, which does not"
            )),
            None => Finding::NoWorse(format!("the gateway {address} on {link} does not answer")),
        }
    };
    judged.map(word).collect()
}

/// The routes from before the change, by table and destination.
struct Earlier<'a> {
    routes: BTreeMap<(u32, IpNet), Vec<&'a Gateway>>,
    /// The lowest metric that the documents give each destination.
    best: BTreeMap<(u32, IpNet), u32>,
    desired: &'a Desired,
}

impl<'a> Earlier<'a> {
    fn new(baseline: &'a Baseline, desired: &'a Desired) -> Self {
        let (mut routes, mut best) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for gateway in &baseline.gateways {
            routes.entry((gateway.table, gateway.destination)).or_default().push(gateway);
        }
        for RouteKey { table, destination, metric, .. } in desired.routes.iter().map(|it| &it.key) {
            let lowest = best.entry((*table, *destination)).or_insert(*metric);
            *lowest = *metric.min(lowest);
        }
        Self { routes, best, desired }
    }

    fn at(&self, table: u32, destination: IpNet) -> impl Iterator<Item = &'a Gateway> + Clone {
        self.routes.get(&(table, destination)).into_iter().flatten().copied()
    }

    /// The gateway that did this one's job: itself, one in its place, or one whose traffic it takes.
    /// A new standby route takes none.
    fn replaced_by(&self, route: &RouteKey, hop: &Adjacency) -> Option<&'a Gateway> {
        let same = self.at(route.table, route.destination);
        // Several links may have the same gateway, such as `fe80::1`.
        let likeness = |it: &&Gateway| {
            let is_same = it.address == hop.address;
            (is_same, is_same && it.link == hop.link, it.answered)
        };
        let in_place = same.clone().filter(|it| it.metric == route.metric);
        in_place.max_by_key(likeness).or_else(|| {
            if self.best.get(&(route.table, route.destination)) != Some(&route.metric) {
                return same.clone().filter(|it| it.address == hop.address).max_by_key(likeness);
            }
            let has_a_rule = |table| {
                self.desired.rules.iter().any(|(rule, _)| rule.action == RuleAction::Table(table))
            };
            let from_main = || self.covering(MAIN_TABLE, route).filter(|_| has_a_rule(route.table));
            self.covering(route.table, route).or_else(from_main)
        })
    }

    fn covering(&self, table: u32, route: &RouteKey) -> Option<&'a Gateway> {
        iter::successors(Some(route.destination), IpNet::supernet)
            .find_map(|wider| self.at(table, wider).min_by_key(|it| (it.metric, !it.answered)))
    }
}
