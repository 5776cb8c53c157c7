//! The installer as an ISO that boots from a CD or a USB stick, under BIOS or UEFI.

use std::{path::Path, process::Command};

use anyhow::Result;
use kimg_base::{
    program::{self, Program},
    report::step,
};
use kimg_model::formats::{block_device::MEDIUM_LABEL, payload};

use crate::disk::Installer;

pub const XORRISO: Program = Program { name: "xorriso", package: "xorriso" };
const BOOT_FOLDER: &str = "kimg";
/// 1980-01-02. xorriso also derives the ISO's ids from this time.
const FIXED_TIME: &str = "315619200";
/// Level 3 allows a file of more than 4 GiB.
const FILE_SYSTEM: &str = "-iso-level 3 -rock -uid 0 -gid 0 -dir-mode 0755 -file-mode 0644";
const BIOS: &str = "-no-emul-boot -boot-load-size 4 -boot-info-table --grub2-boot-info";
/// The EFI partition of a USB stick is the CD's boot image.
const AS_DISK: &str = "-efi-boot-part --efi-boot-image --protective-msdos-label";

/// Writes an ISO with the payload `image`. `boot_files` must fill the folder that it is given.
pub fn write(boot_files: impl FnOnce(&Path) -> Result<()>, image: &Path, scratch: &Path, path: &Path) -> Result<()> {
    step("writing the ISO", || {
        let root = scratch.join("iso");
        fs_err::create_dir(&root)?;
        boot_files(&root.join(BOOT_FOLDER))?;
        let boot = |file| format!("{BOOT_FOLDER}/{file}");
        let mut command = xorriso()?;
        command.current_dir(&root).args(["-as", "mkisofs", "-V", MEDIUM_LABEL, "-o"]).arg(path);
        command.args(FILE_SYSTEM.split(' ')).args(["--set_all_file_dates", &format!("@{FIXED_TIME}")]);
        if root.join(boot(Installer::CD_LOADER)).exists() {
            command.args(["-b", &boot(Installer::CD_LOADER)]).args(BIOS.split(' '));
            command.args(["--grub2-mbr", &boot(Installer::BOOT_CODE)]);
        }
        command.args(["--efi-boot", &boot(Installer::ESP)]);
        // Move the payload in and back out: hard links may be unsupported, and copying is slow.
        fs_err::rename(image, root.join(payload::FILE))?;
        program::run(command.args(AS_DISK.split(' ')).arg("."))?;
        Ok(fs_err::rename(root.join(payload::FILE), image)?)
    })
}

/// Extracts the boot files from an ISO.
pub fn extract_boot_files(iso: &Path, folder: &Path) -> Result<()> {
    let mut command = xorriso()?;
    command.args(["-osirrox", "on", "-indev"]).arg(std::path::absolute(iso)?);
    program::run(command.args(["-extract", &format!("/{BOOT_FOLDER}")]).arg(folder)).map(drop)
}

fn xorriso() -> Result<Command> {
    let mut command = XORRISO.command()?;
    command.arg("-no_rc").env("SOURCE_DATE_EPOCH", FIXED_TIME).env("TZ", "UTC0");
    Ok(command)
}
