//! VM nodes: QEMU boots the unchanged disk image, with the seed on a second drive.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_base::{
    atomic, note,
    program::{self, Program, QEMU_IMG},
    store::Store,
    wait,
};
use kimg_model::values::architecture::{Architecture, Qemu};

use crate::{
    host::{process::Process, programs::ip},
    state::{image::Image, lab::Firmware, layout::BRIDGE, node::Node},
};

pub fn program(architecture: Architecture) -> Program {
    let Qemu { program, package, .. } = architecture.facts().qemu;
    Program { name: program, package }
}

const KVM: &[&str] = &["-accel", "kvm", "-cpu", "host"];
/// QEMU's arguments when KVM is not available.
///
/// An emulated CPU does not speculate, and the kernel's mitigations would flush QEMU's TLB at each system call. So under
/// UEFI they are switched off.
const EMULATION: &[&str] = &[
    "-accel",
    "tcg,thread=multi,tb-size=1024",
    "-smbios",
    "type=11,value=io.systemd.stub.kernel-cmdline-extra=mitigations=off",
    "-smbios",
    concat!("type=11,value=io.systemd.credential:tmpfiles.extra=", kimg_model::asset!("lab/emulation.tmpfiles")),
];
const STATE_SIZE: u64 = 20 << 30;
const CONTROL_PLANE_MEMORY: u64 = 2560 << 20;
const WORKER_MEMORY: u64 = 1280 << 20;
/// How long to wait for a kernel to boot under KVM. If KVM works, that takes a few seconds.
const KVM_PROBE_TIMEOUT: Duration = Duration::from_secs(20);

pub fn start(node: Node, image: &Image) -> Result<Process> {
    let disk = node.disk().join("disk.qcow2");
    if !disk.exists() {
        let (base, format) = Image::disk_in(&image.folder)?;
        let base = Path::new("image").join(base.file_name().unwrap_or_default());
        let size = image.description.disk.root_offset + 2 * image.description.disk.slot_size + STATE_SIZE;
        program::run(
            QEMU_IMG
                .command()?
                .args(["create", "-f", "qcow2", "-F", format, "-b"])
                .args([&base, &disk])
                .arg(size.to_string()),
        )?;
    }
    let device = node.device();
    if ip(&format!("link show {device}")).is_err() {
        ip(&format!("tuntap add {device} mode tap"))?;
    }
    ip(&format!("link set {device} master {BRIDGE} up"))?;

    let memory =
        node.lab.memory.unwrap_or(if node.machine.is_control_plane { CONTROL_PLANE_MEMORY } else { WORKER_MEMORY });
    let architecture = image.description.image.architecture;
    let Qemu { emulated_cpu, firmware, firmware_package, .. } = architecture.facts().qemu;
    let emulation = [EMULATION, &["-cpu", emulated_cpu]].concat();
    let is_accelerated = architecture == Architecture::HOST && kvm_boots(node)?;
    let mut qemu = machine(node, architecture, if is_accelerated { KVM } else { &emulation })?;
    qemu.args(["-m", &format!("{}M", memory >> 20), "-daemonize", "-pidfile", "pid"]);
    qemu.args(["-drive", "if=virtio,format=raw,readonly=on,file=seed.iso"]);
    qemu.args(["-netdev", &format!("tap,id=lab,ifname={device},script=no,downscript=no")]);
    qemu.args(["-device", &format!("virtio-net-pci,netdev=lab,romfile=,mac={}", node.machine.mac)]);
    qemu.args(["-chardev", "file,id=console,append=on,path=console.log", "-serial", "chardev:console"]);
    if node.lab.firmware == Firmware::Uefi {
        let found = firmware.into_iter().find(|(code, _)| Path::new(code).exists());
        let (code, variables) =
            found.with_context(|| format!("there is no UEFI firmware; install the package {firmware_package}"))?;
        if !node.disk().join("uefi-variables").exists() {
            atomic::write(&node.disk().join("uefi-variables"), fs::read(variables)?, atomic::PRIVATE)?;
        }
        qemu.args(["-drive", &format!("if=pflash,format=raw,readonly=on,file={code}")]);
        qemu.args(["-drive", "if=pflash,format=raw,file=disk/uefi-variables"]);
    }
    program::run(&mut qemu)?;
    node.record_process()
}

/// Returns the QEMU command that a node and the KVM probe have in common.
///
/// Paths are relative to the node's folder, because QEMU treats a comma in a path as a separator.
fn machine(node: Node, architecture: Architecture, acceleration: &[&str]) -> Result<Command> {
    let mut qemu = program(architecture).command()?;
    qemu.current_dir(node.file("")).args(acceleration);
    qemu.args([
        "-machine",
        architecture.facts().qemu.machine,
        "-smp",
        "2",
        "-nodefaults",
        "-display",
        "none",
        "-device",
        "virtio-rng-pci",
    ]);
    // `cache=unsafe` skips fsync, which on a busy host can stall etcd for many seconds. Writes still survive a power
    // cut of the guest.
    qemu.args([
        "-drive",
        "if=none,id=root,format=qcow2,cache=unsafe,file=disk/disk.qcow2",
        "-device",
        "virtio-blk-pci,drive=root,bootindex=0",
    ]);
    Ok(qemu)
}

/// Returns whether KVM can boot a kernel. The answer is cached until the host reboots.
///
/// Under some nested hypervisors /dev/kvm opens but cannot run a kernel, so this has to be probed.
fn kvm_boots(node: Node) -> Result<bool> {
    if fs::OpenOptions::new().read(true).write(true).open("/dev/kvm").is_err() {
        note!("{}: no access to /dev/kvm, so the CPU is emulated and booting takes minutes", node.machine.name);
        return Ok(false);
    }
    // The probe boots under BIOS, and only such machines are known to have a KVM that opens and does not work.
    if !Architecture::HOST.facts().has_bios {
        return Ok(true);
    }
    let record = Store::open_default()?.root().join("kvm-trial");
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let works = match fs::read_to_string(&record).unwrap_or_default().strip_prefix(&boot) {
        Some(verdict) => verdict == "true",
        None => probe_kvm(node)?,
    };
    atomic::write(&record, format!("{boot}{works}"), atomic::PUBLIC)?;
    if !works {
        note!(
            "{}: KVM did not boot a kernel here, so the CPU is emulated and booting takes minutes",
            node.machine.name
        );
    }
    Ok(works)
}

fn probe_kvm(node: Node) -> Result<bool> {
    let console = node.file("kvm-probe.log");
    fs::write(&console, "")?;
    let mut qemu = machine(node, Architecture::HOST, KVM)?;
    qemu.args(["-m", "512M", "-snapshot", "-no-reboot", "-serial", "file:kvm-probe.log"]);
    let mut probe = qemu.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let has_booted =
        || fs::read(&console).is_ok_and(|log| String::from_utf8_lossy(&log).contains("kimg: verified root"));
    // A timeout is not an error: it means that KVM does not work.
    wait::polling(Duration::from_millis(10), "a test boot under KVM", KVM_PROBE_TIMEOUT, || {
        ensure!(has_booted() || !matches!(probe.try_wait(), Ok(None)), "the kernel has not started yet");
        Ok(())
    })
    .ok();
    probe.kill()?;
    probe.wait()?;
    Ok(has_booted())
}
