//! Writes a raw disk.

use std::{os::unix::fs::FileExt, path::Path};

use anyhow::Result;
use fs_err::File;
use kimg_base::sparse;
use kimg_model::formats::update::{BootChoice, Slot};

use super::{
    boot::Boot,
    esp, grub,
    layout::{self, Layout},
    root::Root,
    tools::Tools,
};
use crate::recipe::KernelArgs;

pub struct Disk<'a> {
    pub root: &'a Root,
    pub boot: &'a Boot,
    pub layout: Layout,
    pub kernel_args: &'a KernelArgs,
}

impl Disk<'_> {
    /// Writes a sparse raw disk with everything but the root: it ends after slot A, which is left empty.
    pub fn write_frame(&self, tools: &Tools, scratch: &Path, path: &Path) -> Result<()> {
        let (loader, environment) = (grub::efi_loader(tools, scratch)?, BootChoice::default().block());
        let slot = self.boot.slot_files(self.root, self.kernel_args, tools)?;
        let slot = slot.map(|(name, content)| (format!("{}/{name}", Slot::A.folder()), content));
        let mut files = vec![
            (tools.facts.efi_loader, &loader[..]),
            ("kimg/grub.cfg", grub::CONFIG.as_bytes()),
            (BootChoice::FILE, environment.as_bytes()),
        ];
        files.extend(slot.iter().map(|(path, content)| (path.as_str(), &content[..])));
        let esp = esp::build(tools, scratch, &files)?;

        let mut disk = File::options().read(true).write(true).create_new(true).open(path)?;
        disk.set_len(self.layout.raw_size())?;
        self.layout.write_table(&mut disk, self.root.contents.os.hash, tools.facts)?;
        if tools.facts.has_bios {
            let bios = grub::bios_loader(tools, scratch)?;
            disk.file().write_all_at(&bios.boot_code, 0)?;
            disk.file().write_all_at(&bios.core, layout::BIOS_OFFSET)?;
        }
        Ok(sparse::copy(&esp, disk.file(), layout::ESP_OFFSET)?)
    }

    /// Copies the root into slot A of a disk from [`Self::write_frame`].
    pub fn fill_slot(&self, frame: &Path) -> Result<()> {
        Ok(sparse::copy(&self.root.path, File::options().write(true).open(frame)?.file(), Layout::ROOT_OFFSET)?)
    }
}
