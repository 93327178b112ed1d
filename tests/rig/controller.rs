//! A real controller, and agents that have joined it.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::{Cmd, Host, Postgres, Process, binaries, eventually, wait_for};

const DATA_DIR: &str = "/var/lib/belay-controller";

pub struct Controller {
    pub process: Process,
    pub host: Host,
    listen: SocketAddr,
    data_dir: PathBuf,
    _database: Option<Arc<Postgres>>,
}

pub struct Agent {
    /// The machine's ID at the controller.
    pub id: String,
    pub process: Process,
}

impl Controller {
    /// Listens on an address that `host` has, such as `192.0.2.1:7443`. A later controller on the
    /// same host finds this one's data.
    #[track_caller]
    pub fn start(host: &Host, listen: &str) -> Self {
        Self::start_with(host, listen, |command| command)
    }

    /// Like [`Controller::start`], with more arguments or variables.
    #[track_caller]
    pub fn start_with(host: &Host, listen: &str, adjust: impl FnOnce(Cmd) -> Cmd) -> Self {
        let database = Postgres::in_place_of_sqlite(host);
        let adjust = |command: Cmd| match database {
            Some(_) => adjust(command.env("BELAY_DATABASE", Postgres::URL)),
            None => adjust(command),
        };
        let started = Self::start_in(host, host.path(DATA_DIR), listen, adjust);
        Self { _database: database, ..started }
    }

    /// One of several on this host, each with a data folder of its own. `adjust` names their database.
    #[track_caller]
    pub fn replica(host: &Host, listen: &str, adjust: impl FnOnce(Cmd) -> Cmd) -> Self {
        Self::start_in(host, host.path(&format!("{DATA_DIR}-{listen}")), listen, adjust)
    }

    #[track_caller]
    fn start_in(
        host: &Host,
        data_dir: PathBuf,
        listen: &str,
        adjust: impl FnOnce(Cmd) -> Cmd,
    ) -> Self {
        let command = Cmd::new(host, binaries::controller(host))
            .args(&format!("--listen {listen} --data-dir"))
            .arg(&data_dir);
        let (mut process, listen) = (adjust(command).spawn(), listen.parse().unwrap());
        eventually("the controller listens", || {
            assert!(process.is_running(), "the controller stopped");
            data_dir.join("belayctl.yaml").exists()
                && host
                    .inside(|| TcpStream::connect_timeout(&listen, Duration::from_secs(1)))
                    .is_ok()
        });
        Self { process, host: host.clone(), listen, data_dir, _database: None }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.listen)
    }

    /// `belayctl` on the controller's host, with the operator's credentials.
    pub fn ctl(&self, args: &str) -> Cmd {
        let config = self.data_dir.join("belayctl.yaml");
        self.host.belayctl("--config").arg(config).args(args)
    }

    #[track_caller]
    pub fn token(&self) -> String {
        self.ctl("token create").ok().trim().into()
    }

    /// `belayctl machine show`.
    #[track_caller]
    pub fn machine(&self, id: &str) -> Value {
        self.ctl(&format!("machine show {id} -o json")).json()
    }

    /// Waits until the controller shows a machine as online, or as offline.
    #[track_caller]
    pub fn wait_until_online(&self, id: &str, online: bool) {
        let state = if online { "online" } else { "offline" };
        eventually(&format!("{id} is {state}"), || self.machine(id)["online"] == online);
    }

    /// Starts the daemon on `host` with a new token, and waits until the machine is pending.
    #[track_caller]
    pub fn join(&self, host: &Host) -> Agent {
        let run = host.belay(&format!("run --controller {} --token {}", self.url(), self.token()));
        let process = host.start_daemon(run);
        let id = wait_for("the agent is connected", || {
            let controller = &host.status()["controller"];
            controller["machineId"]
                .as_str()
                .filter(|_| controller["connected"] == true)
                .map(Into::into)
        });
        Agent { id, process }
    }
}

impl Host {
    /// Waits until this host's daemon says that it is connected to a controller.
    #[track_caller]
    pub fn wait_until_connected(&self) {
        eventually("the agent is connected", || self.status()["controller"]["connected"] == true);
    }

    /// `belay-controller` with no arguments but these.
    pub fn belay_controller(&self, args: &str) -> Cmd {
        Cmd::new(self, binaries::controller(self)).args(args)
    }

    /// `belayctl` without credentials.
    pub fn belayctl(&self, args: &str) -> Cmd {
        Cmd::new(self, binaries::ctl(self)).args(args)
    }
}
