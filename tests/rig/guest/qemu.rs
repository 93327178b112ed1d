//! The guest, as the test process outside it sees it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, mem};

use serde_json::{Value, json};

use super::hardware::{CABLES, NVME, SATA, VIRTIO, far_mac, mac};
use crate::{binaries, printed_path, wait_for};

/// Starts a line by which a test asks for a monitor command.
pub const REQUEST: &str = "@monitor ";
/// Starts the line that ends a test's output, with its exit code.
const EXIT: &str = "@exit ";
/// The longest that the guest may be silent.
const SILENCE: Duration = Duration::from_secs(900);

/// With fixed addresses, QEMU reuses its translation of a program from one run to the next. The
/// timer check would fail the boot on a busy machine.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off norandmaps no_timer_check net.ifnames=0 intel_iommu=on iommu=pt";

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rig/guest");

/// QEMU lasts until standard input closes, which it also does when the test process is killed. The
/// folder goes too, unless a line came first.
const KEEPER: &str = r#"
    "$@" >qemu.log 2>&1 &
    read -r _; closed=$?
    kill -9 $!; wait
    [ "$closed" = 0 ] || rm -rf "$PWD"
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum DiskOrder {
    Usual,
    /// In other PCI slots, behind other disks that take their old names.
    Reversed,
}

/// The NIC at the near end of cable 0.
#[derive(Clone, Copy, PartialEq)]
pub enum FirstNic {
    E1000e,
    /// It has SR-IOV. This guest also has a GPU and an IOMMU, and may need a newer QEMU than is installed.
    Igb,
}

pub struct Qemu {
    pub first_nic: FirstNic,
    pub order: DiskOrder,
    folder: PathBuf,
    keeper: Child,
    port: BufReader<UnixStream>,
    monitor: BufReader<UnixStream>,
}

impl Qemu {
    pub fn new(first_nic: FirstNic) -> Self {
        let (binaries, kernel) = (binaries::all(), fetch("kernel"));
        let folder = tempfile::Builder::new().prefix("belay-guest-").tempdir().unwrap().keep();
        for (image, gibibytes) in [("nvme", 8), ("sata", 4), ("virtio", 2)] {
            File::create(folder.join(image)).unwrap().set_len(gibibytes << 30).unwrap();
        }
        // The boot script reads these a line at a time, so nothing needs quoting.
        let settings = [env::current_exe().unwrap(), binaries, env::current_dir().unwrap()];
        let mut settings = settings.map(|path| path.display().to_string()).to_vec();
        settings.push(env::var("PATH").unwrap());
        let passed_on = env::vars().filter(|(name, _)| name.starts_with("BELAY_"));
        settings.extend(passed_on.map(|(name, value)| format!("{name}={value}")));
        fs::write(folder.join("settings"), settings.join("\n") + "\n").unwrap();
        fs::copy(Path::new(SCRIPTS).join("boot.sh"), folder.join("boot.sh")).unwrap();
        std::os::unix::fs::symlink(kernel, folder.join("kernel")).unwrap();
        Self::boot(folder, first_nic, DiskOrder::Usual)
    }

    fn boot(folder: PathBuf, first_nic: FirstNic, order: DiskOrder) -> Self {
        let program = match first_nic {
            FirstNic::E1000e => "qemu-system-x86_64".into(),
            FirstNic::Igb => fetch("qemu"),
        };
        let [port, monitor] = ["port", "monitor"].map(|name| {
            let _ = fs::remove_file(folder.join(name));
            UnixListener::bind(folder.join(name)).unwrap()
        });
        let keeper = Command::new("sh")
            .args(["-c", KEEPER, "keeper"])
            .arg(program)
            .args(arguments(first_nic, order).iter().flat_map(|line| line.split(' ')))
            .args(["-append", KERNEL_OPTIONS])
            .current_dir(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let [port, monitor] = [port, monitor].map(|listener| {
            listener.set_nonblocking(true).unwrap();
            let (stream, _) = wait_for("QEMU starts", || {
                let log = fs::read_to_string(folder.join("qemu.log")).unwrap_or_default();
                assert!(!log.contains("not found"), "{log}scripts/test installs QEMU");
                listener.accept().ok()
            });
            stream.set_read_timeout(Some(SILENCE)).unwrap();
            BufReader::new(stream)
        });
        let mut qemu = Self { first_nic, order, folder, keeper, port, monitor };
        qemu.execute(json!({ "execute": "qmp_capabilities" }));
        assert_eq!(qemu.relay_output(), ("0".into(), false), "the guest did not boot");
        qemu
    }

    /// Cuts the power and boots again.
    pub fn restart(&mut self, order: DiskOrder) {
        writeln!(self.keeper.stdin.as_ref().unwrap()).unwrap();
        self.keeper.wait().unwrap();
        let folder = mem::take(&mut self.folder);
        *self = Self::boot(folder, self.first_nic, order);
    }

    pub fn run_test(&mut self, name: &str, boot: u32) {
        writeln!(self.port.get_mut(), "{boot} {name}").unwrap();
        let (code, passed) = self.relay_output();
        assert!(code == "0" && passed, "the test failed in the guest, in boot {boot}");
    }

    pub fn reset_hardware(&mut self) {
        for cable in 0..CABLES {
            self.human_command(&format!("set_link near{cable} on"));
            self.human_command(&format!("set_link far{cable} on"));
        }
        for file in fs::read_dir(&self.folder).unwrap().flatten() {
            if file.file_name().to_string_lossy().starts_with("plugged-") {
                fs::remove_file(file.path()).unwrap();
            }
        }
    }

    /// Gives the exit code, and whether exactly one test ran and passed.
    fn relay_output(&mut self) -> (String, bool) {
        let mut passed = false;
        loop {
            let line = read_line(&mut self.port).unwrap_or_else(|| self.died());
            passed |= line.starts_with("test result: ok. 1 passed");
            if let Some(code) = line.strip_prefix(EXIT) {
                return (code.into(), passed);
            } else if let Some(command) = line.strip_prefix(REQUEST) {
                self.human_command(command);
                writeln!(self.port.get_mut()).unwrap();
            } else if !line.is_empty() {
                println!("{line}");
            }
        }
    }

    fn human_command(&mut self, command: &str) {
        let arguments = json!({ "command-line": command });
        let request = json!({ "execute": "human-monitor-command", "arguments": arguments });
        // QEMU frees an unplugged disk's drive a moment after the guest has seen the disk go.
        let answer = wait_for(&format!("the ID is free for {command}"), || {
            Some(self.execute(request.clone()))
                .filter(|it| !it.to_string().contains("Duplicate ID"))
        });
        assert!(matches!(answer.as_str().unwrap().trim(), "" | "OK"), "{command}: {answer}");
    }

    fn execute(&mut self, request: Value) -> Value {
        let _ = writeln!(self.monitor.get_mut(), "{request}");
        loop {
            let line = read_line(&mut self.monitor).unwrap_or_else(|| self.died());
            let mut answer: Value = serde_json::from_str(&line).unwrap();
            assert!(answer.get("error").is_none(), "{request}: {answer}");
            if let Some(value) = answer.get_mut("return") {
                return value.take();
            }
        }
    }

    fn died(&self) -> ! {
        let [qemu, console] = ["qemu.log", "console"]
            .map(|log| fs::read(self.folder.join(log)).unwrap_or_default())
            .map(|log| String::from_utf8_lossy(&log).into_owned());
        panic!("the guest did not finish\n{qemu}\n{console}");
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Closes its standard input first.
        let _ = self.keeper.wait();
    }
}

fn read_line(stream: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    let length = stream.read_until(b'\n', &mut line).ok()?;
    (length > 0).then(|| String::from_utf8_lossy(&line).trim_end().into())
}

/// The path that `fetch-WHAT.sh` prints.
fn fetch(what: &str) -> PathBuf {
    printed_path(&mut Command::new(format!("{SCRIPTS}/fetch-{what}.sh")))
}

/// Paths are relative to the guest's folder. No NIC leads anywhere but to another.
fn arguments(first_nic: FirstNic, order: DiskOrder) -> Vec<String> {
    // Not probed: where /dev/kvm is nested, it can open and then hang the guest.
    let accelerator = env::var("BELAY_TEST_ACCEL").unwrap_or("tcg".into());
    let share = "-virtfs local,security_model=none,multidevs=remap";
    let mut lines = vec![
        format!("-nodefaults -display none -no-reboot -machine q35 -accel {accelerator}"),
        // Emulated, the "fast" string instructions and a fifth level of page tables are slow.
        "-cpu max,erms=off,fsrm=off,la57=off".into(),
        "-m 2048 -kernel kernel/vmlinuz -initrd kernel/initrd -serial file:console".into(),
        "-uuid 8f1c2d3e-4a5b-4c6d-8e7f-901a2b3c4d5e -smbios type=1,serial=GUEST0001".into(),
        "-qmp unix:monitor -chardev socket,id=port,path=port".into(),
        "-device virtio-serial-pci -device virtserialport,chardev=port".into(),
        format!("{share},path=/,mount_tag=root,readonly=on"),
        format!("{share},path=kernel/modules,mount_tag=modules,readonly=on"),
        format!("{share},path=.,mount_tag=shared"),
        "-device virtio-scsi-pci".into(),
    ];
    let first = match first_nic {
        FirstNic::E1000e => "e1000e",
        FirstNic::Igb => {
            lines.push(
                "-device intel-iommu -device pcie-root-port,id=root,slot=1 -device bochs-display,romfile=".into(),
            );
            "igb,bus=root"
        }
    };
    // LACP only negotiates on links that have a speed.
    let virtio = "virtio-net-pci,speed=1000,duplex=full";
    for cable in 0..CABLES {
        let near = if cable == 0 { first } else { virtio };
        for (end, model, mac) in [("near", near, mac(cable)), ("far", virtio, far_mac(cable))] {
            lines.push(format!("-netdev hubport,id={end}{cable}-hub,hubid={cable}"));
            lines.push(format!(
                "-device {model},id={end}{cable},netdev={end}{cable}-hub,mac={mac},romfile="
            ));
        }
    }
    lines.extend(disks(order));
    lines
}

fn disks(order: DiskOrder) -> Vec<String> {
    let drive = |image: &str, device: &str| {
        format!(
            "-drive if=none,id={image},file={image},format=raw,cache=unsafe,discard=unmap \
             -device {device},drive={image}"
        )
    };
    let mut disks = vec![
        drive("nvme", &format!("nvme,serial={NVME}")),
        drive("sata", &format!("ide-hd,bus=ide.1,serial={SATA},wwn=0x5000c500a0000001")),
        drive("virtio", &format!("virtio-blk-pci,serial={VIRTIO}")),
    ];
    if let DiskOrder::Reversed = order {
        let decoys = ["nvme,serial=DECOY1", "ide-hd,bus=ide.0,serial=DECOY2", "virtio-blk-pci"];
        disks.extend(decoys.iter().enumerate().map(|(number, device)| {
            format!(
                "-blockdev null-co,node-name=decoy{number},size=1048576,read-zeroes=on \
                 -device {device},drive=decoy{number}"
            )
        }));
        disks.reverse();
    }
    disks
}
