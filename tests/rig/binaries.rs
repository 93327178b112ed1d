//! Finds the binaries under test. Their paths stay private, so tests can only run them in a host.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::Host;

/// Names a folder of binaries to use as they are.
const PREBUILT: &str = "BELAY_TEST_BINARIES";

/// Under a host's prefix, a link to the programs that it runs in place of today's.
const INSTALLED: &str = "/installed-programs";

pub fn agent(host: &Host) -> PathBuf {
    folder(host, "belay-agent").join("belay")
}

pub fn controller(host: &Host) -> PathBuf {
    folder(host, "belay-controller").join("belay-controller")
}

pub fn ctl(host: &Host) -> PathBuf {
    folder(host, "belay-ctl").join("belayctl")
}

fn folder(host: &Host, package: &'static str) -> PathBuf {
    host.path(INSTALLED).read_link().unwrap_or_else(|_| built(package))
}

impl Host {
    /// Later commands run the programs in this folder, or today's with `None`. As with a package
    /// upgrade, processes that are running stay as they are.
    pub fn install(&self, programs: Option<&Path>) {
        let _ = std::fs::remove_file(self.path(INSTALLED));
        if let Some(programs) = programs {
            let programs = programs.canonicalize().expect("the folder of programs exists");
            std::os::unix::fs::symlink(programs, self.path(INSTALLED)).unwrap();
        }
    }
}

/// The folder with all of them.
pub fn all() -> PathBuf {
    built("belay-agent");
    built("belay-ctl");
    built("belay-controller")
}

/// The folder with their `.deb` packages, which are only ever installed in a guest.
pub fn debian_packages() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(folder) = env::var_os("BELAY_TEST_PACKAGES") {
            return folder.into();
        }
        let binaries = all();
        let folder = binaries.join("packages");
        let _ = std::fs::remove_dir_all(&folder);
        let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/build"));
        build.args(["--format", "deb", "--binaries"]).arg(binaries).arg("--out").arg(&folder);
        let output = build.output().expect("packaging/build runs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        folder
    });
    &FOLDER
}

/// Cargo does not build one package's binaries for another's tests, so stale ones would be tested.
fn built(package: &'static str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

    if let Some(folder) = env::var_os(PREBUILT) {
        return folder.into();
    }
    let test = env::current_exe().unwrap();
    let folder = test.ancestors().nth(2).expect("tests run from target/PROFILE/deps");
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(package) {
        let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--package", package, "--profile"]).arg(profile);
        // Build scripts watch what cargo sets for this test, and would run again.
        for (name, _) in env::vars_os() {
            let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
            if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                cargo.env_remove(name);
            }
        }
        let output = cargo.output().expect("cargo runs");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "cannot build {package}:\n{errors}");
        built.insert(package);
    }
    folder.into()
}
