//! Arrangements of links that the kernel would refuse.

use std::collections::HashMap;

use super::{Names, Site, Sites, problem};
use crate::Problem;
use crate::model::{Device, Link};
use crate::problem::MAX_PROBLEMS;

const IPV6_MIN_MTU: u32 = 1280;

pub(super) fn structure(sites: &Sites, names: &Names) -> Vec<Problem> {
    let mut checks = Checks { sites, problems: Vec::new() };
    let mut masters = HashMap::new();
    let mut vlans = HashMap::new();
    for (key, site) in sites {
        checks.ipv6_fits(key, site);
        let Some(device) = &site.link.device else { continue };
        checks.name_is_free(key, site, names);
        match device {
            Device::Vlan { parent, id, mode } => {
                checks.vlan_fits(key, site, parent);
                if let Some(first) = vlans.insert((parent, id, *mode as u8), key) {
                    let message = format!("{first} and {key} are both VLAN {id} on {parent}");
                    checks.refuse(site, "vlanID", message, "keep one of the two");
                }
            }
            _ => {
                for member in device.lower_links() {
                    checks.member(key, site, member, masters.insert(member, key));
                }
            }
        }
    }
    checks.no_cycles();
    checks.problems
}

struct Checks<'a> {
    sites: &'a Sites<'a>,
    problems: Vec<Problem>,
}

impl Checks<'_> {
    fn refuse(&mut self, site: &Site, field: &str, message: String, fix: &str) {
        let says =
            |link: &Link| if field == "mtu" { link.mtu.is_some() } else { link.device.is_some() };
        self.problems.extend(site.part_with(says).map(|part| problem(part, field, message, fix)));
    }

    fn ipv6_fits(&mut self, key: &str, site: &Site) {
        let link = &site.link;
        let Some(mtu) = link.mtu.filter(|&mtu| mtu < IPV6_MIN_MTU) else { return };
        let networks = link.addresses.iter().map(|it| it.address);
        let mut networks = networks.chain(link.routes.iter().map(|it| it.destination));
        if link.dhcp6.is_some() || networks.any(|network| network.addr().is_ipv6()) {
            let message = format!("{key} uses IPv6, which the kernel turns off at an MTU of {mtu}");
            self.refuse(site, "mtu", message, "use 1280 or more");
        }
    }

    fn name_is_free(&mut self, key: &str, site: &Site, names: &Names) {
        let taken_by = if let Some((alias, _)) = names.config.alias_for(key) {
            format!("the alias {alias}")
        } else if key == "lo" || names.facts(key).is_some_and(|link| link.physical) {
            "a link that Belay does not create".to_owned()
        } else {
            return;
        };
        self.refuse(
            site,
            "name",
            format!("the name {key} belongs to {taken_by}"),
            "give the new link another name",
        );
    }

    fn vlan_fits(&mut self, key: &str, site: &Site, parent: &str) {
        let limit = self.sites.get(parent).and_then(|parent| parent.link.mtu);
        if let Some((mtu, limit)) = site.link.mtu.zip(limit).filter(|(mtu, limit)| mtu > limit) {
            let message =
                format!("{key} has an MTU of {mtu}, above the {limit} of its parent {parent}");
            self.refuse(site, "mtu", message, "lower it, or raise the parent's");
        }
    }

    fn member(&mut self, key: &str, site: &Site, member: &str, earlier_master: Option<&String>) {
        if let Some(first) = earlier_master {
            let message = match first == key {
                true => format!("{member} is listed twice as a member of {key}"),
                false => format!("{member} is a member of both {first} and {key}"),
            };
            self.refuse(site, "links", message, "list each link once, under one master");
        }
        // One link can have many parts, and be listed many times.
        if self.problems.len() > MAX_PROBLEMS {
            return;
        }
        let has_addressing =
            |it: &Link| !it.addresses.is_empty() || it.dhcp4.is_some() || it.dhcp6.is_some();
        let switches = !matches!(site.link.device, Some(Device::Vrf { .. }));
        let parts = self.sites.get(member).map(|member| &member.parts).into_iter().flatten();
        for part in parts
            .filter(|part| switches && part.origin.is_legacy() && has_addressing(&part.settings))
        {
            let message =
                format!("{member} is a member of {key}, so it cannot have addresses or DHCP");
            self.problems.push(problem(part, "", message, "move them to the master"));
        }
    }

    /// A depth-first walk with its own stack, since a file can chain any number of links.
    fn no_cycles(&mut self) {
        let lower = |key: &str| {
            let device = self.sites.get(key).and_then(|site| site.link.device.as_ref());
            device.map(Device::lower_links).unwrap_or_default().iter()
        };
        let mut on_path: HashMap<&String, bool> = HashMap::new();
        let mut closers = Vec::new();
        for start in self.sites.keys() {
            let mut path = Vec::new();
            if !on_path.contains_key(start) {
                on_path.insert(start, true);
                path.push((start, lower(start)));
            }
            while let Some((key, rest)) = path.last_mut() {
                match rest.next().map(|next| (next, on_path.get(next))) {
                    Some((next, Some(true))) => closers.push((*key, next)),
                    Some((_, Some(false))) => {}
                    Some((next, None)) => {
                        on_path.insert(next, true);
                        path.push((next, lower(next)));
                    }
                    None => {
                        on_path.insert(*key, false);
                        path.pop();
                    }
                }
            }
        }
        for (key, next) in closers {
            let site = &self.sites[key];
            let field = if matches!(site.link.device, Some(Device::Vlan { .. })) {
                "parent"
            } else {
                "links"
            };
            let message = format!("{key} is built on {next}, which is itself built on {key}");
            self.refuse(site, field, message, "break the cycle");
        }
    }
}
