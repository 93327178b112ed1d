//! Routing rules, to and from netlink.

#[cfg(feature = "fuzzing")]
pub mod fuzz;

use belay_documents::model::{Rule, RuleAction};
use ipnet::IpNet;
use nix::errno::Errno;
use nix::libc;

// A rule's header is laid out like a route's, with the action in place of the kind.
use super::routes::{HEADER, Header};
use super::wire::{self, Attributes, Request};
use super::{Kernel, KernelError};

const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_SUPPRESS_IFGROUP: u16 = 13;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_FWMASK: u16 = 16;
const FRA_OIFNAME: u16 = 17;
const FRA_PAD: u16 = 18;
const FRA_PROTOCOL: u16 = 21;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_BLACKHOLE: u8 = 6;
const FR_ACT_UNREACHABLE: u8 = 7;
const FR_ACT_PROHIBIT: u8 = 8;
const FIB_RULE_INVERT: u32 = 2;

impl Kernel {
    /// The rules that `Rule` can say exactly, each with its protocol.
    pub fn rules(&mut self) -> Result<Vec<(Rule, u8)>, KernelError> {
        let request = Header::default().request(libc::RTM_GETRULE, 0);
        let dump = self.netlink.dump(&request, |message, all| {
            all.extend(decode(message)?);
            Ok(())
        });
        match dump {
            // A kernel built without policy routing.
            Err(error) if error.is_any_of(&[Errno::EOPNOTSUPP]) => Ok(Vec::new()),
            dump => dump,
        }
    }
}

fn decode(message: &[u8]) -> Result<Option<(Rule, u8)>, KernelError> {
    let header = Header::decode(message)?;
    let attributes = Attributes::after(message, HEADER)?;
    let Some(family) = wire::ip_family(header.family) else { return Ok(None) };
    if header.tos != 0 || header.flags & FIB_RULE_INVERT != 0 || !{ attributes }.all(fits_a_rule) {
        return Ok(None);
    }
    let action = match header.kind {
        FR_ACT_TO_TBL => {
            RuleAction::Table(attributes.u32(FRA_TABLE)?.unwrap_or(header.table.into()))
        }
        FR_ACT_BLACKHOLE => RuleAction::Blackhole,
        FR_ACT_UNREACHABLE => RuleAction::Unreachable,
        FR_ACT_PROHIBIT => RuleAction::Prohibit,
        _ => return Ok(None),
    };
    let prefix = |kind, length| attributes.ip(kind)?.map(|ip| wire::prefix(ip, length)).transpose();
    let mark = attributes.u32(FRA_FWMARK)?.unwrap_or_default();
    let mask = attributes.u32(FRA_FWMASK)?.unwrap_or_default();
    let rule = Rule {
        family,
        priority: attributes.u32(FRA_PRIORITY)?.unwrap_or_default(),
        source: prefix(FRA_SRC, header.source_length)?,
        destination: prefix(FRA_DST, header.destination_length)?,
        input: attributes.text(FRA_IIFNAME),
        output: attributes.text(FRA_OIFNAME),
        mark: (mark != 0 || mask != 0).then_some((mark, mask)),
        action,
    };
    Ok(Some((rule, attributes.u8(FRA_PROTOCOL)?.unwrap_or_default())))
}

fn fits_a_rule((kind, value): (u16, &[u8])) -> bool {
    match kind {
        FRA_DST | FRA_SRC | FRA_IIFNAME | FRA_OIFNAME | FRA_PRIORITY | FRA_FWMARK | FRA_FWMASK
        | FRA_TABLE | FRA_PROTOCOL | FRA_PAD => true,
        FRA_SUPPRESS_IFGROUP | FRA_SUPPRESS_PREFIXLEN => value == [0xff; 4],
        _ => false,
    }
}

pub fn add(rule: &Rule, protocol: u8) -> Request {
    describe(libc::RTM_NEWRULE, wire::CREATE_NEW, rule, protocol).tolerating(&[Errno::EEXIST])
}

pub fn delete(rule: &Rule, protocol: u8) -> Request {
    describe(libc::RTM_DELRULE, 0, rule, protocol).tolerating(&[Errno::ENOENT])
}

fn describe(kind: u16, flags: u16, rule: &Rule, protocol: u8) -> Request {
    let (action, table) = match rule.action {
        RuleAction::Table(table) => (FR_ACT_TO_TBL, Some(table)),
        RuleAction::Blackhole => (FR_ACT_BLACKHOLE, None),
        RuleAction::Unreachable => (FR_ACT_UNREACHABLE, None),
        RuleAction::Prohibit => (FR_ACT_PROHIBIT, None),
    };
    let header = Header {
        family: wire::family_number(rule.family),
        destination_length: rule.destination.as_ref().map_or(0, IpNet::prefix_len),
        source_length: rule.source.as_ref().map_or(0, IpNet::prefix_len),
        kind: action,
        ..Header::default()
    };
    header
        .request(kind, flags)
        .u32(FRA_PRIORITY, rule.priority)
        .bytes(FRA_PROTOCOL, &[protocol])
        .optional(FRA_TABLE, table, Request::u32)
        .optional(FRA_SRC, rule.source.as_ref().map(IpNet::addr), Request::ip)
        .optional(FRA_DST, rule.destination.as_ref().map(IpNet::addr), Request::ip)
        .optional(FRA_IIFNAME, rule.input.as_deref(), Request::text)
        .optional(FRA_OIFNAME, rule.output.as_deref(), Request::text)
        .optional(FRA_FWMARK, rule.mark.map(|(mark, _)| mark), Request::u32)
        .optional(FRA_FWMASK, rule.mark.map(|(_, mask)| mask), Request::u32)
}
