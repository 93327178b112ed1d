//! The legacy `deviceSelector`.

use std::fmt;

use crate::mac::colon_hex;
use crate::model::LinkFacts;
use crate::selector::glob;

/// Every condition must hold.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceSelector {
    /// Keys from [`Self::KEYS`], in that order, and their patterns.
    pub globs: Vec<(&'static str, String)>,
    pub physical: Option<bool>,
}

impl DeviceSelector {
    pub const KEYS: [&str; 5] = ["busPath", "hardwareAddr", "permanentAddr", "pciID", "driver"];

    pub fn matches(&self, link: &LinkFacts) -> bool {
        let holds = |(key, pattern): &(&str, String)| match *key {
            "busPath" => glob(pattern, &link.bus_path),
            "hardwareAddr" => glob(pattern, &colon_hex(link.own_hardware_addr())),
            "permanentAddr" => glob(pattern, &colon_hex(&link.permanent_addr)),
            "pciID" => glob(pattern, &link.pci_id),
            _ => glob(pattern, &link.driver),
        };
        self.physical.is_none_or(|physical| physical == link.physical)
            && self.globs.iter().all(holds)
    }
}

impl fmt::Display for DeviceSelector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs = self.globs.iter().map(|(key, pattern)| format!("{key}: {pattern}"));
        let physical = self.physical.map(|physical| format!("physical: {physical}"));
        write!(out, "{{{}}}", globs.chain(physical).collect::<Vec<_>>().join(", "))
    }
}

impl LinkFacts {
    /// The address that selectors see. A bond writes its own on its members, and a selector that
    /// picked a NIC must go on picking it then.
    pub(crate) fn own_hardware_addr(&self) -> &[u8] {
        if self.slave_kind == "bond" { self.lasting_addr() } else { &self.hardware_addr }
    }

    /// The permanent address, or the current one where there is none.
    pub(crate) fn lasting_addr(&self) -> &[u8] {
        let has_one = self.permanent_addr.iter().any(|&byte| byte != 0);
        if has_one { &self.permanent_addr } else { &self.hardware_addr }
    }
}
