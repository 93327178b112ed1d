//! DHCP clients for IPv4 and IPv6, on one thread that sleeps until a packet or a deadline.
//!
//! They only hold leases. The engine turns a lease into addresses and routes, as it does a document.

#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod lease;
mod leases;
mod machine;
mod port;
mod session;
mod v4;
mod v6;
mod wire;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay_documents::Mac;
use belay_documents::model::{self, ClientId, Family};
use belay_protocol::v1::DhcpStatus;
use serde::{Deserialize, Serialize};

use crate::network::LinkId;
use crate::packet::{self, Doorbell, Inbox, Woken};
use crate::paths::Paths;
use crate::store::file::StoreError;
pub use lease::Lease;
use lease::Moment;
pub use leases::Leases;
use session::Session;

/// One link's wish for an address of one family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    pub link: LinkId,
    pub attachment: Attachment,
    pub name: String,
    pub index: u32,
    pub mac: Mac,
    pub carrier: bool,
    pub family: Family,
    pub settings: model::Dhcp,
    /// A configured hostname, which is told to the server.
    pub hostname: Option<String>,
}

/// Where a link meets the network, which is what a lease belongs to. A bond has the attachment of the
/// NIC whose MAC it took, and so inherits its lease; a link that moves to another VLAN does not keep its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub port: LinkId,
    /// The outermost first.
    pub vlans: Vec<u16>,
}

impl From<LinkId> for Attachment {
    fn from(port: LinkId) -> Self {
        Self { port, vlans: Vec::new() }
    }
}

impl Client {
    /// What a server files the lease under: option 61, the DUID, or the bare MAC.
    fn identity(&self) -> Vec<u8> {
        const ETHERNET: &[u8] = &[1];
        const DUID_LL_ETHERNET: &[u8] = &[0, 3, 0, 1];
        match (&self.settings.client_id, self.family) {
            (ClientId::Duid(duid), _) => duid.clone(),
            (ClientId::Mac, Family::Ipv4) => [ETHERNET, &self.mac.0].concat(),
            (ClientId::None, Family::Ipv4) => self.mac.0.into(),
            // DHCPv6 cannot do without one.
            (_, Family::Ipv6) => [DUID_LL_ETHERNET, &self.mac.0].concat(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DhcpError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot start the DHCP client: {0}")]
    Start(#[from] io::Error),
}

/// A handle to the thread. No method waits for it.
pub struct Dhcp {
    doorbell: Doorbell<Vec<Client>>,
    published: Arc<Mutex<Published>>,
}

struct Published {
    leases: Leases,
    statuses: Vec<(LinkId, DhcpStatus)>,
}

fn lock(published: &Mutex<Published>) -> MutexGuard<'_, Published> {
    published.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Dhcp {
    /// `on_change` is called when a lease is gained, renewed or lost, or a client changes state.
    pub fn start(
        paths: &Paths,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, DhcpError> {
        let leases = Leases::load(paths)?;
        let (doorbell, inbox) = packet::doorbell()?;
        let published =
            Arc::new(Mutex::new(Published { leases: leases.clone(), statuses: Vec::new() }));
        let worker = Worker {
            paths: paths.clone(),
            leases,
            sessions: Vec::new(),
            published: published.clone(),
        };
        std::thread::Builder::new()
            .name("dhcp".into())
            .spawn(move || worker.run(&inbox, on_change))?;
        Ok(Self { doorbell, published })
    }

    /// A client that is left out stops, but its lease is not released: an undo may want it back.
    pub fn set_clients(&self, clients: Vec<Client>) {
        self.doorbell.ring(clients);
    }

    pub fn leases(&self) -> Leases {
        lock(&self.published).leases.clone()
    }

    pub fn status(&self, link: &LinkId) -> Vec<DhcpStatus> {
        let published = lock(&self.published);
        published.statuses.iter().filter(|(id, _)| id == link).map(|(_, it)| it.clone()).collect()
    }
}

struct Worker {
    paths: Paths,
    leases: Leases,
    sessions: Vec<Session>,
    published: Arc<Mutex<Published>>,
}

impl Worker {
    fn run(mut self, inbox: &Inbox<Vec<Client>>, on_change: impl Fn()) {
        loop {
            let deadline = self.sessions.iter().filter_map(Session::deadline).min();
            let ports = self.sessions.iter().filter_map(Session::port).map(port::Port::readable);
            match inbox.wait(ports, deadline.map(|it| it.since(Moment::now()))) {
                Woken::Wish(clients) => self.set_clients(&clients),
                Woken::Otherwise => {}
                Woken::Closed => return,
            }
            for session in &mut self.sessions {
                session.poll(&mut self.leases);
            }
            if self.publish() {
                on_change();
            }
        }
    }

    fn set_clients(&mut self, clients: &[Client]) {
        let mut stopped = std::mem::take(&mut self.sessions);
        for client in clients {
            let running = stopped.extract_if(.., |session| session.can_serve(client)).next();
            let mut session = running.unwrap_or_else(|| Session::new(client, &self.leases));
            session.update(client.clone(), &mut self.leases);
            self.sessions.push(session);
        }
        stopped.iter().for_each(|session| self.leases.doubt(&session.client));
    }

    /// Whether the engine has anything new to look at. A count of bad replies is not worth waking it.
    fn publish(&self) -> bool {
        let renewed = lock(&self.published).leases != self.leases;
        if renewed && let Err(error) = self.leases.save(&self.paths) {
            tracing::warn!("a restart would lose the DHCP leases: {error}");
        }
        let statuses: Vec<_> =
            self.sessions.iter().map(|it| (it.client.link.clone(), it.status())).collect();
        let gist = |statuses: &[(LinkId, DhcpStatus)]| -> Vec<_> {
            statuses.iter().map(|(_, it)| (it.state.clone(), it.address.clone())).collect()
        };
        let mut published = lock(&self.published);
        let changed = renewed || gist(&published.statuses) != gist(&statuses);
        *published = Published { leases: self.leases.clone(), statuses };
        changed
    }
}

#[cfg(test)]
pub mod samples {
    use super::machine::{Ask, Query};
    use super::*;

    pub fn client() -> Client {
        Client {
            link: LinkId::named("eth0"),
            attachment: LinkId::named("eth0").into(),
            name: "eth0".into(),
            index: 2,
            mac: Mac([0, 0, 0x5e, 0, 0x53, 1]),
            carrier: true,
            family: Family::Ipv4,
            settings: model::Dhcp {
                route_metric: 1024,
                ignore_hostname: false,
                ignore_routes: false,
                client_id: ClientId::Mac,
            },
            hostname: None,
        }
    }

    /// For 1,000 s from boot.
    pub fn lease() -> Lease {
        Lease {
            address: "192.0.2.10/24".parse().unwrap(),
            routes: Vec::new(),
            mtu: None,
            dns: Vec::new(),
            search: Vec::new(),
            hostname: None,
            server: "192.0.2.1".parse().unwrap(),
            server_duid: Vec::new(),
            term: lease::Term::new(1000, None, None),
        }
    }

    pub(super) fn query(ask: Ask, about: Lease) -> Query {
        Query { ask, xid: 7, elapsed: std::time::Duration::ZERO, about: Some(about) }
    }
}
