//! The disk images that a lab's nodes boot.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_base::{atomic, hashing, output::description::Description, program, program::QEMU_IMG};

use super::lab::Lab;

/// A built disk, hard-linked or copied into the lab so that a rebuild cannot change it while nodes use it.
pub struct Image {
    pub folder: PathBuf,
    pub description: Description,
}

impl Image {
    /// Returns the disk in an output folder, and QEMU's name for its format.
    pub fn disk_in(output: &Path) -> Result<(PathBuf, &'static str)> {
        let name = Description::load(output)?.image.name;
        let mut disks = ["raw", "qcow2"].into_iter().map(|format| (output.join(format!("{name}.{format}")), format));
        disks
            .find(|(disk, _)| disk.is_file())
            .with_context(|| format!("{} contains no disk; build with `--format qcow2` or `raw`", output.display()))
    }

    /// Returns the raw disk, which is converted from the qcow2 disk if need be.
    pub fn raw(&self) -> Result<PathBuf> {
        let raw = self.folder.join(format!("{}.raw", self.description.image.name));
        if !raw.exists() {
            let draft = raw.with_extension("draft");
            program::run(
                QEMU_IMG
                    .command()?
                    .args(["convert", "-f", "qcow2", "-O", "raw"])
                    .args([&raw.with_extension("qcow2"), &draft]),
            )?;
            fs::rename(draft, &raw)?;
        }
        Ok(raw)
    }

    /// Adds an output folder's disk to the lab unless it is there already, and returns the folder that it is in.
    pub(super) fn import(lab: &Lab, output: &Path) -> Result<PathBuf> {
        let folder = lab.path.join("images").join(hashing::key(&Description::load(output)?)?.short());
        if !folder.join(Description::FILE).exists() {
            let (disk, _) = Self::disk_in(output)?;
            let link = folder.join(disk.file_name().unwrap_or_default());
            fs::create_dir_all(&folder)?;
            if fs::hard_link(&disk, &link).is_err() {
                fs::remove_file(&link).ok();
                program::run(Command::new("cp").arg("--sparse=always").args([&disk, &link]))?;
            }
            atomic::write(&folder.join(Description::FILE), fs::read(output.join(Description::FILE))?, atomic::PUBLIC)?;
        }
        Ok(folder)
    }
}
