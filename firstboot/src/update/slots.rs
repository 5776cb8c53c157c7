//! Writes to the slots, in an order that keeps the running slot bootable if the power fails at any point.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use fs_err as fs;
use fs_err::File;
use kimg_model::formats::update::{BootChoice, Manifest, Part, Slot};

use super::boot_choice;
use crate::system::files;

/// The folder for boot files that are being received, or are staged. The boot loader ignores it.
const INCOMING: &str = "kimg/incoming";
/// An empty file among a slot's boot files, which says that its agent reads seeds of format 2.
const MARK: &str = "reads-format-2";
/// Sync often, because one large sync would delay the syncs of an etcd on the same disk.
const SYNC_EVERY: usize = 8 << 20;

pub struct Slots<'a> {
    pub esp: &'a Path,
    pub running: Slot,
    pub idle_partition: &'a Path,
}

impl Slots<'_> {
    pub fn choice(&self) -> Result<BootChoice> {
        boot_choice::read(self.esp)
    }

    pub fn choose(&self, choice: BootChoice) -> Result<()> {
        boot_choice::write(self.esp, choice)
    }

    /// Writes an update to the idle slot, and checks every part against its digest.
    pub fn fill_idle(&self, manifest: &Manifest, update: impl Read) -> Result<()> {
        self.erase_idle()?;
        let incoming = self.incoming();
        fs::create_dir(&incoming)?;
        self.sync()?;
        manifest.unpack(update, |part| {
            let file = match part.name.as_str() {
                Part::ROOT => File::options().write(true).open(self.idle_partition)?,
                name => File::create(incoming.join(name))?,
            };
            anyhow::Ok(Syncing { file, unsynced: 0 })
        })?;
        self.mark_incoming(manifest)
    }

    /// Makes the idle slot unbootable, and its boot files the drafts of the next. Drafts that are there already stay.
    pub fn open_idle(&self, manifest: &Manifest) -> Result<()> {
        self.choose(BootChoice::only(self.running))?;
        if self.idle_folder().exists() {
            files::if_present(fs::remove_dir_all(self.incoming()))?;
            fs::rename(self.idle_folder(), self.incoming())?;
        }
        fs::create_dir_all(self.incoming())?;
        self.sync()?;
        let is_part = |path: &PathBuf| boot_files(manifest).any(|part| path.ends_with(&part.name));
        files::entries(self.incoming())?.iter().filter(|path| !is_part(path)).try_for_each(fs::remove_file)?;
        for part in boot_files(manifest) {
            File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(self.incoming().join(&part.name))?
                .set_len(part.size)?;
        }
        Ok(())
    }

    /// Reads back what was put together after [`Self::open_idle`], and checks it against its digests.
    pub fn close_idle(&self, manifest: &Manifest) -> Result<()> {
        let files = boot_files(manifest).map(|part| (part, self.incoming().join(&part.name)));
        for (part, path) in files.chain(manifest.part(Part::ROOT).map(|root| (root, self.idle_partition.to_owned()))) {
            part.copy::<anyhow::Error>(File::open(path)?, io::sink())?;
        }
        self.mark_incoming(manifest)
    }

    fn mark_incoming(&self, manifest: &Manifest) -> Result<()> {
        if !manifest.release.is_of_first_release() {
            File::create(self.incoming().join(MARK))?.sync_all()?;
        }
        self.sync()
    }

    /// Puts the staged boot files in place. This waits for the trial, or the boot loader could fall back to an untried image.
    pub fn make_idle_bootable(&self) -> Result<()> {
        if !self.idle_folder().exists() {
            fs::rename(self.incoming(), self.idle_folder())?;
        }
        self.sync()
    }

    /// Returns the folder with a slot's boot files, which may be only staged.
    pub fn boot_files(&self, slot: Slot) -> PathBuf {
        Some(self.esp.join(slot.folder())).filter(|folder| folder.exists()).unwrap_or_else(|| self.incoming())
    }

    pub fn incoming(&self) -> PathBuf {
        self.esp.join(INCOMING)
    }

    /// Removes the idle slot's boot files, without which nothing boots it.
    pub fn erase_idle(&self) -> Result<()> {
        // Make the running slot the default. After a fallback by the boot loader, the default is still the idle slot.
        self.choose(BootChoice::only(self.running))?;
        for folder in [self.idle_folder(), self.incoming()] {
            files::if_present(fs::remove_dir_all(folder))?;
        }
        self.sync()
    }

    /// Marks the running slot, which is about to become the idle one.
    pub fn mark_running(&self) -> Result<()> {
        Ok(File::create(self.esp.join(self.running.folder()).join(MARK))?.sync_all()?)
    }

    pub fn is_idle_old(&self) -> bool {
        self.idle_folder().exists() && !self.idle_folder().join(MARK).exists()
    }

    fn idle_folder(&self) -> PathBuf {
        self.esp.join(self.running.other().folder())
    }

    fn sync(&self) -> Result<()> {
        Ok(File::open(self.esp.join("kimg"))?.sync_all()?)
    }
}

fn boot_files(manifest: &Manifest) -> impl Iterator<Item = &Part> {
    manifest.parts.iter().filter(|part| part.blocks_hash.is_some())
}

struct Syncing {
    file: File,
    unsynced: usize,
}

impl Write for Syncing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY {
            self.flush()?;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.sync_all()
    }
}

#[cfg(test)]
mod tests {

    use kimg_model::values::digest::Digest;
    use serde_json::json;

    use super::*;

    fn update() -> (Manifest, Vec<u8>) {
        let (mut tar, mut parts) = (tar::Builder::new(Vec::new()), Vec::new());
        for (name, content) in [(Manifest::FILE, ""), ("vmlinuz", "new kernel"), (Part::ROOT, "new root")] {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, name, content.as_bytes()).unwrap();
            parts.push(json!({ "name": name, "size": content.len(), "digest": Digest::of(content) }));
        }
        let id = Digest::of("");
        let release = json!({
            "name": "edge", "id": id, "architecture": "amd64", "kubernetes": "1.34.3", "etcd": "3.5.30", "containers": [],
        });
        let manifest = json!({ "format": 1, "release": release, "root-hash": id, "parts": parts[1..] });
        (Manifest::parse(&manifest.to_string()).unwrap(), tar.into_inner().unwrap())
    }

    #[test]
    fn a_slot_is_bootable_only_for_its_trial_and_the_running_slot_is_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let (esp, partition) = (folder.path(), folder.path().join("partition"));
        let read = |path: &str| fs::read_to_string(esp.join(path)).ok();
        let slots = Slots { esp, running: Slot::B, idle_partition: &partition };
        let (manifest, tar) = update();
        let root_ends = 4 * 512 + "new root".len();
        for cut in (0..root_ends).step_by(257).chain([root_ends - 1, tar.len()]) {
            let fallen_back = BootChoice { default: Slot::A, trial: Some(Slot::A) }.block();
            let before = [("kimg/a/vmlinuz", "older"), ("kimg/b/vmlinuz", "own"), (BootChoice::FILE, &fallen_back)];
            for (path, content) in before.into_iter().chain([("partition", "old root, and room")]) {
                files::write(esp.join(path), content, files::PUBLIC).unwrap();
            }
            let is_whole = cut == tar.len();
            assert_eq!(slots.fill_idle(&manifest, &tar[..cut]).is_ok(), is_whole);
            assert_eq!(read("kimg/a/vmlinuz"), None);
            assert_eq!(read("kimg/b/vmlinuz").unwrap(), "own");
            assert_eq!(slots.choice().unwrap(), BootChoice::only(Slot::B));
        }
        (0..2).for_each(|_| slots.make_idle_bootable().unwrap());
        assert_eq!([read("kimg/a/vmlinuz").unwrap(), read("partition").unwrap()], ["new kernel", "new root, and room"]);
    }
}
