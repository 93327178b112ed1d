//! Carries out a plan's steps.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::io;
use std::mem::discriminant;

use belay_documents::Mac;

use super::message::Request;
use super::socket::BATCH;
use super::{Kernel, KernelError, addresses, bonds, devices, links, routes, rules, sysctls};
use crate::model::sysctl::IGNORE_LINKDOWN;
use crate::model::{Device, Extras, LinkId, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// Send nothing more. Steps of the same kind that went out with the failed one may have been done.
    Stop,
    Continue,
}

#[derive(Debug)]
pub struct StepFailure {
    pub index: usize,
    pub error: KernelError,
}

impl Kernel {
    /// Returns the steps that failed, in order. Adding what exists and deleting what is gone both succeed.
    pub fn execute(&mut self, steps: &[impl Borrow<Step>], on_error: OnError) -> Vec<StepFailure> {
        let steps = Vec::from_iter(steps.iter().map(Borrow::borrow));
        let mut failures = Vec::new();
        let mut start = 0;
        for batch in steps
            .chunk_by(|step, next| travel_together(step, next))
            .flat_map(|run| run.chunks(BATCH))
        {
            failures.extend(self.send(batch, start, on_error));
            if on_error == OnError::Stop && !failures.is_empty() {
                break;
            }
            start += batch.len();
        }
        failures
    }

    fn send(&mut self, batch: &[&Step], start: usize, on_error: OnError) -> Vec<StepFailure> {
        let mut failures = Vec::new();
        let mut requests = Vec::new();
        for (index, step) in (start..).zip(batch) {
            match self.prepare(step) {
                Ok(more) => requests.extend(more.into_iter().map(|request| (index, request))),
                Err(KernelError::NoLink(_)) if deletes(step) => {}
                Err(error) => failures.push(StepFailure { index, error }),
            }
            if on_error == OnError::Stop && !failures.is_empty() {
                break;
            }
        }
        requests.extend(self.carrier_checks(batch, start));
        match self.netlink.write(&requests.iter().map(|(_, request)| request).collect::<Vec<_>>()) {
            Ok(refused) => failures.extend(
                refused.into_iter().map(|(at, error)| StepFailure { index: requests[at].0, error }),
            ),
            // Nothing is known of any of them.
            Err(error) => failures.extend(requests.iter().map(|&(index, _)| StepFailure {
                index,
                error: io::Error::other(error.to_string()).into(),
            })),
        }
        if let ([Step::DeleteLink(link)], true) = (batch, failures.is_empty()) {
            self.indexes.remove(link);
        }
        failures.sort_by_key(|failure| failure.index);
        failures.dedup_by_key(|failure| failure.index);
        failures
    }

    /// An IPv4 hop with an IPv6 gateway starts out as if its link had carrier, and takes traffic until the link's
    /// next event. These requests raise one, each on behalf of a step.
    fn carrier_checks(&self, batch: &[&Step], start: usize) -> Vec<(usize, Request)> {
        let mut steps = BTreeMap::new();
        for (index, step) in (start..).zip(batch) {
            let Step::AddRoute(route) = step else { continue };
            let hops = route.key.hops().filter(|(_, gateway)| {
                route.key.destination.addr().is_ipv4() && gateway.is_some_and(|it| it.is_ipv6())
            });
            steps.extend(hops.flat_map(|(link, _)| self.indexes.index(link)).map(|it| (it, index)));
        }
        steps.into_iter().map(|(link, step)| (step, links::recheck_carrier(link))).collect()
    }

    /// The requests that remain to be sent for a step. A new link is made at once, to learn its index.
    fn prepare(&mut self, step: &Step) -> Result<Vec<Request>, KernelError> {
        let indexes = &self.indexes;
        Ok(vec![match step {
            Step::CreateLink { name, device, mac, extras } => {
                return self.create_link(name, device, *mac, extras.as_deref());
            }
            Step::ChangeLink(link, property) => {
                return links::change(&mut self.netlink, indexes.index(link)?, property, indexes);
            }
            Step::SetSysctl(sysctl, value) => {
                let index = sysctl.link.as_ref().map(|link| indexes.index(link)).transpose()?;
                sysctls::write(sysctl, index, value)?;
                // The kernel deals out a multipath route's flows anew only at the link's next event.
                let affected = index.filter(|_| sysctl.name == IGNORE_LINKDOWN);
                return Ok(Vec::from_iter(affected.map(links::recheck_carrier)));
            }
            Step::TuneNic(link, settings) => return self.tune_nic(link, settings),
            Step::DeleteLink(link) => links::delete(indexes.index(link)?),
            Step::AddAddress(address) => addresses::add(address, indexes)?,
            Step::UpdateAddress(address) => addresses::update(address, indexes)?,
            Step::DeleteAddress(address) => addresses::delete(address, indexes)?,
            Step::DemoteAddress(address) => return self.demote_address(&address.key),
            Step::RestoreConnectedRoute(address) => {
                return self.restore_connected_route(address);
            }
            Step::AddRoute(route) => routes::add(route, indexes)?,
            Step::DeleteRoute(route) => routes::delete(route, indexes)?,
            Step::AddRule(rule, protocol) => rules::add(rule, *protocol),
            Step::DeleteRule(rule, protocol) => rules::delete(rule, *protocol),
        }])
    }

    fn create_link(
        &mut self,
        name: &str,
        device: &Device,
        mac: Option<Mac>,
        extras: Option<&Extras>,
    ) -> Result<Vec<Request>, KernelError> {
        let request = devices::create(name, device, mac, extras, &self.indexes)?;
        if let Some((_, error)) = self.netlink.write(&[&request])?.pop() {
            return Err(devices::explain(error, device));
        }
        let index = self.index_by_name(name)?;
        self.indexes.insert(LinkId::named(name), index, name);
        Ok(match device {
            Device::Bond(settings) => bonds::finish(index, settings).into_iter().collect(),
            _ => Vec::new(),
        })
    }
}

/// The kernel goes on after a refusal within one send, so a delete never shares one with the add before it.
fn travel_together(step: &Step, next: &Step) -> bool {
    discriminant(step) == discriminant(next)
        && !matches!(
            step,
            Step::CreateLink { .. }
                | Step::ChangeLink(..)
                | Step::TuneNic(..)
                | Step::SetSysctl(..)
                | Step::DeleteLink(_)
                | Step::DemoteAddress(_)
                | Step::RestoreConnectedRoute(_)
        )
}

fn deletes(step: &Step) -> bool {
    matches!(step, Step::DeleteLink(_) | Step::DeleteAddress(_) | Step::DeleteRoute(_))
}
