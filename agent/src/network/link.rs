//! Links as the kernel has them.

use std::sync::Arc;

use belay_documents::Mac;
use belay_documents::model::{BondSettings, LinkFacts, VlanMode};
use serde::{Deserialize, Serialize};

/// Tells one link from all others across renames, hot-plug and reboots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LinkId(Arc<str>);

impl LinkId {
    /// A NIC with a permanent MAC that no other NIC of the host shares.
    pub fn hardware(permanent: Mac) -> Self {
        Self(format!("mac:{permanent}").into())
    }

    /// A NIC that only its slot tells apart.
    pub fn slot(bus_path: &str, port: u32) -> Self {
        Self(format!("slot:{bus_path}#{port}").into())
    }

    /// A virtual link, which has nothing but its name.
    pub fn named(name: &str) -> Self {
        Self(format!("name:{name}").into())
    }

    /// What to call the link when it is not there to ask.
    pub fn label(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(_, label)| label)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub id: LinkId,
    /// Name, index, MTU, alias, addresses and hardware.
    pub facts: LinkFacts,
    /// `None` for NICs, and for virtual links of kinds that Belay does not make.
    pub device: Option<Device>,
    /// The link in this namespace that it is stacked on, and is deleted with: for VLANs, macvlans and the like.
    pub lower: Option<LinkId>,
    pub master: Option<LinkId>,
    pub up: bool,
    pub multicast: bool,
    /// `None` where the driver states no limit.
    pub max_mtu: Option<u32>,
    /// This link's own `promote_secondaries`.
    pub promotes_secondaries: bool,
    pub bond: Option<BondState>,
    pub member: Option<MemberState>,
}

impl Link {
    pub fn name(&self) -> &str {
        &self.facts.name
    }

    pub fn mac(&self) -> Option<Mac> {
        Mac::from_bytes(&self.facts.hardware_addr)
    }

    pub fn permanent_mac(&self) -> Option<Mac> {
        Mac::from_bytes(&self.facts.permanent_addr).filter(|mac| !mac.is_zero())
    }
}

/// A kind of link that Belay can create.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Device {
    Vlan { parent: LinkId, id: u16, mode: VlanMode },
    Bond(BondSettings),
    Bridge { stp: bool, vlan_filtering: bool },
    Vrf { table: u32 },
    Dummy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BondState {
    pub primary: Option<LinkId>,
    pub active_member: Option<LinkId>,
    pub aggregator: Option<u16>,
    /// `None` while no switch has answered LACP.
    pub partner: Option<Mac>,
}

/// A link's place in its bond.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberState {
    pub up: bool,
    pub active: bool,
    pub aggregator: Option<u16>,
}
