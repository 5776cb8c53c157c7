//! GRUB for BIOS and for UEFI. Both use the same configuration.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{
    layout::{BIOS_OFFSET, BIOS_SIZE, SECTOR},
    tools::Tools,
};

pub const CONFIG: &str = kimg_model::asset!("boot/grub.cfg");
/// Makes the UEFI loader read its configuration from its built-in files instead of from the ESP.
const EFI_START: &str = kimg_model::asset!("boot/efi-start.cfg");
/// A placeholder in the UEFI loader, which signing replaces with the public key. A 4,096-bit key takes 530 bytes.
const KEY_PLACEHOLDER: (&str, usize) = ("no key is set.. ", 40);

/// The prefix names no disk, so GRUB uses the disk that it was started from.
const PREFIX: &str = "(,gpt2)/kimg";
const MODULES: [&str; 12] = [
    "boot",
    "configfile",
    "echo",
    "fat",
    "loadenv",
    "normal",
    "part_gpt",
    "reboot",
    "serial",
    "sleep",
    "terminal",
    "test",
];

/// The rest of sector 0 is the disk's signature and partition table.
const BOOT_CODE_SIZE: usize = 440;
/// The offset in the boot code of the number of the core image's first sector.
const CORE_SECTOR_FIELD: usize = 0x5c;
/// The offset in the core image of the number of its second sector.
const CORE_REST_FIELD: usize = 0x1f4;
/// The offset of a jump that skips GRUB's workaround for wrong BIOS drive numbers. `grub-install` removes it on hard
/// disks too.
const DRIVE_CHECK_FIELD: usize = 0x66;

pub struct BiosLoader {
    pub boot_code: Vec<u8>,
    pub core: Vec<u8>,
}

pub fn bios_loader(tools: &Tools, scratch: &Path) -> Result<BiosLoader> {
    let mut boot_code = tools.read("usr/lib/grub/i386-pc/boot.img")?;
    let mut core = make_image(tools, scratch, "i386-pc", PREFIX, &["biosdisk", "linux"])?;
    ensure!(boot_code.len() as u64 == SECTOR, "GRUB's boot.img is not one sector long");
    ensure!((SECTOR..=BIOS_SIZE).contains(&(core.len() as u64)), "GRUB does not fit the BIOS boot partition");
    let first = BIOS_OFFSET / SECTOR;
    boot_code.truncate(BOOT_CODE_SIZE);
    boot_code[CORE_SECTOR_FIELD..][..8].copy_from_slice(&first.to_le_bytes());
    boot_code[DRIVE_CHECK_FIELD..][..2].fill(0x90);
    core[CORE_REST_FIELD..][..8].copy_from_slice(&(first + 1).to_le_bytes());
    Ok(BiosLoader { boot_code, core })
}

/// Makes the UEFI loader. It starts only EFI programs, and leaves checking their signatures to the firmware.
pub fn efi_loader(tools: &Tools, scratch: &Path) -> Result<Vec<u8>> {
    let mut inside = tar::Builder::new(Vec::new());
    for (name, content) in [("grub.cfg", CONFIG), ("key", &key_placeholder())] {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        inside.append_data(&mut header, name, content.as_bytes())?;
    }
    fs_err::write(scratch.join("inside.tar"), inside.into_inner()?)?;
    fs_err::write(scratch.join("start.cfg"), EFI_START)?;
    let options = ["--disable-shim-lock", "--memdisk=inside.tar", "--config=start.cfg"];
    let modules = ["chain", "gcry_rsa", "gcry_sha256", "memdisk", "pgp", "tar"];
    make_image(tools, scratch, tools.facts.grub_efi_platform, PREFIX, &[&options[..], &modules].concat())
}

fn key_placeholder() -> String {
    KEY_PLACEHOLDER.0.repeat(KEY_PLACEHOLDER.1)
}

/// Replaces the placeholder in the UEFI loader with an OpenPGP key. GRUB skips the zeros after it.
pub fn trust(loader: &mut [u8], key: &[u8]) -> Result<()> {
    let placeholder = key_placeholder().into_bytes();
    ensure!(key.len() <= placeholder.len(), "the key is too long for the boot loader");
    let start = loader.windows(placeholder.len()).position(|found| found == placeholder);
    let start = start.context("the disk is signed already; sign a fresh build")?;
    loader[start..][..placeholder.len()].fill(0);
    loader[start..][..key.len()].copy_from_slice(key);
    Ok(())
}

/// Makes the BIOS loader of an ISO, which boots as a CD or, through `boot_code`, as a disk. It reads the ISO's
/// `/kimg/grub.cfg`.
pub fn iso_loader(tools: &Tools, scratch: &Path) -> Result<BiosLoader> {
    let core = make_image(tools, scratch, "i386-pc-eltorito", "/kimg", &["biosdisk", "iso9660", "linux"])?;
    Ok(BiosLoader { boot_code: tools.read("usr/lib/grub/i386-pc/boot_hybrid.img")?, core })
}

fn make_image(tools: &Tools, scratch: &Path, format: &str, prefix: &str, more: &[&str]) -> Result<Vec<u8>> {
    let mut command = tools.command("usr/bin/grub-mkimage")?;
    let (platform, output) = (format.trim_end_matches("-eltorito"), format!("grub-{format}"));
    command.arg("--directory").arg(tools.path(&format!("usr/lib/grub/{platform}"))?).arg("--output").arg(&output);
    // `--memdisk` sets a prefix of its own, so ours comes after it.
    command.current_dir(scratch).args(more);
    kimg_base::program::run(command.args(["--format", format, "--prefix", prefix]).args(MODULES))?;
    Ok(fs_err::read(scratch.join(output))?)
}

/// Returns a GRUB script that boots the kernel in its own folder. It names no slot, so it works in both.
pub fn bios_entry(cmdline: &[String]) -> String {
    let args: String = cmdline.iter().map(|arg| format!(" '{arg}'")).collect();
    format!("if linux \"$slot_dir/vmlinuz\"{args}; then\n    if initrd \"$slot_dir/initrd\"; then boot; fi\nfi\n")
}
