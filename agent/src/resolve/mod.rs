//! Turns documents, hardware and leases into one desired state. Nothing after this knows about dialects or selectors.

mod declaration;
mod fallback;
mod macs;

use std::collections::BTreeSet;

use belay_documents::Config;
use belay_documents::model::{self, Family, MAIN_TABLE, Waiting};
pub use declaration::declare;
pub use fallback::{Fallback, Management};
pub use macs::Macs;

use crate::dhcp::{Attachment, Client, Lease, Leases};
use crate::network::{Address, Device, IPV6_MIN_MTU, LinkId, Route, RouteKey, RouteKind, protocol};
use crate::plan::{Desired, DesiredLink, Snapshot};

#[derive(Clone, Debug, Default)]
pub struct Resolved {
    pub desired: Desired,
    pub waiting: Vec<Waiting>,
    /// Why the documents do not fit this host.
    pub conflicts: Vec<String>,
    /// One for each DHCP document whose link exists.
    pub clients: Vec<Client>,
    /// Links that should have a lease and have none so far.
    pub unleased: BTreeSet<(LinkId, Family)>,
    /// Those, and links with a stored lease that no server has acknowledged yet.
    pub unproven: BTreeSet<(LinkId, Family)>,
    /// Links that only bootstrap or rescue configures.
    pub spare: BTreeSet<String>,
    pub macs: Macs,
    /// Rescue links are among the desired ones.
    pub rescuing: bool,
}

/// Documents, and all else that decides what they come to on one host.
#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub config: &'a Config,
    pub leases: &'a Leases,
    pub macs: &'a Macs,
    pub fallback: &'a Fallback,
    /// In a rollback, what to put back where the documents say nothing.
    pub found: Option<&'a Desired>,
}

/// `taken` are the NICs that other programs configure.
///
/// A change `on_trial` that claims to have found its links has to reach the controller without rescue.
pub fn resolve(
    intent: Intent,
    host: &Snapshot,
    taken: &BTreeSet<LinkId>,
    on_trial: bool,
) -> Resolved {
    let Intent { config, leases, macs, fallback, found } = intent;
    let mut network = config.network(&host.facts());
    let claims_a_fix = on_trial && network.waiting.is_empty() && !network.links.is_empty();
    let rescuing = fallback.rescue && !claims_a_fix;
    let spare =
        Fallback { rescue: rescuing, ..fallback.clone() }.extend(config, &mut network, host, taken);
    let mut resolver =
        Resolver { config, host, leases, network: &network, out: Resolved::default() };
    for (name, link) in &network.links {
        resolver.link(name, link, macs);
    }
    for (name, alias) in &network.aliases {
        resolver.entry(name).alias = Some(alias.clone());
    }
    let mut out = resolver.out;
    out.desired.rules.extend(network.rules.iter().map(|rule| (rule.clone(), protocol::BELAY)));
    out.desired.routes.extend(network.blackholes.iter().map(blackhole));
    if let Some(found) = found {
        for (id, link) in found.links.iter().filter(|(id, _)| host.link(id).is_some()) {
            out.desired.links.entry(id.clone()).or_default().fill(link.clone());
        }
        out.desired.addresses.extend(found.addresses.iter().cloned());
        out.desired.routes.extend(found.routes.iter().cloned());
    }
    // A document's address or route comes before a lease's, and so wins.
    dedup_by_key(&mut out.desired.addresses, |address| address.key.clone());
    dedup_by_key(&mut out.desired.routes, |route| route.key.clone());
    // Nothing waits for a lease that was only worth a try.
    for links in [&mut out.unleased, &mut out.unproven] {
        links.retain(|(link, _)| !spare.contains(host.name(link)));
    }
    Resolved { rescuing, spare, waiting: network.waiting, conflicts: network.conflicts, ..out }
}

struct Resolver<'a> {
    config: &'a Config,
    host: &'a Snapshot,
    leases: &'a Leases,
    network: &'a model::Network,
    out: Resolved,
}

impl Resolver<'_> {
    fn id(&self, name: &str) -> LinkId {
        let created = self.network.links.get(name).is_some_and(|link| link.device.is_some());
        self.host
            .link_named(name)
            .filter(|_| !created)
            .map_or_else(|| LinkId::named(name), |link| link.id.clone())
    }

    fn entry(&mut self, name: &str) -> &mut DesiredLink {
        let id = self.id(name);
        self.out.desired.links.entry(id).or_default()
    }

    fn link(&mut self, name: &str, link: &model::Link, remembered: &Macs) {
        let id = self.id(name);
        let mut settings = DesiredLink {
            up: link.up,
            mtu: link.mtu,
            multicast: link.multicast,
            mac: link.mac,
            ..DesiredLink::default()
        };
        if let Some(device) = &link.device {
            let (device_here, members) = self.device(device);
            for member in members {
                self.entry(member).master = Some(Some(id.clone()).into());
            }
            if let model::Device::Bond { primary, .. } = device {
                settings.primary = Some(primary.as_ref().map(|primary| self.id(primary)).into());
            }
            if link.mac.is_none()
                && let Some(mac) =
                    macs::choose(name, &device_here, members, self.host, self.leases, remembered)
            {
                settings.mac = Some(mac);
                self.out.macs.insert(name.into(), mac);
            }
            settings.device = Some(device_here);
        }
        let desired = &mut self.out.desired;
        desired.addresses.extend(
            link.addresses.iter().map(|it| Address::new(id.clone(), it.address, it.metric)),
        );
        desired.routes.extend(link.routes.iter().map(|it| route(&id, it)));
        for (family, dhcp) in [(Family::Ipv4, &link.dhcp4), (Family::Ipv6, &link.dhcp6)] {
            if let Some(dhcp) = dhcp {
                let offered_mtu = self.dhcp(&id, family, dhcp, &settings);
                settings.mtu = settings.mtu.or(offered_mtu);
            }
        }
        self.entry(name).fill(settings);
    }

    fn device<'d>(&self, device: &'d model::Device) -> (Device, &'d [String]) {
        match device {
            model::Device::Vlan { parent, id, mode } => {
                (Device::Vlan { parent: self.id(parent), id: *id, mode: *mode }, &[])
            }
            model::Device::Bond { members, settings, .. } => {
                (Device::Bond(settings.clone()), members)
            }
            model::Device::Bridge { members, stp, vlan_filtering } => {
                (Device::Bridge { stp: *stp, vlan_filtering: *vlan_filtering }, members)
            }
            model::Device::Vrf { members, table } => (Device::Vrf { table: *table }, members),
            model::Device::Dummy => (Device::Dummy, &[]),
        }
    }

    /// Adds the link's client and its lease. Returns the MTU that the lease offers, if the link can take it.
    fn dhcp(
        &mut self,
        id: &LinkId,
        family: Family,
        dhcp: &model::Dhcp,
        settings: &DesiredLink,
    ) -> Option<u32> {
        let client = self.client(id, family, dhcp, settings);
        let lease = client.as_ref().and_then(|client| self.leases.valid_for(client));
        if lease.is_none()
            || !client.as_ref().is_some_and(|client| self.leases.is_acknowledged(client))
        {
            self.out.unproven.insert((id.clone(), family));
        }
        self.out.clients.extend(client);
        let Some(lease) = lease else {
            self.out.unleased.insert((id.clone(), family));
            return None;
        };
        self.add_lease(id, dhcp, lease);
        let link = self.host.link(id)?;
        let parent_mtu = link
            .lower
            .as_ref()
            .and_then(|lower| self.host.link(lower))
            .map(|lower| lower.facts.mtu);
        // Less would take IPv6 off the link.
        lease.mtu.filter(|&mtu| mtu >= IPV6_MIN_MTU).filter(|&mtu| {
            [link.max_mtu, parent_mtu].into_iter().flatten().all(|limit| mtu <= limit)
        })
    }

    fn client(
        &self,
        id: &LinkId,
        family: Family,
        dhcp: &model::Dhcp,
        settings: &DesiredLink,
    ) -> Option<Client> {
        // A VLAN that is about to be made anew must not ask on its namesake's network.
        let stays = |link: &&crate::network::Link| {
            settings.parent().is_none() || link.device == settings.device
        };
        let link = self.host.link(id).filter(stays)?;
        let hostname = match self.config.hostname() {
            Some(model::Hostname::Fixed(name)) => Some(name.clone()),
            _ => None,
        };
        Some(Client {
            link: id.clone(),
            attachment: self.attachment(link.name()),
            name: link.name().into(),
            index: link.facts.index,
            mac: link.mac()?,
            carrier: link.up && link.facts.carrier,
            family,
            settings: dhcp.clone(),
            hostname,
        })
    }

    fn attachment(&self, name: &str) -> Attachment {
        let device = |name: &str| self.network.links.get(name)?.device.as_ref();
        let mac = |name: &str| self.host.link_named(name)?.mac();
        match device(name) {
            Some(model::Device::Vlan { parent, id, .. }) => {
                let mut below = self.attachment(parent);
                below.vlans.push(*id);
                below
            }
            // Its MAC names the NIC that it stands in for, even while that NIC is missing.
            Some(model::Device::Bond { members, .. } | model::Device::Bridge { members, .. }) => {
                match members.iter().find(|it| device(it).is_some() && mac(it) == mac(name)) {
                    Some(stacked) => self.attachment(stacked),
                    None => mac(name).map_or_else(|| self.id(name), LinkId::hardware).into(),
                }
            }
            _ => self.id(name).into(),
        }
    }

    fn add_lease(&mut self, id: &LinkId, dhcp: &model::Dhcp, lease: &Lease) {
        let (desired, metric) = (&mut self.out.desired, dhcp.route_metric);
        let ip = lease.address.addr();
        desired.addresses.push(Address::new(
            id.clone(),
            lease.address,
            ip.is_ipv4().then_some(metric),
        ));
        for &(destination, gateway) in lease.routes.iter().filter(|_| !dhcp.ignore_routes) {
            let leased = model::Route {
                destination,
                gateway,
                source: Some(ip),
                metric,
                table: MAIN_TABLE,
                mtu: None,
            };
            desired.routes.push(route(id, &leased));
        }
    }
}

fn route(link: &LinkId, route: &model::Route) -> Route {
    let model::Route { destination, gateway, source, metric, table, mtu } = *route;
    let key = RouteKey {
        table,
        destination,
        metric,
        kind: RouteKind::Unicast,
        link: Some(link.clone()),
        gateway,
    };
    Route::new(key, source, mtu)
}

fn blackhole(&model::Blackhole { destination, metric }: &model::Blackhole) -> Route {
    let key = RouteKey {
        table: MAIN_TABLE,
        destination,
        metric,
        kind: RouteKind::Blackhole,
        link: None,
        gateway: None,
    };
    Route::new(key, None, None)
}

fn dedup_by_key<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
}

impl Resolved {
    /// Each client that has a lease, with it.
    pub fn leased<'a>(&'a self, leases: &'a Leases) -> Vec<(&'a Client, &'a Lease)> {
        self.clients.iter().filter_map(|client| Some((client, leases.valid_for(client)?))).collect()
    }
}
