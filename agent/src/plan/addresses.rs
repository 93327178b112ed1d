//! Plans addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::{Manner, Planner, Words};
use crate::model::{Address, Device, LinkId, LinkProperty, Object, Step, first_few};

impl Planner<'_> {
    pub(super) fn add_addresses<'w>(&mut self, wanted: impl Iterator<Item = &'w Address>) {
        for address in wanted {
            let Some(link) = self.draft.kernel.links.get(&address.key.link) else { continue };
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
            match self.draft.kernel.addresses.iter().find(in_its_place).cloned() {
                None => self.draft.push(Step::AddAddress(address.clone())),
                Some(present) if present.key == address.key => {
                    self.update_address(present, address)
                }
                Some(present) => self.change_prefix_length(present, address),
            }
        }
    }

    pub(super) fn restore_connected_routes(&mut self) {
        for address in &self.observed.unrouted {
            if self.draft.kernel.addresses.contains(address) {
                self.draft.push(Step::RestoreConnectedRoute(address.clone()));
            }
        }
    }

    /// Whatever arrives on a port goes to its bond or bridge, so the port itself can resolve no neighbour.
    pub(super) fn warn_of_addresses_on_new_ports(&mut self) {
        let (words, kernel) = (Words(self.observed), &self.draft.kernel);
        let new_master = |id: &LinkId| {
            let master = kernel.links.get(id)?.master.as_ref()?;
            let takes_all =
                matches!(kernel.device(master), Some(Device::Bond(_) | Device::Bridge { .. }));
            (takes_all && self.observed.link(id)?.master.is_none()).then_some(master)
        };
        let warnings = kernel.addresses.iter().filter_map(|address| {
            let master = words.link(new_master(&address.key.link)?);
            (!address.is_automatic() && !self.is_stale_address(address)).then(|| {
                format!(
                    "{} stays on a port of {master}, where the routes that use it stop working; \
                     declare it on {master}, or remove it by hand",
                    words.address(address)
                )
            })
        });
        let warnings = first_few(&Vec::from_iter(warnings));
        self.plan.warnings.extend(warnings);
    }

    fn update_address(&mut self, present: Address, wanted: &Address) {
        let updated =
            Address { metric: wanted.metric, lifetime: wanted.lifetime, ..present.clone() };
        let ipv6 = present.key.address.addr().is_ipv6();
        // Only IPv6 addresses are lost while their link lives on.
        if ipv6 && self.is_stand_in(present.protocol, wanted.protocol) {
            self.draft.push(Step::DeleteAddress(present));
            self.draft.push(Step::AddAddress(wanted.clone()));
        } else if ipv6 && present.metric.is_some() && wanted.metric.is_none() {
            // The kernel cannot take the metric off an IPv6 address.
            self.draft.push(Step::DeleteAddress(present));
            self.draft.push(Step::AddAddress(updated));
        } else if present.metric != wanted.metric
            || present.lifetime.is_some() != wanted.lifetime.is_some()
        {
            self.draft.push(Step::UpdateAddress(updated));
        }
    }

    fn change_prefix_length(&mut self, present: Address, wanted: &Address) {
        if self.is_stale_address(&present) {
            self.draft.push(Step::DeleteAddress(present));
            self.draft.push(Step::AddAddress(wanted.clone()));
        } else {
            let (wanted, present) = (wanted.key.address, Words(self.observed).address(&present));
            self.plan
                .refusals
                .push(format!("{wanted} cannot be added beside {present}; use that prefix length"));
        }
    }

    pub(super) fn remove_stale_addresses(&mut self) {
        let stale: Vec<Address> = self
            .draft
            .kernel
            .addresses
            .iter()
            .filter(|it| self.is_stale_address(it))
            .cloned()
            .collect();
        if !stale.is_empty() && !self.may_remove() {
            return;
        }
        let demoted = self.addresses_to_demote();
        // Deleting a primary address deletes the rest of its subnet too, unless the link promotes one of them.
        let needs_promotion = |address: &&Address| {
            let (link, subnet) = (&address.key.link, address.key.address.trunc());
            let shares_subnet = |other: &Address| {
                other.key != address.key
                    && other.key.link == *link
                    && other.key.address.trunc() == subnet
            };
            subnet.addr().is_ipv4()
                && self.draft.kernel.links.get(link).is_some_and(|link| !link.promotes_secondaries)
                && self.draft.kernel.addresses.iter().any(shares_subnet)
        };
        let links: BTreeSet<LinkId> = stale
            .iter()
            .chain(&demoted)
            .filter(needs_promotion)
            .map(|it| it.key.link.clone())
            .collect();
        links
            .iter()
            .for_each(|link| self.draft.change(link, LinkProperty::PromoteSecondaries(true)));
        demoted.into_iter().for_each(|address| self.draft.push(Step::DemoteAddress(address)));
        stale.into_iter().for_each(|address| self.draft.push(Step::DeleteAddress(address)));
        links
            .iter()
            .for_each(|link| self.draft.change(link, LinkProperty::PromoteSecondaries(false)));
    }

    /// The addresses that would be ahead of the host's own once this plan has changed that, such as a VIP.
    ///
    /// Traffic leaves from the first IPv4 address of a subnet, and a new address comes last.
    fn addresses_to_demote(&self) -> Vec<Address> {
        let (mut seen, mut demoted) = (BTreeSet::new(), Vec::new());
        let ipv4 = self.desired.addresses.iter().filter(|it| it.key.address.addr().is_ipv4());
        for own in ipv4.filter(|it| !it.is_secondary()) {
            let Some(group) = self.source_group(own).filter(|it| seen.insert(*it)) else {
                continue;
            };
            let in_group =
                |it: &&Address| it.key.link == own.key.link && self.source_group(it) == Some(group);
            let present: Vec<&Address> =
                self.draft.kernel.addresses.iter().filter(in_group).collect();
            let Some(place @ 1..) = present.iter().position(|it| it.key == own.key) else {
                continue;
            };

            // On a link where Belay has had no address, the one that was there first stays first.
            let is_new = !self.observed.addresses.iter().any(|it| it.key == own.key);
            let had_one = self.owned.objects.keys().any(|it| {
                matches!(it, Object::Address(key) if key.link == own.key.link && key.address.addr().is_ipv4())
            });
            if self.manner == Manner::Undo || self.is_stale_address(present[0]) || is_new && had_one
            {
                let ahead = present[..place].iter().filter(|it| !self.is_stale_address(it));
                demoted.extend(ahead.map(|&it| it.clone()));
            }
        }
        demoted
    }

    /// Tells apart the sets of addresses of which the first is a source. That is a subnet, but where a link has only /32
    /// addresses, no gateway is in any of them, and they are one set.
    fn source_group<'s>(&self, address: &'s Address) -> Option<(&'s LinkId, Option<Ipv4Net>)> {
        let (link, IpNet::V4(own)) = (&address.key.link, address.key.address) else { return None };
        if own.prefix_len() < 32 {
            return Some((link, Some(own.trunc())));
        }
        let has_subnet = self.draft.kernel.addresses.iter().any(|it| {
            it.key.link == *link && matches!(it.key.address, IpNet::V4(it) if it.prefix_len() < 32)
        });
        let leads_out = self.draft.kernel.device(link) != Some(&Device::Dummy);
        (!has_subnet && leads_out).then_some((link, None))
    }

    pub(super) fn is_stale_address(&self, address: &Address) -> bool {
        let recorded = self.stale(&Object::Address(address.key.clone()), address.protocol);
        recorded.is_some_and(|recorded| {
            recorded == address.protocol || self.observed.addresses_lack_tags
        })
    }

    pub(super) fn host_has(&self, ip: IpAddr) -> bool {
        self.draft.kernel.addresses.iter().any(|address| address.key.address.addr() == ip)
    }
}
