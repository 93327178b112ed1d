//! The resolver, the hostname and probes.

use std::net::IpAddr;
use std::time::Duration;

use super::reader::{Field, Fields};
use crate::Config;
use crate::config::Written;
use crate::model::{Hostname, Probe, ProbeTarget, Resolver};

pub(super) fn resolver(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let mut resolver =
        Resolver { nameservers: fields.list("nameservers", nameserver), ..Resolver::default() };
    fields.block("searchDomains", |search| {
        resolver.search_domains = search.get("domains").map(|list| list.list(Field::domain));
        resolver.disable_default_search = search.flag("disableDefault");
        Some(())
    });
    fields.set_aside(&["hostDNS"]);
    config.resolver =
        (resolver != Resolver::default()).then_some(Written { value: resolver, legacy: false });
    Some(())
}

fn nameserver(item: &Field) -> Option<IpAddr> {
    if item.node.as_str().is_some() {
        return item.wrong_shape("a map", "write each item like `- address: 192.0.2.53`");
    }
    item.map(|fields| {
        let address = fields.required("address", Field::ip);
        let server_name = fields.get("tlsServerName");
        let protocol = fields.get("protocol");
        let is_plain =
            protocol.as_ref().map_or(Some(0), |it| it.word(&["Do53", "DoT", "DoH"]))? == 0;
        if is_plain {
            let unused = |name: Field| name.fail("plain DNS has no server name", "remove it");
            return server_name.map_or(address, unused);
        }
        let protocol = protocol?;
        fields.require("tlsServerName");
        protocol.warn(
            "Belay does not implement encrypted DNS, so this server is left out; the host will use \
             plain DNS, from the other servers here or else from DHCP or its own settings",
            "set it up in the host's resolver instead",
        );
        Field { node: item.node, ..protocol }.set_aside();
        None
    })
}

pub(super) fn hostname(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let auto = fields.get("auto");
    let name = fields.get("hostname");
    let is_stable = auto.as_ref().and_then(|auto| auto.choice(&[("off", false), ("stable", true)]));
    let value = match (name, is_stable) {
        (Some(name), Some(true)) => {
            return name.fail("this contradicts `auto: stable`", "set `auto: off`");
        }
        (Some(name), _) => Hostname::Fixed(name.domain()?),
        (None, Some(true)) => Hostname::Stable,
        (None, _) if auto.is_some() => return None,
        (None, _) => return fields.require("hostname").map(drop),
    };
    config.hostname = Some(Written { value, legacy: false });
    Some(())
}

pub(super) fn probe(fields: &mut Fields, kind: &'static str, config: &mut Config) -> Option<()> {
    let name = fields.required("name", Field::text);
    let target = match kind {
        "TCPProbeConfig" => fields.required("endpoint", endpoint),
        _ => fields.required("url", url),
    };
    let timeout = fields.optional("timeout", Field::duration).unwrap_or(Duration::from_secs(10));
    let interval = fields.optional("interval", Field::duration).unwrap_or(Duration::from_secs(1));
    let failure_threshold = fields.optional("failureThreshold", Field::number).unwrap_or(0);
    let probe =
        Probe { name: name?.to_owned(), target: target?, timeout, interval, failure_threshold };
    config.probes.insert(format!("{kind}/{}", probe.name), probe);
    Some(())
}

fn endpoint(field: &Field) -> Option<ProbeTarget> {
    let text = field.text()?;
    match text.parse::<http::uri::Authority>() {
        Ok(it)
            if !it.host().is_empty()
                && !text.contains('@')
                && it.port_u16().is_some_and(|port| port > 0) =>
        {
            Some(ProbeTarget::Tcp(text.to_owned()))
        }
        _ => field.fail(
            "this is not a host and a port",
            "write it like 192.0.2.1:443 or \"[2001:db8::1]:443\"",
        ),
    }
}

fn url(field: &Field) -> Option<ProbeTarget> {
    match field.text()?.parse::<http::Uri>() {
        Ok(url)
            if matches!(url.scheme_str(), Some("http" | "https"))
                && url.host().is_some_and(|host| !host.is_empty()) =>
        {
            Some(ProbeTarget::Http(url))
        }
        // Not shown: it may hold a password.
        _ => {
            field.fail("this is not an absolute HTTP URL", "write it like http://192.0.2.1/healthz")
        }
    }
}
