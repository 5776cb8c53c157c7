//! The content of a root slot: the volume of the OS, and then those of the workloads.

use std::{
    io::{self, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use fs_err::File;
use kimg_base::parallel;
use kimg_model::formats::volume::{
    SlotContents, Volume,
    verity::{self, BLOCK, Tree},
};

/// The bytes that one thread hashes at a time.
const SHARE: u64 = 8192 * BLOCK;

pub struct Root {
    pub path: PathBuf,
    pub size: u64,
    pub contents: SlotContents,
    pub volumes: Vec<Volume>,
}

impl Root {
    /// Begins with a file that has the file system of the OS.
    pub fn of_os(path: PathBuf) -> Result<Self> {
        let os = seal(&path)?;
        Ok(Self { path, size: os.stored_size(), contents: SlotContents { os, workloads: None }, volumes: vec![os] })
    }

    pub fn append(&mut self, volume: Volume, file: &Path) -> Result<()> {
        let mut root = File::options().append(true).open(&self.path)?;
        self.size += io::copy(&mut File::open(file)?.into_file(), &mut root)?;
        self.volumes.push(volume);
        Ok(root.flush()?)
    }
}

/// Makes a volume of a file system, by appending its hash tree.
pub fn seal(file_system: &Path) -> Result<Volume> {
    let file = File::options().write(true).open(file_system)?;
    let size = file.metadata()?.len().next_multiple_of(BLOCK).max(Volume::SMALLEST);
    file.set_len(size)?;
    let hash_from = |start: &u64| {
        let mut file = File::open(file_system)?;
        file.seek(SeekFrom::Start(*start))?;
        Ok(verity::block_hashes(file, SHARE.min(size - start))?)
    };
    let tree = Tree::over(&parallel::map(&Vec::from_iter((0..size).step_by(SHARE as usize)), hash_from)?.concat());
    file.file().write_all_at(&tree.bytes, size)?;
    Ok(Volume { hash: tree.root, size })
}
