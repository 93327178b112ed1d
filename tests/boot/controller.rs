//! The controller's package, and its unit's sandbox.

use belay_tests::eventually;

use crate::server::{Manager, Server};
use crate::site::Site;

#[test]
fn the_packaged_controller_serves_as_its_own_user_and_keeps_its_data() {
    let site = Site::new();
    let _dhcp = site.dhcp("192.0.2");
    let mut server = Server::new(&site, Manager::Networkd);
    server.install("belay-controller");
    assert_eq!(property(&mut server, "ActiveState"), "inactive");
    server.sh("systemd-analyze verify --man=no belay-controller.service");

    server.sh("echo BELAY_LISTEN=127.0.0.1:7444 >>/etc/belay/controller.env");
    server.sh("systemctl enable --now belay-controller");
    let process = property(&mut server, "MainPID");
    assert_eq!(server.sh(&format!("stat -c %U /proc/{process}")), "belay-controller");

    server.install("belay");
    server.sh(r#"belay join https://127.0.0.1:7444 "$(belayctl token create)""#);
    eventually("the status line counts the host", || {
        property(&mut server, "StatusText") == "Listening on 127.0.0.1:7444; hosts connected: 1"
    });

    server.install("belay-controller");
    assert_ne!(property(&mut server, "MainPID"), process, "an upgrade restarts it");
    server.sh("belayctl machine list | grep pending");

    server.sh("dpkg --purge belay-controller; [ -e /var/lib/belay-controller/belayctl.yaml ]");
    assert_eq!(property(&mut server, "ActiveState"), "inactive");
}

fn property(server: &mut Server, name: &str) -> String {
    server.sh(&format!("systemctl show --value -p {name} belay-controller"))
}
