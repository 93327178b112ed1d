//! A host that a release left in the middle of a trial, and that boots with today's agent.

use belay_tests::{Host, eventually, guest};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats/agent-1");

#[test]
fn the_first_format_boots_into_its_network_with_its_identity_and_history() {
    guest::run(|guest| {
        let (host, switch) = (Host::new("host"), Host::new("switch"));
        for (cable, name) in (0..).zip(["eth0", "eth1", "eth2"]) {
            guest.cable(cable, (&host, name), (&switch, name));
        }
        host.sh(&format!("mkdir -p root/var/lib; cp -r {SAMPLE} root/var/lib/belay"));
        let _daemon = host.daemon();

        assert_eq!(host.addresses("br0"), ["198.51.100.10/24", "2001:db8::10/64"]);
        assert_eq!(host.link("eth1")["master"], "bond0");
        let history = host.belay("history -o json").json();
        let verdicts = [0, 1, 2, 3].map(|outcome| &history[outcome]["verdict"]);
        assert_eq!(verdicts, ["applied", "applied", "staged", "rolled-back"]);
        eventually("it has its ID", || {
            host.status()["controller"]["machineId"] == "094df4a66f8464ec"
        });
    });
}
