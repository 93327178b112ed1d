//! The reading of a pass. Among many containers, that of a repair covers only the links that can concern Belay.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Reconciler, next_boot, observe};
use crate::kernel::{Attention, KernelError};
use crate::model::{Focus, Leases, LinkProperty, Snapshot};
use crate::transaction::{Job, Survey, Target};

/// A bystander can come to matter without an event, as when it gets a default route.
const READ_ALL_EVERY: Duration = Duration::from_secs(10 * 60);

/// Surveys the host for a pass, and tells `attention` which links' events matter from now on.
pub fn survey_for_pass(
    reconciler: &mut Reconciler,
    attention: Option<&Attention>,
    target: &Target,
    leases: &Leases,
    follows_own_writes: bool,
) -> Result<Survey, KernelError> {
    let survey = |reconciler: &mut Reconciler, only: Option<&Focus>| {
        let links = match only {
            Some(focus) => observe::read_links_at(&mut reconciler.kernel, &focus.indexes)?,
            None => reconciler.read_links()?,
        };
        reconciler.survey_from(Snapshot { follows_own_writes, ..links }, target, leases)
    };
    // Only the daemon hears events, and only it reports the boot risks of a pass.
    let Some(attention) = attention else { return survey(reconciler, None) };
    let mut survey = if target.task.job() == Job::Repair {
        narrowly(reconciler, attention, target, survey)?
    } else {
        attention.widen();
        survey(reconciler, None)?
    };
    next_boot::add_boot_risks(reconciler, &mut survey, target);
    Ok(survey)
}

/// Reads only the links in focus, unless that turns out to be too little.
fn narrowly(
    reconciler: &mut Reconciler,
    attention: &Attention,
    target: &Target,
    survey: impl Fn(&mut Reconciler, Option<&Focus>) -> Result<Survey, KernelError>,
) -> Result<Survey, KernelError> {
    if reconciler.narrows_until.take_if(|end| *end <= Instant::now()).is_some() {
        // They were read without the bystanders' routes.
        reconciler.routes_compared = None;
    }
    if let Some(focus) = attention.focus().filter(|_| reconciler.narrows_until.is_some())
        && let Ok(survey) = survey(reconciler, Some(&focus))
        && needs_no_other_link(&survey, target)
        && focus_of(reconciler, &survey) == Some(focus)
    {
        return Ok(survey);
    }

    let survey = survey(reconciler, None).inspect_err(|_| attention.widen())?;
    let focus = focus_of(reconciler, &survey);
    // One dump is cheaper than a request for each of most links.
    let is_small = |focus: &&Focus| 2 * focus.indexes.len() < survey.snapshot.links.len();
    let end = reconciler.narrows_until.unwrap_or(Instant::now() + READ_ALL_EVERY);
    reconciler.narrows_until = focus.as_ref().filter(is_small).map(|_| end);
    attention.set(focus);
    Ok(survey)
}

/// A write to a link or a sysctl can reach links that were not read. Putting back an address or a route cannot.
fn needs_no_other_link(survey: &Survey, target: &Target) -> bool {
    survey.only_adds() && survey.plan.owned == *target.owned
}

/// `None` while any link may matter.
fn focus_of(reconciler: &Reconciler, survey: &Survey) -> Option<Focus> {
    let Survey { snapshot: host, resolved, .. } = survey;
    let desired = &resolved.desired;
    if resolved.selects_virtual_links || reconciler.kernel.waits_for_udev() {
        return None;
    }

    let compared = reconciler.routes_compared.iter().map(|it| &it.routes);
    let compared = compared.chain([&host.static_routes]).flat_map(|routes| routes.iter());
    let hops = desired.routes.iter().chain(compared).flat_map(|route| route.key.hops());
    let tuned = desired.sysctls.keys().filter_map(|sysctl| sysctl.link.as_ref());
    let used = BTreeSet::from_iter(hops.map(|(link, _)| link).chain(tuned));
    let used = used.into_iter().chain(desired.links.keys()).map(|id| host.name(id));

    let properties = desired.links.values().flat_map(|link| link.iter());
    let aliases = properties.filter_map(|property| match property {
        LinkProperty::Alias(alias) => Some(alias),
        _ => None,
    });
    let in_rules = desired.rules.iter().flat_map(|(rule, _)| rule.input.iter().chain(&rule.output));
    let missing = resolved.waiting.iter().chain(&resolved.awaited).map(|it| &it.name);
    let cabled = resolved.cabling.iter().map(|it| &it.link);
    let others = aliases.chain(in_rules).chain(missing).chain(cabled).map(String::as_str);
    // Most links have no alias, which reads as an empty one.
    let names = used.chain(others).filter(|name| !name.is_empty()).map(String::from).collect();
    Some(Focus::new(host, names, reconciler.kernel.assumed_nics()))
}
