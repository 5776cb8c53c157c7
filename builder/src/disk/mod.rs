//! A tree becomes a verified root file system, the files that boot it, and a disk that holds both.

mod cmdline;
mod esp;
mod grub;
mod initrd;
mod kernel;
mod layout;
mod root;
mod tools;
mod uki;

use std::{
    io::{self, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Result, ensure};
pub use cmdline::KernelArgs;
use fs_err::File;
use kernel::Kernel;
pub use layout::Layout;
use nix::unistd::{Whence, lseek};
pub use root::Root;
pub use tools::Tools;

use crate::rootfs::{Tree, elf};

/// What `early-boot` cannot do without.
const EARLY_PROGRAMS: [&str; 9] = [
    "/usr/lib/kimg/early-boot",
    "/usr/lib/systemd/systemd",
    "/usr/bin/mount",
    "/usr/bin/systemd-repart",
    "/usr/sbin/blkid",
    "/usr/sbin/e2fsck",
    "/usr/sbin/mkfs.ext4",
    "/usr/sbin/modprobe",
    "/usr/sbin/resize2fs",
];

/// The kernel and initrd of an image. Neither depends on the root's hash.
pub struct Boot {
    kernel: Kernel,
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
        let initrd = initrd::build(tree, &kernel, tools)?;
        Ok(Self { kernel, initrd, os_release: tree.read("/usr/lib/os-release")? })
    }
}

pub struct Disk<'a> {
    pub root: &'a Root,
    pub boot: &'a Boot,
    pub layout: Layout,
    pub kernel_args: &'a KernelArgs,
}

impl Disk<'_> {
    /// Writes a sparse raw disk that ends after slot A. Parts are made in `scratch`.
    pub fn write(&self, tools: &Tools, scratch: &Path, path: &Path) -> Result<()> {
        let Boot { kernel, initrd, os_release } = self.boot;
        let cmdline = self.kernel_args.command_line(self.root);
        let uki = uki::assemble(
            tools.read(uki::STUB)?,
            &[
                (".osrel", os_release),
                (".cmdline", cmdline.join(" ").as_bytes()),
                (".uname", kernel.release.as_bytes()),
                (".initrd", initrd),
                (".linux", &kernel.image),
            ],
        )?;
        let esp = esp::build(
            tools,
            scratch,
            &[
                ("EFI/BOOT/BOOTX64.EFI", &grub::efi_loader(tools, scratch)?),
                ("kimg/grub.cfg", grub::CONFIG.as_bytes()),
                ("kimg/grubenv", grub::environment().as_bytes()),
                ("kimg/a/bios.cfg", grub::bios_entry(&cmdline).as_bytes()),
                ("kimg/a/initrd", initrd),
                ("kimg/a/uki.efi", &uki),
                ("kimg/a/vmlinuz", &kernel.image),
            ],
        )?;
        let bios = grub::bios_loader(tools, scratch)?;

        let mut disk = File::options().read(true).write(true).create_new(true).open(path)?;
        disk.set_len(self.layout.raw_size())?;
        self.layout.write_table(&mut disk, self.root.hash)?;
        disk.file().write_all_at(&bios.boot_code, 0)?;
        disk.file().write_all_at(&bios.core, layout::BIOS_OFFSET)?;
        copy_sparse(&esp, &disk, layout::ESP_OFFSET)?;
        copy_sparse(&self.root.path, &disk, Layout::ROOT_OFFSET)
    }
}

fn copy_sparse(from: &Path, disk: &File, offset: u64) -> Result<()> {
    let (from, mut disk) = (File::open(from)?.into_file(), disk.file());
    let mut end = 0;
    loop {
        let start = match lseek(&from, end, Whence::SeekData) {
            Err(nix::Error::ENXIO) => return Ok(()),
            found => found?,
        };
        end = lseek(&from, start, Whence::SeekHole)?;
        (&from).seek(SeekFrom::Start(start as u64))?;
        disk.seek(SeekFrom::Start(offset + start as u64))?;
        io::copy(&mut io::Read::take(&from, (end - start) as u64), &mut disk)?;
    }
}
