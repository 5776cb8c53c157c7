//! The files that boot a slot: the kernel, the initrd, and both as one EFI program.

use anyhow::{Result, ensure};

use super::{cmdline, grub, initrd, kernel::Kernel, microcode, root::Root, tools::Tools, uki};
use crate::{
    recipe::KernelArgs,
    rootfs::{Tree, elf},
};

/// The programs that `early-boot` needs.
const EARLY_PROGRAMS: [&str; 11] = [
    "/usr/lib/kimg/early-boot",
    "/usr/lib/systemd/systemd",
    "/usr/bin/mount",
    "/usr/bin/partx",
    "/usr/bin/systemd-repart",
    "/usr/sbin/blkid",
    "/usr/sbin/e2fsck",
    "/usr/sbin/losetup",
    "/usr/sbin/mkfs.ext4",
    "/usr/sbin/modprobe",
    "/usr/sbin/resize2fs",
];

/// The kernel and initrd of an image. Neither depends on the root's hash.
pub struct Boot {
    pub(super) kernel: Kernel,
    initrd: Vec<u8>,
    os_release: Vec<u8>,
}

impl Boot {
    pub fn of(tree: &Tree, tools: &Tools) -> Result<Self> {
        elf::closure(tree, EARLY_PROGRAMS)?;
        for folder in ["/dev", "/etc", "/home", "/opt", "/proc", "/root", "/run", "/sys", "/tmp", "/var"] {
            ensure!(tree.get(folder).is_some_and(|entry| entry.is_directory()), "the image lacks the folder {folder}");
        }
        let kernel = Kernel::find(tree)?;
        let initrd = [microcode::archive(tree, tools.facts.microcode)?, initrd::build(tree, &kernel, tools)?].concat();
        Ok(Self { kernel, initrd, os_release: tree.read("/usr/lib/os-release")? })
    }

    /// Returns the files of a slot's folder on the ESP. They name no slot, so a disk and an update contain the same ones.
    pub fn slot_files(&self, root: &Root, args: &KernelArgs, tools: &Tools) -> Result<[(&'static str, Vec<u8>); 4]> {
        let Self { kernel, initrd, .. } = self;
        let cmdline = cmdline::for_slot(root, args, tools.facts);
        let uki = self.unified(tools, &cmdline, initrd)?;
        Ok([
            ("bios.cfg", grub::bios_entry(&cmdline).into()),
            ("initrd", initrd.clone()),
            ("uki.efi", uki),
            ("vmlinuz", kernel.image.clone()),
        ])
    }

    /// Returns a unified kernel image with this command line and initrd.
    pub(super) fn unified(&self, tools: &Tools, cmdline: &[String], initrd: &[u8]) -> Result<Vec<u8>> {
        uki::assemble(
            tools.read(&format!("usr/lib/systemd/boot/efi/{}", tools.facts.efi_stub))?,
            &[
                (".osrel", &self.os_release),
                (".cmdline", cmdline.join(" ").as_bytes()),
                (".uname", self.kernel.release.as_bytes()),
                (".initrd", initrd),
                (".linux", &self.kernel.image),
            ],
        )
    }
}
