//! Who may confirm: a person at a terminal, and the site's probes.

use std::net::{TcpListener, TcpStream};

use belay_tests::Controller;
use belay_tests::documents::document;

use super::*;

const OLD: &str = "192.0.2.10/24";
const NEW: &str = "192.0.2.11/24";

fn probe() -> String {
    document("TCPProbeConfig", "storage", json!({"endpoint": "192.0.2.1:2049"}))
}

#[test]
fn a_terminal_gets_a_trial_and_a_prompt_for_a_step_on_the_ssh_path() {
    let (host, router) = site();
    host.apply(&uplink(OLD)).ok();
    let server = host.inside(|| TcpListener::bind("[::]:22").unwrap());
    let _client = router.inside(|| TcpStream::connect("192.0.2.10:22").unwrap());
    let _session = server.accept().unwrap();
    host.file("new.yaml", uplink(NEW));
    host.file(
        "on-terminal",
        r#": >screen; { until grep -q 'Keep it' screen; do sleep 0.05; done; echo "$ANSWER"; } |
           script --quiet --return --flush --command "$*" screen"#,
    );
    for (answer, code, address) in [("", 1, OLD), ("y", 0, NEW)] {
        host.belay("apply new.yaml")
            .env("ANSWER", answer)
            .under("sh on-terminal")
            .run()
            .exited(code);
        assert_eq!(host.addresses("eth0"), [address]);
    }
}

#[test]
fn confirm_is_refused_while_a_probe_fails() {
    let (host, router) = site();
    let _daemon = host.daemon();
    host.apply(&(uplink(OLD) + &probe())).args("--confirm-within 1h").ok();
    assert_mentions(
        host.belay("confirm").run().exited(1).stderr,
        &["probe storage fails", "--force"],
    );
    let _storage = router.inside(|| TcpListener::bind("192.0.2.1:2049").unwrap());
    host.belay("confirm").ok();
    assert_eq!(host.last_outcome()["verdict"], "applied");
}

#[test]
fn a_controllers_trial_needs_its_probes_to_pass() {
    let (host, router) = site();
    host.sh("ip link set eth0 up; ip address add 192.0.2.9/24 dev eth0");
    let controller = Controller::start(&router, "192.0.2.1:7443");
    let agent = controller.join(&host);
    controller.ctl(&format!("machine approve {}", agent.id)).ok();
    let apply = |window| {
        let command =
            format!("machine apply {} - --hold 100ms --confirm-within {window}", agent.id);
        controller.ctl(&command).stdin(uplink(OLD) + &probe()).run()
    };
    apply("5s").exited(1);
    assert_mentions(host.last_outcome(), &["rolled-back", "probe storage fails"]);
    assert_eq!(host.addresses("eth0"), ["192.0.2.9/24"]);

    let _storage = router.inside(|| TcpListener::bind("192.0.2.1:2049").unwrap());
    apply("2m").exited(0);
    assert_eq!(host.addresses("eth0"), [OLD, "192.0.2.9/24"]);
}
