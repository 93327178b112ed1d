//! A host: network, mount, UTS and PID namespaces of its own, and a folder for `--prefix`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;

use crate::{Cmd, Process, binaries, eventually, guest};

/// The host lasts until standard input closes, which it also does when the test process is killed.
/// Its first process then ends, and the kernel kills the rest and frees the namespaces.
const KEEPER: &str = r#"
    unshare --net --mount --uts --pid --fork sh -ec '
        read -r pid _ </proc/self/stat
        mount -t proc proc /proc
        echo "$pid"
        read -r _'
    rm -rf "$0"
"#;

/// Clones refer to the same host, which ends with the last of them and of its [`Process`]es.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    name: String,
    folder: PathBuf,
    keeper: Child,
    /// The host's first process, as this machine numbers it.
    pid: u32,
    files_made: AtomicUsize,
    has_veth: AtomicBool,
}

impl Host {
    /// A host called `name`, with only a loopback link.
    pub fn new(name: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("belay-").tempdir().unwrap().keep();
        Self::in_folder(name, folder)
    }

    pub(crate) fn in_folder(name: &str, folder: PathBuf) -> Self {
        fs::create_dir_all(folder.join("root")).unwrap();
        let mut keeper = Command::new("sh")
            .args(["-c", KEEPER])
            .arg(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut pid = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        let pid = pid.trim().parse().expect("making namespaces needs root; use scripts/test");
        let (files_made, has_veth) = Default::default();
        let host =
            Self(Arc::new(Inner { name: name.into(), folder, keeper, pid, files_made, has_veth }));
        host.inside(|| {
            nix::unistd::sethostname(name).unwrap();
            isolate_files();
        });
        host.new_boot_id();
        host.ip("link set lo up");
        host
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Where a path such as `/etc/resolv.conf` is under this host's prefix.
    pub fn path(&self, path: &str) -> PathBuf {
        self.prefix().join(path.trim_start_matches('/'))
    }

    pub fn prefix(&self) -> PathBuf {
        self.0.folder.join("root")
    }

    /// Writes a file beside the prefix, and gives its path. Commands start in that folder.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes a file such as `/etc/hosts` under the prefix, and gives its path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.file(&format!("root/{}", path.trim_start_matches('/')), content)
    }

    /// A command line, split at white space. Add arguments that hold any with [`Cmd::arg`].
    pub fn command(&self, line: &str) -> Cmd {
        let (program, args) = line.split_once(' ').unwrap_or((line, ""));
        Cmd::new(self, program).args(args)
    }

    /// Runs a shell script that must succeed, and gives its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh -ec").arg(script).ok()
    }

    /// `belay`, under this host's prefix. Links named `eth*` count as physical, except on a host in
    /// the guest that has no veth.
    pub fn belay(&self, args: &str) -> Cmd {
        let belay = Cmd::new(self, binaries::agent(self)).arg("--prefix").arg(self.prefix());
        let real_nics = guest::is_inside() && !self.0.has_veth.load(Ordering::Relaxed);
        belay.args(if real_nics { "" } else { "--assume-physical eth*" }).args(args)
    }

    /// `belay` with no prefix, which calls the host's services. Its files go to the guest's own `/etc`
    /// and `/var`, so mount something over what it will write.
    pub fn belay_without_prefix(&self, _guest: &guest::Guest, args: &str) -> Cmd {
        Cmd::new(self, binaries::agent(self)).args(args)
    }

    /// `belay status`.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.belay("status -o json").json()
    }

    /// Waits until `belay status` lists just these problems, each as `KIND SUBJECT`, and gives them.
    #[track_caller]
    pub fn wait_for_problems(&self, expected: &[&str]) -> Value {
        crate::wait_for(&format!("the problems are {expected:?}"), || {
            let problems = self.status()["problems"].take();
            let name = |it: &Value| format!("{} {}", it["kind"], it["subject"]).replace('"', "");
            let is_it = problems.as_array()?.iter().map(name).eq(expected.iter().copied());
            is_it.then_some(problems)
        })
    }

    /// Starts `belay run`, and waits until it answers.
    #[track_caller]
    pub fn daemon(&self) -> Process {
        self.start_daemon(self.belay("run"))
    }

    /// Like [`Host::daemon`], for a `belay run` with settings of its own.
    #[track_caller]
    pub fn start_daemon(&self, run: Cmd) -> Process {
        let mut daemon = run.spawn();
        eventually("the daemon answers", || {
            assert!(daemon.is_running(), "the daemon stopped");
            let status = self.belay("status -o json").run().stdout;
            serde_json::from_str::<Value>(&status).is_ok_and(|status| status["daemon"] == true)
        });
        daemon
    }

    /// Runs `work` on a thread in this host's network, mount and UTS namespaces. Sockets that it
    /// opens stay in the host. Network sysctls are the host's, but `/proc/self` is not there.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.enter(&["net", "uts", "mnt"], work)
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> std::io::Result<Child> {
        // A shared process group can lose its last parent in the session whenever another test's
        // background process ends. The kernel then hangs up on it, if a member is stopped.
        command.current_dir(&self.0.folder).process_group(0);
        self.enter(&["net", "uts", "pid", "mnt"], || command.spawn())
    }

    fn enter<T: Send>(&self, kinds: &[&str], work: impl FnOnce() -> T + Send) -> T {
        let namespaces: Vec<_> = kinds.iter().map(|kind| self.namespace(kind)).collect();
        let entered = || {
            unshare(CloneFlags::CLONE_FS).unwrap();
            for namespace in &namespaces {
                setns(namespace, CloneFlags::empty()).unwrap();
            }
            work()
        };
        thread::scope(|scope| scope.spawn(entered).join()).unwrap_or_else(|why| resume_unwind(why))
    }

    fn namespace(&self, kind: &str) -> File {
        File::open(format!("/proc/{}/ns/{kind}", self.0.pid)).expect("the host is running")
    }

    /// What `ip`, run outside any host, takes after `netns`.
    pub(crate) fn pid(&self) -> u32 {
        self.0.pid
    }

    /// Makes Belay believe that the host has rebooted. [`Host::reboot`] also resets its network.
    pub fn new_boot_id(&self) {
        let id = self.scratch("boot-id");
        fs::write(&id, fs::read("/proc/sys/kernel/random/uuid").unwrap()).unwrap();
        self.inside(|| bind(&id, Path::new("/proc/sys/kernel/random/boot_id")));
    }

    pub(crate) fn scratch(&self, purpose: &str) -> PathBuf {
        let number = self.0.files_made.fetch_add(1, Ordering::Relaxed);
        self.0.folder.join(format!("{number}.{purpose}"))
    }

    pub(crate) fn note_veth(&self) {
        self.0.has_veth.store(true, Ordering::Relaxed);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        // What made a test fail may also keep its host from ending.
        if !thread::panicking() {
            let _ = self.keeper.wait();
        }
    }
}

/// Keeps a mistake, in Belay or in a test, away from this machine's settings and disks.
fn isolate_files() {
    let fresh = |kind: &str, target: &str| {
        mount(Some(kind), target, Some(kind), MsFlags::empty(), None::<&str>)
            .unwrap_or_else(|error| panic!("cannot mount {kind} on {target}: {error}"));
    };
    fresh("sysfs", "/sys");
    fresh("tmpfs", "/run");
    if guest::is_inside() {
        return;
    }
    bind(Path::new("/etc"), Path::new("/etc"));
    let read_only = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(None::<&str>, "/etc", None::<&str>, read_only, None::<&str>).unwrap();

    // Namespaces do not hide block devices, so the host gets a /dev without any.
    let dev = Path::new("/run/dev");
    fs::create_dir_all(dev.join("net")).unwrap();
    for name in ["null", "zero", "full", "random", "urandom", "tty", "net/tun"] {
        if Path::new("/dev").join(name).exists() {
            File::create(dev.join(name)).unwrap();
            bind(&Path::new("/dev").join(name), &dev.join(name));
        }
    }
    for (name, target) in [
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
        ("ptmx", "pts/ptmx"),
    ] {
        std::os::unix::fs::symlink(target, dev.join(name)).unwrap();
    }
    fs::create_dir(dev.join("pts")).unwrap();
    fresh("devpts", "/run/dev/pts");
    bind(dev, Path::new("/dev"));
}

fn bind(source: &Path, target: &Path) {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .unwrap_or_else(|error| panic!("cannot bind {}: {error}", target.display()));
}
