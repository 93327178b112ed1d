//! When a change takes effect: the class table.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::successors;
use std::sync::LazyLock;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// Applied now.
    Live,
    /// Stored, listed, and applied at the next boot.
    RebootRequired,
    /// Accepted, with no effect once provisioned.
    InstallTimeOnly,
    /// Valid Talos that Belay does not implement. Its values are never printed.
    Unmanaged,
}

/// Paths of typed documents and their classes. The longest prefix wins.
#[rustfmt::skip]
pub(crate) const TABLE: &[(Class, &[&str])] = &[
    (Class::Live, &[
        "LinkConfig", "VLANConfig", "DHCPv4Config", "DHCPv6Config", "RoutingRuleConfig",
        "BlackholeRouteConfig", "TCPProbeConfig", "HTTPProbeConfig",
        "ResolverConfig.nameservers", "ResolverConfig.searchDomains",
        "BondConfig.addresses", "BondConfig.routes", "BondConfig.mtu", "BondConfig.up",
        "BridgeConfig.addresses", "BridgeConfig.routes", "BridgeConfig.mtu", "BridgeConfig.up",
        "DummyLinkConfig.addresses", "DummyLinkConfig.routes", "DummyLinkConfig.mtu", "DummyLinkConfig.up",
        "VRFConfig.addresses", "VRFConfig.routes", "VRFConfig.mtu", "VRFConfig.up",
    ]),
    (Class::RebootRequired, &[
        "LinkAliasConfig", "BondConfig", "BridgeConfig", "DummyLinkConfig", "VRFConfig",
        "HostnameConfig", "VolumeConfig", "UserVolumeConfig", "RawVolumeConfig",
        "ExistingVolumeConfig",
    ]),
    (Class::InstallTimeOnly, &["VolumeConfig.provisioning", "machine.install"]),
    (Class::Unmanaged, &[
        "machine", "cluster", "debug", "persist",
        "ResolverConfig.hostDNS", "ResolverConfig.nameservers.protocol",
        "VolumeConfig.trim", "VolumeConfig.scrub", "VolumeConfig.filesystem.xfs",
        "UserVolumeConfig.trim", "UserVolumeConfig.scrub", "UserVolumeConfig.filesystem.xfs",
        "ExistingVolumeConfig.trim", "ExistingVolumeConfig.scrub",
    ]),
    (Class::Unmanaged, UNMANAGED_KINDS),
];

/// The kinds that Talos registers and Belay does not implement.
#[rustfmt::skip]
pub(crate) const UNMANAGED_KINDS: &[&str] = &[
    "BGPInstanceConfig", "CRIBaseRuntimeSpecConfig", "CRICustomizationConfig", "ContainerConfig",
    "DiscoveryIdentityConfig", "DiscoveryServiceConfig", "EnvironmentConfig", "EtcFileConfig",
    "EthernetConfig", "EventSinkConfig", "ExtensionServiceConfig", "ExternalVolumeConfig",
    "FilesystemScrubConfig", "FilesystemTrimConfig", "HCloudVIPConfig", "ImageCacheConfig",
    "ImageVerificationConfig", "KernelModuleConfig", "KmsgLogConfig", "KubeAPIServerCAConfig",
    "KubeAPIServerConfig", "KubeAdmissionControlConfig", "KubeAggregatorCAConfig",
    "KubeAuditPolicyConfig", "KubeAuthenticationConfig", "KubeAuthorizerConfig",
    "KubeClusterConfig", "KubeControllerManagerConfig", "KubeCoreDNSConfig",
    "KubeCredentialProviderConfig", "KubeEtcdEncryptionConfig", "KubeExternalManifestConfig",
    "KubeFlannelCNIConfig", "KubeInlineManifestConfig", "KubeNetworkConfig", "KubeNodeConfig",
    "KubePrismConfig", "KubeProxyConfig", "KubeSchedulerConfig", "KubeServiceAccountConfig",
    "KubeSpanConfig", "KubeSpanEndpointsConfig", "KubeStaticPodConfig", "KubeTalosAPIAccessConfig",
    "KubeletConfig", "LVMLogicalVolumeConfig", "LVMVolumeGroupConfig", "Layer2VIPConfig",
    "NetworkDefaultActionConfig", "NetworkRuleConfig", "OOMConfig", "PCIDriverRebindConfig",
    "RAIDArrayConfig", "RegistryAuthConfig", "RegistryMirrorConfig", "RegistryTLSConfig",
    "SecurityProfileConfig", "SideroLinkConfig", "StaticHostConfig", "SwapVolumeConfig",
    "SysctlConfig", "SysfsConfig", "TimeSyncConfig", "TrustedRootsConfig", "UdevRulesConfig",
    "UnattendedInstallConfig", "VethConfig", "WatchdogTimerConfig", "WireguardConfig",
    "ZswapConfig",
];

impl Class {
    /// The class of a path such as `BondConfig.mtu`. What the table lacks needs a reboot.
    pub(crate) fn of(path: &str) -> Self {
        static CLASSES: LazyLock<BTreeMap<&str, Class>> = LazyLock::new(|| {
            let rows = TABLE.iter();
            rows.flat_map(|(class, paths)| paths.iter().map(|path| (*path, *class))).collect()
        });
        let mut prefixes = successors(Some(path), |path| Some(path.rsplit_once('.')?.0));
        prefixes.find_map(|prefix| CLASSES.get(prefix).copied()).unwrap_or(Self::RebootRequired)
    }
}

impl fmt::Display for Class {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Live => "live",
            Self::RebootRequired => "reboot-required",
            Self::InstallTimeOnly => "install-time-only",
            Self::Unmanaged => "unmanaged",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_whole_prefix_wins() {
        assert_eq!(Class::of("BondConfig.up"), Class::Live);
        assert_eq!(Class::of("BondConfig.updelay"), Class::RebootRequired);
        assert_eq!(Class::of("machine.install.disk"), Class::InstallTimeOnly);
        assert_eq!(Class::of("AnythingElse"), Class::RebootRequired);
    }
}
