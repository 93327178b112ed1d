//! What Belay costs on a host with very many links of others, or very many routes of its own.

use std::time::{Duration, Instant};

use belay_tests::{Cmd, Host, Process, eventually, process_status};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::apply::{Program, SMALL, Site};
use crate::daemon::time_repairs;
use crate::work::Work;

/// Long enough for two of the daemon's periodic full passes.
const CHURN_SECONDS: u32 = 50;
/// A start reads all links, and is not what is measured.
const START_UP: Duration = Duration::from_secs(2);
const HUGE: Work = Work { addresses: 250, routes: 100_000 };

pub fn containers() {
    for count in [400, 4000] {
        let site = Site::new(0);
        let host = &site.host;
        Program::Belay.prepare(host, SMALL).ok();
        let pair = |name: &str| {
            format!(
                "link add pod{name} group 7 up type veth peer far{name}\nlink set far{name} up\n"
            )
        };
        let pairs = String::from_iter((0..count / 2).map(|number| pair(&number.to_string())));
        host.command("ip -batch -").stdin(pairs).ok();
        eventually("IPv6 has settled", || host.ip("address show tentative").is_empty());
        host.file("pair", pair(""));
        let churn = "while ip -batch pair; do sleep 1; ip link delete pod; done";
        let churn = host.command("sh -c").arg(churn).spawn();

        let daemon = host.daemon();
        std::thread::sleep(START_UP);
        let (start, before) = (Instant::now(), processor_time(&daemon));
        std::thread::sleep(Duration::from_secs(CHURN_SECONDS.into()));
        let share = (processor_time(&daemon) - before).div_duration_f64(start.elapsed());
        let resident = mebibytes(&daemon, "VmRSS");
        println!("beside {count} links: {:.2}% of a core, {resident:.1} MiB", share * 100.0);
        drop(daemon);
        time_repairs(host, 200, START_UP);
        drop(churn);
        host.ip("link delete group 7");
    }
}

pub fn huge() {
    println!("{HUGE}");
    let site = Site::new(0);
    let (host, file) = (&site.host, site.host.file("work.yaml", HUGE.belay()));
    let apply = || host.belay("apply --no-conflict-check").arg(&file);
    let daemon = host.daemon();
    let peak = |after: &str| {
        let stored = std::fs::metadata(host.path("/var/lib/belay/state.json")).unwrap().len();
        let (peak, stored) = (mebibytes(&daemon, "VmHWM"), stored >> 20);
        println!("the daemon's peak after {after}: {peak:.0} MiB; state file {stored} MiB");
    };
    apply().args("--confirm-within 10m").ok();
    peak("the trial has begun");
    host.belay("rollback").ok();
    assert_eq!(routes(host), 0);
    peak("its undo");
    apply().ok();
    assert_eq!(routes(host), HUGE.routes as usize);
    peak("a confirmed apply");

    host.status();
    let before = processor_time(&daemon);
    let (own, _) = cost(host.belay("status"));
    let both = own + (processor_time(&daemon) - before).as_secs_f64();
    println!("`belay status`: {both:.2} s of CPU, the daemon's included");
    drop(daemon);
    let (seconds, peak) = cost(host.belay("status"));
    println!("without the daemon: {seconds:.2} s of CPU, {} MiB at its peak", peak >> 10);

    let site = Site::new(0);
    let (_, peak) = cost(Program::Belay.prepare(&site.host, HUGE));
    println!("an apply without the daemon: {} MiB at its peak", peak >> 10);
}

fn routes(host: &Host) -> usize {
    host.ip("route show root 198.18.0.0/15").lines().count()
}

/// Its seconds of CPU, and its peak memory in KiB.
pub fn cost(command: Cmd) -> (f64, u32) {
    let output = command.under("time --format %U,%S,%M").run().exited(0);
    let figures = output.stderr.lines().last().unwrap().split(',');
    let figures = Vec::from_iter(figures.map(|it| it.parse::<f64>().unwrap()));
    (figures[0] + figures[1], figures[2] as u32)
}

fn processor_time(process: &Process) -> Duration {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(process.id().cast_signed())).unwrap();
    clock_gettime(clock).unwrap().into()
}

fn mebibytes(process: &Process, field: &str) -> f64 {
    process_status(process.id(), field).unwrap() as f64 / 1024.0
}
