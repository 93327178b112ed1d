//! A file that takes effect only once a service has read it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{fs, io};

use super::{Value, file};
use crate::paths::Paths;
use crate::store::file::create_private_dir;

pub struct DropIn {
    pub path: PathBuf,
    pub service: &'static str,
    pub reload: fn(&Paths) -> io::Result<()>,
}

impl DropIn {
    /// Exists from before the file changes until the service has read it.
    fn reload_owed(&self, paths: &Paths) -> PathBuf {
        paths.run_dir().join(format!("reload-{}", self.service))
    }

    /// The file is only the truth once a write that a crash cut short has been finished.
    pub fn read(&self, paths: &Paths) -> io::Result<Value> {
        if fs::remove_file(self.reload_owed(paths)).is_ok()
            && let Err(error) = (self.reload)(paths)
        {
            tracing::warn!("{} may be using old settings: {error}", self.service);
        }
        file::read(paths, &self.path)
    }

    pub fn write(&self, paths: &Paths, value: &Value) -> io::Result<()> {
        create_private_dir(&paths.run_dir())?;
        fs::write(self.reload_owed(paths), "")?;
        file::write(paths, &self.path, value)?;
        (self.reload)(paths)?;
        let _ = fs::remove_file(self.reload_owed(paths));
        Ok(())
    }
}

/// Bounded, because a trial's deadline waits behind it.
pub fn run(command: &[&str]) -> io::Result<()> {
    let output = Command::new("timeout")
        .args(["--signal=KILL", "20"])
        .args(command)
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let why = Some(said.trim()).filter(|said| !said.is_empty()).unwrap_or("it timed out");
    Err(io::Error::other(format!("`{}` failed: {why}", command.join(" "))))
}
