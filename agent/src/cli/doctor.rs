//! `belay doctor`: looks for what would get in Belay's way, and says what to do about it. It changes nothing.

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use belay_protocol::output;
use belay_protocol::text::{Cell, Table, Tone};
use belay_protocol::token::Token;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use super::args::Global;
use super::dispatch;
use super::settings::Run;
use crate::control::{Reply, Request};
use crate::dhcp::Leases;
use crate::engine::DaemonSettings;
use crate::managers::{self, Manager};
use crate::paths::Paths;
use crate::reconcile::Reconciler;
use crate::store::Store;
use crate::{ioctl, uplink};

const DRIVERS: [(&str, &str); 5] = [
    ("8021q", "VLANConfig"),
    ("bonding", "BondConfig"),
    ("bridge", "BridgeConfig"),
    ("dummy", "DummyLinkConfig"),
    ("vrf", "VRFConfig"),
];

/// Room for the largest documents twice: the old state file and its successor.
const ENOUGH_SPACE: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    result: Verdict,
    /// What was found and, unless all is well, what to do.
    detail: String,
}

type Found = (Verdict, String);

pub fn run(global: &Global) -> ExitCode {
    let paths = global.paths();
    let (settings, mut problems) = Run::from_environment().complete(&paths);
    problems.extend(
        settings.token.iter().filter_map(|it| it.parse::<Token>().err()).map(|why| why.to_string()),
    );
    let checks = [
        ("drivers", drivers()),
        ("managers", other_managers(global)),
        ("clock", vec![clock()]),
        ("state", vec![state(&paths)]),
        (
            "settings",
            or_ok(problems.into_iter().map(|it| (Verdict::Failed, it)).collect(), "valid"),
        ),
        ("daemon", vec![daemon(&paths)]),
        ("controller", vec![controller(&paths, &settings)]),
    ];
    let findings: Vec<Finding> = checks
        .into_iter()
        .flat_map(|(check, found)| {
            found.into_iter().map(move |(result, detail)| Finding { check, result, detail })
        })
        .collect();
    output::print(global.output, &findings, || table(&findings));
    ExitCode::from(u8::from(findings.iter().any(|finding| finding.result == Verdict::Failed)))
}

fn table(findings: &[Finding]) -> String {
    let mut table = Table::new(&["CHECK", "RESULT", "DETAIL"]);
    for finding in findings {
        let result = match finding.result {
            Verdict::Ok => Tone::Good.cell("ok"),
            Verdict::Warning => Tone::Warning.cell("warning"),
            Verdict::Failed => Tone::Bad.cell("failed"),
        };
        table.row([Cell::from(finding.check), result, Cell::from(finding.detail.as_str())]);
    }
    table.to_string()
}

fn or_ok(found: Vec<Found>, otherwise: &str) -> Vec<Found> {
    if found.is_empty() { vec![(Verdict::Ok, otherwise.into())] } else { found }
}

fn drivers() -> Vec<Found> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let list = |name| {
        fs::read_to_string(Path::new("/lib/modules").join(release.trim()).join(name))
            .unwrap_or_default()
    };
    let installed = list("modules.builtin") + &list("modules.dep");
    let missing = DRIVERS.iter().filter(|(driver, _)| {
        !Path::new("/sys/module").join(driver).exists()
            && !installed.contains(&format!("/{driver}.ko"))
    });
    let advise = |(driver, kind): &_| {
        format!("no {driver} module found; to use {kind}, install this kernel's modules")
    };
    or_ok(
        missing.map(|it| (Verdict::Warning, advise(it))).collect(),
        "every kind of link can be made",
    )
}

fn other_managers(global: &Global) -> Vec<Found> {
    let paths = global.paths();
    let host = match Reconciler::new(&paths, &global.assume_physical)
        .and_then(|mut it| it.read_links())
    {
        Ok(host) => host,
        Err(error) => return vec![(Verdict::Failed, format!("cannot read the links: {error}"))],
    };
    let mut found = Vec::new();
    for link in host.links.iter().filter(|link| link.facts.physical) {
        found.extend(managers::rival(&paths, link, &host).map(|advice| (Verdict::Warning, advice)));
        let holders =
            Manager::ALL.into_iter().filter(|manager| manager.holds(&paths, link.facts.index));
        let note = |manager| {
            format!("{manager} holds {}; a document that names it takes it over", link.name())
        };
        found.extend(holders.map(|manager| (Verdict::Ok, note(manager))));
    }
    or_ok(found, "no other manager holds a NIC")
}

fn clock() -> Found {
    let advice = "run an NTP client, or history and leases will have wrong times";
    let built =
        std::env::current_exe().and_then(fs::metadata).and_then(|program| program.modified());
    if built.is_ok_and(|built| SystemTime::now() < built) {
        (Verdict::Warning, format!("the clock is earlier than this program's own date; {advice}"))
    } else if ioctl::clock_is_synchronised() {
        (Verdict::Ok, "synchronised".into())
    } else {
        (Verdict::Warning, format!("not synchronised; {advice}"))
    }
}

fn state(paths: &Paths) -> Found {
    if let Err(error) = Store::open(paths).and_then(|_| Leases::load(paths)) {
        return (Verdict::Failed, error.to_string());
    }
    let folder = paths.state_dir();
    let (name, existing) =
        (folder.display(), folder.ancestors().find(|it| it.exists()).unwrap_or(Path::new(".")));
    match access(existing, AccessFlags::W_OK).and_then(|()| statfs(existing)) {
        Err(error) => (
            Verdict::Failed,
            format!("cannot write {name} ({}); run as root on a writable filesystem", error.desc()),
        ),
        Ok(space) if space.blocks_available() == 0 => (
            Verdict::Failed,
            format!("{name} is full, so every change is refused; free some space"),
        ),
        Ok(space)
            if space.blocks_available().saturating_mul(space.block_size().unsigned_abs())
                < ENOUGH_SPACE =>
        {
            (Verdict::Warning, format!("{name} is nearly full; free some space"))
        }
        Ok(space) if space.filesystem_type() == TMPFS_MAGIC => (
            Verdict::Warning,
            format!("{name} is in memory, so a reboot forgets this host; put it on a disk"),
        ),
        Ok(_) => (Verdict::Ok, format!("{name} is whole and writable")),
    }
}

fn daemon(paths: &Paths) -> Found {
    match dispatch::ask_running(paths, &Request::Status).map(|replies| replies?.next()) {
        Ok(Some(Reply::Status(status))) if status.daemon => match status.undo_failed {
            Some(why) => (
                Verdict::Failed,
                format!(
                    "an undo cannot finish: {why}; remove the cause, or apply a revision that works"
                ),
            ),
            None => (Verdict::Ok, "running".into()),
        },
        Ok(_) => (
            Verdict::Warning,
            "not running, so nothing is restored at boot; run `systemctl enable --now belay`"
                .into(),
        ),
        Err(failure) => (Verdict::Failed, failure.to_string()),
    }
}

fn controller(paths: &Paths, settings: &DaemonSettings) -> Found {
    match (uplink::is_enrolled(paths), settings.controllers.is_empty()) {
        (false, true) => (Verdict::Ok, "none; `belay join URL TOKEN` enrols this host".into()),
        (false, false) => (
            Verdict::Failed,
            "this host has not enrolled; `belay status` says why, or run `belay join URL TOKEN`"
                .into(),
        ),
        (true, _) => match uplink::check_now(paths, &settings.controllers) {
            Ok(()) => (Verdict::Ok, "a new connection and an authenticated call succeed".into()),
            Err(why) => (
                Verdict::Failed,
                format!(
                    "{why}; check the route, DNS and firewall on the way, and that the controller runs"
                ),
            ),
        },
    }
}
