//! Takes the readings that `checks` judges. These calls block, and write nothing to the kernel.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::thread;

use belay_protocol::dial::Origin;
use ipnet::IpNet;

use crate::checks::path::{self, AtBoot};
use crate::checks::{Controller, Scope, links};
use crate::kernel::neighbours::{next_hops, syn};
use crate::kernel::{Kernel, KernelError};
use crate::model::{
    Adjacency, Baseline, Gateway, Lookup, ManagementPath, Reach, Reading, Route, RouteKey,
    Snapshot, protocol,
};
use crate::sys::paths::Paths;
use crate::uplink::{Call, Caller};

/// How often a baseline asks again for a gateway that was in use. That takes three seconds, as long as the kernel
/// asks before it gives a neighbour up.
const RETRIES: usize = 16;

/// Has all that a measurement needs, so that it can be taken on another thread.
pub struct Meter {
    pub paths: Paths,
    pub assume_physical: Vec<String>,
    /// `None` without the daemon, or without a controller.
    pub controller: Option<Caller>,
}

impl Meter {
    /// `destinations` are those that the change has routes for.
    pub fn baseline(
        &self,
        scope: &Scope,
        destinations: &BTreeSet<IpNet>,
    ) -> Result<Baseline, KernelError> {
        let (mut kernel, host) = self.open()?;
        let matters = |Route { key, protocol, .. }: &Route| {
            let inside = destinations.range(key.destination..).next();
            key.hops().any(|(_, gateway)| gateway.is_some())
                && (*protocol == protocol::BELAY
                    || key.destination.prefix_len() == 0
                    || inside.is_some_and(|it| key.destination.contains(it)))
        };
        let routes = kernel.routes(None, None, |it| !it.is_automatic() && matters(it))?;
        let known = kernel.known_neighbours()?.into_iter();
        let in_use = BTreeSet::from_iter(known.filter(|it| it.has_answered).map(|it| it.hop));
        let Reading { host, mut answering, controller } = self.ask(kernel, host, &routes, scope);
        // To take a gateway for dead that has only lost a few packets would excuse any gateway in its place.
        let expected = routes.iter().flat_map(Adjacency::of).filter(|hop| in_use.contains(hop));
        let expected = BTreeSet::from_iter(expected);
        for _ in 0..RETRIES {
            answering.extend(next_hops::resolve(&host, &(&expected - &answering)).into_keys());
        }
        let hops = routes.iter().flat_map(|it| Adjacency::of(it).map(|hop| (&it.key, hop)));
        let gateway = |(key, hop): (&RouteKey, Adjacency)| Gateway {
            table: key.table,
            destination: key.destination,
            metric: key.metric,
            answered: answering.contains(&hop),
            link: hop.link,
            address: hop.address,
        };
        Ok(Baseline {
            links: links::health(&host),
            gateways: hops.map(gateway).collect(),
            controller: controller.and_then(Result::ok),
        })
    }

    pub fn reading(&self, scope: &Scope) -> Result<Reading, KernelError> {
        let (kernel, host) = self.open()?;
        Ok(self.ask(kernel, host, &scope.desired.routes, scope))
    }

    fn open(&self) -> Result<(Kernel, Snapshot), KernelError> {
        let mut kernel = Kernel::open(&self.paths, &self.assume_physical)?;
        let (links, addresses) = (kernel.links()?, kernel.addresses()?);
        Ok((kernel, Snapshot { links, addresses, ..Snapshot::default() }))
    }

    /// Asks the gateways of `routes` and the controller side by side.
    fn ask(&self, kernel: Kernel, host: Snapshot, routes: &[Route], scope: &Scope) -> Reading {
        let hops = routes.iter().flat_map(Adjacency::of).collect();
        let (answering, controller) = thread::scope(|threads| {
            let answering = threads.spawn(|| next_hops::resolve(&host, &hops));
            let controller = (scope.controller != Controller::NotCalled).then(|| {
                let caller = self.controller.as_ref().ok_or("only the daemon can call it")?;
                ControllerCheck { kernel, host: &host, caller, scope }.run()
            });
            (answering.join().unwrap_or_default().into_keys().collect(), controller)
        });
        Reading { host, answering, controller }
    }
}

struct ControllerCheck<'a> {
    kernel: Kernel,
    host: &'a Snapshot,
    caller: &'a Caller,
    scope: &'a Scope,
}

impl ControllerCheck<'_> {
    /// First by whatever path the kernel takes, since the host lives on that until its next boot.
    fn run(&mut self) -> Result<Reach, String> {
        let answer = self.caller.call(self.call())?;
        let Some(now) = self.look_up(answer.peer) else { return Ok(Reach::default()) };
        let mut reach = self.reach_over(&now.path, answer.lost_full_size);
        if !self.scope.documents_alone {
            return Ok(reach);
        }
        let hop = Adjacency::on(&now.path);
        let at_boot = path::at_boot(&now, &self.scope.desired, self.host);
        if next_hops::resolve(self.host, &[hop.clone()].into()).is_empty() {
            reach.leftover = Some(format!(
                "the controller is reached only over an old neighbour entry, since {} no longer \
                 resolves on {}",
                hop.address,
                self.host.name(&hop.link)
            ));
        } else if at_boot != AtBoot::Same {
            match self.as_at_boot(answer.peer).or_else(|| self.at_other_address(answer.peer)) {
                Some(declared) => reach.black_hole = reach.black_hole.or(declared.black_hole),
                None => reach.leftover = Some(path::explain(&now.path, &at_boot, self.host)),
            }
        }
        Ok(reach)
    }

    fn at_other_address(&mut self, tried: SocketAddr) -> Option<Reach> {
        let mut others = self.caller.addresses().into_iter().filter(|peer| *peer != tried);
        others.find_map(|peer| self.as_at_boot(peer))
    }

    /// `None` if a boot would not reach the controller at this address.
    fn as_at_boot(&mut self, peer: SocketAddr) -> Option<Reach> {
        let now = self.look_up(peer)?;
        let path = match path::at_boot(&now, &self.scope.desired, self.host) {
            AtBoot::Same => now.path,
            AtBoot::Other(path) => path,
            AtBoot::NoPath => return None,
        };
        let (link, local) = (self.host.link(&path.link)?, path.local?);
        let hop = Adjacency::on(&path);
        let mac = next_hops::resolve(self.host, &[hop.clone()].into()).remove(&hop)?;
        let steered = self.kernel.path_to(path.peer, path.local, Some(link.facts.index));
        if steered.ok().flatten().as_ref() == Some(&path) {
            let from = Some(Origin { address: local, link: link.name().into() });
            let call = Call { to: Some(peer), from, is_patient: false, ..self.call() };
            if let Ok(answer) = self.caller.call(call) {
                return Some(self.reach_over(&path, answer.lost_full_size));
            }
        }
        // A socket cannot choose between two gateways on one link, and reverse path filtering drops
        // the answers to one that is bound to the "wrong" link. A bare SYN gets around both.
        let peer = SocketAddr::new(path.peer, peer.port());
        syn::is_answered(link, mac?, local, peer).ok()?.then(Reach::default)
    }

    fn call(&self) -> Call {
        let is_patient = self.scope.controller == Controller::Required;
        Call { to: None, from: None, full_size: self.scope.full_size, is_patient }
    }

    /// `None` for a controller on this very host.
    fn look_up(&mut self, peer: SocketAddr) -> Option<Lookup> {
        let zone = match peer {
            SocketAddr::V6(peer) => Some(peer.scope_id()).filter(|zone| *zone != 0),
            SocketAddr::V4(_) => None,
        };
        self.kernel.look_up(IpAddr::to_canonical(&peer.ip()), zone).ok().flatten()
    }

    fn reach_over(&self, path: &ManagementPath, lost_full_size: bool) -> Reach {
        let link = self.host.link(&path.link).filter(|_| lost_full_size);
        Reach { black_hole: link.map(|it| (it.name().into(), it.facts.mtu)), leftover: None }
    }
}
