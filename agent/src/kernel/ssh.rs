//! Finds the SSH connections that are open to this host.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::libc;

use super::KernelError;
use super::hardware::read;
use super::socket::Netlink;
use super::wire::{self, INET, INET6, Request, field, u32_at};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_ESTABLISHED: u32 = 1;
const DEEPEST_INCLUDE: u32 = 4;

#[derive(Debug, PartialEq)]
pub struct Session {
    pub local: IpAddr,
    pub peer: IpAddr,
    /// The index of the link or VRF that the socket is tied to.
    pub bound_to: Option<u32>,
}

pub fn sessions() -> Vec<Session> {
    let ports = ports(Path::new("/etc/ssh"));
    let of_family = |(family, table)| {
        from_sock_diag(family, &ports).unwrap_or_else(|_| {
            read(Path::new(table)).lines().filter_map(|row| from_proc(row, &ports)).collect()
        })
    };
    [(INET, "/proc/thread-self/net/tcp"), (INET6, "/proc/thread-self/net/tcp6")]
        .into_iter()
        .flat_map(of_family)
        .collect()
}

fn from_sock_diag(family: u8, ports: &BTreeSet<u16>) -> Result<Vec<Session>, KernelError> {
    let mut query = [0; 56];
    query[..2].copy_from_slice(&[family, libc::IPPROTO_TCP as u8]);
    query[4..8].copy_from_slice(&(1u32 << TCP_ESTABLISHED).to_ne_bytes());
    let request = Request::new(SOCK_DIAG_BY_FAMILY, 0, &query);
    Netlink::open(NETLINK_SOCK_DIAG)?.dump(&request, |socket, sessions| {
        let length = if family == INET { 4 } else { 16 };
        let address = |offset| wire::ip(&field::<16>(socket, offset)?[..length]);
        if ports.contains(&u16::from_be_bytes(field(socket, 4)?)) {
            sessions.push(Session {
                local: address(8)?.to_canonical(),
                peer: address(24)?.to_canonical(),
                bound_to: Some(u32_at(socket, 40)?).filter(|&index| index != 0),
            });
        }
        Ok(())
    })
}

fn from_proc(row: &str, ports: &BTreeSet<u16>) -> Option<Session> {
    let mut columns = row.split_whitespace().skip(1);
    let (local, port) = proc_endpoint(columns.next()?)?;
    let (peer, _) = proc_endpoint(columns.next()?)?;
    let established = u32::from_str_radix(columns.next()?, 16) == Ok(TCP_ESTABLISHED);
    (established && ports.contains(&port)).then_some(Session { local, peer, bound_to: None })
}

/// The address is printed as 32-bit words in the host's byte order.
fn proc_endpoint(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    Some((wire::ip(&bytes).ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// Port 22 always counts: sshd may have started before its configuration was changed.
fn ports(folder: &Path) -> BTreeSet<u16> {
    let mut ports = BTreeSet::from([22]);
    // The drop-ins count even where the file that includes them is kept under /usr.
    for files in ["sshd_config", "sshd_config.d/*.conf"] {
        collect_ports(folder, files, DEEPEST_INCLUDE, &mut ports);
    }
    ports
}

fn collect_ports(folder: &Path, files: &str, depth: u32, ports: &mut BTreeSet<u16>) {
    let files = glob::glob(&folder.join(files).to_string_lossy()).into_iter().flatten().flatten();
    for text in files.map(|file| read(&file)) {
        for line in text.lines() {
            let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
            match words.next().map(str::to_ascii_lowercase).as_deref() {
                Some("port") => {
                    ports.extend(words.next().and_then(|port| port.parse::<u16>().ok()))
                }
                Some("listenaddress") => ports.extend(words.next().and_then(listen_port)),
                Some("include") if depth > 0 => {
                    words.for_each(|files| collect_ports(folder, files, depth - 1, ports));
                }
                _ => {}
            }
        }
    }
}

fn listen_port(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':')?;
    port.parse().ok().filter(|_| host.ends_with(']') || !host.contains(':'))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn ports_come_from_the_configuration_its_includes_and_its_drop_ins() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        fs::create_dir(folder.path().join("sshd_config.d")).unwrap();
        write("sshd_config", "#Port 1\n port=2201 # moved\nInclude extra sshd_config\n");
        write("extra", "ListenAddress [2001:db8::1]:2202\r\nListenAddress 2001:db8::7\n");
        write("sshd_config.d/site.conf", "ListenAddress\t192.0.2.1:2203\nPort many\n");
        assert_eq!(ports(folder.path()), [22, 2201, 2202, 2203].into());
    }

    #[test]
    fn proc_gives_only_established_connections_to_an_ssh_port() {
        let word = |bytes| format!("{:08X}", u32::from_ne_bytes(bytes));
        let mapped =
            |host| [[0; 4], [0; 4], [0, 0, 255, 255], [192, 0, 2, host]].map(word).concat();
        let row =
            |port, state| format!("  3: {}:{port} {}:D431 {state} 0:0", mapped(10), mapped(7));
        let parse = |row: String| from_proc(&row, &[22].into());
        let (local, peer) = ([192, 0, 2, 10].into(), [192, 0, 2, 7].into());
        assert_eq!(parse(row("0016", "01")), Some(Session { local, peer, bound_to: None }));
        assert_eq!(parse(row("0016", "06")), None);
        assert_eq!(parse(row("0050", "01")), None);
        assert_eq!(parse("  sl  local_address rem_address   st".into()), None);
    }
}
