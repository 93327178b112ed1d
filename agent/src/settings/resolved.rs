//! systemd-resolved, configured by a drop-in.
//!
//! Its bus calls set servers for one link only, and it refuses them on a link that networkd manages.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Value, file};
use crate::paths::Paths;
use crate::store::file::create_private_dir;

const UNIT: &str = "systemd-resolved.service";
const DROP_IN: &str = "/run/systemd/resolved.conf.d/90-belay.conf";
/// Exists from before the drop-in changes until resolved has read it.
const RELOAD_OWED: &str = "resolved-reload";

/// Whether it runs, or is enabled and so may be about to.
pub fn is_in_use(paths: &Paths) -> bool {
    let signs = [
        "/run/systemd/units/invocation:",
        "/etc/systemd/system/sysinit.target.wants/",
        "/etc/systemd/system/multi-user.target.wants/",
    ];
    !paths.has_prefix()
        && Path::new("/run/systemd/system").is_dir()
        && signs.iter().any(|start| fs::symlink_metadata(format!("{start}{UNIT}")).is_ok())
}

/// The file is only the truth once a write that a crash cut short has been finished.
pub fn read(paths: &Paths) -> io::Result<Value> {
    if fs::remove_file(paths.run_dir().join(RELOAD_OWED)).is_ok()
        && let Err(error) = reload(paths)
    {
        tracing::warn!("systemd-resolved may be using old settings: {error}");
    }
    file::read(paths, DROP_IN.as_ref())
}

pub fn write(paths: &Paths, value: &Value) -> io::Result<()> {
    let owed = paths.run_dir().join(RELOAD_OWED);
    create_private_dir(&paths.run_dir())?;
    fs::write(&owed, "")?;
    file::write(paths, DROP_IN.as_ref(), value)?;
    reload(paths)?;
    let _ = fs::remove_file(owed);
    Ok(())
}

fn reload(paths: &Paths) -> io::Result<()> {
    if !is_in_use(paths) {
        return Ok(());
    }
    // Before systemd 256 this is a restart, and a few of those in a row would hit the start limit.
    let _ = systemctl("reset-failed");
    systemctl("try-reload-or-restart")
}

/// Bounded, because a trial's deadline waits behind it.
fn systemctl(verb: &str) -> io::Result<()> {
    let output = Command::new("timeout")
        .args(["20", "systemctl", verb, UNIT])
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let why = Some(said.trim()).filter(|said| !said.is_empty()).unwrap_or("it timed out");
    Err(io::Error::other(format!("`systemctl {verb} {UNIT}` failed: {why}")))
}
