//! Netlink's framing.
//!
//! Attributes are decoded one at a time and only when asked for. netlink-packet-route decodes whole
//! messages, so one odd attribute that Belay has no use for would cost it the link that carries it.

use std::fmt::Write;
use std::net::IpAddr;

use belay_documents::model::Family;
use ipnet::IpNet;
use nix::errno::Errno;
use nix::libc;

use super::KernelError;

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;

pub const CREATE_NEW: u16 = (libc::NLM_F_CREATE | libc::NLM_F_EXCL) as u16;
pub const INET: u8 = libc::AF_INET as u8;
pub const INET6: u8 = libc::AF_INET6 as u8;

pub fn unreadable(what: impl Into<String>) -> KernelError {
    KernelError::Unreadable(what.into())
}

pub fn family_of(address: IpAddr) -> u8 {
    if address.is_ipv4() { INET } else { INET6 }
}

pub fn family_number(family: Family) -> u8 {
    if family == Family::Ipv4 { INET } else { INET6 }
}

pub fn ip_family(family: u8) -> Option<Family> {
    match family {
        INET => Some(Family::Ipv4),
        INET6 => Some(Family::Ipv6),
        _ => None,
    }
}

pub fn ip(bytes: &[u8]) -> Result<IpAddr, KernelError> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .map_err(|_| unreadable(format!("an IP address has {} bytes", bytes.len())))
}

pub fn prefix(address: IpAddr, length: u8) -> Result<IpNet, KernelError> {
    IpNet::new(address, length).map_err(|_| unreadable(format!("{address}/{length} is no prefix")))
}

/// The `N` bytes at `offset`.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], KernelError> {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or_else(|| unreadable("a field is cut short"))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Result<u32, KernelError> {
    field(bytes, offset).map(u32::from_ne_bytes)
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Bytes that are not UTF-8 are escaped, not replaced, so that different names stay different.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in until_nul(bytes).utf8_chunks() {
        text.push_str(chunk.valid());
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Takes a record of `length` bytes, and its padding, off the front of `bytes`.
pub fn take_record<'a>(bytes: &mut &'a [u8], length: usize, header: usize) -> Option<&'a [u8]> {
    let record = bytes.get(..length).filter(|_| length >= header)?;
    *bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(record)
}

pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// Takes the first message off a datagram.
    pub fn take(datagram: &mut &'a [u8]) -> Result<Self, KernelError> {
        let length = u32_at(datagram, 0)? as usize;
        let message = take_record(datagram, length, MESSAGE_HEADER)
            .ok_or_else(|| unreadable("a message is cut short"))?;
        Ok(Self {
            kind: u16::from_ne_bytes(field(message, 4)?),
            flags: u16::from_ne_bytes(field(message, 6)?),
            sequence: u32_at(message, 8)?,
            payload: &message[MESSAGE_HEADER..],
        })
    }

    /// What an acknowledgement or the end of a dump says; `None` for any other message.
    pub fn verdict(&self) -> Option<Result<(), KernelError>> {
        let explanation_at = match i32::from(self.kind) {
            libc::NLMSG_DONE => 4,
            // The socket asks for only the header of the request to be quoted.
            libc::NLMSG_ERROR => 4 + MESSAGE_HEADER,
            _ => return None,
        };
        Some(field(self.payload, 0).map(i32::from_ne_bytes).and_then(|code| match code {
            0.. => Ok(()),
            _ => Err(KernelError::Refused {
                errno: Errno::from_raw(code.saturating_neg()),
                explanation: self.explanation(explanation_at),
            }),
        }))
    }

    fn explanation(&self, offset: usize) -> Option<String> {
        const NLMSGERR_ATTR_MSG: u16 = 1;
        let extended = self.flags & libc::NLM_F_ACK_TLVS as u16 != 0;
        let attributes = Attributes::after(self.payload, offset).ok().filter(|_| extended)?;
        attributes.text(NLMSGERR_ATTR_MSG)
    }
}

/// A run of attributes whose lengths add up.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    /// Those that follow a fixed header.
    pub fn after(payload: &'a [u8], header: usize) -> Result<Self, KernelError> {
        let all = Self(payload.get(header..).ok_or_else(|| unreadable("a header is cut short"))?);
        let mut rest = all;
        while rest.next().is_some() {}
        if rest.0.is_empty() { Ok(all) } else { Err(unreadable("an attribute is cut short")) }
    }

    pub fn get(mut self, kind: u16) -> Option<&'a [u8]> {
        self.find(|&(found, _)| found == kind).map(|(_, value)| value)
    }

    /// Empty when absent.
    pub fn nested(self, kind: u16) -> Result<Self, KernelError> {
        Self::after(self.get(kind).unwrap_or_default(), 0)
    }

    pub fn text(self, kind: u16) -> Option<String> {
        self.get(kind).map(text)
    }

    pub fn ip(self, kind: u16) -> Result<Option<IpAddr>, KernelError> {
        self.get(kind).map(ip).transpose()
    }

    pub fn u8(self, kind: u16) -> Result<Option<u8>, KernelError> {
        Ok(self.fixed(kind)?.map(u8::from_ne_bytes))
    }

    pub fn u16(self, kind: u16) -> Result<Option<u16>, KernelError> {
        Ok(self.fixed(kind)?.map(u16::from_ne_bytes))
    }

    pub fn u32(self, kind: u16) -> Result<Option<u32>, KernelError> {
        Ok(self.fixed(kind)?.map(u32::from_ne_bytes))
    }

    pub fn fixed<const N: usize>(self, kind: u16) -> Result<Option<[u8; N]>, KernelError> {
        let short = |_| unreadable(format!("attribute {kind} has fewer than {N} bytes"));
        self.get(kind).map(|value| field(value, 0).map_err(short)).transpose()
    }
}

impl<'a> Iterator for Attributes<'a> {
    type Item = (u16, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let &[a, b, c, d] = self.0.first_chunk()?;
        let record = take_record(&mut self.0, u16::from_ne_bytes([a, b]).into(), ATTRIBUTE_HEADER)?;
        let kind = u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16;
        Some((kind, &record[ATTRIBUTE_HEADER..]))
    }
}

/// A message to the kernel.
pub struct Request {
    kind: u16,
    flags: u16,
    payload: Vec<u8>,
    /// Refusals which mean that the kernel is already as the request would leave it.
    pub harmless: &'static [Errno],
}

impl Request {
    pub fn new(kind: u16, flags: u16, header: &[u8]) -> Self {
        let mut payload = Vec::with_capacity(96);
        payload.extend_from_slice(header);
        Self { kind, flags, payload, harmless: &[] }
    }

    pub fn tolerating(self, harmless: &'static [Errno]) -> Self {
        Self { harmless, ..self }
    }

    pub fn bytes(self, kind: u16, value: &[u8]) -> Self {
        self.attribute(kind, |mut request| {
            request.payload.extend_from_slice(value);
            request
        })
    }

    pub fn u32(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn ip(self, kind: u16, value: IpAddr) -> Self {
        match value {
            IpAddr::V4(address) => self.bytes(kind, &address.octets()),
            IpAddr::V6(address) => self.bytes(kind, &address.octets()),
        }
    }

    /// Adds an attribute with `put`, if there is a value.
    pub fn optional<T>(
        self,
        kind: u16,
        value: Option<T>,
        put: impl FnOnce(Self, u16, T) -> Self,
    ) -> Self {
        match value {
            Some(value) => put(self, kind, value),
            None => self,
        }
    }

    pub fn nested(self, kind: u16, fill: impl FnOnce(Self) -> Self) -> Self {
        self.attribute(kind | libc::NLA_F_NESTED as u16, fill)
    }

    fn attribute(mut self, kind: u16, fill: impl FnOnce(Self) -> Self) -> Self {
        let start = self.payload.len();
        self.payload.extend_from_slice(&[0; 2]);
        self.payload.extend_from_slice(&kind.to_ne_bytes());
        self = fill(self);
        let end = self.payload.len();
        let length = u16::try_from(end - start).unwrap_or(u16::MAX);
        self.payload[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.payload.resize(end.next_multiple_of(4), 0);
        self
    }

    pub fn append_to(&self, datagram: &mut Vec<u8>, more_flags: libc::c_int, sequence: u32) {
        let length = (MESSAGE_HEADER + self.payload.len()) as u32;
        let flags = self.flags | (libc::NLM_F_REQUEST | more_flags) as u16;
        datagram.extend_from_slice(&length.to_ne_bytes());
        datagram.extend_from_slice(&self.kind.to_ne_bytes());
        datagram.extend_from_slice(&flags.to_ne_bytes());
        datagram.extend_from_slice(&sequence.to_ne_bytes());
        datagram.extend_from_slice(&[0; 4]);
        datagram.extend_from_slice(&self.payload);
    }

    #[cfg(test)]
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }
}
