//! Managers that cannot be asked to let go of one link.

use std::fs;
use std::path::Path;

use crate::network::Link;
use crate::paths::Paths;
use crate::plan::Snapshot;

/// Clients that take their links as arguments, or else serve them all.
const DHCP_CLIENTS: [&str; 5] = ["dhclient", "dhcpcd", "udhcpc", "wickedd-dhcp4", "connmand"];

/// Names such a manager of `link`, and says what to do about it.
pub fn rival(paths: &Paths, link: &Link, host: &Snapshot) -> Option<String> {
    let name = link.name();
    if let Some(file) = ifupdown_stanza(paths, name).filter(|_| name != "lo") {
        return Some(format!(
            "{name} is managed by ifupdown, which Belay cannot ask to let go; remove its `iface` stanza from {file} \
             (without `ifdown`, the link stays as it is)"
        ));
    }
    // Looking through every process is slow, and only a lease calls for it.
    host.addresses_on(&link.id)
        .find(|address| address.lifetime.is_some() && !address.is_automatic())?;
    let (client, pid) = dhcp_client(name, host)?;
    Some(format!(
        "{name} is managed by {client} (process {pid}), which Belay cannot ask to let go; stop it without releasing its lease"
    ))
}

fn ifupdown_stanza(paths: &Paths, name: &str) -> Option<String> {
    let state = fs::read_to_string(paths.host("/run/network/ifstate")).ok()?;
    let logical = state.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
    let drop_ins =
        fs::read_dir(paths.host("/etc/network/interfaces.d")).into_iter().flatten().flatten();
    let configures = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["iface", link, _, method, ..] if link == logical && method != "manual");
    let mut files = [paths.host("/etc/network/interfaces")]
        .into_iter()
        .chain(drop_ins.map(|entry| entry.path()));
    files
        .find(|file| fs::read_to_string(file).is_ok_and(|text| text.lines().any(configures)))
        .map(|file| file.display().to_string())
}

fn dhcp_client(name: &str, host: &Snapshot) -> Option<(&'static str, String)> {
    let namespace = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let ours = namespace(Path::new("/proc/self"));
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let process = entry.path();
        let command = fs::read_to_string(process.join("comm")).ok()?;
        let client = DHCP_CLIENTS.into_iter().find(|client| *client == command.trim_end())?;
        let arguments = fs::read_to_string(process.join("cmdline")).ok()?;
        let links: Vec<&str> =
            arguments.split(['\0', ' ']).filter(|word| host.link_named(word).is_some()).collect();
        let serves = namespace(&process) == ours && (links.is_empty() || links.contains(&name));
        serves.then(|| (client, entry.file_name().to_string_lossy().into_owned()))
    })
}
