//! The controller's process, and what an operator does with it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use belay_protocol::dial::ControllerUrl;
use belay_protocol::tls::{ClientTls, Credentials};
use tempfile::TempDir;

use crate::Result;

pub struct Controller {
    command: Command,
    process: Child,
    belayctl: PathBuf,
    grpc: SocketAddr,
    web: SocketAddr,
    folder: TempDir,
}

impl Controller {
    pub fn start(program: PathBuf, belayctl: PathBuf) -> Result<Self> {
        // Below the ports that the kernel gives to clients, so that no host takes one in a restart.
        let mut free = (17443..18443).filter_map(|port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?.local_addr().ok()
        });
        let (grpc, web) = free.next().zip(free.next()).ok_or("no port is free")?;
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(&program);
        command
            .arg("--data-dir")
            .arg(folder.path())
            .stderr(File::create(folder.path().join("log"))?);
        command.args(["--listen", &grpc.to_string(), "--web", &web.to_string()]);
        let process = command.spawn().map_err(|why| format!("{}: {why}", program.display()))?;
        let mut controller = Self { command, process, belayctl, grpc, web, folder };
        while !controller.config().exists() {
            if controller.process.try_wait()?.is_some() {
                return Err(fs::read_to_string(controller.folder.path().join("log"))?.into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(controller)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.process = self.command.spawn()?;
        Ok(())
    }

    fn config(&self) -> PathBuf {
        self.folder.path().join("belayctl.yaml")
    }

    pub fn url(&self) -> Result<ControllerUrl> {
        Ok(self.grpc.to_string().parse()?)
    }

    pub fn operator(&self) -> Result<ClientTls> {
        let config: serde_yaml::Value = serde_yaml::from_slice(&fs::read(self.config())?)?;
        let credentials: Credentials = serde_yaml::from_value(config.clone())?;
        Ok(ClientTls::mutual(config["ca"].as_str().unwrap_or_default(), &credentials)?)
    }

    pub fn belayctl(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new(&self.belayctl);
        let output =
            command.arg("--config").arg(self.config()).args(arguments.split(' ')).output()?;
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout)?),
            false => Err(String::from_utf8_lossy(&output.stderr).into()),
        }
    }

    /// Returns the cookie.
    pub fn sign_in(&self) -> Result<String> {
        let response = self.get(url::Url::parse(&self.belayctl("web login")?)?.path(), "")?;
        let cookie = response.lines().find_map(|line| line.strip_prefix("set-cookie: "));
        Ok(cookie.and_then(|it| it.split(';').next()).ok_or("the link set no cookie")?.into())
    }

    /// The whole response.
    pub fn get(&self, path: &str, cookie: &str) -> Result<String> {
        let (mut stream, mut response) = (TcpStream::connect(self.web)?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\nCookie: {cookie}\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    /// A field of `/proc/PID/status`, in KiB.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        Ok(line.and_then(|it| it.split_whitespace().nth(1)).ok_or("it has ended")?.parse()?)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
