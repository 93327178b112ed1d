//! Puts steps into words, in the terms that `ip` uses.

use std::fmt::Write as _;

use belay_documents::Action;
use belay_documents::model::{BondSettings, Family, MAIN_TABLE, NicSettings, Rule, RuleAction};
use itertools::Itertools;

use super::Write;
use crate::model::sysctl::{IGNORE_LINKDOWN, is_on};
use crate::model::{
    Address, BridgeVlans, Device, Link, LinkId, LinkProperty, NexthopState, Route, RouteGroup,
    RouteKind, Setting, Snapshot, Step, Sysctl, Value,
};

/// Names links as a snapshot does.
#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a Snapshot);

impl Write {
    pub fn action(&self) -> Action {
        match self {
            Self::Kernel(
                Step::CreateLink { .. }
                | Step::AddAddress(_)
                | Step::RestoreConnectedRoute(_)
                | Step::AddRoute(_)
                | Step::AddRule(..),
            ) => Action::Add,
            Self::Kernel(
                Step::ChangeLink(..)
                | Step::TuneNic(..)
                | Step::UpdateAddress(_)
                | Step::DemoteAddress(_)
                | Step::SetSysctl(..),
            )
            | Self::Setting(..) => Action::Change,
            Self::Kernel(_) => Action::Remove,
        }
    }
}

impl<'a> Words<'a> {
    pub fn link(self, id: &'a LinkId) -> &'a str {
        self.0.name(id)
    }

    pub fn sysctl(self, sysctl: &Sysctl) -> String {
        sysctl.key(|id| self.0.name(id))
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
            Write::Setting(setting @ Setting::Hosts, Value::Absent) => format!("remove {setting}"),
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
            Step::TuneNic(id, settings) => self.tuning(id, settings),
            Step::AddAddress(address) => format!("add {}", self.address(address)),
            Step::UpdateAddress(address) => format!("update {}", self.address(address)),
            Step::DeleteAddress(address) => format!("remove {}", self.address(address)),
            Step::RestoreConnectedRoute(Address { key, .. }) => {
                format!(
                    "add the route to the subnet {} on {}",
                    key.address.trunc(),
                    self.link(&key.link)
                )
            }
            Step::DemoteAddress(address) => {
                format!(
                    "put {} last, so that traffic does not leave from it",
                    self.address(address)
                )
            }
            Step::AddRoute(route) => format!("add {}", self.route(route)),
            Step::DeleteRoute(route) => format!("remove {}", self.route(route)),
            Step::SetSysctl(sysctl, value) => self.set_sysctl(sysctl, value),
            Step::AddRule(it, _) => format!("add {}", rule(it)),
            Step::DeleteRule(it, _) => format!("remove {}", rule(it)),
        }
    }

    fn change(self, id: &LinkId, change: &LinkProperty) -> String {
        let name = self.link(id);
        match change {
            LinkProperty::Up(up) => format!("set {name} {}", if *up { "up" } else { "down" }),
            LinkProperty::Mtu(mtu) => {
                match self.0.link(id).map(|link| link.facts.mtu).filter(|old| old != mtu) {
                    Some(old) => format!("set {name} mtu {mtu} (was {old})"),
                    None => format!("set {name} mtu {mtu}"),
                }
            }
            LinkProperty::Multicast(on) => format!("set {name} multicast {}", on_off(*on)),
            LinkProperty::Extras(_) => {
                format!("give {name} the settings that no document has, such as its queue length")
            }
            LinkProperty::Mac(mac) => format!("set {name} address {mac}"),
            LinkProperty::Alias(alias) if alias.is_empty() => format!("clear the alias of {name}"),
            LinkProperty::Alias(alias) => format!("set {name} alias {alias}"),
            LinkProperty::Master(Some(master)) => format!("attach {name} to {}", self.link(master)),
            LinkProperty::Master(None) => format!("detach {name} from its master"),
            LinkProperty::PromoteSecondaries(true) => {
                format!("set {name} promote_secondaries on, to keep its other addresses")
            }
            LinkProperty::PromoteSecondaries(false) => {
                format!("set {name} promote_secondaries off")
            }
            LinkProperty::Device(Device::Bond(to)) => {
                let from = match self.0.link(id).and_then(|link| link.device.as_ref()) {
                    Some(Device::Bond(from)) => from,
                    _ => to,
                };
                format!("set bond {name}{}", bond_difference(from, to))
            }
            LinkProperty::BondPrimary(primary) => {
                format!(
                    "set {name} primary {}",
                    primary.as_ref().map_or("none", |primary| self.link(primary))
                )
            }
            LinkProperty::Device(Device::Bridge { stp, vlan_filtering }) => {
                format!(
                    "set bridge {name} stp {} vlan_filtering {}",
                    on_off(*stp),
                    on_off(*vlan_filtering)
                )
            }
            LinkProperty::BridgeOptions(options) => {
                let present = self.0.link(id).and_then(|link| link.bridging.as_ref());
                let mut text = format!("set {name}");
                for (option, value) in options {
                    let differs = present.is_none_or(|it| it.options.get(option) != Some(value));
                    append(&mut text, &spelled(option), differs.then_some(value));
                }
                text
            }
            LinkProperty::BridgeVlans(new) => match self.0.link(id).and_then(Link::bridge_vlans) {
                Some(old) if old != new => {
                    format!("set the VLANs of {name} to {} (was {})", vlans(new), vlans(old))
                }
                _ => format!("set the VLANs of {name} to {}", vlans(new)),
            },
            LinkProperty::Device(device) => format!("set {name} to {}", self.device(device)),
        }
    }

    fn set_sysctl(self, sysctl: &Sysctl, value: &str) -> String {
        if sysctl.is_secret() {
            return format!("put back {}", self.sysctl(sysctl));
        }
        let mut text = format!("set {} to {value:?}", self.sysctl(sysctl));
        let found = self.0.sysctls.get(sysctl).filter(|found| *found != value);
        text.extend(found.map(|found| format!(" (it is {found:?})")));
        if sysctl.name == IGNORE_LINKDOWN && is_on(value) {
            text.push_str(", so that routes without carrier take no traffic");
        }
        text
    }

    fn tuning(self, id: &LinkId, settings: &NicSettings) -> String {
        let part = settings.keys().next().map(|it| it.words().0).unwrap_or_default();
        let values = settings.iter().map(|(setting, value)| {
            let old = self.0.nics.get(id).and_then(|nic| nic.values.get(setting));
            let was = old.filter(|old| *old != value).map(|old| format!(" (was {old})"));
            format!("{} {value}{}", setting.words().1, was.unwrap_or_default())
        });
        format!("set {} {part} {}", self.link(id), Vec::from_iter(values).join(", ").trim_start())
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
            Device::Vxlan { parent, settings } => {
                let mut text = format!("VXLAN {} on {}", settings.id, self.link(parent));
                append(&mut text, "local", settings.local);
                append(&mut text, "group", settings.group);
                append(&mut text, "port", Some(settings.port));
                text + if settings.learning { "" } else { " nolearning" }
            }
            Device::MacVlan { parent, mode } => {
                format!("macvlan on {} in mode {}", self.link(parent), spelled(mode))
            }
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
        // `default` needs a gateway to tell its family by.
        let ipv4 = key.destination.addr().is_ipv4();
        match key.destination.prefix_len() {
            0 if key.hops().any(|(_, via)| via.is_some_and(|it| it.is_ipv4() == ipv4)) => {
                text.push_str(" default")
            }
            _ => drop(write!(text, " {}", key.destination)),
        }
        append(&mut text, "via", key.gateway);
        append(&mut text, "dev", key.link.as_ref().map(|link| self.link(link)));
        append(&mut text, "src", route.source);
        append(&mut text, "metric", Some(key.metric).filter(|&metric| metric != 0));
        append(&mut text, "table", Some(key.table).filter(|&table| table != MAIN_TABLE));
        append(&mut text, "mtu", route.mtu);
        append(&mut text, "weight", route.weight.filter(|&weight| weight != 1));
        for NexthopState { hop, onlink, .. } in &route.nexthops {
            text.push_str(" nexthop");
            append(&mut text, "via", hop.gateway);
            append(&mut text, "dev", Some(self.link(&hop.link)));
            append(&mut text, "weight", Some(hop.weight).filter(|&weight| weight != 1));
            text.push_str(if *onlink { " onlink" } else { "" });
        }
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

pub fn vlans(vlans: &BridgeVlans) -> String {
    let mut text = String::new();
    append(&mut text, "tagged", Some(&vlans.tagged).filter(|it| !it.is_empty()));
    let is_plain = vlans.untagged == BridgeVlans::only(vlans.pvid).untagged;
    append(&mut text, "untagged", Some(&vlans.untagged).filter(|it| !is_plain && !it.is_empty()));
    append(&mut text, "pvid", vlans.pvid);
    text.strip_prefix(' ').unwrap_or("none").to_owned()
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

/// In a BondConfig's words, each with the value that it replaces.
fn bond_difference(from: &BondSettings, to: &BondSettings) -> String {
    fn listed(targets: &[impl std::fmt::Display]) -> String {
        format!("[{}]", targets.iter().join(" "))
    }
    let options = to.options.iter().map(|(option, &number)| {
        let (key, new) = option.spell(number);
        (key, from.options.get(option).map(|&old| option.spell(old).1), new)
    });
    let mode = ("mode", Some(spelled(&from.mode)), spelled(&to.mode));
    let targets = [
        ("arpIpTargets", Some(listed(&from.arp_targets)), listed(&to.arp_targets)),
        ("nsIp6Targets", Some(listed(&from.ns_targets)), listed(&to.ns_targets)),
    ];
    let all = [mode].into_iter().chain(options).chain(targets);
    all.filter(|(_, old, new)| old.as_ref() != Some(new))
        .map(|(key, old, new)| {
            format!(" {key} {new}{}", old.map(|old| format!(" (was {old})")).unwrap_or_default())
        })
        .join(",")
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

#[cfg(test)]
mod tests {
    use belay_documents::model::{BondMode, BondOption};

    use super::*;

    #[test]
    fn bond_options_go_by_their_names_and_show_their_old_values() {
        use BondOption::{LacpRate, Miimon, ResendIgmp, XmitHashPolicy};
        let bond = |[rate, policy, resend]: [u32; 3]| BondSettings {
            mode: BondMode::Lacp,
            options: [
                (Miimon, 100),
                (LacpRate, rate),
                (XmitHashPolicy, policy),
                (ResendIgmp, resend),
            ]
            .into(),
            arp_targets: Vec::new(),
            ns_targets: Vec::new(),
        };
        assert_eq!(
            bond_difference(&bond([0, 0, 1]), &bond([1, 1, 3])),
            " xmitHashPolicy layer3+4 (was layer2), resendIGMP 3 (was 1), lacpRate fast (was slow)"
        );
    }
}
