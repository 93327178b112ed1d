//! The legacy `machine:` document.

use super::reader::{Field, Fields};
use super::volumes::{EPHEMERAL, asks_for_encryption};
use super::{Identities, interfaces};
use crate::Config;
use crate::config::Written;
use crate::model::{Hostname, Resolver};
use crate::yaml::Node;

#[rustfmt::skip]
const UNMANAGED_MACHINE_KEYS: &[&str] = &[
    "type", "token", "ca", "acceptedCAs", "certSANs", "controlPlane", "kubelet", "pods", "disks",
    "files", "env", "time", "sysctls", "sysfs", "registries", "systemDiskEncryption", "udev",
    "logging", "kernel", "seccompProfiles", "baseRuntimeSpecOverrides", "nodeLabels",
    "nodeAnnotations", "nodeTaints",
];

#[rustfmt::skip]
const INSTALL_KEYS: &[&str] = &[
    "disk", "diskSelector", "extraKernelArgs", "image", "extensions", "bootloader", "wipe",
    "legacyBIOSSupport", "grubUseUKICmdline",
];

pub(crate) fn is_one(document: &Node) -> bool {
    let has = |key| document.get(key).is_some();
    !has("kind") && ["machine", "cluster", "debug", "persist"].into_iter().any(has)
}

pub(super) fn read(document: &Field, config: &mut Config, typed: &Identities) {
    document.map(|fields| {
        fields.get("version");
        fields.set_aside(&["cluster", "debug", "persist"]);
        fields.block("machine", |fields| {
            machine(fields, config, typed);
            Some(())
        })
    });
}

fn machine(fields: &mut Fields, config: &mut Config, typed: &Identities) {
    if let Some(features) = fields.get("features") {
        read_features(&features, config, typed);
    }
    fields.block("network", |network| {
        if let Some(name) = network.get("hostname") {
            set_hostname(&name, name.domain().map(Hostname::Fixed), config, typed);
        }
        resolver(network, config, typed);
        network.set_aside(&["extraHostEntries", "kubespan"]);
        interfaces::read(&network.get("interfaces")?, config);
        Some(())
    });
    fields.block("install", |install| {
        if typed.has("UnattendedInstallConfig") {
            both_dialects(install.map, "UnattendedInstallConfig");
        }
        install.block("diskSelector", disk_selector);
        install.set_aside(INSTALL_KEYS);
        Some(())
    });
    fields.set_aside(UNMANAGED_MACHINE_KEYS);
    if let Some(encryption) = fields.get("systemDiskEncryption") {
        encrypt_ephemeral(&encryption, config);
    }
}

/// Only `stableHostname` is Belay's business.
fn read_features(features: &Field, config: &mut Config, typed: &Identities) -> Option<()> {
    let entries = features.entries()?;
    let (ours, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|it| it.key.text == "stableHostname");
    if !others.is_empty() {
        features.set_aside_only(others);
    }
    let stable = features.child(ours.first().filter(|entry| !entry.value.is_null())?);
    stable.boolean()?.then(|| set_hostname(&stable, Some(Hostname::Stable), config, typed))
}

fn set_hostname(
    field: &Field,
    hostname: Option<Hostname>,
    config: &mut Config,
    typed: &Identities,
) {
    if typed.has("HostnameConfig") {
        both_dialects(field, "HostnameConfig");
    }
    config.hostname = hostname.map(|value| Written { value, legacy: true });
}

fn resolver(network: &mut Fields, config: &mut Config, typed: &Identities) {
    let domains = network.list("searchDomains", Field::domain);
    let value = Resolver {
        nameservers: network.list("nameservers", Field::ip),
        search_domains: (!domains.is_empty()).then_some(domains),
        disable_default_search: network.flag("disableSearchDomain"),
    };
    if value == Resolver::default() {
        return;
    }
    let keys = ["nameservers", "searchDomains", "disableSearchDomain"];
    if let Some(field) =
        keys.into_iter().find_map(|key| network.get(key)).filter(|_| typed.has("ResolverConfig"))
    {
        both_dialects(&field, "ResolverConfig");
    }
    config.resolver = Some(Written { value, legacy: true });
}

fn both_dialects(field: &Field, kind: &str) {
    field.error(format_args!("the {kind} document sets this too"), "keep one of the two");
}

/// Checked for slips, though Belay installs nothing.
fn disk_selector(fields: &mut Fields) -> Option<()> {
    for key in ["model", "serial", "modalias", "uuid", "wwid", "busPath"] {
        fields.optional(key, Field::text);
    }
    fields.optional("type", |field| field.word(&["ssd", "hdd", "nvme", "sd"]));
    fields.optional("size", |field| {
        field.parse_with(|text| crate::volume::parse_size(text.trim_start_matches(['<', '>', '='])))
    });
    fields.get("name")?.fail("a disk cannot be selected by name", "use `machine.install.disk`")
}

/// A volume that is to be encrypted must be refused, whichever dialect says so.
fn encrypt_ephemeral(encryption: &Field, config: &mut Config) -> Option<()> {
    let volume = config.volumes.get_mut(EPHEMERAL)?;
    let entry = encryption
        .entries()?
        .iter()
        .find(|it| it.key.text == "ephemeral" && !it.value.is_null())?;
    volume.encrypted |= asks_for_encryption(&encryption.child(entry));
    Some(())
}
