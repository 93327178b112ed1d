//! Reads no more of the host than a plan needs. Even a filtered route dump walks the whole table.

use std::borrow::Cow;
use std::collections::BTreeSet;

use belay_documents::model::Family;
use itertools::Itertools;

use crate::kernel::{Kernel, KernelError};
use crate::model::{
    Address, Desired, Link, Object, Owned, Route, RouteGroup, RouteKey, Snapshot, StaticRoutes,
    Step, protocol,
};
use crate::plan::{Lost, Plan, Write};
use crate::transaction::Job;

/// How many of other programs' static routes the journal holds when a step destroys them on the
/// side. The rest are only counted.
const MAX_ENDANGERED_ROUTES: usize = 10_000;

const FIRST_KERNEL_WITH_ADDRESS_TAGS: (u32, u32) = (5, 18);

/// Links and addresses.
pub fn read_links(kernel: &mut Kernel) -> Result<Snapshot, KernelError> {
    Ok(snapshot(kernel.links()?, kernel.addresses()?))
}

/// As [`read_links`], as if the host had only the links with these indexes.
pub fn read_links_at(
    kernel: &mut Kernel,
    indexes: &BTreeSet<u32>,
) -> Result<Snapshot, KernelError> {
    let (links, mut addresses) = (kernel.links_at(indexes)?, Vec::new());
    for &index in indexes {
        addresses.extend(kernel.addresses_at(Some(index))?);
    }
    Ok(snapshot(links, addresses))
}

fn snapshot(links: Vec<Link>, addresses: Vec<Address>) -> Snapshot {
    let addresses_lack_tags =
        kernel_version().is_none_or(|version| version < FIRST_KERNEL_WITH_ADDRESS_TAGS);
    Snapshot { links, addresses, addresses_lack_tags, ..Snapshot::default() }
}

/// Adds the routes and rules that Belay may own.
pub fn read_own(
    kernel: &mut Kernel,
    snapshot: &mut Snapshot,
    desired: &Desired,
    owned: &Owned,
) -> Result<(), KernelError> {
    let families = [Family::Ipv4, Family::Ipv6].into_iter().filter(|&it| owned.has_routes(it));
    let static_routes = &mut snapshot.static_routes;
    let routes = families.map(|family| {
        // The later hops of an IPv6 route show no protocol, so only the kernel can tell whose they are.
        if !static_routes.are_awaited || family == Family::Ipv6 {
            return kernel.routes_of(family, Some(protocol::BELAY), None, |_| true);
        }
        let protocols = [&protocol::OF_STATIC_ROUTES[..], &[protocol::BELAY]].concat();
        let own = kernel.routes_by(family, &protocols, |route| {
            note_if_static(static_routes, route, desired, owned);
            route.protocol == protocol::BELAY
        });
        static_routes.families.insert(family);
        own
    });
    snapshot.routes = routes.process_results(|lists| lists.concat())?;
    snapshot.routes.iter_mut().for_each(|route| owned.complete(route));
    let owns_rules = owned.objects.keys().any(|object| matches!(object, Object::Rule(_)));
    if !desired.rules.is_empty() || owns_rules {
        snapshot.rules = kernel.rules()?;
    }
    Ok(())
}

/// The reading, with those routes of `lost` that are there after all, and with its groups counted afresh.
pub fn with_lost_routes<'a>(
    kernel: &mut Kernel,
    snapshot: &'a Snapshot,
    lost: &Lost,
) -> Result<Cow<'a, Snapshot>, KernelError> {
    if lost.routes.is_empty() && lost.route_counts.is_empty() {
        return Ok(Cow::Borrowed(snapshot));
    }
    let sought: BTreeSet<&RouteKey> = lost.routes.iter().map(|route| &route.key).collect();
    let mut host = snapshot.clone();
    host.other_routes.clear();
    let found = kernel.routes(None, None, |route| {
        for group in RouteGroup::of(route).filter(|it| lost.route_counts.contains_key(it)) {
            *host.other_routes.entry(group).or_default() += 1;
        }
        sought.contains(&route.key)
    })?;
    host.routes.extend(found);
    Ok(Cow::Owned(host))
}

/// Adds the state of the NICs that Belay tunes, or has tuned. Returns what could not be read.
pub fn read_nics(
    kernel: &mut Kernel,
    snapshot: &mut Snapshot,
    desired: &Desired,
    owned: &Owned,
) -> Vec<String> {
    let mut unreadable = Vec::new();
    for link in &snapshot.links {
        let all = desired.nics.keys().chain(owned.nics.keys());
        let mut settings = all.filter(|(id, _)| *id == link.id).map(|(_, it)| it).peekable();
        if settings.peek().is_some() {
            match kernel.nic(&link.id, settings) {
                Ok(state) => drop(snapshot.nics.insert(link.id.clone(), state)),
                Err(error) => {
                    unreadable.push(format!("cannot read the settings of {}: {error}", link.name()))
                }
            }
        }
    }
    unreadable
}

/// Adds other programs' routes that `draft` would duplicate, alter or destroy. Returns whether there are any.
///
/// For a change, the routing daemons' routes that it would destroy are counted too.
pub fn read_foreign_routes(
    kernel: &mut Kernel,
    snapshot: &mut Snapshot,
    (desired, owned): (&Desired, &Owned),
    draft: &Plan,
    job: Job,
) -> Result<bool, KernelError> {
    let own: BTreeSet<&RouteKey> = snapshot.routes.iter().map(|route| &route.key).collect();
    let sought = sought_routes(&own, snapshot.follows_own_writes, draft, owned);
    let mut room = MAX_ENDANGERED_ROUTES;
    let mut matters = |route: &Route| {
        let tagged = [protocol::BELAY, protocol::UNKNOWN].contains(&route.protocol);
        if route.is_automatic() || tagged && own.contains(&route.key) {
            return false;
        }
        let is_static = tagged || route.is_static();
        let is_ipv6 = route.key.family() == Family::Ipv6;
        // IPv6 cannot hold the same hop twice, so whoever has it, that one has to do.
        if (is_static || is_ipv6) && sought.contains(&route.key) {
            return true;
        }
        if !draft.flushes.iter().any(|flush| flush.hits(route)) {
            // An IPv6 route's MTU moves with its link's.
            let link_changes =
                route.key.link.as_ref().is_some_and(|link| draft.resets.contains_key(link));
            return is_static && is_ipv6 && route.mtu.is_some() && link_changes;
        }
        if is_static && room > 0 {
            room -= 1;
            return true;
        }
        for group in RouteGroup::of(route) {
            *snapshot.other_routes.entry(group).or_default() += 1;
        }
        false
    };
    let mut found = Vec::new();
    for family in [Family::Ipv4, Family::Ipv6] {
        let Some(dump) = Dump::needed(family, &sought, draft, job) else { continue };
        let keep = |route: &Route| {
            note_if_static(&mut snapshot.static_routes, route, desired, &draft.owned);
            snapshot.route_order.note(route);
            matters(route)
        };
        found.extend(match dump {
            Dump::All => kernel.routes_of(family, None, None, keep)?,
            Dump::Static => {
                // With none on record, routes under Belay's protocol have not been read, and are like any other's.
                let mut protocols = protocol::OF_STATIC_ROUTES.to_vec();
                protocols.extend((!owned.has_routes(family)).then_some(protocol::BELAY));
                kernel.routes_by(family, &protocols, keep)?
            }
        });
        snapshot.static_routes.families.insert(family);
    }
    found.iter_mut().for_each(|route| owned.complete(route));
    let any =
        !found.is_empty() || !snapshot.other_routes.is_empty() || !snapshot.route_order.is_empty();
    snapshot.routes.extend(found);
    Ok(any)
}

/// Notes a route that bears on the boot risks, unless an earlier walk has passed it.
pub fn note_if_static(routes: &mut StaticRoutes, route: &Route, desired: &Desired, owned: &Owned) {
    if !route.is_static() || routes.families.contains(&route.key.family()) {
        return;
    }
    if route.key.destination.prefix_len() == 0 {
        routes.add(route, false);
    } else if route.key.hops().any(|(link, _)| desired.links.contains_key(link)) {
        // An adopted route must not crowd out the others.
        routes.add(route, !owned.has(&Object::Route(route.key.clone())));
    }
}

/// Which of other programs' routes are read.
enum Dump {
    Static,
    All,
}

impl Dump {
    fn needed(
        family: Family,
        sought: &BTreeSet<&RouteKey>,
        draft: &Plan,
        job: Job,
    ) -> Option<Self> {
        let seeks = sought.iter().any(|key| key.family() == family);
        let flushes = !draft.flushes.is_empty();
        let deletes = draft.steps.iter().any(|step| {
            matches!(&step.write, Write::Kernel(Step::DeleteRoute(it)) if it.key.family() == family)
        });
        match family {
            _ if flushes && job == Job::Change => Some(Self::All),
            // An undo has to know which of the deleted routes were ahead of other programs'.
            Family::Ipv4 if deletes && job == Job::Change => Some(Self::All),
            Family::Ipv4 => (seeks || flushes).then_some(Self::Static),
            // A sought route may be a later hop of a route of any protocol.
            Family::Ipv6 if seeks => Some(Self::All),
            Family::Ipv6 => (flushes || !draft.resets.is_empty()).then_some(Self::Static),
        }
    }
}

/// Routes that are wanted or on record, and do not show under Belay's own protocol.
fn sought_routes<'a>(
    own: &BTreeSet<&'a RouteKey>,
    follows_own_writes: bool,
    draft: &'a Plan,
    owned: &'a Owned,
) -> BTreeSet<&'a RouteKey> {
    let added = draft.steps.iter().filter_map(|step| match &step.write {
        Write::Kernel(Step::AddRoute(route)) => Some(&route.key),
        _ => None,
    });
    // An IPv6 route hides behind another program's that has the same destination and metric, and any route may have been
    // rewritten by hand under another protocol.
    let may_hide = |key: &RouteKey, tag| {
        tag != protocol::BELAY || key.family() == Family::Ipv6 || !follows_own_writes
    };
    let recorded = owned.objects.iter().filter_map(|(object, &tag)| match object {
        Object::Route(key) if may_hide(key, tag) => Some(key),
        _ => None,
    });
    added.chain(BTreeSet::from_iter(recorded).difference(own).copied()).collect()
}

fn kernel_version() -> Option<(u32, u32)> {
    let system = nix::sys::utsname::uname().ok()?;
    let mut numbers =
        system.release().to_str()?.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
