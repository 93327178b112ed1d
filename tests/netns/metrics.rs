//! What the two programs tell Prometheus.

use belay_tests::documents::yaml;
use belay_tests::{Controller, Host, eventually, wait_for};

const ALERTS: &str = include_str!("../../examples/prometheus/alerts.yml");

fn sample(scrape: &str, series: &str) -> Option<f64> {
    scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn wait_for_samples(scrape: impl Fn() -> String, samples: &[(&str, u32)]) {
    for &(series, value) in samples {
        eventually(&format!("{series} is {value}"), || {
            sample(&scrape(), series) == Some(value.into())
        });
    }
}

#[test]
fn metrics_follow_a_host_through_approval_drift_a_rollback_and_a_held_change() {
    let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
    let [nic, spare] = ["eth0", "eth1"].map(|name| {
        host.plug(name, &switch);
        host.mac(name)
    });
    host.ip("address add 192.0.2.10/24 dev eth0");
    let _dnsmasq = switch.dnsmasq("dhcp-range=192.0.2.100,192.0.2.100,1h");
    let controller =
        Controller::start_with(&switch, "192.0.2.1:7443", |it| it.args("--metrics :9744"));
    // The agent listens on an address that it does not have yet.
    host.write("/etc/belay/agent.yaml", "metrics: 192.0.2.100:9743");
    let agent = controller.join(&host);
    let fleet = || switch.curl("http://127.0.0.1:9744/metrics").ok();
    let own = || host.curl("http://192.0.2.100:9743/metrics").run().stdout;
    wait_for_samples(fleet, &[(r#"belay_controller_hosts{state="pending"}"#, 1)]);

    controller.ctl(&format!("machine approve {} --hold 100ms --nic {nic}", agent.id)).ok();
    let lease = r#"belay_dhcp_lease_expiry_timestamp_seconds{link="eth0",version="4"}"#;
    let expiry = wait_for("the lease is known", || sample(&own(), lease));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!((now..now + 3601.0).contains(&expiry), "{expiry}");
    assert!(sample(&own(), "belay_certificate_expiry_timestamp_seconds") > Some(expiry));

    host.ip("address del 192.0.2.100/24 dev eth0");
    wait_for_samples(own, &[("belay_drift_repairs_total", 1)]);

    let set = |flags: &str| controller.ctl(&format!("machine set {} {flags}", agent.id)).run();
    let unreachable = yaml("TCPProbeConfig", "storage", "endpoint: 192.0.2.1:2049");
    let apply = controller.ctl(&format!("machine apply {} - --confirm-within 2s", agent.id));
    apply.stdin(unreachable).run().exited(1);
    wait_for_samples(own, &[(r#"belay_outcomes_total{outcome="rolled-back"}"#, 1)]);
    set(&format!("--nic {spare}")).exited(0);
    let history = host.belay("history -o json").json();
    for verdict in ["applied", "staged", "refused", "rolled-back"] {
        let outcomes = history.as_array().unwrap().iter();
        let count = outcomes.filter(|outcome| outcome["verdict"] == verdict).count() as u32;
        let series = |prefix| format!(r#"{prefix}_outcomes_total{{outcome="{verdict}"}}"#);
        wait_for_samples(own, &[(&series("belay"), count)]);
        wait_for_samples(fleet, &[(&series("belay_controller"), count)]);
    }
    wait_for_samples(own, &[("belay_reboot_required", 1), ("belay_connected", 1)]);
    assert!(sample(&own(), "belay_apply_duration_seconds_sum") > Some(0.1));
    let held = r#"belay_controller_hosts_by_condition{condition="reboot-required"}"#;
    wait_for_samples(fleet, &[(held, 1), ("belay_controller_hosts_offline", 0)]);

    // This host has no bond, and need have no problem.
    let absent = ["bond_members", "bond_members_up", "problem_start_timestamp_seconds"];
    let exposed = own() + &fleet() + &absent.map(|name| format!("\nbelay_{name} ")).concat();
    let words = ALERTS.split(|next: char| !next.is_ascii_lowercase() && next != '_');
    for name in words.filter(|word| word.starts_with("belay_")) {
        let is_there = |end| exposed.contains(&format!("\n{name}{end}"));
        assert!(is_there(' ') || is_there('{'), "an alert uses {name}, which is not in {exposed}");
    }

    drop(agent);
    wait_for_samples(fleet, &[("belay_controller_hosts_offline", 1)]);
}
