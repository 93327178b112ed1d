//! The real network managers, each on a host of its own. They see the host's prefix as their root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{Cmd, Host, Process, eventually, guest, printed_path};

/// Gives the host an `/etc`, a `/run` and a `/var` that are those under its prefix, and adds `$1` to its `/usr`.
const MOVE_IN: &str = r#"
    mkdir -p root/etc/network root/etc/systemd/network root/etc/NetworkManager/conf.d
    mkdir -p root/run/network root/run/dbus root/run/systemd/units root/var/lib/dhcp root/var/lib/dhcpcd root/var/tmp
    [ ! -d "$1/etc" ] || cp -r "$1/etc" root/
    for name in passwd group nsswitch.conf machine-id ld.so.cache alternatives iproute2 dbus-1 python3; do
        [ ! -e "/etc/$name" ] || cp -an "/etc/$name" root/etc/
    done
    id dhcpcd >/dev/null 2>&1 || echo dhcpcd:x:64001:65534::/usr/lib/dhcpcd:/bin/false >>root/etc/passwd
    touch root/etc/resolv.conf root/etc/fstab
    ln -s ../run root/var/run
    [ ! -d "$1/usr" ] || mount -t overlay overlay -o "lowerdir=$1/usr:/usr" /usr
    mount --bind root/etc /etc
    mount --bind root/run /run
    mount --bind root/var /var
    # That is how a manager knows that no udevd will announce its links.
    mount -o remount,bind,ro /sys
"#;

/// Downloads the managers' packages once, and gives their folder. A test in the guest calls this before
/// `guest::run`, since the guest has no network.
pub fn fetch_managers() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let note = std::env::current_exe().unwrap().with_extension("managers");
        if guest::is_inside() {
            return fs::read_to_string(note).unwrap().into();
        }
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/rig/fetch-managers.sh");
        let folder = printed_path(&mut Command::new(script));
        fs::write(note, folder.to_str().unwrap()).unwrap();
        folder
    })
}

impl Cmd {
    /// Runs it with no more capabilities than the agent's unit allows.
    pub fn confined(self) -> Self {
        let unit = include_str!("../../systemd/belay.service");
        let sets = unit.lines().filter_map(|line| line.strip_prefix("CapabilityBoundingSet="));
        let names = sets.flat_map(str::split_whitespace).map(|it| it.replace("CAP_", ",+"));
        self.under(&format!(
            "setpriv --bounding-set -all{}",
            String::from_iter(names).to_lowercase()
        ))
    }
}

impl Host {
    /// Installs `ifupdown`, `ifupdown2`, `ifupdown-dhcpcd`, `NetworkManager`, `systemd-networkd` or `networkd-247`
    /// on this host alone.
    #[track_caller]
    pub fn install_manager(&self, manager: &str) {
        let folder = fetch_managers().join(manager);
        self.command("sh -ec").arg(MOVE_IN).arg("sh").arg(folder).ok();
    }

    /// Starts `NetworkManager` or `systemd-networkd`, and the bus that its control program needs.
    #[track_caller]
    pub fn start_manager(&self, manager: &str) -> [Process; 2] {
        let bus = self.command("dbus-daemon --system --nofork --nopidfile").spawn();
        eventually("the bus listens", || self.path("/run/dbus/system_bus_socket").exists());
        let invocation = format!("/run/systemd/units/invocation:{manager}.service");
        fs::write(self.path(&invocation), "").unwrap();
        let program = match manager {
            "NetworkManager" => "NetworkManager --no-daemon",
            _ => "/lib/systemd/systemd-networkd",
        };
        [self.command(program).spawn(), bus]
    }
}
