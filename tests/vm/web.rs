//! The host's page, from what a real kernel reports of a bond, a VLAN and a volume. The tests play
//! the browser with `curl`, since Chromium is too slow in the guest.

use belay_tests::guest::{self, Guest, NVME};
use belay_tests::{Controller, Host, eventually};

const PAGE: &str = "http://127.0.0.1:7444";
const FAR_BOND: &str = "02:00:00:00:00:fb";

struct Site {
    host: Host,
    controller: Controller,
}

impl Site {
    /// Cable 0 leads to the controller, and the other two to an LACP bond. The operator is signed in.
    fn new(guest: &Guest) -> Self {
        let (host, far) = (guest.host("node"), guest.host("controller"));
        for (cable, nic) in (0..).zip(["eth0", "eth1", "eth2"]) {
            guest.cable(cable, (&host, nic), (&far, nic));
        }
        host.ip("address add 192.0.2.10/24 dev eth0");
        far.sh(&format!(
            "ip address add 192.0.2.1/24 dev eth0
             ip link add bond0 address {FAR_BOND} up type bond mode 802.3ad miimon 100 lacp_rate fast
             for port in eth1 eth2; do ip link set $port down; ip link set $port master bond0; done"
        ));
        let controller =
            Controller::start_with(&far, "192.0.2.1:7443", |it| it.args("--web 127.0.0.1:7444"));
        far.curl("--cookie-jar cookies").arg(controller.ctl("web login").ok().trim()).ok();
        Self { host, controller }
    }

    /// The page at `path` under the host's own. With `fields`, the answer to its form.
    #[track_caller]
    fn page(&self, path: &str, fields: &[String]) -> String {
        let curl = self.controller.host.curl("--cookie cookies --location");
        let curl = fields.iter().fold(curl, |curl, field| curl.arg("--data-urlencode").arg(field));
        curl.arg(format!("{PAGE}/hosts/node1{path}")).ok()
    }

    /// Waits until the part of the host's page with this ID has all of `texts`.
    #[track_caller]
    fn wait_for(&self, id: &str, texts: &[&str]) {
        eventually(&format!("#{id} shows {texts:?}"), || {
            let page = self.page("", &[]);
            let mut regions = page.split("\n<div id=");
            let region = regions.find(|it| it.starts_with(&format!("\"{id}\""))).unwrap();
            texts.iter().all(|text| region.contains(text))
        });
    }
}

/// Each as `NAME=VALUE`.
fn hidden_fields(page: &str) -> Vec<String> {
    let inputs = page.split(r#"<input type="hidden" name=""#).skip(1);
    inputs.map(|rest| rest.split_once("\">").unwrap().0.replace(r#"" value=""#, "=")).collect()
}

#[test]
fn the_page_shows_a_real_bond_vlan_and_volume_and_reboots_the_host_into_a_held_change() {
    let before = |guest: &Guest| {
        let disk = guest.blank_disk(NVME);
        let mut site = Site::new(guest);
        let rebooted = site.host.path("/rebooted");
        let settings = format!("rebootCommand: touch {}", rebooted.display());
        site.host.write("/etc/belay/agent.yaml", settings);
        let mut agent = site.controller.join(&site.host);
        let change = |command: &str| site.controller.ctl(command).args("--yes --hold 100ms");
        change(&format!("machine approve {} --name node1 --bond-mode 802.3ad", agent.id))
            .args(&format!("--nic {} --nic {}", guest::mac(1), guest::mac(2)))
            .args("--vlan 100 --address 198.51.100.10/24")
            .args(&format!("--user-volume data=serial:{NVME},size=1GiB"))
            .ok();
        let partner = format!("partner {FAR_BOND}");
        site.wait_for(
            "network",
            &["802.3ad · 2 of 2 up", &partner, "bond0.100", "198.51.100.10/24"],
        );
        site.wait_for("volumes", &["Ready", &format!("{disk}p1"), "/var/mnt/data", "<progress"]);

        guest.set_cable(2, false);
        site.wait_for("network", &["1 of 2 up", "no carrier"]);
        guest.set_cable(2, true);
        site.wait_for("network", &["2 of 2 up"]);

        change("machine set node1 --mode staged --vlan 200").ok();
        site.wait_for("held", &["bond0.200"]);
        let question = site.page("/reboot", &[]);
        assert!(question.contains("bond0.200") && !rebooted.exists(), "{question}");
        site.page("/reboot", &hidden_fields(&question));
        eventually("the host runs its reboot command", || rebooted.exists());

        agent.process.kill();
        site.controller.process.stop();
        guest.keep(&site.host);
        guest.keep(&site.controller.host);
    };
    let after = |guest: &Guest| {
        let site = Site::new(guest);
        let _daemon = site.host.daemon();
        site.wait_for("history", &["at boot"]);
        site.wait_for("summary", &["In sync", "Online"]);
        site.wait_for("network", &["2 of 2 up", "bond0.200", "198.51.100.10/24"]);
        site.wait_for("volumes", &["Ready", &format!("{}p1", guest.disk(NVME))]);
        assert_eq!(site.host.addresses("bond0.200"), ["198.51.100.10/24"]);
        let page = site.page("", &[]);
        assert!(!page.contains("Held until a reboot") && !page.contains("agreed to reboot"));
    };
    guest::run_across_restart(before, after);
}
