//! A server in QEMU: disks that last, one or two NICs, and a shell that needs no network.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use belay_tests::{Controller, Host, Process, debian_packages, printed_path, wait_for};
use serde_json::Value;

use crate::site::{CONTROLLER_URL, Site};

pub const NIC: &str = "enp0s2";
pub const MAC: &str = "52:54:00:12:00:01";
/// The serial number of the blank second disk.
pub const DATA_DISK: &str = "DATA0001";
pub const DATA_BYTES: u64 = 4 << 30;

const SECOND_NIC: &str = "-netdev hubport,id=second,hubid=0 \
    -device virtio-net-pci,addr=5,netdev=second,mac=52:54:00:12:00:05,romfile=";

/// The longest that a script, or a boot, may take.
const SHELL_TIMEOUT: Duration = Duration::from_secs(900);

/// Writes the files in the current folder into the filesystem image `$0`. NetworkManager and netplan want theirs private.
const ADD_FILES: &str = r"find . -mindepth 1 -type d -printf 'mkdir /%P\n' \
    -o -printf 'rm /%P\nwrite %p /%P\nsif /%P mode 0100600\n' | debugfs -w -f - $0";

/// What configures the network until Belay takes it.
#[derive(Clone, Copy, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "NetworkManager is its name")]
pub enum Manager {
    Networkd,
    NetworkManager,
    Ifupdown,
    Ifupdown2,
    /// With cloud-init, on Debian 13.
    Netplan,
}

impl Manager {
    /// The folder with a distribution that has it.
    fn image(self) -> PathBuf {
        let name = match self {
            Self::Networkd | Self::NetworkManager => "standard",
            Self::Ifupdown => "ifupdown",
            Self::Ifupdown2 => "ifupdown2",
            Self::Netplan => "cloud",
        };
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/boot/image/build.sh");
        printed_path(Command::new(script).arg(name))
    }
}

/// A change to a public field shows at the next boot.
pub struct Server {
    pub mac: &'static str,
    /// It is `enp0s5`, on the same cable.
    pub has_second_nic: bool,
    pub kernel_arguments: String,
    manager: Manager,
    image: PathBuf,
    /// QEMU runs there, so the cable leads nowhere else.
    site: Host,
    wiring: String,
    power: Option<Running>,
}

struct Running {
    qemu: Process,
    shell: BufReader<UnixStream>,
}

struct Answer {
    stdout: String,
    stderr: String,
    code: String,
}

impl Server {
    /// A fresh installation of the distribution, booted. networkd or NetworkManager runs DHCP on its NIC.
    pub fn new(site: &Site, manager: Manager) -> Self {
        let mut server = Self::switched_off(site, manager);
        server.boot();
        server
    }

    pub fn switched_off(site: &Site, manager: Manager) -> Self {
        let image = manager.image();
        let copy = site.host.command("cp --sparse=always").arg(image.join("root.img"));
        copy.arg(site.host.path("root.img")).ok();
        File::create(site.host.path("data.img")).unwrap().set_len(DATA_BYTES).unwrap();
        Self {
            mac: MAC,
            has_second_nic: false,
            kernel_arguments: String::new(),
            manager,
            image,
            site: site.host.clone(),
            wiring: site.wiring(),
            power: None,
        }
    }

    /// Lays a folder of `boot/hosts` over the root disk, while the server is off.
    pub fn add_files(&self, folder: &str) {
        let script =
            format!("cd '{}/boot/hosts/{folder}'; {ADD_FILES}", env!("CARGO_MANIFEST_DIR"));
        self.site.command("sh -ec").arg(script).arg(self.site.path("root.img")).ok();
    }

    /// Powers on, and waits until systemd has started everything, without a failure.
    #[track_caller]
    pub fn boot(&mut self) {
        let _ = fs::remove_file(self.site.path("shell"));
        let listener = UnixListener::bind(self.site.path("shell")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let qemu = self.site.command("qemu-system-x86_64").args(&self.hardware());
        let mut qemu = qemu.arg("-append").arg(self.command_line()).spawn();
        let (shell, _) = wait_for("QEMU starts", || {
            assert!(qemu.is_running(), "QEMU stopped");
            listener.accept().ok()
        });
        shell.set_read_timeout(Some(SHELL_TIMEOUT)).unwrap();
        let running = self.power.insert(Running { qemu, shell: BufReader::new(shell) });
        running.answer().expect("the server boots");
        self.sh("until [ -S /run/dbus/system_bus_socket ]; do sleep 1; done");
        self.sh("systemctl is-system-running --wait || { systemctl --failed; false; }");
    }

    #[track_caller]
    pub fn reboot(&mut self) {
        self.running().send("systemctl reboot").unwrap();
        self.wait_for_shutdown();
        self.boot();
    }

    #[track_caller]
    pub fn wait_for_shutdown(&mut self) {
        io::copy(&mut self.running().shell, &mut io::sink()).expect("the server shuts down");
        self.running().qemu.wait().exited(0);
        self.power = None;
    }

    pub fn cut_power(&mut self) {
        self.running().qemu.kill();
        self.power = None;
    }

    /// Runs a bash script that must succeed, and gives its output without the last newline.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> String {
        let Answer { stdout, stderr, code } = self.running().run(script).expect(script);
        assert!(code == "0", "exit code {code} from: {script}\n{stdout}\n{stderr}");
        stdout
    }

    /// Installs, or reinstalls, one of the packages that were built.
    #[track_caller]
    pub fn install(&mut self, package: &str) {
        self.sh(&format!(
            "mountpoint -q /mnt/packages || mount -t 9p -o ro,msize=512000 packages /mnt/packages
             dpkg --install /mnt/packages/{package}_*.deb"
        ));
    }

    /// Enrols the installed agent, waits until it is connected, and gives the machine's ID.
    #[track_caller]
    pub fn join(&mut self, controller: &Controller) -> String {
        self.sh(&format!("belay join {CONTROLLER_URL} {}", controller.token()));
        wait_for("the machine is connected", || {
            let machine = controller.ctl("machine list -o json").json()[0].take();
            (machine["online"] == true).then(|| machine["id"].as_str().unwrap().to_owned())
        })
    }

    /// `belay status`.
    #[track_caller]
    pub fn status(&mut self) -> Value {
        serde_json::from_str(&self.sh("belay status -o json")).unwrap()
    }

    /// The IPv4 addresses of all links but loopback.
    #[track_caller]
    pub fn addresses(&mut self) -> Vec<String> {
        let lines = self.sh("ip -o -4 address show scope global");
        lines.lines().filter_map(|line| line.split_whitespace().nth(3)).map(Into::into).collect()
    }

    /// Waits until the only address is a lease from the untagged network.
    #[track_caller]
    pub fn wait_for_lease(&mut self) -> String {
        let is_leased = |address: &str| (100..200).any(|last| address == format!("192.0.2.{last}"));
        wait_for("the server has a lease and no other address", || {
            let [address] = self.addresses().try_into().ok()?;
            address.strip_suffix("/24").filter(|it| is_leased(it)).map(Into::into)
        })
    }

    #[track_caller]
    fn running(&mut self) -> &mut Running {
        self.power.as_mut().expect("the server is on")
    }

    fn hardware(&self) -> String {
        let (image, packages) = (self.image.display(), debian_packages().display());
        let (folder, mac, wiring) = (self.site.prefix(), self.mac, &self.wiring);
        let folder = folder.display();
        let second_nic = if self.has_second_nic { SECOND_NIC } else { "" };
        // Unsafe only for this machine's own power: what the guest has flushed outlives QEMU.
        let drive = "if=none,format=raw,cache=unsafe";
        format!(
            "-nodefaults -display none -no-reboot -accel tcg -m 1024
             -machine q35,sata=off,smbus=off,i8042=off -cpu qemu64,-svm
             -kernel {image}/vmlinuz -initrd {image}/initrd -serial file:{folder}/console
             -uuid 3b9d6a10-5c2e-4f7a-9b1d-2e4f6a8c0d12 -smbios type=1,serial=SERVER0001
             {wiring} -device virtio-net-pci,addr=2,netdev=cable,mac={mac},romfile= {second_nic}
             -drive {drive},id=root,file={folder}/root.img -device virtio-blk-pci,addr=3,drive=root
             -drive {drive},id=data,file={folder}/data.img
             -device virtio-blk-pci,addr=4,drive=data,serial={DATA_DISK}
             -device virtio-rng-pci -device virtio-serial-pci
             -chardev socket,id=shell,path={folder}/shell -device virtserialport,chardev=shell
             -virtfs local,path={packages},mount_tag=packages,security_model=none,readonly=on"
        )
    }

    fn command_line(&self) -> String {
        let unwanted: &[&str] = match self.manager {
            Manager::Networkd => &["NetworkManager.service", "NetworkManager-wait-online.service"],
            Manager::NetworkManager => &[
                "systemd-networkd.service",
                "systemd-networkd.socket",
                "systemd-networkd-wait-online.service",
            ],
            Manager::Ifupdown | Manager::Ifupdown2 | Manager::Netplan => &[],
        };
        let masks: String = unwanted.iter().map(|unit| format!(" systemd.mask={unit}")).collect();
        format!(
            "console=ttyS0 quiet panic=-1 mitigations=off norandmaps cryptomgr.notests no_timer_check \
             modprobe.blacklist=cfg80211 systemd.wants=network-online.target{masks} {}",
            self.kernel_arguments
        )
    }
}

impl Running {
    fn run(&mut self, script: &str) -> io::Result<Answer> {
        self.send(script)?;
        self.answer()
    }

    fn send(&mut self, script: &str) -> io::Result<()> {
        write!(self.shell.get_mut(), "{script}\0")
    }

    fn answer(&mut self) -> io::Result<Answer> {
        let mut part = || {
            let mut bytes = Vec::new();
            self.shell.read_until(0, &mut bytes)?;
            let text = bytes.strip_suffix(&[0]).ok_or(io::ErrorKind::UnexpectedEof)?;
            io::Result::Ok(String::from_utf8_lossy(text).into_owned())
        };
        Ok(Answer { stdout: part()?, stderr: part()?, code: part()? })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let console = fs::read(self.site.path("console")).unwrap_or_default();
        eprintln!("---- console\n{}", String::from_utf8_lossy(&console));
        let Some(running) = &mut self.power else { return };
        let mut show = |script: &str| {
            if let Ok(Answer { stdout, stderr, .. }) = running.run(script) {
                eprintln!("---- {script}\n{stdout}\n{stderr}");
            }
        };
        show("journalctl --quiet -o short-monotonic -u 'belay*' -u '*etwork*' -u '*ifup*' -n 200");
        show("ip address; ip route; timeout 60 belay status");
        if env::var_os("BELAY_TEST_INSPECT").is_some() {
            eprintln!("Each line of standard input is now run on the server.");
            io::stdin().lines().map_while(Result::ok).for_each(|line| show(&line));
        }
    }
}
