//! `belay-controller`: takes the data folder, listens, and serves until it is told to stop.

use std::error::Error;
use std::fs::{DirBuilder, File, TryLockError};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use belay_protocol::parse_listen;
use clap::{Parser, Subcommand};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info, warn};

use crate::operator_config::{self, OperatorConfig};
use crate::pki;
use crate::service::Service;
use crate::store::{self, Store};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Every call takes the service's one lock, so more threads would only wait.
const BLOCKING_THREADS: usize = 4;
/// A whole fleet dials at once when the controller comes back.
const BACKLOG: u32 = 4096;

/// Keeps the inventory and configuration of a fleet of Belay hosts
#[derive(Parser)]
#[command(name = "belay-controller", version)]
struct Arguments {
    /// Holds the database and the CA. The first start writes belayctl.yaml there
    #[arg(
        long,
        value_name = "DIR",
        env = "BELAY_DATA_DIR",
        global = true,
        default_value = "/var/lib/belay-controller"
    )]
    data_dir: PathBuf,
    /// Where agents and belayctl connect. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", env = "BELAY_LISTEN", default_value = "0.0.0.0:7443", value_parser = parse_listen)]
    listen: SocketAddr,
    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR", env = "BELAY_METRICS", value_parser = parse_listen)]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    web: crate::web::Settings,
    /// How long a host's certificate lasts. Hosts renew it half way [default: 90d]
    #[arg(long, value_name = "TIME", env = "BELAY_CERTIFICATE_LIFETIME", value_parser = parse_lifetime)]
    certificate_lifetime: Option<Duration>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a consistent copy of the database, CA included, to a new file. The controller may be running
    Backup { file: PathBuf },
}

fn parse_lifetime(text: &str) -> std::result::Result<Duration, &'static str> {
    let allowed = Duration::from_secs(2)..=Duration::from_secs(3650 * 24 * 60 * 60);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| allowed.contains(time))
        .ok_or("give a time from 2s to 3650d, like 90d")
}

pub fn main() -> ExitCode {
    let arguments: Arguments = belay_protocol::manual::parse_or_write();
    belay_protocol::log::init();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            error!("{why}");
            ExitCode::FAILURE
        }
    }
}

async fn run(
    Arguments { data_dir, listen, metrics, web, certificate_lifetime, command }: Arguments,
) -> Result<()> {
    if let Some(Command::Backup { file }) = command {
        return Ok(store::backup(&data_dir.join(store::FILE_NAME), &file)?);
    }
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let _lock = lock(&data_dir)?;
    let config = data_dir.join(operator_config::FILE_NAME);
    let store = open_store(&data_dir.join(store::FILE_NAME), &config)?;
    let service = Service::new(store, certificate_lifetime.unwrap_or(pki::HOST_LIFETIME))?;
    let listener = bind(listen).map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let bound = listener.local_addr()?;
    crate::web::start(&service, web).await?;
    if let Some(address) = metrics {
        crate::metrics::start(service.clone(), address)
            .map_err(|error| format!("cannot serve metrics on {address}: {error}"))?;
    }
    write_config(&service, &config, bound)?;
    info!("listening on {bound}");
    tokio::spawn(crate::systemd::report(service.clone(), bound));

    tokio::spawn(service.clone().drive_rollouts());
    // Streams never end by themselves, and all that was promised is stored: nothing to wait for.
    tokio::select! {
        served = crate::grpc::serve(service, listener) => served?,
        _ = terminate.recv() => info!("stopping"),
        _ = interrupt.recv() => info!("stopping"),
    }
    Ok(())
}

fn lock(folder: &Path) -> Result<File> {
    let name = folder.display();
    let opened = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .and_then(|()| File::open(folder));
    let handle =
        opened.map_err(|error| format!("cannot use {name} as the data folder: {error}"))?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => Err(format!("another controller is using {name}").into()),
        Err(TryLockError::Error(error)) => Err(format!("cannot lock {name}: {error}").into()),
    }
}

fn open_store(database: &Path, config: &Path) -> Result<Store> {
    if config.exists() && !database.exists() {
        let (database, config) = (database.display(), config.display());
        return Err(format!(
            "{database} is missing; restore it from a backup, or delete {config} to start afresh \
             with a new CA that no host trusts"
        )
        .into());
    }
    Ok(Store::open(database)?)
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Writes new credentials if the file is missing, and follows a changed address unless an operator
/// has put a URL of their own there.
fn write_config(service: &Service, path: &Path, bound: SocketAddr) -> Result<()> {
    let url = local_url(bound);
    if !path.exists() {
        let ca = service.authority().pem.clone();
        OperatorConfig::new(url.clone(), ca, service.add_operator("admin")?).save(path)?;
        info!("wrote an operator's credentials to {}", path.display());
    }
    let written = service.replace_local_url(&url)?;
    match OperatorConfig::load(path) {
        Ok(mut config)
            if config.controller != url && Some(&config.controller) == written.as_ref() =>
        {
            config.controller = url;
            config.save(path)?;
        }
        Ok(_) => {}
        Err(why) => warn!("{why}"),
    }
    Ok(())
}

fn local_url(mut address: SocketAddr) -> String {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    format!("https://{address}")
}
