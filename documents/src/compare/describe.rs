//! Lowered values as fields of text, which are both compared and shown.

use std::fmt::{self, Display};

use crate::config::bond::{OPTIONS, Values, mode_name};
use crate::mac::colon_hex;
use crate::model::{
    Address, Blackhole, BondSettings, ClientId, Device, Dhcp, Family, MAIN_TABLE, Probe,
    ProbeTarget, Route, Rule, RuleAction, VlanMode,
};

/// Equal descriptions mean equal values.
pub(super) struct Description {
    pub kind: &'static str,
    fields: Vec<Field>,
}

struct Field {
    key: &'static str,
    value: String,
    /// A summary leaves it out.
    is_default: bool,
}

impl Description {
    pub fn of(kind: &'static str) -> Self {
        Self { kind, fields: Vec::new() }
    }

    pub fn with(self, key: &'static str, value: impl Display) -> Self {
        self.with_default(key, value, false)
    }

    pub fn with_default(
        mut self,
        key: &'static str,
        value: impl Display,
        is_default: bool,
    ) -> Self {
        self.fields.push(Field { key, value: value.to_string(), is_default });
        self
    }

    pub fn with_flag(self, key: &'static str, value: bool) -> Self {
        self.with_default(key, value, !value)
    }

    pub fn with_some(self, key: &'static str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.fields.iter().map(|field| field.key)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.key == key).map(|field| field.value.as_str())
    }
}

impl Display for Description {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.fields.iter().filter(|field| !field.is_default);
        let shown: Vec<_> = shown.map(|field| format!("{}: {}", field.key, field.value)).collect();
        if shown.is_empty() {
            out.write_str("with defaults")
        } else {
            out.write_str(&shown.join(", "))
        }
    }
}

/// `None` for an empty list.
pub(super) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(" "))
}

pub(super) fn address(address: &Address) -> String {
    match address.metric {
        Some(metric) => format!("{} metric {metric}", address.address),
        None => address.address.to_string(),
    }
}

pub(super) fn route(route: &Route) -> String {
    let word = |word: &str, value: Option<&dyn Display>| {
        value.map(|value| format!(" {word} {value}")).unwrap_or_default()
    };
    [
        route.destination.to_string(),
        word("via", route.gateway.as_ref().map(|it| it as _)),
        word("source", route.source.as_ref().map(|it| it as _)),
        word("metric", (route.metric != 1024).then_some(&route.metric)),
        word("table", (route.table != MAIN_TABLE).then_some(&route.table)),
        word("mtu", route.mtu.as_ref().map(|it| it as _)),
    ]
    .concat()
}

pub(super) fn device(device: &Device) -> Description {
    let members = list(device.lower_links().iter().collect::<std::collections::BTreeSet<_>>());
    match device {
        Device::Vlan { parent, id, mode } => {
            let is_plain = *mode == VlanMode::Dot1Q;
            Description::of("VLANConfig").with("vlanID", id).with("parent", parent).with_default(
                "vlanMode",
                if is_plain { "802.1q" } else { "802.1ad" },
                is_plain,
            )
        }
        Device::Bond { primary, settings, .. } => {
            bond(settings).with_some("links", members).with_some("primary", primary.as_ref())
        }
        Device::Bridge { stp, vlan_filtering, .. } => Description::of("BridgeConfig")
            .with_some("links", members)
            .with_flag("stp.enabled", *stp)
            .with_flag("vlan.filtering", *vlan_filtering),
        Device::Vrf { table, .. } => {
            Description::of("VRFConfig").with("table", table).with_some("links", members)
        }
        Device::Dummy => Description::of("DummyLinkConfig"),
    }
}

fn bond(settings: &BondSettings) -> Description {
    let mut description = Description::of("BondConfig").with("bondMode", mode_name(settings.mode));
    for (option, key, values, default) in &OPTIONS {
        let Some(&number) = settings.options.get(option) else { continue };
        let word = match values {
            Values::Words(words) => words.get(number as usize).map(|word| word.to_string()),
            Values::UpTo(_) | Values::OneTo(_) => None,
        };
        description = description.with_default(
            key,
            word.unwrap_or_else(|| number.to_string()),
            Some(number) == *default,
        );
    }
    description
        .with_some("arpIpTargets", list(&settings.arp_targets))
        .with_some("nsIp6Targets", list(&settings.ns_targets))
}

pub(super) fn dhcp(kind: &'static str, dhcp: &Dhcp) -> Description {
    let (identifier, duid) = match &dhcp.client_id {
        ClientId::Mac => ("mac", None),
        ClientId::None => ("none", None),
        ClientId::Duid(bytes) => ("duid", Some(colon_hex(bytes))),
    };
    Description::of(kind)
        .with_default("routeMetric", dhcp.route_metric, dhcp.route_metric == 1024)
        .with_flag("ignoreHostname", dhcp.ignore_hostname)
        .with_flag("ignoreRoutes", dhcp.ignore_routes)
        .with_default("clientIdentifier", identifier, dhcp.client_id == ClientId::Mac)
        .with_some("duidRaw", duid)
}

/// `rule` stands for both families unless it is the `only` one.
pub(super) fn rule(rule: &Rule, only: bool) -> Description {
    let everything = if rule.family == Family::Ipv4 { "0.0.0.0/0" } else { "::/0" };
    let family = (only && rule.destination.is_none()).then(|| everything.to_owned());
    let (action, table) = match rule.action {
        RuleAction::Table(table) => ("unicast", Some(table)),
        RuleAction::Blackhole => ("blackhole", None),
        RuleAction::Unreachable => ("unreachable", None),
        RuleAction::Prohibit => ("prohibit", None),
    };
    Description::of("RoutingRuleConfig")
        .with_some("src", rule.source.map(|source| source.to_string()).or(family))
        .with_some("dst", rule.destination)
        .with_some("iifName", rule.input.as_ref())
        .with_some("oifName", rule.output.as_ref())
        .with_some("fwMark", rule.mark.map(|(mark, _)| format!("{mark:#x}")))
        .with_some("fwMask", rule.mark.map(|(_, mask)| format!("{mask:#x}")))
        .with_default("action", action, table.is_some())
        .with_some("table", table)
}

pub(super) fn blackhole(blackhole: &Blackhole) -> Description {
    Description::of("BlackholeRouteConfig").with("metric", blackhole.metric)
}

pub(super) fn probe(probe: &Probe) -> Description {
    let target = match &probe.target {
        ProbeTarget::Tcp(endpoint) => Description::of("TCPProbeConfig").with("endpoint", endpoint),
        ProbeTarget::Http(url) => Description::of("HTTPProbeConfig").with("url", url),
    };
    target
        .with("timeout", format_args!("{:?}", probe.timeout))
        .with("interval", format_args!("{:?}", probe.interval))
        .with_default("failureThreshold", probe.failure_threshold, probe.failure_threshold == 0)
}
