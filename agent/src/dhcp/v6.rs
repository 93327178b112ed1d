//! DHCPv6 messages (RFC 8415), for one address.

use std::net::{IpAddr, Ipv6Addr};

use dhcproto::error::EncodeError;
use dhcproto::v6::{
    self, DhcpOption, IAAddr, IANA, MessageType, ORO, OptionCode, Status, UnknownOption,
};
use dhcproto::{Decoder, Encodable};

use super::lease::Term;
use super::machine::{Ask, Query, Reply};
use super::wire::{self, Malformed};
use super::{Client, Lease};

/// Constant, so that a lease follows its DUID to another link.
const IAID: u32 = 1;

pub fn encode(client: &Client, query: &Query) -> Result<Vec<u8>, EncodeError> {
    let kind = match query.ask {
        Ask::Discover => MessageType::Solicit,
        Ask::Request => MessageType::Request,
        Ask::Renew => MessageType::Renew,
        // Unlike a Confirm, a Rebind also brings fresh times and options.
        Ask::Confirm | Ask::Rebind => MessageType::Rebind,
        Ask::Decline => MessageType::Decline,
    };
    let address = query.about.iter().filter_map(|lease| match lease.address.addr() {
        IpAddr::V6(addr) => {
            let opts = Default::default();
            Some(DhcpOption::IAAddr(IAAddr { addr, preferred_life: 0, valid_life: 0, opts }))
        }
        IpAddr::V4(_) => None,
    });
    let wanted =
        [OptionCode::DomainNameServers, OptionCode::DomainSearchList, OptionCode::ClientFqdn];
    let mut options = vec![
        DhcpOption::ClientId(client.identity()),
        DhcpOption::IANA(IANA { id: IAID, t1: 0, t2: 0, opts: address.collect() }),
        DhcpOption::ORO(ORO { opts: wanted.into() }),
        DhcpOption::ElapsedTime((query.elapsed.as_millis() / 10).try_into().unwrap_or(u16::MAX)),
        fqdn(client.hostname.as_deref()),
    ];
    match (query.ask, &query.about) {
        (Ask::Discover, _) => options.push(DhcpOption::RapidCommit),
        (Ask::Request | Ask::Renew | Ask::Decline, Some(lease)) => {
            options.push(DhcpOption::ServerId(lease.server_duid.clone()));
        }
        _ => {}
    }
    let [_, xid @ ..] = query.xid.to_be_bytes();
    v6::Message::new_with_id(kind, xid).set_opts(options.into_iter().collect()).to_vec()
}

/// RFC 4704: the host's first label, or no name, which asks the server for one.
fn fqdn(hostname: Option<&str>) -> DhcpOption {
    const SERVER_UPDATES_DNS: u8 = 1;
    let mut data = vec![SERVER_UPDATES_DNS];
    if let Some(label) = hostname.and_then(|name| name.split('.').next())
        && let Ok(length @ 1..=63) = u8::try_from(label.len())
    {
        data.push(length);
        data.extend(label.bytes());
    }
    DhcpOption::Unknown(UnknownOption::new(OptionCode::ClientFqdn, data))
}

/// `None` for a message that is no answer to `query`.
pub fn decode(
    client: &Client,
    query: &Query,
    bytes: &[u8],
    sender: IpAddr,
) -> Result<Option<Reply>, Malformed> {
    let Some((&[kind, a, b, c], options)) = bytes.split_first_chunk() else { return Ok(None) };
    if u32::from_be_bytes([0, a, b, c]) != query.xid {
        return Ok(None);
    }
    let options = Options::read(options)?;
    if options.get(OptionCode::ClientId) != Some(&client.identity()) {
        return Ok(None);
    }
    let committed = query.ask != Ask::Discover || options.get(OptionCode::RapidCommit).is_some();
    Ok(match (MessageType::from(kind), answer(query, &options, sender)?) {
        (MessageType::Advertise, Some(Reply::Ack(lease))) => Some(Reply::Offer(lease)),
        (MessageType::Reply, answer) if committed => answer,
        _ => None,
    })
}

fn answer(query: &Query, options: &Options, sender: IpAddr) -> Result<Option<Reply>, Malformed> {
    let server_duid = options.get(OptionCode::ServerId).ok_or(Malformed("it names no server"))?;
    let Some(association) = options.get(OptionCode::IANA) else {
        return Ok(refusal(options.status()?));
    };
    let mut association = Decoder::new(association);
    let (id, renew, rebind) =
        (association.read_u32()?, association.read_u32()?, association.read_u32()?);
    if id != IAID {
        return Ok(None);
    }
    let inner = Options::read(association.buffer())?;
    let grants: Vec<Grant> =
        inner.all(OptionCode::IAAddr).map(Grant::read).collect::<Result<_, _>>()?;
    let asked = query.about.as_ref().map(|lease| lease.address.addr());
    let is_asked = |grant: &Grant| Some(grant.address.into()) == asked;
    let usable = grants.iter().filter(|grant| grant.valid > 0);
    let Some(grant) = usable.max_by_key(|grant| (grant.preferred > 0, is_asked(grant))) else {
        let withdrawn = grants.iter().any(is_asked);
        return Ok(if withdrawn { Some(Reply::Nak) } else { refusal(inner.status()?) });
    };

    let dns = options.get(OptionCode::DomainNameServers).unwrap_or_default();
    let dns = Decoder::new(dns).read_ipv6s(dns.len())?;
    // The name may lack its final empty label.
    let name = options.get(OptionCode::ClientFqdn).and_then(|it| it.get(1..)).unwrap_or_default();
    Ok(Some(Reply::Ack(Lease {
        address: IpAddr::from(grant.address).into(),
        routes: Vec::new(),
        mtu: None,
        dns: dns.into_iter().filter(|&server| is_unicast(server)).map(IpAddr::from).collect(),
        search: wire::domains(options.get(OptionCode::DomainSearchList).unwrap_or_default()),
        hostname: wire::domains(&[name, &[0]].concat()).into_iter().next(),
        server: sender,
        server_duid: server_duid.to_vec(),
        term: Term::new(grant.valid, Some(renew), Some(rebind)),
    })))
}

fn refusal(status: Status) -> Option<Reply> {
    match status {
        Status::NotOnLink => Some(Reply::Nak),
        Status::NoBinding | Status::NoAddrsAvail => Some(Reply::Unknown),
        _ => None,
    }
}

fn is_unicast(address: Ipv6Addr) -> bool {
    !(address.is_unspecified() || address.is_loopback() || address.is_multicast())
        && address.to_ipv4_mapped().is_none()
}

/// An address with its lifetimes.
struct Grant {
    address: Ipv6Addr,
    preferred: u32,
    valid: u32,
}

impl Grant {
    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut decoder = Decoder::new(bytes);
        let address = Ipv6Addr::from(decoder.read::<16>()?);
        if !is_unicast(address) || address.is_unicast_link_local() {
            return Err(Malformed("no host can have its address"));
        }
        Ok(Self { address, preferred: decoder.read_u32()?, valid: decoder.read_u32()? })
    }
}

struct Options<'a>(Vec<(OptionCode, &'a [u8])>);

impl<'a> Options<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut decoder = Decoder::new(bytes);
        let mut options = Vec::new();
        while !decoder.buffer().is_empty() {
            let (code, length) = (decoder.read_u16()?, decoder.read_u16()?);
            options.push((code.into(), decoder.read_slice(length.into())?));
        }
        Ok(Self(options))
    }

    fn all(&self, code: OptionCode) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |(found, _)| *found == code).map(|&(_, bytes)| bytes)
    }

    fn get(&self, code: OptionCode) -> Option<&'a [u8]> {
        self.all(code).next()
    }

    fn status(&self) -> Result<Status, Malformed> {
        Ok(Decoder::new(self.get(OptionCode::StatusCode).unwrap_or(&[0, 0])).read_u16()?.into())
    }
}

#[cfg(test)]
mod tests {
    use belay_documents::model::Family;
    use dhcproto::v6::StatusCode;

    use super::*;
    use crate::dhcp::samples;

    const ADDRESS: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x10);

    fn client() -> Client {
        Client { family: Family::Ipv6, ..samples::client() }
    }

    fn grant(addr: Ipv6Addr, life: u32) -> DhcpOption {
        let opts = Default::default();
        DhcpOption::IAAddr(IAAddr { addr, preferred_life: life, valid_life: life, opts })
    }

    fn reply(inner: DhcpOption) -> Vec<u8> {
        let options = [
            DhcpOption::ClientId(client().identity()),
            DhcpOption::ServerId(vec![0, 3, 1]),
            DhcpOption::IANA(IANA { id: IAID, t1: 0, t2: 0, opts: [inner].into_iter().collect() }),
            DhcpOption::DomainSearchList(vec!["lab.example.".parse().unwrap()]),
            fqdn(Some("db1")),
        ];
        let mut message = v6::Message::new_with_id(MessageType::Reply, [0, 0, 7]);
        message.set_opts(options.into_iter().collect()).to_vec().unwrap()
    }

    fn read(ask: Ask, packet: &[u8]) -> Result<Option<Reply>, Malformed> {
        let lease = Lease { address: IpAddr::from(ADDRESS).into(), ..samples::lease() };
        decode(&client(), &samples::query(ask, lease), packet, Ipv6Addr::LOCALHOST.into())
    }

    #[test]
    fn a_reply_gives_one_address_with_its_names() {
        let packet = reply(grant(ADDRESS, 1000));
        let Ok(Some(Reply::Ack(lease))) = read(Ask::Renew, &packet) else { panic!() };
        assert_eq!(lease.address.to_string(), "2001:db8::10/128");
        assert_eq!((&*lease.search[0], lease.hostname.as_deref()), ("lab.example", Some("db1")));
        assert_eq!(lease.term, samples::lease().term);
        assert_eq!(read(Ask::Discover, &packet), Ok(None), "it lacks Rapid Commit");
    }

    #[test]
    fn a_withdrawn_address_is_told_from_a_forgotten_one() {
        assert_eq!(read(Ask::Renew, &reply(grant(ADDRESS, 0))), Ok(Some(Reply::Nak)));
        let status = StatusCode { status: Status::NoBinding, msg: String::new() };
        let forgotten = reply(DhcpOption::StatusCode(status));
        assert_eq!(read(Ask::Renew, &forgotten), Ok(Some(Reply::Unknown)));
    }

    #[test]
    fn malformed_replies_are_refused_without_a_panic() {
        let packet = reply(grant(ADDRESS, 1000));
        assert!(read(Ask::Renew, &packet[..packet.len() - 1]).is_err());
        assert!(read(Ask::Renew, &reply(grant("ff02::1".parse().unwrap(), 1000))).is_err());
        wire::mangle(&packet, 4, |packet| drop(read(Ask::Renew, packet)));
    }
}
