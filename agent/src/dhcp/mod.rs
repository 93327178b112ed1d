//! DHCP clients for IPv4 and IPv6.

mod lease;

use belay_documents::Mac;
use belay_documents::model::{self, Family};

use crate::network::LinkId;
pub use lease::Lease;

/// One link's wish for an address of one family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    pub link: LinkId,
    pub name: String,
    pub index: u32,
    pub mac: Mac,
    pub carrier: bool,
    pub family: Family,
    pub settings: model::Dhcp,
    /// A configured hostname, which is told to the server.
    pub hostname: Option<String>,
}

#[cfg(test)]
pub mod samples {
    use super::*;

    pub fn client() -> Client {
        Client {
            link: LinkId::named("eth0"),
            name: "eth0".into(),
            index: 2,
            mac: Mac([0, 0, 0x5e, 0, 0x53, 1]),
            carrier: true,
            family: Family::Ipv4,
            settings: model::Dhcp {
                route_metric: 1024,
                ignore_hostname: false,
                ignore_routes: false,
                client_id: model::ClientId::Mac,
            },
            hostname: None,
        }
    }

    pub fn lease() -> Lease {
        Lease {
            address: "192.0.2.10/24".parse().unwrap(),
            routes: vec![],
            mtu: None,
            dns: vec![],
            search: vec![],
            hostname: None,
        }
    }
}
