//! The NICs of the inventory.

use belay_documents::Mac;
use belay_protocol::v1;
use nix::libc::ARPHRD_INFINIBAND;

use super::identifiers;
use crate::kernel::hex_pairs;
use crate::network::{Address, Link};

/// The physical links, and InfiniBand ports, which have no MAC to be chosen by and are flagged for it.
pub fn describe(links: &[Link], addresses: &[Address]) -> Vec<v1::Link> {
    let nics: Vec<&Link> = links.iter().filter(|link| is_nic(link)).collect();
    nics.iter().map(|nic| describe_one(nic, &nics, addresses)).collect()
}

fn is_nic(link: &Link) -> bool {
    link.facts.physical || (link.facts.link_type == ARPHRD_INFINIBAND && link.lower.is_none())
}

fn describe_one(nic: &Link, all: &[&Link], addresses: &[Address]) -> v1::Link {
    let facts = &nic.facts;
    let known = |text: &String| (!text.is_empty()).then(|| text.clone());
    let own = addresses.iter().filter(|address| address.key.link == nic.id);
    v1::Link {
        name: facts.name.clone(),
        mac: hex_pairs(&facts.hardware_addr),
        permanent_mac: nic.permanent_mac().map(String::from),
        speed_mbps: facts.speed_megabits,
        carrier: facts.carrier,
        mtu: facts.mtu,
        driver: known(&facts.driver),
        bus_path: known(&facts.bus_path),
        pci_id: known(&facts.pci_id),
        addresses: own.map(|address| address.key.address.to_string()).collect(),
        flags: permanent_mac_flag(nic, all).into_iter().collect(),
        lldp: None,
    }
}

fn permanent_mac_flag(nic: &Link, all: &[&Link]) -> Option<v1::Flag> {
    // The kernel reports a permanent MAC of zeros as none at all.
    let digits = |link: &Link| {
        let mac = Mac::from_bytes(&link.facts.permanent_addr);
        Some(mac.or(link.mac().filter(|mac| mac.is_zero()))?.to_string().replace(':', ""))
    };
    let others = all.iter().filter(|other| other.id != nic.id);
    let others: Vec<String> = others.filter_map(|other| digits(other)).collect();
    identifiers::flag("permanentMac", digits(nic).as_deref(), others.iter().map(String::as_str))
}

#[cfg(test)]
mod tests {
    use belay_documents::model::LinkFacts;

    use super::*;
    use crate::network::LinkId;

    fn link(name: &str, current: &[u8], permanent: &[u8]) -> Link {
        let facts = LinkFacts {
            name: name.into(),
            physical: name.starts_with("eth"),
            link_type: if current.len() == 20 { ARPHRD_INFINIBAND } else { 1 },
            hardware_addr: current.into(),
            permanent_addr: permanent.into(),
            ..LinkFacts::default()
        };
        Link {
            id: LinkId::named(name),
            facts,
            device: None,
            lower: None,
            master: None,
            up: true,
            multicast: true,
            max_mtu: None,
            promotes_secondaries: false,
            bond: None,
            member: None,
        }
    }

    #[test]
    fn nics_that_a_mac_cannot_pick_are_listed_and_flagged() {
        let links = [
            link("eth0", &[2; 6], &[4; 6]),
            link("eth1", &[2; 6], &[6; 6]),
            link("eth2", &[6; 6], &[6; 6]),
            link("eth3", &[0; 6], &[]),
            link("eth4", &[8; 6], &[]),
            link("ib0", &[0xab; 20], &[0xab; 20]),
            link("bond0", &[2; 6], &[]),
        ];
        let nics = describe(&links, &[]);
        let problems: Vec<_> =
            nics.iter().map(|nic| nic.flags.first().map_or("", |flag| &flag.problem)).collect();
        assert_eq!(problems, ["", "repeated", "repeated", "zero", "missing", "missing"]);
        assert_eq!(nics[0].permanent_mac.as_deref(), Some("04:04:04:04:04:04"));
        assert_eq!(nics[5].mac, ["ab"; 20].join(":"));
    }
}
