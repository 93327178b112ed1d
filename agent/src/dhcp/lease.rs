//! What a server has granted, and for how long.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub address: IpNet,
    /// Destinations and their gateways, from option 121 or else option 3. Those on the link come first.
    pub routes: Vec<(IpNet, Option<IpAddr>)>,
    pub mtu: Option<u32>,
    pub dns: Vec<IpAddr>,
    pub search: Vec<String>,
    pub hostname: Option<String>,
}
