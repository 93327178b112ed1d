//! A link's claim against systemd-networkd or NetworkManager.

use std::io;
use std::time::{Duration, Instant};

use super::Value;
use super::drop_in::{DropIn, run};
use crate::kernel::Kernel;
use crate::managers::Manager;
use crate::network::LinkId;
use crate::paths::Paths;

const LETTING_GO: Duration = Duration::from_secs(15);

pub fn drop_in(manager: Manager, link: &LinkId) -> DropIn {
    let reload: fn(&Paths) -> io::Result<()> = match manager {
        Manager::Networkd => |paths| reload(paths, Manager::Networkd, &["networkctl", "reload"]),
        Manager::NetworkManager => {
            |paths| reload(paths, Manager::NetworkManager, &["nmcli", "general", "reload", "conf"])
        }
    };
    DropIn { path: manager.claim_file(link), service: manager.unit(), reload }
}

fn reload(paths: &Paths, manager: Manager, command: &[&str]) -> io::Result<()> {
    if paths.has_prefix() || !manager.is_running(paths) { Ok(()) } else { run(command) }
}

/// A manager removes its own addresses and routes as it lets go. Waiting for that lets the next reading show it.
pub fn write(paths: &Paths, manager: Manager, id: &LinkId, value: &Value) -> io::Result<()> {
    drop_in(manager, id).write(paths, value)?;
    if *value == Value::Absent || paths.has_prefix() {
        return Ok(());
    }
    let links =
        Kernel::open(paths, &[]).and_then(|mut kernel| kernel.links()).map_err(io::Error::other)?;
    let Some(link) = links.iter().find(|link| link.id == *id) else { return Ok(()) };
    let deadline = Instant::now() + LETTING_GO;
    while manager.holds(paths, link.facts.index) {
        if Instant::now() > deadline {
            return Err(io::Error::other(format!(
                "{manager} has not let go of {}; look for a file of its own that wins",
                link.name()
            )));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
