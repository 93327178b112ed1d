//! The fields that Talos merges in a way of their own. It knows them by their Go types.

use crate::yaml::Scalar;

const TEXT_MAPS: &str = "nodeLabels nodeAnnotations nodeTaints labels annotations taints sysctls \
    sysfs env variables params extraArgs";
const UNTYPED_MAPS: &str = "extraConfig auditPolicy configuration overrides pod";

#[derive(Clone, Copy)]
pub enum Rule {
    /// Maps merge by key, and lists are appended.
    Merge,
    Replace,
    /// Items merge with the item that has the same value for the first of these keys that they set.
    Keyed(&'static [&'static str]),
}

pub fn rule(path: &str) -> Rule {
    match path {
        "machine.network.interfaces" => Rule::Keyed(&["interface", "deviceSelector"]),
        "machine.network.interfaces.vlans" => Rule::Keyed(&["vlanId"]),
        "cluster.apiServer.admissionControl" => Rule::Keyed(&["name"]),
        "ExtensionServiceConfig.configFiles" => Rule::Keyed(&["mountPath"]),
        "cluster.network.podSubnets"
        | "cluster.network.serviceSubnets"
        | "cluster.apiServer.auditPolicy"
        | "KubeNetworkConfig.podSubnets"
        | "KubeNetworkConfig.serviceSubnets"
        | "NetworkRuleConfig.ingress"
        | "NetworkRuleConfig.portSelector.ports"
        | "BGPInstanceConfig.advertise"
        | "BGPInstanceConfig.importRoutes"
        | "BGPInstanceConfig.neighbors"
        | "KubeAuditPolicyConfig.configuration"
        | "KubeAuthenticationConfig.configuration"
        | "KubeCredentialProviderConfig.configuration"
        | "KubeStaticPodConfig.pod"
        | "CRIBaseRuntimeSpecConfig.overrides" => Rule::Replace,
        _ => Rule::Merge,
    }
}

/// Talos cannot tell 0 and `""` from an omitted field, unless the field is an optional one.
/// Where a field holds text, an unquoted 0 is the text "0".
pub fn leaves_unset(path: &str, old: &Scalar, new: &Scalar) -> bool {
    let holds_text = old.is_string() || (is_in(TEXT_MAPS, path) && !is_in(UNTYPED_MAPS, path));
    let is_text = holds_text || (new.is_string() && is_in(UNTYPED_MAPS, path));
    let is_zero = new.text.is_empty() || (new.text == "0" && !is_text);
    let is_optional = match path.split_once('.') {
        Some(("BondConfig", field)) => !matches!(field, "mtu" | "hardwareAddr"),
        Some(("EthernetConfig", _)) => true,
        _ => false,
    };
    is_zero && !is_optional
}

/// Whether the keys at `path` are the user's own, and not the fields of a type.
pub fn is_free_map(path: &str) -> bool {
    is_in(TEXT_MAPS, path)
        || is_in(UNTYPED_MAPS, path)
        || matches!(
            path,
            "EthernetConfig.features" | "machine.registries.mirrors" | "machine.registries.config"
        )
}

fn is_in(maps: &str, path: &str) -> bool {
    path.split('.').any(|field| maps.split(' ').any(|map| map == field))
}
