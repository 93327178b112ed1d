//! Reads what it takes to compare a survey with the next boot.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use belay_documents::model::Family;

use super::{Reconciler, observe};
use crate::boot::{Alignment, Comparison};
use crate::kernel::{Kernel, KernelError};
use crate::managers;
use crate::model::{
    Desired, Leases, Object, OtherManagers, Owned, Route, RouteKind, StaticRoutes, protocol,
};
use crate::transaction::{Goal, Survey, Target};
use crate::uplink::Whereabouts;

/// Finding the static routes walks the whole routing table, so passes that events set off share one reading for this long.
const REUSE_FOR: Duration = Duration::from_secs(30);
/// A pass that has something to repair does not wait for the walk, unless no other pass has made one for this long.
const REUSE_WHILE_BUSY_FOR: Duration = Duration::from_secs(120);

/// What the latest pass took its boot risks from.
pub struct Compared {
    pub routes: StaticRoutes,
    read_at: Instant,
    /// A plan since then had steps that may remove other programs' routes.
    is_endangered: bool,
}

/// Gives a pass's survey its boot risks.
pub fn add_boot_risks(reconciler: &mut Reconciler, survey: &mut Survey, target: &Target) {
    let may_have_gone = |it: &Compared| it.is_endangered && survey.snapshot.follows_own_writes;
    let will_do = |it: &Compared| match survey.plan.steps.is_empty() {
        true => it.read_at.elapsed() < REUSE_FOR && !may_have_gone(it),
        false => it.read_at.elapsed() < REUSE_WHILE_BUSY_FOR,
    };
    if matches!(target.goal, Goal::Documents { .. }) {
        let earlier = reconciler.routes_compared.take().filter(will_do);
        let routes = std::mem::take(&mut survey.snapshot.static_routes);
        let fresh = Compared { routes, read_at: Instant::now(), is_endangered: false };
        let mut compared = earlier.unwrap_or(fresh);
        if may_have_risks(survey) {
            let managers = managers::survey(&reconciler.paths, &survey.snapshot, &target.owned);
            survey.boot_risks =
                find_risks(&mut reconciler.kernel, survey, &managers, &mut compared.routes);
        }
        reconciler.routes_compared = Some(compared);
    }
    if let Some(compared) = &mut reconciler.routes_compared {
        compared.is_endangered |= !survey.only_adds();
    }
}

/// A survey with boot risks, from routes that are read afresh.
pub fn survey_for_status(
    reconciler: &mut Reconciler,
    target: &Target,
    leases: &Leases,
) -> Result<Survey, KernelError> {
    let mut links = reconciler.read_links()?;
    links.static_routes.are_awaited = true;
    let mut survey = reconciler.survey_from(links, target, leases)?;
    let managers = managers::survey(&reconciler.paths, &survey.snapshot, &target.owned);
    add_fresh_boot_risks(reconciler, &mut survey, &managers);
    Ok(survey)
}

/// Finds the boot risks without the cached routes, and drops those, so that the next pass reports
/// nothing older.
pub fn add_fresh_boot_risks(
    reconciler: &mut Reconciler,
    survey: &mut Survey,
    managers: &OtherManagers,
) {
    reconciler.routes_compared = None;
    let mut routes = std::mem::take(&mut survey.snapshot.static_routes);
    if may_have_risks(survey) {
        survey.boot_risks = find_risks(&mut reconciler.kernel, survey, managers, &mut routes);
    }
}

/// While removals are put off, the objects that wait for them would be mistaken for risks.
fn may_have_risks(survey: &Survey) -> bool {
    !survey.resolved.desired.links.is_empty() && !survey.plan.postponed
}

/// Routes that cannot be read must not keep a change or a repair from being made, so that is a risk and no error.
fn find_risks(
    kernel: &mut Kernel,
    survey: &Survey,
    managers: &OtherManagers,
    routes: &mut StaticRoutes,
) -> Vec<String> {
    let read = read_remaining(kernel, survey, routes);
    let mut risks =
        compare(survey, managers, routes.iter().cloned().collect()).risks(routes.left_out());
    risks.extend(read.err().map(|error| format!("cannot read the routes: {error}")));
    risks
}

/// Walks the tables that have not been walked yet.
fn read_remaining(
    kernel: &mut Kernel,
    survey: &Survey,
    routes: &mut StaticRoutes,
) -> Result<(), KernelError> {
    for family in [Family::Ipv4, Family::Ipv6] {
        if !routes.families.contains(&family) {
            kernel.routes_by(family, &protocol::OF_STATIC_ROUTES, |route| {
                observe::note_if_static(
                    routes,
                    route,
                    &survey.resolved.desired,
                    &survey.plan.owned,
                );
                false
            })?;
            routes.families.insert(family);
        }
    }
    Ok(())
}

/// What a change has to do beyond `survey`'s steps to end where a boot would. See [`Comparison::align`] for `earlier`.
pub fn alignment(
    reconciler: &mut Reconciler,
    survey: &Survey,
    owned: &Owned,
    managers: &OtherManagers,
    earlier: Option<&Desired>,
) -> Result<Alignment, KernelError> {
    let comparison = compare(survey, managers, Vec::new());
    let (ports, mut routes) = (comparison.ports_to_clear(), Vec::new());
    let is_carried = |route: &Route| {
        route.key.link.as_ref().is_some_and(|link| ports.contains(link))
            && !owned.has(&Object::Route(route.key.clone()))
    };
    for family in [Family::Ipv4, Family::Ipv6].into_iter().filter(|_| !ports.is_empty()) {
        routes.extend(reconciler.kernel.routes_by(
            family,
            &protocol::OF_STATIC_ROUTES,
            is_carried,
        )?);
    }
    Ok(comparison.align(earlier, &routes))
}

/// Whether the host may boot with a route to its controller, once `survey`'s steps are done.
pub fn may_reach(
    reconciler: &mut Reconciler,
    survey: &Survey,
    owned: &Owned,
    managers: &OtherManagers,
    controller: &Whereabouts,
) -> Result<bool, KernelError> {
    let peers = BTreeSet::from_iter(controller.addresses.iter().map(IpAddr::to_canonical));
    let reaches = |boot: &Comparison, learnt: &[Route]| {
        peers.iter().any(|&peer| {
            boot.boots_with_a_route_to(peer, learnt)
                || controller.is_found_by_name && boot.declares_a_way_around(peer)
        })
    };
    // The documents alone nearly always do, which spares a walk through every route.
    if reaches(&compare(survey, managers, Vec::new()), &[]) {
        return Ok(true);
    }
    let leads_there = |route: &Route| {
        // The kernel's own follow from the addresses, but for those that expire: a router has advertised them.
        (!route.is_automatic() || route.key.kind == RouteKind::Other)
            && route.protocol != protocol::BELAY
            && peers.iter().any(|peer| route.key.destination.contains(peer))
    };
    let routes = reconciler.kernel.routes(None, None, leads_there)?;
    let (fixed, learnt): (Vec<_>, Vec<_>) = routes
        .into_iter()
        .partition(|route| route.is_static() || owned.has(&Object::Route(route.key.clone())));
    Ok(reaches(&compare(survey, managers, fixed), &learnt))
}

fn compare<'a>(
    survey: &'a Survey,
    managers: &'a OtherManagers,
    other_routes: Vec<Route>,
) -> Comparison<'a> {
    let Survey { snapshot, resolved, .. } = survey;
    Comparison::new(snapshot, resolved, survey.kernel_steps(), managers, other_routes)
}
