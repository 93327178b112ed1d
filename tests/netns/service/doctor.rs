//! `belay doctor`.

use belay_tests::{Controller, Host};

use super::cabled;

/// The checks that fail, each with what it says.
fn failures(host: &Host) -> Vec<String> {
    let output = host.belay("doctor -o json").run();
    let findings = output.json();
    let failed =
        findings.as_array().unwrap().iter().filter(|finding| finding["result"] == "failed");
    let failures: Vec<String> =
        failed.map(|it| format!("{}: {}", it["check"].as_str().unwrap(), it["detail"])).collect();
    output.exited(i32::from(!failures.is_empty()));
    failures
}

#[test]
fn it_names_a_lost_controller_and_a_damaged_state() {
    let (host, switch) = cabled();
    host.ip("address add 192.0.2.10/24 dev eth0");
    let mut controller = Controller::start(&switch, "192.0.2.1:7443");
    controller.join(&host).process.stop();
    assert_eq!(failures(&host), [""; 0]);

    controller.process.stop();
    host.write("/var/lib/belay/state.json", "{");
    let [state, controller] = &failures(&host)[..] else { panic!("{:?}", failures(&host)) };
    assert!(state.starts_with("state:") && state.contains("restore it from a backup"), "{state}");
    assert!(
        controller.starts_with("controller:") && controller.contains("refused"),
        "{controller}"
    );
}
