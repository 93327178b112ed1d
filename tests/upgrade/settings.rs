//! Sysctls, static hosts and EthernetConfigs, which the release holds as unmanaged.

use belay_tests::documents::{document, link, static_host, sysctls};
use belay_tests::{Controller, Host, assert_mentions, eventually};
use serde_json::json;

use crate::release;

const LISTEN: &str = "192.0.2.1:7443";
const KEY: &str = "net.ipv4.conf.eth0.arp_announce";

#[test]
fn they_take_effect_with_the_first_revision_after_the_upgrade_and_go_with_its_rollback() {
    let (switch, host) = (Host::switch("switch", "192.0.2.1/24"), Host::new("host"));
    [&switch, &host].into_iter().for_each(|it| it.install(Some(release())));
    let mut controller = Controller::start(&switch, LISTEN);
    host.plug("eth0", &switch);
    host.ip("address add 192.0.2.10/24 dev eth0");
    host.set_sysctl(KEY, "0");
    let mut agent = controller.join(&host);
    let (id, nic) = (agent.id.clone(), host.mac("eth0"));
    let change = |controller: &Controller, command: &str, input: &str| {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        let line = format!("machine {verb} {id} {rest} --hold 100ms --timeout 170s");
        controller.ctl(&line).stdin(input).ok();
    };
    change(&controller, &format!("approve --name a --nic {nic} --address 192.0.2.10/24"), "");
    let settings = sysctls(&format!("{KEY}=2"))
        + &static_host("192.0.2.5", &["registry"])
        + &document("EthernetConfig", "net0", json!({"features": {"rx-gro": true}}));
    change(&controller, "apply -", &settings);
    let in_effect = || {
        let gro = &host.ethtool("-k", "eth0")["generic-receive-offload"];
        [host.sysctl(KEY) == "2", host.path("/etc/hosts").exists(), gro == "on"]
    };
    let history = host.belay("history -o json").json().as_array().unwrap().len();

    agent.process.stop();
    controller.process.stop();
    [&switch, &host].into_iter().for_each(|it| it.install(None));
    (controller, agent.process) = (Controller::start(&switch, LISTEN), host.daemon());
    eventually("the controller hears what is new", || {
        controller.machine(&id).to_string().contains("SysctlConfig is newly understood")
    });
    assert_eq!(controller.machine(&id)["condition"], "in-sync");
    assert_eq!(host.belay("history -o json").json().as_array().unwrap().len(), history);
    assert_eq!(in_effect(), [false; 3]);

    change(&controller, "apply -", &(settings + &link("net0", &[], json!({"mtu": 1400}))));
    assert_eq!(in_effect(), [true; 3]);
    change(&controller, "rollback", "");
    assert_eq!(in_effect(), [false; 3]);
    assert_mentions(&host.status()["warnings"], &["StaticHostConfig is newly understood"]);
}
