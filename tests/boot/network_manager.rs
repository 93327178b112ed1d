//! A server that is already running under NetworkManager.

use belay_tests::eventually;

use crate::server::{MAC, Manager, NIC, Server};
use crate::site::{CONTROLLER_URL, Site};

/// Hooks that need what kubectl and ceph do, and one that leaves the unit's limits as the manual says.
const INSTALL_HOOKS: &str = r#"cd /etc/belay
cat >probe <<'END'
#!/bin/bash -eu
: </dev/tcp/CONTROLLER
grep -q root /etc/passwd
systemd-run --wait --pipe --collect --quiet unshare --mount grep -q '"cause"'
echo "$BELAY_CAUSE" >>"$HOME/hooks.log"
END
for stage in before after; do install -D probe hooks/$stage-disruption.d/10-probe; done
ls /usr/share/doc/belay/examples/hooks/*/*-ceph /usr/share/doc/belay/examples/hooks/*/*-kubernetes"#;

#[test]
fn a_link_is_taken_from_network_manager_and_handed_back() {
    let site = Site::new();
    let (_dhcp, controller) = (site.dhcp("192.0.2"), site.controller());
    let mut server = Server::new(&site, Manager::NetworkManager);
    server.wait_for_lease();
    server.install("belay");
    let id = server.join(&controller);
    let approve = format!("machine approve {id} --name web1 --role worker --nic {MAC}");

    println!("undoing a takeover");
    let dead_end = "--address 192.0.2.10/24 --gateway 192.0.2.254 --confirm-within 30s -o json";
    let ending = controller.ctl(&approve).args(dead_end).run().exited(1).json();
    assert_eq!(ending["outcome"]["verdict"], "rolled-back", "{}", ending["outcome"]);
    assert_handed_back(&mut server);

    println!("taking over");
    let addressing = "--address 192.0.2.10/24 --gateway 192.0.2.1 --confirm-within 2m";
    controller.ctl(&approve).args(addressing).ok();
    assert_taken_over(&mut server, &site);

    println!("rebooting with hooks");
    let address = CONTROLLER_URL.trim_start_matches("https://").replace(':', "/");
    server.sh(&INSTALL_HOOKS.replace("CONTROLLER", &address));
    controller.ctl("machine reboot web1 --no-wait").ok();
    server.wait_for_shutdown();
    server.boot();
    eventually("both hooks have passed", || server.sh("cat /root/hooks.log") == "reboot\nreboot");
    server.sh("rm -r /etc/belay/hooks /etc/belay/probe");
    assert_taken_over(&mut server, &site);
    server.sh("belay doctor");

    println!("removing the package");
    server.sh("dpkg --purge belay; [ ! -e /var/lib/belay ]");
    assert_handed_back(&mut server);
    assert_eq!(server.sh("find /etc -iname '*belay*'"), "");
}

#[track_caller]
fn assert_taken_over(server: &mut Server, site: &Site) {
    assert!(state(server).contains("(unmanaged)"), "{}", state(server));
    assert_eq!(server.addresses(), ["192.0.2.10/24"]);
    eventually("the server answers", || site.host.reaches("192.0.2.10"));
}

#[track_caller]
fn assert_handed_back(server: &mut Server) {
    eventually("NetworkManager has the link", || state(server) == "100 (connected)");
    server.wait_for_lease();
}

fn state(server: &mut Server) -> String {
    server.sh(&format!("nmcli --get-values GENERAL.STATE device show {NIC}"))
}
