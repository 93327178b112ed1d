//! What the running daemon costs, how soon it repairs, and that it drops no packet.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use belay_tests::documents::yaml;
use belay_tests::{Agent, Controller, Host, Process, eventually, process_status};
use nix::sys::signal::Signal;

use crate::announcements::Announcements;
use crate::apply::{Program, SMALL, Site, peak_kibibytes};
use crate::{milliseconds, percentile};

const IDLE: Duration = Duration::from_secs(60);
/// Fewer than the daemon makes in a row before it backs off from a fight.
const REPAIRS_PER_DAEMON: usize = 14;

pub fn memory() {
    let networkd = [(); 5].map(|()| {
        let site = Site::new(0);
        let announcements = Announcements::of(&site.host);
        let networkd = Program::Networkd.prepare(&site.host, SMALL).spawn();
        announcements.wait_for_routes(SMALL.routes);
        resident(&networkd)
    });
    // By then it has made its periodic passes, and pinged its controller.
    let daemons = [(); 5].map(|()| enrolled());
    std::thread::sleep(IDLE);
    let belay = daemons.each_ref().map(|(_, _, agent)| resident(&agent.process));
    let [networkd, belay] =
        [("networkd", networkd), ("Belay, connected", belay)].map(|(name, runs)| {
            let (all, anonymous) = percentile(&runs, 50);
            println!("{name}: {all} KiB resident, of which {anonymous} KiB are not mapped files");
            all
        });
    let peaks = daemons.each_ref().map(|(_, _, agent)| status(agent.process.id(), "VmHWM"));
    println!("Belay: {} KiB at its peak", percentile(&peaks, 50));
    println!("nmstate: {} KiB at its peak", peak_kibibytes(Program::Nmstate, &Site::new(0)));
    println!("Belay / networkd: {:.2}", f64::from(belay) / f64::from(networkd));
}

pub fn repair() {
    let site = Site::new(0);
    Program::Belay.prepare(&site.host, SMALL).ok();
    time_repairs(&site.host, 1000, Duration::ZERO);
}

/// Deletes an address of the small configuration at least `count` times. Each daemon has `start_up` to itself first.
pub fn time_repairs(host: &Host, count: usize, start_up: Duration) {
    let mut times = Vec::new();
    while times.len() < count {
        let _daemon = host.daemon();
        std::thread::sleep(start_up);
        for _ in 0..REPAIRS_PER_DAEMON {
            let announcements = Announcements::of(host);
            let start = Instant::now();
            let mut delete = host.command("ip address delete 192.0.2.3/24 dev eth0").spawn();
            announcements.wait_for_address();
            times.push(start.elapsed());
            delete.wait().exited(0);
        }
    }
    let [median, high, most] = [50, 99, 100].map(|it| milliseconds(percentile(&times, it)));
    println!(
        "{} repairs: median {median:.1} ms, 99th percentile {high:.1} ms, longest {most:.1} ms",
        times.len()
    );
}

pub fn idle() {
    let site = Site::new(0);
    Program::Belay.prepare(&site.host, SMALL).ok();
    let alone = site.host.daemon();
    let (_controller, _host, connected) = enrolled();
    // The kernel's duplicate address detection has an event still to come.
    eventually("IPv6 has settled", || site.host.ip("address show tentative").is_empty());
    site.host.status();
    let daemons = [&alone, &connected.process];
    let before = daemons.map(sleeps);
    std::thread::sleep(IDLE);
    let [alone, connected] = [0, 1].map(|it| wake_ups_since(daemons[it], &before[it]));
    println!("wake-ups in {IDLE:?} with a controller, whose connection is kept alive: {connected}");
    println!("wake-ups with no controller, where only the full passes are due: {alone}");
}

pub fn pings() {
    let (router, host) = (Host::switch("router", "192.0.2.1/24"), Host::new("host"));
    host.plug("eth0", &router);
    router.sh("ip address add 192.0.2.2/24 dev br0; ip address add 203.0.113.1/32 dev lo");
    let through = |gateway: u8| {
        let fields = format!(
            "addresses: [{{address: 192.0.2.10/24}}]\nroutes: [{{gateway: 192.0.2.{gateway}}}]"
        );
        host.apply(&yaml("LinkConfig", "eth0", &fields)).ok();
    };
    let mut daemon = host.daemon();
    through(1);
    eventually("the router answers", || host.reaches("203.0.113.1"));
    lost_pings(&host, "repeat applies", |_| through(1));
    lost_pings(&host, "restarts", |_| {
        daemon.stop();
        daemon = host.daemon();
    });
    lost_pings(&host, "gateway changes", |round| through(2 - round % 2));
}

/// Pings a distant address every millisecond while `disturb` runs again and again.
fn lost_pings(host: &Host, what: &str, mut disturb: impl FnMut(u8)) {
    const ROUNDS: u8 = 100;
    let mut ping = host.command("stdbuf -oL ping -n -i 0.001 203.0.113.1").spawn();
    ping.wait_for_log("icmp_seq=");
    (0..ROUNDS).for_each(&mut disturb);
    ping.signal(Signal::SIGINT);
    let log = ping.wait().stdout;
    let summary = log.lines().find(|line| line.contains("transmitted")).unwrap();
    let counts: Vec<u32> = summary.split(' ').filter_map(|word| word.parse().ok()).collect();
    let lost = counts[0] - counts[1];
    println!("{lost} of {} pings lost over {ROUNDS} {what}", counts[0]);
}

/// A host whose small configuration came from its controller.
fn enrolled() -> (Controller, Host, Agent) {
    let (switch, host) = (Host::switch("switch", "192.0.2.1/24"), Host::new("host"));
    host.plug("eth0", &switch);
    host.ip("address add 192.0.2.2/24 dev eth0");
    let controller = Controller::start(&switch, "192.0.2.1:7443");
    let agent = controller.join(&host);
    controller.ctl(&format!("machine approve {} --name host --yes", agent.id)).ok();
    controller.ctl("machine apply host - --yes").stdin(SMALL.belay()).ok();
    assert_eq!(host.addresses("eth0").len(), SMALL.addresses as usize);
    host.wait_until_connected();
    (controller, host, agent)
}

fn resident(process: &Process) -> (u32, u32) {
    (status(process.id(), "VmRSS"), status(process.id(), "RssAnon"))
}

/// How often each of its threads has gone to sleep.
fn sleeps(process: &Process) -> BTreeMap<u32, u32> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let ids = threads.map(|it| it.unwrap().file_name().to_string_lossy().parse().unwrap());
    ids.map(|id| (id, status(id, "voluntary_ctxt_switches"))).collect()
}

/// A thread that came and went meanwhile shows in the one that started it.
fn wake_ups_since(process: &Process, before: &BTreeMap<u32, u32>) -> u32 {
    let now = sleeps(process);
    assert!(now.len() > 1, "the daemon has stopped");
    now.iter().map(|(id, count)| count - before.get(id).unwrap_or(&0)).sum()
}

/// Zero for a thread that has ended.
fn status(id: u32, field: &str) -> u32 {
    process_status(id, field).unwrap_or(0).try_into().unwrap()
}
