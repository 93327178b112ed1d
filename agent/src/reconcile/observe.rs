//! Reads no more of the host than a plan needs. Even a filtered route dump walks the whole table.

use std::collections::BTreeSet;

use belay_documents::model::Family;

use super::{ReconcileError, Reconciler, Survey};
use crate::kernel::KernelError;
use crate::network::{Route, RouteKey, Step, protocol};
use crate::plan::{Desired, Object, Owned, Plan, RouteGroup, Snapshot, Write};
use crate::settings::{self, Setting, Value};

/// Routes that no daemon watches over: they can be adopted, and only an undo would put them back.
const STATIC_PROTOCOLS: [u8; 3] = [protocol::BOOT, protocol::STATIC, protocol::DHCP];

/// How many such routes the journal holds when a step destroys them on the side. The rest are only counted.
const MAX_ENDANGERED_ROUTES: usize = 10_000;

const FIRST_KERNEL_WITH_ADDRESS_TAGS: (u32, u32) = (5, 18);

impl Reconciler {
    /// Links and addresses.
    pub fn read_links(&mut self) -> Result<Snapshot, KernelError> {
        let (links, addresses) = (self.kernel.links()?, self.kernel.addresses()?);
        let addresses_lack_tags =
            kernel_version().is_none_or(|version| version < FIRST_KERNEL_WITH_ADDRESS_TAGS);
        Ok(Snapshot { links, addresses, addresses_lack_tags, ..Snapshot::default() })
    }

    /// The leases and their routes on links that `survey` takes over. They go with their manager, whether or not it
    /// removes them: a trial must not pass on a lease that nobody will renew.
    pub fn read_inheritance(&mut self, survey: &Survey) -> Result<Owned, KernelError> {
        let mut inherited = Owned::default();
        for step in &survey.plan.steps {
            let Write::Setting(Setting::Claim { link, .. }, Value::File { .. }) = &step.write
            else {
                continue;
            };
            if survey.snapshot.link(link).is_none() {
                continue;
            }
            let leased = survey
                .snapshot
                .addresses_on(link)
                .filter(|it| it.lifetime.is_some() && !it.is_automatic());
            inherited
                .objects
                .extend(leased.map(|it| (Object::Address(it.key.clone()), it.protocol)));
            let routes = self.kernel.routes(Some(protocol::DHCP), Some(link), |_| true)?;
            inherited
                .objects
                .extend(routes.into_iter().map(|it| (Object::Route(it.key), it.protocol)));
        }
        Ok(inherited)
    }

    pub(super) fn read_own(
        &mut self,
        snapshot: &mut Snapshot,
        desired: &Desired,
        owned: &Owned,
    ) -> Result<(), ReconcileError> {
        if owned.has_routes() {
            snapshot.routes = self.kernel.routes(Some(protocol::BELAY), None, |_| true)?;
            snapshot.routes.iter_mut().for_each(|route| owned.complete(route));
        }
        let owns_rules = owned.objects.keys().any(|object| matches!(object, Object::Rule(_)));
        if !desired.rules.is_empty() || owns_rules {
            snapshot.rules = self.kernel.rules()?;
        }
        for setting in
            desired.settings.iter().map(|(setting, _)| setting).chain(owned.displaced.keys())
        {
            snapshot.settings.insert(setting.clone(), settings::read(&self.paths, setting)?);
        }
        Ok(())
    }

    /// Adds other programs' routes that `draft` would duplicate or destroy. Returns whether there are any.
    ///
    /// With `count_all`, the routing daemons' routes that it would destroy are counted too.
    pub(super) fn read_foreign_routes(
        &mut self,
        snapshot: &mut Snapshot,
        draft: &Plan,
        owned: &Owned,
        count_all: bool,
    ) -> Result<bool, KernelError> {
        let sought = sought_routes(snapshot, draft, owned);
        if sought.is_empty() && draft.flushes.is_empty() {
            return Ok(false);
        }
        let own: BTreeSet<&RouteKey> = snapshot.routes.iter().map(|route| &route.key).collect();
        let (mut room, other_routes) = (MAX_ENDANGERED_ROUTES, &mut snapshot.other_routes);
        let mut keep = |route: &Route| {
            let tagged = [protocol::BELAY, protocol::UNKNOWN].contains(&route.protocol);
            if route.protocol == protocol::KERNEL || tagged && own.contains(&route.key) {
                return false;
            }
            let group = RouteGroup::of(route);
            let is_static = tagged || STATIC_PROTOCOLS.contains(&route.protocol);
            // IPv6 cannot hold the same hop twice, so whoever has it, that one has to do.
            if (is_static || group.ipv6) && sought.contains(&route.key) {
                return true;
            }
            if !draft.flushes.iter().any(|flush| flush.takes(&group)) {
                return false;
            }
            if is_static && room > 0 {
                room -= 1;
                return true;
            }
            *other_routes.entry(group).or_default() += 1;
            false
        };
        // With none on record, routes under Belay's protocol have not been read, and are like any other's.
        let mut protocols = STATIC_PROTOCOLS.to_vec();
        protocols.extend((!owned.has_routes()).then_some(protocol::BELAY));
        let mut found = Vec::new();
        for (family, ipv6) in [(Family::Ipv4, false), (Family::Ipv6, true)] {
            let seeks = sought.iter().any(|key| key.destination.addr().is_ipv6() == ipv6);
            let flushes = !draft.flushes.is_empty();
            // A sought IPv6 route may be a later hop of a route of any protocol.
            if count_all && flushes || seeks && ipv6 {
                found.extend(self.kernel.routes_of(family, None, None, &mut keep)?);
            } else if seeks || flushes {
                found.extend(self.kernel.routes_by(family, &protocols, &mut keep)?);
            }
        }
        found.iter_mut().for_each(|route| owned.complete(route));
        let any = !found.is_empty() || !snapshot.other_routes.is_empty();
        snapshot.routes.extend(found);
        Ok(any)
    }
}

/// Routes that are wanted or on record, and do not show under Belay's own protocol.
fn sought_routes(snapshot: &Snapshot, draft: &Plan, owned: &Owned) -> BTreeSet<RouteKey> {
    let own: BTreeSet<&RouteKey> = snapshot.routes.iter().map(|route| &route.key).collect();
    let added = draft.steps.iter().filter_map(|step| match &step.write {
        Write::Kernel(Step::AddRoute(route)) => Some(&route.key),
        _ => None,
    });
    // An IPv6 route hides behind another program's that has the same destination and metric.
    let recorded = owned.objects.iter().filter_map(|(object, &tag)| match object {
        Object::Route(key) if tag != protocol::BELAY || key.destination.addr().is_ipv6() => {
            Some(key)
        }
        _ => None,
    });
    added.chain(recorded.filter(|key| !own.contains(key))).cloned().collect()
}

fn kernel_version() -> Option<(u32, u32)> {
    let system = nix::sys::utsname::uname().ok()?;
    let mut numbers =
        system.release().to_str()?.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
