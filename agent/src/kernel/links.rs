//! Reading links, and the requests that change any kind of link.

#[cfg(feature = "fuzzing")]
pub mod fuzz;

use std::os::fd::AsFd;

use belay_documents::model::LinkFacts;
use nix::libc::{self, IFLA_INFO_DATA, IFLA_INFO_SLAVE_DATA};

use super::identity::Indexes;
use super::socket::until_settled;
use super::wire::{self, Attributes, INET, Request, field, u32_at, unreadable};
use super::{Kernel, KernelError, bonds, devices};
use crate::network::{Link, LinkChange, LinkId};

const HEADER: usize = 16;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_PROMOTE_SECONDARIES: u16 = 20;
const IFLA_VXLAN_LINK: u16 = 3;

impl Kernel {
    /// Every link, or an error: never a part of them.
    pub fn links(&mut self) -> Result<Vec<Link>, KernelError> {
        let request = Request::new(libc::RTM_GETLINK, 0, &[0; HEADER])
            .u32(libc::IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
        until_settled(|| {
            let messages = self.netlink.dump(&request, |message, all| {
                all.push(message.to_vec());
                Ok(())
            })?;
            let mut seen: Vec<_> =
                messages.iter().map(|message| Seen::decode(message)).collect::<Result<_, _>>()?;
            self.assumed.promote(&mut seen);
            if !self.hardware.describe(&mut seen, self.netlink.as_fd()) {
                return Ok(None);
            }
            self.indexes = Indexes::assign(seen.iter().map(|link| (&link.facts, link.card_port)));
            seen.into_iter()
                .map(|link| link.identify(&self.indexes))
                .collect::<Result<_, _>>()
                .map(Some)
        })
    }

    pub(super) fn index_by_name(&mut self, name: &str) -> Result<u32, KernelError> {
        let request =
            Request::new(libc::RTM_GETLINK, 0, &[0; HEADER]).text(libc::IFLA_IFNAME, name);
        u32_at(&self.netlink.get(&request)?, 4)
    }
}

/// A link as the dump has it, before the links have IDs to refer to each other by.
pub struct Seen<'a> {
    pub facts: LinkFacts,
    /// Need not be UTF-8.
    pub raw_name: &'a [u8],
    /// Tells apart the ports of a card that has one bus address for all.
    pub card_port: u32,
    attributes: Attributes<'a>,
    info: Attributes<'a>,
}

impl<'a> Seen<'a> {
    fn decode(message: &'a [u8]) -> Result<Self, KernelError> {
        let attributes = Attributes::after(message, HEADER)?;
        let info = attributes.nested(libc::IFLA_LINKINFO)?;
        let raw_name = attributes.get(libc::IFLA_IFNAME).map(wire::until_nul).unwrap_or_default();
        if raw_name.is_empty() {
            return Err(unreadable("a link has no name"));
        }
        let bytes = |kind| attributes.get(kind).unwrap_or_default().to_vec();
        let link_type = u16::from_ne_bytes(field(message, 2)?);
        let flags = u32_at(message, 8)?;
        let kind = info.text(libc::IFLA_INFO_KIND).unwrap_or_default();
        let state = attributes.u8(libc::IFLA_OPERSTATE)?.unwrap_or_default();
        let alt_names = attributes.nested(libc::IFLA_PROP_LIST).unwrap_or_default();
        let facts = LinkFacts {
            name: wire::text(raw_name),
            physical: link_type == libc::ARPHRD_ETHER && kind.is_empty(),
            index: u32_at(message, 4)?,
            link_index: attributes.u32(libc::IFLA_LINK)?.unwrap_or_default(),
            master_index: attributes.u32(libc::IFLA_MASTER)?.unwrap_or_default(),
            flags,
            mtu: attributes.u32(libc::IFLA_MTU)?.ok_or_else(|| unreadable("a link has no MTU"))?,
            link_type,
            operational_state: state,
            carrier: has(flags, libc::IFF_LOWER_UP)
                && matches!(state.into(), libc::IF_OPER_UP | libc::IF_OPER_UNKNOWN),
            hardware_addr: bytes(libc::IFLA_ADDRESS),
            permanent_addr: bytes(libc::IFLA_PERM_ADDRESS),
            broadcast_addr: bytes(libc::IFLA_BROADCAST),
            alias: attributes.text(libc::IFLA_IFALIAS).unwrap_or_default(),
            alt_names: alt_names
                .filter(|&(kind, _)| kind == libc::IFLA_ALT_IFNAME)
                .map(|(_, name)| wire::text(name))
                .collect(),
            kind,
            slave_kind: info.text(libc::IFLA_INFO_SLAVE_KIND).unwrap_or_default(),
            queue_disc: attributes.text(libc::IFLA_QDISC).unwrap_or_default(),
            ..LinkFacts::default()
        };
        Ok(Self { facts, raw_name, card_port: 0, attributes, info })
    }

    /// The link's address, or the one it had before a bond gave it another.
    pub fn own_address(&self) -> &[u8] {
        let original = self.bond_membership().ok().flatten().and_then(bonds::original_address);
        original.unwrap_or(&self.facts.hardware_addr)
    }

    fn bond_membership(&self) -> Result<Option<Attributes<'a>>, KernelError> {
        (self.facts.slave_kind == "bond")
            .then(|| self.info.nested(IFLA_INFO_SLAVE_DATA))
            .transpose()
    }

    fn identify(self, indexes: &Indexes) -> Result<Link, KernelError> {
        let facts = &self.facts;
        let lower = self.lower_index()?.and_then(|index| indexes.id(index));
        let bond = (facts.kind == "bond").then(|| self.info.nested(IFLA_INFO_DATA)).transpose()?;
        Ok(Link {
            id: indexes.id(facts.index).unwrap_or_else(|| LinkId::named(&facts.name)),
            device: devices::decode(&facts.kind, self.info, lower.as_ref())?,
            lower,
            master: indexes.id(facts.master_index),
            up: has(facts.flags, libc::IFF_UP),
            multicast: has(facts.flags, libc::IFF_MULTICAST),
            max_mtu: self.attributes.u32(libc::IFLA_MAX_MTU).ok().flatten().filter(|&mtu| mtu != 0),
            promotes_secondaries: self.promotes_secondaries()?,
            bond: bond.map(|data| bonds::state(data, indexes)).transpose()?,
            member: self.bond_membership()?.map(bonds::member_state).transpose()?,
            facts: self.facts,
        })
    }

    /// A veth's peer and a tunnel's bound device are in `IFLA_LINK` too, but are not beneath it.
    fn lower_index(&self) -> Result<Option<u32>, KernelError> {
        if self.attributes.get(libc::IFLA_LINK_NETNSID).is_some() {
            return Ok(None);
        }
        let index = match self.facts.kind.as_str() {
            "vlan" | "macvlan" | "macvtap" | "ipvlan" | "ipvtap" | "macsec" | "ipoib" => {
                Some(self.facts.link_index)
            }
            "vxlan" => self.info.nested(IFLA_INFO_DATA)?.u32(IFLA_VXLAN_LINK)?,
            _ => None,
        };
        Ok(index.filter(|&index| index != self.facts.index))
    }

    fn promotes_secondaries(&self) -> Result<bool, KernelError> {
        let ipv4 = self.attributes.nested(libc::IFLA_AF_SPEC)?.nested(INET.into())?;
        let Some(settings) = ipv4.get(IFLA_INET_CONF) else { return Ok(false) };
        // Read as an array whose first entry is setting 1, though written as attributes.
        Ok(u32_at(settings, 4 * usize::from(IPV4_DEVCONF_PROMOTE_SECONDARIES - 1))? != 0)
    }
}

fn has(flags: u32, flag: libc::c_int) -> bool {
    flags & flag.cast_unsigned() != 0
}

fn header(index: u32, flags: libc::c_int, changed_flags: libc::c_int) -> Vec<u8> {
    [[0; 4], index.to_ne_bytes(), flags.to_ne_bytes(), changed_flags.to_ne_bytes()].concat()
}

pub fn create(name: &str) -> Request {
    Request::new(libc::RTM_NEWLINK, wire::CREATE_NEW, &[0; HEADER]).text(libc::IFLA_IFNAME, name)
}

pub fn delete(index: u32) -> Request {
    Request::new(libc::RTM_DELLINK, 0, &header(index, 0, 0)).tolerating(&[nix::Error::ENODEV])
}

/// A request that changes nothing until attributes are added.
pub fn edit(index: u32) -> Request {
    Request::new(libc::RTM_NEWLINK, 0, &header(index, 0, 0))
}

pub fn change(
    index: u32,
    change: &LinkChange,
    indexes: &Indexes,
) -> Result<Vec<Request>, KernelError> {
    let set_flag = |flag, on: bool| {
        Request::new(libc::RTM_NEWLINK, 0, &header(index, if on { flag } else { 0 }, flag))
    };
    let link = edit(index);
    Ok(vec![match change {
        LinkChange::Up(up) => set_flag(libc::IFF_UP, *up),
        LinkChange::Multicast(on) => set_flag(libc::IFF_MULTICAST, *on),
        LinkChange::Mtu(mtu) => link.u32(libc::IFLA_MTU, *mtu),
        LinkChange::Mac(mac) => link.bytes(libc::IFLA_ADDRESS, &mac.0),
        LinkChange::Alias(alias) => link.bytes(libc::IFLA_IFALIAS, alias.as_bytes()),
        LinkChange::Master(master) => {
            link.u32(libc::IFLA_MASTER, indexes.index_or_zero(master.as_ref())?)
        }
        LinkChange::PromoteSecondaries(on) => link.nested(libc::IFLA_AF_SPEC, |families| {
            families.nested(INET.into(), |ipv4| {
                ipv4.nested(IFLA_INET_CONF, |settings| {
                    settings.u32(IPV4_DEVCONF_PROMOTE_SECONDARIES, (*on).into())
                })
            })
        }),
        LinkChange::BondPrimary(primary) => {
            bonds::set_primary(link, indexes.index_or_zero(primary.as_ref())?)
        }
        LinkChange::Bond { from, to } => return Ok(bonds::change(index, from, to)),
        LinkChange::Bridge { stp, vlan_filtering } => {
            return Ok(devices::change_bridge(index, *stp, *vlan_filtering));
        }
    }])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nic(name: &[u8]) -> Request {
        let mut header = header(7, libc::IFF_UP | libc::IFF_LOWER_UP, 0);
        header[2..4].copy_from_slice(&libc::ARPHRD_ETHER.to_ne_bytes());
        Request::new(libc::RTM_NEWLINK, 0, &header).bytes(libc::IFLA_IFNAME, name)
    }

    fn decode(message: &[u8]) -> Result<Link, KernelError> {
        Seen::decode(message)?.identify(&Indexes::default())
    }

    #[test]
    fn odd_attributes_do_not_lose_a_link() {
        let message = nic(b"caf\xe9\0")
            .bytes(4000, b"from a later kernel")
            .bytes(libc::IFLA_STATS64, &[1])
            .bytes(libc::IFLA_MAX_MTU, &[1])
            .bytes(libc::IFLA_PROP_LIST, &[9, 9, 9])
            .bytes(libc::IFLA_IFALIAS, b"\xfcber")
            .nested(libc::IFLA_AF_SPEC, |families| families.bytes(45, &[1, 2, 3]))
            .u32(libc::IFLA_MTU, 9000);
        let link = decode(message.payload()).unwrap();
        assert_eq!((link.name(), link.facts.alias.as_str()), (r"caf\xe9", r"\xfcber"));
        assert_eq!((link.facts.index, link.facts.mtu, link.max_mtu), (7, 9000, None));
        assert!(link.up && link.facts.physical && link.facts.carrier);
    }

    #[test]
    fn the_data_of_an_unknown_kind_is_not_looked_into() {
        let message = nic(b"new0").u32(libc::IFLA_MTU, 1500).nested(libc::IFLA_LINKINFO, |info| {
            info.text(libc::IFLA_INFO_KIND, "novel").bytes(IFLA_INFO_DATA, &[0xff; 7])
        });
        let link = decode(message.payload()).unwrap();
        assert_eq!((link.device, link.facts.physical), (None, false));
    }

    #[test]
    fn a_needed_field_that_cannot_be_read_is_an_error() {
        for message in [
            nic(b"eth0"),
            nic(b"eth0").bytes(libc::IFLA_MTU, &[1, 2]),
            nic(b"").u32(libc::IFLA_MTU, 1500),
            nic(b"eth0").u32(libc::IFLA_MTU, 1500).bytes(libc::IFLA_MASTER, &[1]),
        ] {
            assert!(matches!(decode(message.payload()), Err(KernelError::Unreadable(_))));
        }
    }

    #[test]
    fn a_message_cut_anywhere_is_an_error() {
        let whole = nic(b"eth0\0").text(libc::IFLA_IFALIAS, "net0").u32(libc::IFLA_MTU, 1500);
        for length in 0..whole.payload().len() {
            assert!(decode(&whole.payload()[..length]).is_err(), "{length}");
        }
    }
}
