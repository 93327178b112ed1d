//! A log that nobody reads holds nothing up.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use belay_tests::documents::link;
use belay_tests::{Cmd, Host, assert_mentions, eventually};
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use serde_json::json;

use super::cabled;

const JOURNAL: &str = "/run/systemd/journal/socket";

/// `belay run`, started by a script that does `setup` first.
fn run_after(host: &Host, setup: &str, args: &str) -> Cmd {
    let script = host.file("start", format!("{setup}\nexec \"$@\""));
    host.belay("run").args(args).under(&format!("sh {}", script.display()))
}

/// A pipe that is full, and its reading end.
fn full_pipe(host: &Host) -> (String, File) {
    let path = host.path("log");
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    let reader = File::options().read(true).write(true).open(&path).unwrap();
    let mut filler = File::options().write(true).custom_flags(O_NONBLOCK).open(&path).unwrap();
    while filler.write(b"\n").is_ok() {}
    (format!("exec >{0} 2>&1", path.display()), reader)
}

#[track_caller]
fn assert_a_trial_is_undone(host: &Host) {
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    host.apply(&link("eth0", &["192.0.2.11/24"], json!({}))).args("--confirm-within 200ms").run();
    eventually("the trial ends", || host.last_outcome()["verdict"] == "rolled-back");
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
}

#[test]
fn a_full_pipe_holds_up_neither_an_undo_nor_the_exit() {
    let (host, _switch) = cabled();
    let (redirect, _reader) = full_pipe(&host);
    let mut daemon = host.start_daemon(run_after(&host, &redirect, ""));
    assert_a_trial_is_undone(&host);
    daemon.stop().exited(0);
}

#[test]
fn a_full_pipe_does_not_keep_a_daemon_that_fails_from_exiting() {
    let host = Host::new("host");
    let (redirect, _reader) = full_pipe(&host);
    run_after(&host, &redirect, "--token nonsense").run().exited(2);
}

#[test]
fn dropped_lines_are_counted_and_reported_when_the_log_flows_again() {
    let (host, _switch) = cabled();
    host.apply(&link("eth0", &["192.0.2.10/24"], json!({}))).ok();
    // Each of these is logged at the start, and together they are more than may wait.
    let typos: String = (0..10_000).map(|number| format!("typo{number}: 1\n")).collect();
    host.write("/etc/belay/agent.yaml", &typos);
    let (redirect, reader) = full_pipe(&host);
    let _daemon = host.start_daemon(run_after(&host, &redirect, "--metrics localhost:9743"));

    let scrape = host.curl("http://127.0.0.1:9743/metrics").ok();
    let sample = scrape.lines().find_map(|it| it.strip_prefix("belay_log_lines_dropped_total "));
    let counted: usize = sample.unwrap().parse().unwrap();
    assert!(counted > 0);
    let mut kept = 0;
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let report = lines.find(|line| {
        kept += usize::from(line.contains("typo"));
        line.contains("lines were dropped")
    });
    let reported = report.unwrap().split(' ').find_map(|word| word.parse::<usize>().ok()).unwrap();
    assert!(reported >= counted && kept + reported >= 10_000, "{kept} {counted} {reported}");
}

#[test]
fn a_stalled_journal_holds_up_no_undo_and_gets_every_entry_later() {
    let (host, _switch) = cabled();
    let journal = host.inside(|| {
        fs::create_dir_all("/run/systemd/journal").unwrap();
        let journal = UnixDatagram::bind(JOURNAL).unwrap();
        let filler = UnixDatagram::unbound().unwrap();
        filler.set_nonblocking(true).unwrap();
        while filler.send_to(b"", JOURNAL).is_ok() {}
        journal
    });
    let as_systemd = "exec 2>stream; export JOURNAL_STREAM=$(stat -c %d:%i stream)";
    let mut daemon = host.start_daemon(run_after(&host, as_systemd, ""));
    assert_a_trial_is_undone(&host);

    journal.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut buffer = [0; 4096];
    let mut entries = std::iter::repeat_with(|| {
        let length = journal.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    });
    let entry = entries.find(|entry| entry.contains("undoing")).unwrap();
    assert_mentions(
        entry,
        &["SYSLOG_IDENTIFIER\n\x05\0\0\0\0\0\0\0belay\n", "PRIORITY\n", "MESSAGE\n"],
    );
    drop(journal);
    daemon.stop().exited(0);
}
