//! Plans addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Object, Planner, Words};
use crate::network::{Address, LinkChange, LinkId, Step};

impl Planner<'_> {
    pub(super) fn add_addresses<'w>(&mut self, wanted: impl Iterator<Item = &'w Address>) {
        for address in wanted {
            let Some(link) = self.kernel.links.get(&address.key.link) else { continue };
            let ip = address.key.address.addr();
            // Going down would drop an IPv6 address again, so it is added after that.
            if ip.is_ipv6() && link.up && !self.stays_up(&link.id) {
                continue;
            }
            // IPv6 holds an address once on a link, whatever its prefix length.
            let in_its_place = |other: &&Address| {
                other.key == address.key
                    || ip.is_ipv6() && other.key.link == link.id && other.key.address.addr() == ip
            };
            match self.kernel.addresses.iter().find(in_its_place).cloned() {
                None => self.kernel.push(Step::AddAddress(address.clone())),
                Some(present) if present.key == address.key => {
                    self.update_address(present, address)
                }
                Some(present) => self.change_prefix_length(present, address),
            }
        }
    }

    fn update_address(&mut self, present: Address, wanted: &Address) {
        let updated =
            Address { metric: wanted.metric, lifetime: wanted.lifetime, ..present.clone() };
        // The kernel cannot take the metric off an IPv6 address.
        if present.key.address.addr().is_ipv6()
            && present.metric.is_some()
            && wanted.metric.is_none()
        {
            self.kernel.push(Step::DeleteAddress(present));
            self.kernel.push(Step::AddAddress(updated));
        } else if present.metric != wanted.metric
            || present.lifetime.is_some() != wanted.lifetime.is_some()
        {
            self.kernel.push(Step::UpdateAddress(updated));
        }
    }

    fn change_prefix_length(&mut self, present: Address, wanted: &Address) {
        if self.is_stale_address(&present) {
            self.kernel.push(Step::DeleteAddress(present));
            self.kernel.push(Step::AddAddress(wanted.clone()));
        } else {
            let (wanted, present) = (wanted.key.address, Words(self.observed).address(&present));
            self.plan
                .refusals
                .push(format!("{wanted} cannot be added beside {present}; use that prefix length"));
        }
    }

    pub(super) fn remove_stale_addresses(&mut self) {
        let stale: Vec<Address> =
            self.kernel.addresses.iter().filter(|it| self.is_stale_address(it)).cloned().collect();
        if stale.is_empty() || !self.may_remove() {
            return;
        }
        // Deleting a primary address deletes the rest of its subnet too, unless the link promotes one of them.
        let needs_promotion = |address: &&Address| {
            let (link, subnet) = (&address.key.link, address.key.address.trunc());
            let shares_subnet = |other: &Address| {
                other.key != address.key
                    && other.key.link == *link
                    && other.key.address.trunc() == subnet
            };
            subnet.addr().is_ipv4()
                && self.kernel.links.get(link).is_some_and(|link| !link.promotes_secondaries)
                && self.kernel.addresses.iter().any(shares_subnet)
        };
        let links: BTreeSet<LinkId> =
            stale.iter().filter(needs_promotion).map(|it| it.key.link.clone()).collect();
        links
            .iter()
            .for_each(|link| self.kernel.change(link, LinkChange::PromoteSecondaries(true)));
        stale.into_iter().for_each(|address| self.kernel.push(Step::DeleteAddress(address)));
        links
            .iter()
            .for_each(|link| self.kernel.change(link, LinkChange::PromoteSecondaries(false)));
    }

    pub(super) fn is_stale_address(&self, address: &Address) -> bool {
        let recorded = self.stale(&Object::Address(address.key.clone()), address.protocol);
        recorded.is_some_and(|recorded| {
            recorded == address.protocol || self.observed.addresses_lack_tags
        })
    }

    pub(super) fn host_has(&self, ip: IpAddr) -> bool {
        self.kernel.addresses.iter().any(|address| address.key.address.addr() == ip)
    }
}
