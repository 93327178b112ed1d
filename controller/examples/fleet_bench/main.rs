//! Measures a real controller with a fleet of simulated hosts on loopback.

mod controller;
mod hardware;
mod host;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use belay_protocol::dial;
use belay_protocol::v1::{self, operator_client::OperatorClient};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use self::controller::Controller;
use self::host::Fleet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Each time is the median of this many.
const RUNS: usize = 5;
/// The run fails when no host has got further for this long.
const PATIENCE: Duration = Duration::from_secs(120);
/// What the controller keeps for others than hosts, and room for the checks of trials.
const SPARE_FILES: u64 = 1024;

#[derive(Parser)]
struct Arguments {
    /// The belay-controller binary
    controller: PathBuf,
    /// The belayctl binary
    belayctl: PathBuf,
    #[arg(long, default_value = "10000", value_parser = clap::value_parser!(u16).range(1..))]
    hosts: u16,
}

fn main() -> Result<()> {
    let Arguments { controller, belayctl, hosts } = Arguments::parse();
    // Started first, so that it has to raise its own limit.
    let mut controller = Controller::start(controller, belayctl)?;
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if files < u64::from(hosts) + SPARE_FILES {
        return Err(format!("the hard limit of {files} open files is too low; raise it").into());
    }
    setrlimit(Resource::RLIMIT_NOFILE, files, files)?;

    let runtime = Runtime::new()?;
    let token = controller.belayctl("token create")?.trim().parse()?;
    let fleet = Arc::new(Fleet::new(controller.url()?, token));
    let count = usize::from(hosts);
    row("hosts", hosts);

    let start = Instant::now();
    (0..hosts).for_each(|number| drop(runtime.spawn(host::run(fleet.clone(), number))));
    wait_for(&fleet, count, || fleet.ids().len())?;
    row("all enrolled and connected", seconds(start.elapsed()));

    let start = Instant::now();
    runtime.block_on(approve(&controller, &fleet))?;
    wait_for(&fleet, count, || fleet.in_sync.load(Ordering::Relaxed))?;
    row("all approved and in sync", seconds(start.elapsed()));
    row("longest trial, without its hold", seconds(fleet.longest_trial()));
    check_list(&controller, count)?;

    measure_views(&controller)?;
    // Long enough for every connection to be pinged.
    std::thread::sleep(belay_protocol::KEEPALIVE);
    row("resident memory, steady", mib(controller.memory("VmRSS")?));
    let peak = controller.memory("VmHWM")?;
    row("streams lost before the restart", fleet.lost.load(Ordering::Relaxed));

    let start = Instant::now();
    controller.kill()?;
    wait_for(&fleet, count, || count - fleet.in_sync.load(Ordering::Relaxed))?;
    controller.start_again()?;
    wait_for(&fleet, count, || fleet.in_sync.load(Ordering::Relaxed))?;
    row("all back after a kill and a restart", seconds(start.elapsed()));
    check_list(&controller, count)?;
    row("resident memory, peak", mib(peak.max(controller.memory("VmHWM")?)));
    Ok(())
}

async fn approve(controller: &Controller, fleet: &Fleet) -> Result<()> {
    let connection = dial::connect(&[controller.url()?], &controller.operator()?, PATIENCE).await?;
    let mut client = OperatorClient::new(connection.channel);
    for (number, machine) in fleet.ids() {
        let edit = Some(hardware::approval(number)?);
        client.approve_machine(v1::EditMachineRequest { machine, edit, options: None }).await?;
    }
    Ok(())
}

fn measure_views(controller: &Controller) -> Result<()> {
    for command in ["machine list", "machine list -o json"] {
        row(&format!("belayctl {command}"), median(|| controller.belayctl(command).map(drop))?);
    }
    let cookie = controller.sign_in()?;
    let open = |path: &str| match controller.get(path, &cookie)?.contains("node-00000") {
        true => Ok(()),
        false => Err(format!("the page {path} does not show the first host").into()),
    };
    row("fleet page, first", seconds(time(|| open("/"))?));
    row("fleet page", median(|| open("/"))?);
    row("fleet page with a search", median(|| open("/?q=rack%3Dr0+node-00"))?);
    Ok(())
}

/// The controller has to agree with what the hosts believe.
fn check_list(controller: &Controller, count: usize) -> Result<()> {
    let listed: Vec<v1::Machine> =
        serde_json::from_str(&controller.belayctl("machine list -o json")?)?;
    match listed.iter().filter(|it| it.online && it.condition() == "in-sync").count() {
        good if good == count => Ok(()),
        good => Err(format!("the list has {good} of {count} hosts online and in sync").into()),
    }
}

fn wait_for(fleet: &Fleet, count: usize, reached: impl Fn() -> usize) -> Result<()> {
    let (mut best, mut since) = (0, Instant::now());
    while best < count {
        std::thread::sleep(Duration::from_millis(100));
        match reached() {
            now if now > best => (best, since) = (now, Instant::now()),
            _ if since.elapsed() < PATIENCE => {}
            _ => return Err(format!("stuck at {best} of {count}: {}", fleet.last_error()).into()),
        }
    }
    Ok(())
}

fn time(work: impl Fn() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn median(work: impl Fn() -> Result<()>) -> Result<String> {
    let mut times = (0..RUNS).map(|_| time(&work)).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(seconds(times[RUNS / 2]))
}

fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

fn mib(kib: u64) -> String {
    format!("{} MiB", kib.div_ceil(1024))
}

fn row(what: &str, value: impl ToString) {
    println!("{what:<40}{:>12}", value.to_string());
}
