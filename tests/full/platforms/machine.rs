//! An emulated machine that is watched through its serial port.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use kimg_tests::{
    disk::{Built, shell},
    emulation, machine_lock, scratch,
};
use tempfile::TempDir;

/// A boot that prints nothing for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(300);
pub const ESP: &str = "disk.raw@@2M";
pub const VIRTIO_DISK: &str = "-drive if=virtio,format=raw,cache=unsafe,file=disk.raw";

#[derive(Clone, Copy)]
pub enum Firmware {
    Bios,
    Uefi,
    /// UEFI that has enrolled the test key of Debian's `ovmf` package.
    SecureBoot,
}

pub struct Machine {
    folder: TempDir,
    firmware: Firmware,
    _alone: fs::File,
}

struct Power(Child);

impl Drop for Power {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Firmware {
    fn ovmf_variant(self) -> Option<&'static str> {
        match self {
            Self::Bios => None,
            Self::Uefi => Some(""),
            Self::SecureBoot => Some(".snakeoil"),
        }
    }
}

impl Machine {
    pub fn new(image: &Built, firmware: Firmware) -> Self {
        let machine = Self::without_disk(firmware);
        machine.shell(&format!("cp --sparse=always {} disk.raw", image.file("raw")));
        machine
    }

    pub fn without_disk(firmware: Firmware) -> Self {
        let machine = Self { _alone: machine_lock(), folder: scratch(), firmware };
        if let Some(variant) = firmware.ovmf_variant() {
            machine.shell(&format!("cp /usr/share/OVMF/OVMF_VARS_4M{variant}.fd variables"));
        }
        machine
    }

    /// Runs a script on the host, in the folder that contains `disk.raw`.
    pub fn shell(&self, script: &str) -> String {
        shell(self.folder.path(), script)
    }

    /// Returns a command that runs on the host, in that folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        command
    }

    /// Like [`Self::boot_with`], with `disk.raw` as a virtio disk and no network.
    pub fn boot_until(&self, awaited_text: &str) -> String {
        self.boot_with(VIRTIO_DISK, awaited_text)
    }

    /// Boots, cuts the power as soon as the console shows `awaited_text`, and returns the console's text. `devices` are more
    /// arguments for QEMU.
    pub fn boot_with(&self, devices: &str, awaited_text: &str) -> String {
        let log = self.folder.path().join("console");
        fs::write(&log, "").expect("an empty log");
        let mut power = Power(self.qemu(devices).spawn().expect("qemu-system-x86 is installed"));
        let (mut length, mut last_output) = (0, Instant::now());
        loop {
            let is_off = power.0.try_wait().expect("QEMU's state").is_some();
            let console = read_console(&log);
            if console.contains(awaited_text) {
                println!("{console}");
                return console;
            }
            if console.len() > length {
                (length, last_output) = (console.len(), Instant::now());
            }
            // The installer would repeat its complaint for ever.
            let is_over = is_off || console.contains("problem: [install") || last_output.elapsed() > STUCK_AFTER;
            assert!(!is_over, "the console never showed `{awaited_text}`:\n{console}");
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn qemu(&self, devices: &str) -> Command {
        let mut qemu = self.command("qemu-system-x86_64");
        // With two emulated CPUs, one can trip over code that the kernel is patching on the other.
        let hardware = "-nodefaults -machine q35 -accel tcg -smp 1 -m 1024 -nic none \
            -display none -action reboot=shutdown -serial file:console -device virtio-rng-pci";
        qemu.args(hardware.split_whitespace()).stdin(Stdio::null());
        qemu.args(emulation::arguments(self.folder.path()).split_whitespace()).args(devices.split_whitespace());
        if let Some(variant) = self.firmware.ovmf_variant() {
            let code = format!("if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M{variant}.fd");
            qemu.args(["-drive", &code, "-drive", "if=pflash,format=raw,file=variables"]);
        }
        qemu
    }

    /// Writes an image to slot B, which is partition 4, as an update would.
    pub fn fill_slot_b(&self, image: &Built) {
        self.shell(&image.copy_root("disk.raw", image.root_offset + image.slot_size));
        self.shell(&format!(
            "sgdisk -u 4:{} disk.raw; mcopy -s -i {}@@2M ::kimg/a b; mcopy -s -i {ESP} b ::kimg/b",
            image.slot_uuid(),
            image.file("raw"),
        ));
    }

    pub fn choose_slots(&self, default: &str, trial: &str) {
        let block = format!("# GRUB Environment Block\nkimg_default={default}\nkimg_try={trial}\n");
        fs::write(self.folder.path().join("grubenv"), format!("{block:#<1024}")).expect("a new file");
        self.shell(&format!("mcopy -o -i {ESP} grubenv ::kimg/grubenv"));
    }

    pub fn spoil_kernel(&self, slot: &str) {
        self.shell(&format!("echo spoilt | tee vmlinuz uki.efi; mcopy -o -i {ESP} vmlinuz uki.efi ::kimg/{slot}/"));
    }
}

/// Returns the console's text without its unfinished last line.
fn read_console(log: &Path) -> String {
    let console = String::from_utf8_lossy(&fs::read(log).expect("the log")).replace('\r', "");
    console[..console.rfind('\n').unwrap_or(0)].to_owned()
}
