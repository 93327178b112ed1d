//! Carries out a plan's steps.

use std::io;
use std::mem::discriminant;

use belay_documents::Mac;
use nix::libc;

use super::socket::BATCH;
use super::wire::Request;
use super::{Kernel, KernelError, addresses, bonds, devices, links, routes, rules};
use crate::network::{Device, LinkId, Step};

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
    pub fn execute(&mut self, steps: &[Step], on_error: OnError) -> Vec<StepFailure> {
        let mut failures = Vec::new();
        let mut start = 0;
        for batch in steps.chunk_by(travel_together).flat_map(|run| run.chunks(BATCH)) {
            failures.extend(self.send(batch, start, on_error));
            if on_error == OnError::Stop && !failures.is_empty() {
                break;
            }
            start += batch.len();
        }
        failures
    }

    fn send(&mut self, batch: &[Step], start: usize, on_error: OnError) -> Vec<StepFailure> {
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

    /// The requests that remain to be sent for a step. A new link is made at once, to learn its index.
    fn prepare(&mut self, step: &Step) -> Result<Vec<Request>, KernelError> {
        let indexes = &self.indexes;
        Ok(vec![match step {
            Step::CreateLink { name, device, mac } => return self.create_link(name, device, *mac),
            Step::ChangeLink(link, change) => {
                return links::change(indexes.index(link)?, change, indexes);
            }
            Step::DeleteLink(link) => links::delete(indexes.index(link)?),
            Step::AddAddress(address) => addresses::add(address, indexes)?,
            Step::UpdateAddress(address) => addresses::update(address, indexes)?,
            Step::DeleteAddress(address) => addresses::delete(address, indexes)?,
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
    ) -> Result<Vec<Request>, KernelError> {
        let address = mac.as_ref().map(|mac| &mac.0[..]);
        let link = links::create(name).optional(libc::IFLA_ADDRESS, address, Request::bytes);
        let request = devices::describe(link, device, &self.indexes)?;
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
        && !matches!(step, Step::CreateLink { .. } | Step::ChangeLink(..) | Step::DeleteLink(_))
}

fn deletes(step: &Step) -> bool {
    matches!(step, Step::DeleteLink(_) | Step::DeleteAddress(_) | Step::DeleteRoute(_))
}
