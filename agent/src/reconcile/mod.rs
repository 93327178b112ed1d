//! Reads the host, plans, and writes: the operations that every pass is made of.
//!
//! A live apply, a boot, a repair, a lease and an undo differ only in their [`Target`].

mod adoption;
mod connected_routes;
mod declaration;
mod diagnose;
mod execute;
mod export;
mod focus;
mod management;
mod next_boot;
mod observe;
mod propose;
mod sysctls;
mod takeover;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub use diagnose::find_local_fault;
pub use execute::{check_addresses, write, write_settings};
pub use export::read_for_export;
pub use focus::survey_for_pass;
pub use management::find_management;
pub use next_boot::survey_for_status;
pub use propose::propose;

use crate::kernel::{Kernel, KernelError};
use crate::model::{Edition, Leases, LinkId, Owned, Setting, Snapshot};
use crate::plan;
use crate::resolve::{self, Intent, Resolved};
use crate::sys::paths::Paths;
use crate::transaction::{Goal, Job, Survey, Target, Task};
use crate::{dns, hostfiles, managers};

pub struct Reconciler {
    kernel: Kernel,
    paths: Paths,
    routes_compared: Option<next_boot::Compared>,
    connected_routes: connected_routes::ConnectedRoutes,
    /// Until then, a repair need not read all links.
    narrows_until: Option<Instant>,
}

impl Reconciler {
    pub fn new(paths: &Paths, assume_physical: &[String]) -> Result<Self, KernelError> {
        Ok(Self {
            kernel: Kernel::open(paths, assume_physical)?,
            paths: paths.clone(),
            routes_compared: None,
            connected_routes: Default::default(),
            narrows_until: None,
        })
    }

    /// Links and addresses.
    pub fn read_links(&mut self) -> Result<Snapshot, KernelError> {
        observe::read_links(&mut self.kernel)
    }

    pub fn survey(&mut self, target: &Target, leases: &Leases) -> Result<Survey, KernelError> {
        let snapshot = self.read_links()?;
        self.survey_from(snapshot, target, leases)
    }

    /// Goes on from what [`Self::read_links`] has just returned.
    pub fn survey_from(
        &mut self,
        mut snapshot: Snapshot,
        target: &Target,
        leases: &Leases,
    ) -> Result<Survey, KernelError> {
        let mut resolved = self.resolve(target, &snapshot, leases);
        let (kernel, job) = (&mut self.kernel, target.task.job());
        sysctls::keep_advertised_routes(
            kernel,
            &snapshot,
            &mut resolved.desired,
            &target.owned,
            job,
        )?;
        let desired = &resolved.desired;
        let (owned, parked) = park(&target.owned, &resolved, &target.task);
        observe::read_own(&mut self.kernel, &mut snapshot, desired, &owned)?;
        // A route that the kernel will not make must not fail the change or the undo that asked for it.
        if !snapshot.follows_own_writes && job != Job::Undo {
            snapshot.unrouted = self.connected_routes.find_unrouted(
                &mut self.kernel,
                &snapshot,
                desired,
                &owned,
            )?;
        }
        let settings = desired.settings.iter().map(|(setting, _)| setting);
        let settings = settings.chain(owned.displaced.keys());
        let mut unreadable = self.read_settings(settings, &target.task, &mut snapshot);
        let unset = sysctls::read(&mut snapshot, desired, &owned);
        unreadable.extend(observe::read_nics(&mut self.kernel, &mut snapshot, desired, &owned));

        let manner = target.task.manner(&resolved);
        let mut plan = plan::plan(desired, &snapshot, &owned, manner);
        let found_routes = observe::read_foreign_routes(
            &mut self.kernel,
            &mut snapshot,
            (desired, &owned),
            &plan,
            job,
        )?;
        // Only a change has a journal to keep them in.
        let found_sysctls = job == Job::Change && sysctls::read_endangered(&mut snapshot, &plan);
        if found_routes || found_sysctls {
            // Two large plans at once would double the peak.
            drop(plan);
            plan = plan::plan(desired, &snapshot, &owned, manner);
        }
        plan.owned.absorb(&parked);
        plan.warnings.extend(unset);
        plan.warnings.extend(resolved.warnings.iter().cloned());
        let mut survey = Survey { snapshot, resolved, plan, unreadable, ..Survey::default() };
        if let Goal::Prior(undo) = &target.goal
            && survey.has_little_left()
        {
            let host = observe::with_lost_routes(&mut self.kernel, &survey.snapshot, &undo.lost)?;
            survey.not_restored = undo.not_restored(&host);
        }
        if matches!(target.task, Task::Change { is_adoption: true, .. }) {
            let changed = adoption::changed_leases(&survey);
            survey.plan.refusals.extend(changed);
        }
        survey.cover_settings(&owned, |setting| hostfiles::owes_reload(&self.paths, setting));
        Ok(survey)
    }

    fn resolve(&self, target: &Target, snapshot: &Snapshot, leases: &Leases) -> Resolved {
        let (owned, on_trial) = (&target.owned, target.task.job() == Job::Change);
        let identities = &BTreeMap::new();
        let intent = match &target.goal {
            Goal::State(desired) => {
                return Resolved { desired: (**desired).clone(), ..Resolved::default() };
            }
            Goal::Prior(undo) => {
                return Resolved { desired: undo.prior_on(snapshot), ..Resolved::default() };
            }
            Goal::Documents { config, found, macs, fallback } => {
                Intent { config, leases, macs, fallback, found: found.as_deref(), identities }
            }
        };
        let taken =
            intent.fallback.is_active().then(|| managers::taken(&self.paths, snapshot, owned));
        let (taken, edition) = (taken.unwrap_or_default(), intent.config.edition());
        let mut resolved = resolve::resolve(intent, snapshot, &taken, on_trial);
        // Only now is it known which links to ask the managers about.
        let clients = resolved.clients.iter().filter(|_| edition > Edition::FIRST);
        let links = clients.flat_map(|it| [&it.link, &it.attachment.port]).collect();
        let identities = &managers::dhcp_identities(&self.paths, snapshot, links);
        if !identities.is_empty() {
            resolved =
                resolve::resolve(Intent { identities, ..intent }, snapshot, &taken, on_trial);
        }
        let (resolver, hostname) = (intent.config.resolver(), intent.config.hostname());
        let leased = resolved.leased(leases);
        let names = dns::wanted(&self.paths, resolver, hostname, &leased, &owned.displaced);
        // The managers let go first, since they may rewrite the resolver's file as they do.
        managers::add_claims(&self.paths, &mut resolved.desired, snapshot, owned, edition);
        resolved.desired.settings.extend(hostfiles::hosts::wanted(intent.config.static_hosts()));
        match names {
            Ok(settings) => resolved.desired.settings.extend(settings),
            Err(error) => resolved.conflicts.push(error.to_string()),
        }
        resolved
    }

    /// Returns what could not be read. One bad file must not keep the addresses from the kernel.
    fn read_settings<'a>(
        &self,
        settings: impl Iterator<Item = &'a Setting>,
        task: &Task,
        snapshot: &mut Snapshot,
    ) -> Vec<String> {
        let mut unreadable = Vec::new();
        for setting in BTreeSet::from_iter(settings.filter(|setting| !task.skips(setting))) {
            match hostfiles::read(&self.paths, setting) {
                Ok(value) => drop(snapshot.settings.insert(setting.clone(), value)),
                Err(error) => unreadable.push(error.to_string()),
            }
        }
        unreadable
    }
}

/// Splits off what a repair must not remove. While a link that the documents name is missing, a
/// link that they no longer reach may be that same one under another name, and still in use.
fn park<'a>(owned: &'a Owned, resolved: &Resolved, task: &Task) -> (Cow<'a, Owned>, Owned) {
    if resolved.waiting.is_empty() || task.job() != Job::Repair {
        return (Cow::Borrowed(owned), Owned::default());
    }
    let mut active = owned.clone();
    let unreached = |link: &LinkId| !resolved.desired.links.contains_key(link);
    let objects =
        active.objects.extract_if(.., |object, _| object.link().is_some_and(unreached)).collect();
    let is_parked =
        |setting: &Setting| matches!(setting, Setting::Claim { link, .. } if unreached(link));
    let displaced = active.displaced.extract_if(.., |setting, _| is_parked(setting)).collect();
    let nics = active.nics.extract_if(.., |(link, _), _| unreached(link)).collect();
    let descriptions = active.descriptions.extract_if(.., |link, _| unreached(link)).collect();
    (Cow::Owned(active), Owned { objects, displaced, descriptions, nics, ..Owned::default() })
}
