//! Puts steps into words, in the terms that `ip` uses.

use std::fmt::Write as _;

use belay_documents::model::{BondSettings, Family, MAIN_TABLE, Rule, RuleAction};
use belay_protocol::v1::Action;

use super::{RouteGroup, Snapshot, Write};
use crate::network::{Address, Device, LinkChange, LinkId, Route, RouteKind, Step};

use crate::settings::{Setting, Value};

/// Names links as a snapshot does.
#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a Snapshot);

impl Write {
    pub fn action(&self) -> Action {
        match self {
            Self::Kernel(
                Step::CreateLink { .. }
                | Step::AddAddress(_)
                | Step::AddRoute(_)
                | Step::AddRule(..),
            ) => Action::Add,
            Self::Kernel(Step::ChangeLink(..) | Step::UpdateAddress(_)) | Self::Setting(..) => {
                Action::Change
            }
            Self::Kernel(_) => Action::Remove,
        }
    }
}

impl<'a> Words<'a> {
    pub fn link(self, id: &'a LinkId) -> &'a str {
        self.0.name(id)
    }

    pub fn write(self, write: &Write) -> String {
        match write {
            Write::Kernel(step) => self.step(step),
            Write::Setting(Setting::Claim { manager, link }, Value::Absent) => {
                format!("hand {} back to {manager}", self.link(link))
            }
            Write::Setting(Setting::Claim { manager, link }, _) => {
                format!("take {} over from {manager}", self.link(link))
            }
            Write::Setting(setting, value) => format!("set {setting} to {value}"),
        }
    }

    pub fn step(self, step: &Step) -> String {
        match step {
            Step::CreateLink { name, device, .. } => {
                format!("create {name} ({})", self.device(device))
            }
            Step::DeleteLink(id) => format!("delete link {}", self.link(id)),
            Step::ChangeLink(id, change) => self.change(id, change),
            Step::AddAddress(address) => format!("add {}", self.address(address)),
            Step::UpdateAddress(address) => format!("update {}", self.address(address)),
            Step::DeleteAddress(address) => format!("remove {}", self.address(address)),
            Step::AddRoute(route) => format!("add {}", self.route(route)),
            Step::DeleteRoute(route) => format!("remove {}", self.route(route)),
            Step::AddRule(it, _) => format!("add {}", rule(it)),
            Step::DeleteRule(it, _) => format!("remove {}", rule(it)),
        }
    }

    fn change(self, id: &LinkId, change: &LinkChange) -> String {
        let name = self.link(id);
        match change {
            LinkChange::Up(up) => format!("set {name} {}", if *up { "up" } else { "down" }),
            LinkChange::Mtu(mtu) => {
                match self.0.link(id).map(|link| link.facts.mtu).filter(|old| old != mtu) {
                    Some(old) => format!("set {name} mtu {mtu} (was {old})"),
                    None => format!("set {name} mtu {mtu}"),
                }
            }
            LinkChange::Multicast(on) => format!("set {name} multicast {}", on_off(*on)),
            LinkChange::Mac(mac) => format!("set {name} address {mac}"),
            LinkChange::Alias(alias) if alias.is_empty() => format!("clear the alias of {name}"),
            LinkChange::Alias(alias) => format!("set {name} alias {alias}"),
            LinkChange::Master(Some(master)) => format!("attach {name} to {}", self.link(master)),
            LinkChange::Master(None) => format!("detach {name} from its master"),
            LinkChange::PromoteSecondaries(true) => {
                format!("set {name} promote_secondaries on, to keep its other addresses")
            }
            LinkChange::PromoteSecondaries(false) => format!("set {name} promote_secondaries off"),
            LinkChange::Bond { from, to } => {
                format!("set bond {name}{}", bond_difference(from, to))
            }
            LinkChange::BondPrimary(primary) => {
                format!(
                    "set {name} primary {}",
                    primary.as_ref().map_or("none", |primary| self.link(primary))
                )
            }
            LinkChange::Bridge { stp, vlan_filtering } => {
                format!(
                    "set bridge {name} stp {} vlan_filtering {}",
                    on_off(*stp),
                    on_off(*vlan_filtering)
                )
            }
        }
    }

    fn device(self, device: &Device) -> String {
        match device {
            Device::Vlan { parent, id, mode } => {
                format!("{} VLAN {id} on {}", spelled(mode), self.link(parent))
            }
            Device::Bond(settings) => format!("{} bond", spelled(&settings.mode)),
            Device::Bridge { .. } => "bridge".into(),
            Device::Vrf { table } => format!("VRF with table {table}"),
            Device::Dummy => "dummy".into(),
        }
    }

    pub fn address(self, address: &Address) -> String {
        let mut text =
            format!("address {} on {}", address.key.address, self.link(&address.key.link));
        append(&mut text, "metric", address.metric);
        text
    }

    pub fn route(self, route: &Route) -> String {
        let key = &route.key;
        let mut text = String::from(if key.kind == RouteKind::Blackhole {
            "blackhole route"
        } else {
            "route"
        });
        match key.destination.prefix_len() {
            0 if key.gateway.is_some() => text.push_str(" default"),
            _ => text.push_str(&format!(" {}", key.destination)),
        }
        append(&mut text, "via", key.gateway);
        append(&mut text, "dev", key.link.as_ref().map(|link| self.link(link)));
        append(&mut text, "src", route.source);
        append(&mut text, "metric", Some(key.metric).filter(|&metric| metric != 0));
        append(&mut text, "table", Some(key.table).filter(|&table| table != MAIN_TABLE));
        append(&mut text, "mtu", route.mtu);
        text + if route.onlink { " onlink" } else { "" }
    }

    pub fn route_group(self, group: &RouteGroup, count: usize) -> String {
        let (family, plural) =
            (if group.ipv6 { "IPv6" } else { "IPv4" }, if count == 1 { "" } else { "s" });
        let mut text = format!("{count} {family} route{plural} of protocol ");
        match group.protocol {
            9 => text.push_str("ra"),
            12 => text.push_str("bird"),
            186 => text.push_str("bgp"),
            188 => text.push_str("ospf"),
            other => text.push_str(&other.to_string()),
        }
        append(&mut text, "dev", group.link.as_ref().map(|link| self.link(link)));
        append(&mut text, "src", group.source);
        text
    }
}

fn rule(rule: &Rule) -> String {
    let mut text = format!(
        "{} rule {}",
        if rule.family == Family::Ipv4 { "IPv4" } else { "IPv6" },
        rule.priority
    );
    append(&mut text, "from", rule.source);
    append(&mut text, "to", rule.destination);
    append(&mut text, "iif", rule.input.as_ref());
    append(&mut text, "oif", rule.output.as_ref());
    append(&mut text, "fwmark", rule.mark.map(|(mark, mask)| format!("{mark:#x}/{mask:#x}")));
    match rule.action {
        RuleAction::Table(table) => format!("{text} lookup {table}"),
        other => format!("{text} {}", spelled(&other)),
    }
}

fn bond_difference(from: &BondSettings, to: &BondSettings) -> String {
    let mut text = String::new();
    append(&mut text, "mode", (from.mode != to.mode).then(|| spelled(&to.mode)));
    for (option, value) in
        to.options.iter().filter(|(option, value)| from.options.get(option) != Some(value))
    {
        append(&mut text, &spelled(option), Some(value));
    }
    append(
        &mut text,
        "arpIpTargets",
        (from.arp_targets != to.arp_targets).then(|| format!("{:?}", to.arp_targets)),
    );
    append(
        &mut text,
        "nsIp6Targets",
        (from.ns_targets != to.ns_targets).then(|| format!("{:?}", to.ns_targets)),
    );
    text
}

/// A plain enum value as the documents write it.
pub fn spelled(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(String::from))
        .unwrap_or_default()
}

fn append(text: &mut String, label: &str, value: Option<impl std::fmt::Display>) {
    if let Some(value) = value {
        let _ = write!(text, " {label} {value}");
    }
}

fn on_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}
