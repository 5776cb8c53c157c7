//! The installer: the image's own kernel, and an initrd that runs `kimg-firstboot install`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kimg_base::{documents::listed, warning};
use kimg_model::decisions::install::INSTALLER_MARK;

use super::{
    cmdline, esp,
    grub::{self, BiosLoader},
    initrd::{self, Contents},
    raw::Disk,
    tools::Tools,
};
use crate::rootfs::{Tree, elf};

const FILES: &str = kimg_model::asset!("installer/files.txt");
const MODULE_RULES: &str = kimg_model::asset!("installer/modules.txt");
const GRUB_CONFIG: &str = kimg_model::asset!("installer/grub.cfg");
const SCRIPTS: [(&str, &str); 3] = [
    ("/init", kimg_model::asset!("installer/init")),
    ("/etc/modprobe.conf", kimg_model::asset!("installer/modprobe.conf")),
    (INSTALLER_MARK, ""),
];
/// The indexes in which udev looks up modules.
const MODULE_INDEXES: [&str; 6] =
    ["alias.bin", "builtin.alias.bin", "builtin.bin", "dep.bin", "softdep", "symbols.bin"];

pub struct Installer<'a> {
    disk: &'a Disk<'a>,
    initrd: Vec<u8>,
    command_line: Vec<String>,
}

impl<'a> Installer<'a> {
    /// The names of three files from [`Self::write_for_iso`]: the BIOS loaders for a CD and for a disk, and the EFI
    /// partition.
    pub const CD_LOADER: &'static str = "bios.img";
    pub const BOOT_CODE: &'static str = "mbr.img";
    pub const ESP: &'static str = "efi.img";

    pub fn of(disk: &'a Disk, tree: &Tree, tools: &Tools) -> Result<Self> {
        let kernel = &disk.boot.kernel;
        if kernel.release.contains("cloud") {
            warning!("the cloud kernel lacks the drivers of real machines; set kernel = \"generic\" under [os]");
        }
        let wanted = FILES.replace("@LIBRARIES@", tools.facts.libraries);
        let (programs, files): (Vec<_>, Vec<_>) = listed(&wanted).partition(|line| line.starts_with('*'));
        let mut paths = elf::closure(tree, programs.iter().map(|line| &line[1..]))?;
        let indexes = MODULE_INDEXES.map(|index| format!("{}/modules.{index}", kernel.modules_dir()));
        paths.extend(files.into_iter().chain(indexes).map(PathBuf::from).chain(["/run", "/tmp"].map(PathBuf::from)));
        let module_rules = &[initrd::MODULE_RULES, MODULE_RULES].concat();
        Ok(Self {
            disk,
            command_line: cmdline::without_root(disk.kernel_args, tools.facts),
            initrd: initrd::build_with(Contents { module_rules, paths, scripts: &SCRIPTS }, tree, kernel, tools)?,
        })
    }

    pub fn command_line(&self) -> &[String] {
        &self.command_line
    }

    /// Writes `vmlinuz` and `initrd`.
    pub fn write_kernel(&self, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        fs_err::write(folder.join("vmlinuz"), &self.disk.boot.kernel.image)?;
        Ok(fs_err::write(folder.join("initrd"), &self.initrd)?)
    }

    /// Writes the contents of an ISO's `/kimg` folder.
    pub fn write_for_iso(&self, tools: &Tools, scratch: &Path, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        if tools.facts.has_bios {
            self.write_kernel(folder)?;
            let BiosLoader { boot_code, core } = grub::iso_loader(tools, scratch)?;
            fs_err::write(folder.join(Self::BOOT_CODE), boot_code)?;
            fs_err::write(folder.join(Self::CD_LOADER), core)?;
            fs_err::write(folder.join("grub.cfg"), GRUB_CONFIG)?;
            fs_err::write(folder.join("bios.cfg"), grub::bios_entry(&self.command_line))?;
        }
        let program = self.disk.boot.unified(tools, &self.command_line, &self.initrd)?;
        Ok(fs_err::rename(esp::build_for(tools, scratch, &program)?, folder.join(Self::ESP))?)
    }
}
