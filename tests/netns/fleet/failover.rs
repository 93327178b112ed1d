//! `belayctl` with several controller URLs, of which the first fails.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use belay_tests::{Controller, Host, Output, Postgres, assert_mentions, eventually};

const LISTEN: &str = "127.0.0.1:7443";

fn tokens(controller: &Controller) -> usize {
    controller.ctl("token list -o json").json().as_array().unwrap().len()
}

/// Runs a command with two URLs. The first is a proxy to the controller that breaks the connection
/// in place of passing on TLS record number `cut` from it. Also tells whether it came to that.
fn through_failing_proxy(controller: &Controller, command: &str, cut: usize) -> (Output, bool) {
    let host = &controller.host;
    let proxy = host.inside(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut server = host.inside(|| TcpStream::connect(LISTEN).unwrap());
    let urls = format!("--controller {},{LISTEN}", proxy.local_addr().unwrap());
    let mut process = controller.ctl(command).args(&urls).spawn();
    let mut client = proxy.accept().unwrap().0;
    drop(proxy);
    let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    let mut forward = |number| {
        let mut record = vec![0; 5];
        server.read_exact(&mut record)?;
        record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        server.read_exact(&mut record[5..])?;
        if number < cut { client.write_all(&record) } else { client.shutdown(Shutdown::Both) }
    };
    let was_cut = (0..=cut).all(|number| forward(number).is_ok());
    (process.wait(), was_cut)
}

#[test]
fn a_url_that_refuses_or_stalls_is_passed_over_wherever_the_list_is_given() {
    let host = Host::new("controller");
    let controller = Controller::start(&host, LISTEN);
    let _stalled = host.inside(|| TcpListener::bind("127.0.0.1:2").unwrap());
    let urls = format!("127.0.0.1:1, https://127.0.0.1:2,{LISTEN}");
    controller.ctl("token create --controller").arg(&urls).ok();
    controller.ctl("token create --controller 127.0.0.1:1 --controller").arg(LISTEN).ok();
    controller.ctl("token create").env("BELAYCTL_CONTROLLER", &urls).ok();
    let own = fs::read_to_string(host.path("/var/lib/belay-controller/belayctl.yaml")).unwrap();
    assert_mentions(&own, &[&controller.url()]);
    for line in [urls.clone(), format!("[{urls}]")] {
        host.file("several.yaml", own.replace(&controller.url(), &line));
        host.belayctl("--config several.yaml operator renew").ok();
        assert_mentions(host.sh("cat several.yaml"), &["127.0.0.1:2"]);
        host.belayctl("--config several.yaml token create").ok();
    }
    assert_eq!(tokens(&controller), 5);

    let failed = controller.ctl("token list --controller 127.0.0.1:1,127.0.0.1:3").run().exited(1);
    assert_mentions(&failed.stderr, &["127.0.0.1:1"]);
    assert_mentions(&failed.stderr, &["127.0.0.1:3"]);
}

#[test]
fn a_read_succeeds_wherever_its_connection_breaks() {
    let controller = Controller::start(&Host::new("controller"), LISTEN);
    let expected = controller.ctl("operator list").ok();
    for cut in 0.. {
        let (output, was_cut) = through_failing_proxy(&controller, "operator list", cut);
        assert_eq!(output.exited(0).stdout, expected);
        // On a busy machine the second URL can win the race, which also ends the proxy's work.
        if !was_cut && cut > 10 {
            break;
        }
    }
}

#[test]
fn a_change_is_made_at_most_once_wherever_its_connection_breaks() {
    let controller = Controller::start(&Host::new("controller"), LISTEN);
    let mut cuts = (0..15).cycle();
    eventually("the answer to an accepted change is lost", || {
        let before = tokens(&controller);
        let (output, _) = through_failing_proxy(&controller, "token create", cuts.next().unwrap());
        let made = tokens(&controller) - before;
        if output.code == 0 {
            assert_eq!(made, 1, "{output}");
            return false;
        }
        assert!(made <= 1, "{output}");
        assert_mentions(&output.exited(1).stderr, &["may have accepted"]);
        made == 1
    });
}

#[test]
fn a_replica_without_its_database_is_passed_over() {
    let host = Host::new("site");
    let postgres = Postgres::new(&host);
    let by_socket = format!("postgres://belay@/postgres?host={}", postgres.folder.display());
    let [cut_off, healthy] =
        [(LISTEN, Postgres::URL), ("127.0.0.2:7443", &by_socket)].map(|(listen, url)| {
            Controller::replica(&host, listen, |it| it.arg("--database").arg(url))
        });
    host.firewall("ip cut", "output", "tcp dport 5432 reject with tcp reset");
    assert_mentions(
        &cut_off.ctl("token list").run().exited(1).stderr,
        &["cannot use its database"],
    );

    let both = format!("--controller {},{}", cut_off.url(), healthy.url());
    healthy.ctl("token list").args(&both).ok();
    // Until the first replica's health follows, it is sent the change and refuses it.
    eventually("a change goes to the other replica", || {
        healthy.ctl("token create").args(&both).run().code == 0
    });
    assert_eq!(tokens(&healthy), 1);
    assert_mentions(
        &cut_off.ctl("token create").run().exited(1).stderr,
        &["cannot use its database"],
    );
}
