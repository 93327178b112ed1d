//! CablingConfig against a real lldpd. `vm/bonds.rs` tests it with a real bond.

use belay_tests::documents::{alias, document};
use belay_tests::eventually;

use super::*;

fn cabling(name: &str, fields: Value) -> String {
    document("CablingConfig", name, fields)
}

#[test]
fn a_wrong_port_is_a_problem_and_nothing_is_built_on_it() {
    let (host, router) = site();
    let _daemon = host.daemon();
    let expected = alias("net1", MAC1)
        + &cabling("eth0", json!({"switch": "TOR-A*", "port": "rack 7 *"}))
        + &cabling("net1", json!({"switch": "tor-b*", "port": "eth[0-3]"}));
    let base = uplink("192.0.2.10/24") + &expected;
    let unheard = host.apply(&base).json();
    assert_mentions(&unheard["warnings"], &["the cabling of eth0 is not checked"]);

    let lldpd = |name: &str| {
        let description = "configure ports eth0 lldp portdescription 'rack 7 slot 3'";
        router.lldpd(&format!("configure system hostname {name}\n{description}"))
    };
    let mut switch = lldpd("tor-a.example");
    let problems = host.wait_for_problems(&["cabling eth1"]);
    let mismatch =
        "eth1 is cabled to switch tor-a.example, port eth1, and belongs on switch tor-b*";
    assert_mentions(&problems[0]["message"], &[mismatch]);

    let before = host.watch();
    let bond = document("BondConfig", "bond0", json!({"links": ["net1"], "bondMode": "802.3ad"}));
    let bridge = document("BridgeConfig", "br0", json!({"links": ["net1"]}));
    for (built, mode) in [(&bond, "auto"), (&bond, "staged"), (&bridge, "now")] {
        let refused = host.apply(&(base.clone() + built)).args("--mode").arg(mode).run().exited(1);
        assert_mentions(refused.stderr, &["the cabling check fails", mismatch]);
    }
    assert_eq!((before.take(), &host.status()["staged"]), (Vec::new(), &Value::Null));

    let elsewhere = host.apply(&(uplink("192.0.2.11/24") + &expected)).json();
    assert_mentions(&elsewhere["warnings"], &[mismatch]);
    host.apply(&(base + &bridge)).args("--mode now --skip-check cabling").ok();
    assert_eq!(host.link("eth1")["master"], "br0");
    assert_eq!(host.last_outcome()["skippedChecks"], json!(["cabling"]));

    // A switch that has gone silent contradicts nothing.
    switch.stop();
    eventually("it has ended", || !host.status()["problems"].to_string().contains("cabling"));
}

#[test]
fn a_link_that_is_too_slow_is_a_problem() {
    let (host, _router) = site();
    let speeds = [("eth0", 10_000), ("eth1", 25_000)];
    host.apply(&speeds.map(|(name, it)| cabling(name, json!({"speedMbps": it}))).concat()).ok();
    let problems = host.wait_for_problems(&["cabling eth1"]);
    assert_eq!(problems[0]["message"], "eth1 runs at 10000 Mbit/s, and should have 25000 or more");
}
