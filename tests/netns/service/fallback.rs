//! Temporary DHCP, for a blank host and for one whose NIC was replaced.

use belay_tests::{Controller, eventually, wait_for};

use super::cabled;

const LEASED: [&str; 1] = ["192.0.2.100/24"];
const ONE_ADDRESS: &str = "dhcp-range=192.0.2.100,192.0.2.100,1h";

#[test]
fn a_blank_host_appears_from_the_kernel_command_line_and_leaves_others_nics_alone() {
    let (host, switch) = cabled();
    host.ip("link set eth0 down");
    host.plug("eth1", &switch);
    host.ip("address add 198.51.100.10/24 dev eth1");
    let _dhcp = switch.dnsmasq(ONE_ADDRESS);
    let controller = Controller::start(&switch, "192.0.2.1:7443");
    let (url, token) = (controller.url(), controller.token());
    let line = host.file(
        "cmdline",
        format!("quiet belay.controller={url} belay.token={token} belay.bootstrap-dhcp\n"),
    );
    host.command("mount --bind").arg(line).arg("/proc/cmdline").ok();

    let _daemon = host.daemon();
    let id = wait_for("the host is pending", || {
        controller.ctl("machine list -o json").json()[0]["id"].as_str().map(String::from)
    });
    assert_eq!(host.addresses("eth0"), LEASED);
    assert_eq!(host.status()["links"].as_array().unwrap().len(), 1);

    let nic = host.mac("eth0");
    controller
        .ctl(&format!("machine approve {id} --nic {nic} --address 192.0.2.10/24 --hold 100ms"))
        .ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
    assert_eq!(host.addresses("eth1"), ["198.51.100.10/24"]);
}

#[test]
fn a_replaced_nic_is_rescued_until_the_documents_name_its_successor() {
    let (host, switch) = cabled();
    host.ip("address add 192.0.2.10/24 dev eth0");
    host.write("/etc/belay/agent.yaml", "rescueAfter: 200ms\n");
    let _dhcp = switch.dnsmasq(ONE_ADDRESS);
    let controller = Controller::start(&switch, "192.0.2.1:7443");
    let mut agent = controller.join(&host);
    let (id, nic) = (&agent.id, host.mac("eth0"));
    controller
        .ctl(&format!("machine approve {id} --nic {nic} --address 192.0.2.10/24 --hold 100ms"))
        .ok();

    agent.process.stop();
    host.ip("link del eth0");
    host.plug("eth1", &switch);
    host.reboot();
    let _daemon = host.daemon();
    eventually("the controller hears of the rescue", || {
        controller.machine(id)["status"]["rescue"] == true
    });
    assert_eq!(host.addresses("eth1"), LEASED);

    // Rescue's own lease does not vouch for a wrong fix.
    let set = format!("machine set {id} --nic {} --hold 100ms", host.mac("eth1"));
    controller
        .ctl(&format!("{set} --address 203.0.113.10/24 --skip-check boot --confirm-within 1s"))
        .run()
        .exited(1);
    assert_eq!(host.addresses("eth1"), LEASED);

    controller.ctl(&set).ok();
    assert_eq!(host.addresses("eth1"), ["192.0.2.10/24"]);
    assert_eq!(host.status()["rescue"], false);
}
