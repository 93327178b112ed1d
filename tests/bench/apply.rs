//! The time from a program's start until the kernel has announced its last route.

use std::time::{Duration, Instant};

use belay_tests::{Cmd, Host, cable};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use self::Program::{Belay, IpBatch, Networkd, Nmstate};
use crate::announcements::Announcements;
use crate::load::cost;
use crate::work::{Work, foreign_routes};
use crate::{milliseconds, percentile};

pub const SMALL: Work = Work { addresses: 2, routes: 2 };
const LARGE: Work = Work { addresses: 250, routes: 10_000 };
const FULL_TABLE: u32 = 500_000;

pub fn small() {
    let [_, _, nmstate, belay] = race([IpBatch, Networkd, Nmstate, Belay], SMALL, 0, 21);
    println!("Belay / nmstate: {:.2}", belay / nmstate);
}

pub fn large() {
    let [ip, _, belay] = race([IpBatch, Nmstate, Belay], LARGE, 0, 11);
    race([Networkd], LARGE, 0, 3);
    let [_, tenfold] = race([IpBatch, Belay], Work { routes: 10 * LARGE.routes, ..LARGE }, 0, 5);
    println!("Belay / ip -batch: {:.2}", belay / ip);
    println!("Belay at ten times the routes / Belay: {:.2}", tenfold / belay);
}

pub fn crowded() {
    let [_, networkd, _, belay] = race([IpBatch, Networkd, Nmstate, Belay], SMALL, FULL_TABLE, 5);
    println!("Belay / networkd: {:.2}", belay / networkd);
    let [alone, beside] = [0, FULL_TABLE].map(|foreign| {
        percentile(&[(); 3].map(|()| peak_kibibytes(Belay, &Site::new(foreign))), 50)
    });
    println!("Belay's peak memory: {alone} KiB alone, {beside} KiB beside those routes");
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    IpBatch,
    Networkd,
    Nmstate,
    Belay,
}

impl Program {
    /// Writes its configuration, and gives the command that applies it.
    pub fn prepare(self, host: &Host, work: Work) -> Cmd {
        match self {
            IpBatch => host.command("ip -batch").arg(host.file("work", work.ip_batch())),
            Nmstate => host
                .command("nmstatectl -q apply --kernel")
                .arg(host.file("work.yaml", work.nmstate())),
            Belay => {
                host.belay("apply --no-conflict-check").arg(host.file("work.yaml", work.belay()))
            }
            Networkd => {
                host.file("work.network", work.networkd());
                // With /sys read-only, it does not wait for udev.
                host.sh("mkdir -p /run/systemd/network /run/systemd/networkd.conf.d
                    install -m 644 work.network /run/systemd/network
                    printf '[Network]\nManageForeignRoutes=no\n' >/run/systemd/networkd.conf.d/bench.conf
                    mount -o remount,bind,ro /sys");
                host.command("/lib/systemd/systemd-networkd")
            }
        }
    }
}

/// A fresh host with one veth, which is up.
pub struct Site {
    pub host: Host,
    _peer: Host,
}

impl Site {
    pub fn new(foreign: u32) -> Self {
        let (host, peer) = (Host::new("host"), Host::new("peer"));
        cable((&host, "eth0"), (&peer, "eth0"));
        // As the package leaves it.
        host.sh("mkdir -p root/var/lib/belay root/run/belay");
        host.command("ip -batch -").stdin(foreign_routes(foreign)).ok();
        Self { host, _peer: peer }
    }
}

impl Drop for Site {
    /// Left to the end of the namespace, this would run in the background of the next measurement.
    fn drop(&mut self) {
        self.host.command("ip link delete eth0").run();
    }
}

/// Runs the programs in turns, prints their times, and gives each one's median in milliseconds.
fn race<const N: usize>(
    programs: [Program; N],
    work: Work,
    foreign: u32,
    rounds: usize,
) -> [f64; N] {
    println!("{work}, beside {foreign} foreign routes; {rounds} rounds");
    let rounds: Vec<_> = (0..rounds).map(|_| programs.map(|it| run(it, work, foreign))).collect();
    std::array::from_fn(|turn| {
        let (announced, exited): (Vec<_>, Vec<_>) = rounds.iter().map(|round| round[turn]).unzip();
        let [least, median, most] = [0, 50, 100].map(|it| milliseconds(percentile(&announced, it)));
        let exit =
            percentile(&exited, 50).map(|it| format!(", exit at {:.1} ms", milliseconds(it)));
        let name = format!("{:?}", programs[turn]);
        println!(
            "  {name:8} {median:8.1} ms ({least:.1} to {most:.1}){}",
            exit.unwrap_or_default()
        );
        median
    })
}

/// The time until the last route, and until the exit of a program that has one.
fn run(program: Program, work: Work, foreign: u32) -> (Duration, Option<Duration>) {
    let site = Site::new(foreign);
    let command = program.prepare(&site.host, work);
    let announcements = Announcements::of(&site.host);
    // Otherwise the first program to sync a file would pay for the set-up's writes.
    nix::unistd::sync();
    let start = Instant::now();
    let mut process = command.spawn();
    announcements.wait_for_routes(work.routes);
    let announced = start.elapsed();
    let exited = (program != Networkd).then(|| {
        let pid = Id::Pid(Pid::from_raw(process.id().cast_signed()));
        waitid(pid, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        let exited = start.elapsed();
        process.wait().exited(0);
        exited
    });
    let routes = site.host.ip("route show root 198.18.0.0/15").lines().count();
    let made = (site.host.addresses("eth0").len(), routes);
    assert_eq!(made, (work.addresses as usize, work.routes as usize), "{program:?}");
    (announced, exited)
}

pub fn peak_kibibytes(program: Program, site: &Site) -> u32 {
    cost(program.prepare(&site.host, SMALL)).1
}
