//! The kinds of link that Belay can create.

use belay_documents::model::VlanMode;
use nix::errno::Errno;
use nix::libc;

use super::identity::Indexes;
use super::wire::{Attributes, Request, unreadable};
use super::{KernelError, bonds, links};
use crate::network::{Device, LinkId};

const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;
const IFLA_BR_STP_STATE: u16 = 5;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_VRF_TABLE: u16 = 1;
const DOT1Q: [u8; 2] = [0x81, 0x00];
const DOT1AD: [u8; 2] = [0x88, 0xa8];

/// A VLAN whose parent is in another namespace is not one that Belay could make.
pub fn decode(
    kind: &str,
    info: Attributes<'_>,
    lower: Option<&LinkId>,
) -> Result<Option<Device>, KernelError> {
    let data = || info.nested(libc::IFLA_INFO_DATA);
    Ok(match (kind, lower) {
        ("vlan", Some(parent)) => Some(Device::Vlan {
            parent: parent.clone(),
            id: data()?.u16(IFLA_VLAN_ID)?.ok_or_else(|| unreadable("a VLAN has no ID"))?,
            mode: match data()?.fixed(IFLA_VLAN_PROTOCOL)? {
                Some(DOT1AD) => VlanMode::Dot1Ad,
                _ => VlanMode::Dot1Q,
            },
        }),
        ("bond", _) => bonds::settings(data()?)?.map(Device::Bond),
        ("bridge", _) => Some(Device::Bridge {
            stp: data()?.u32(IFLA_BR_STP_STATE)?.unwrap_or_default() != 0,
            vlan_filtering: data()?.u8(IFLA_BR_VLAN_FILTERING)?.unwrap_or_default() != 0,
        }),
        ("vrf", _) => Some(Device::Vrf {
            table: data()?.u32(IFLA_VRF_TABLE)?.ok_or_else(|| unreadable("a VRF has no table"))?,
        }),
        ("dummy", _) => Some(Device::Dummy),
        _ => None,
    })
}

/// Makes a request for a new link one for `device`.
pub fn describe(link: Request, device: &Device, indexes: &Indexes) -> Result<Request, KernelError> {
    let (kind, _) = kind_and_module(device);
    Ok(match device {
        Device::Vlan { parent, id, mode } => {
            let protocol = if *mode == VlanMode::Dot1Ad { DOT1AD } else { DOT1Q };
            with_data(link.u32(libc::IFLA_LINK, indexes.index(parent)?), kind, |data| {
                data.bytes(IFLA_VLAN_ID, &id.to_ne_bytes()).bytes(IFLA_VLAN_PROTOCOL, &protocol)
            })
        }
        Device::Bond(settings) => bonds::configure(link, None, settings),
        Device::Bridge { stp, vlan_filtering } => with_data(link, kind, |data| {
            let filtering = vlan_filtering.then_some(&[1][..]);
            data.u32(IFLA_BR_STP_STATE, (*stp).into()).optional(
                IFLA_BR_VLAN_FILTERING,
                filtering,
                Request::bytes,
            )
        }),
        Device::Vrf { table } => with_data(link, kind, |data| data.u32(IFLA_VRF_TABLE, *table)),
        Device::Dummy => {
            link.nested(libc::IFLA_LINKINFO, |info| info.text(libc::IFLA_INFO_KIND, kind))
        }
    })
}

pub fn change_bridge(index: u32, stp: bool, vlan_filtering: bool) -> Vec<Request> {
    // A kernel built without VLAN filtering refuses even to turn it off.
    let harmless: &[Errno] = if vlan_filtering { &[] } else { &[Errno::EOPNOTSUPP] };
    let set = |kind, value: &[u8]| {
        with_data(links::edit(index), "bridge", |data| data.bytes(kind, value))
    };
    vec![
        set(IFLA_BR_STP_STATE, &u32::from(stp).to_ne_bytes()),
        set(IFLA_BR_VLAN_FILTERING, &[vlan_filtering.into()]).tolerating(harmless),
    ]
}

pub fn with_data(link: Request, kind: &str, fill: impl FnOnce(Request) -> Request) -> Request {
    link.nested(libc::IFLA_LINKINFO, |info| {
        info.text(libc::IFLA_INFO_KIND, kind).nested(libc::IFLA_INFO_DATA, fill)
    })
}

/// Says what to do when the refusal to create `device` is for want of its driver.
pub fn explain(error: KernelError, device: &Device) -> KernelError {
    let (kind, module) = kind_and_module(device);
    match &error {
        KernelError::Refused { errno: Errno::EOPNOTSUPP, explanation: Some(words) }
            if words == "Unknown device type" =>
        {
            KernelError::MissingDriver { kind, module }
        }
        _ => error,
    }
}

fn kind_and_module(device: &Device) -> (&'static str, &'static str) {
    match device {
        Device::Vlan { .. } => ("vlan", "8021q"),
        Device::Bond(_) => ("bond", "bonding"),
        Device::Bridge { .. } => ("bridge", "bridge"),
        Device::Vrf { .. } => ("vrf", "vrf"),
        Device::Dummy => ("dummy", "dummy"),
    }
}
