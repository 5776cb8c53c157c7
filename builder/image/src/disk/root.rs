//! The content of a root slot: the volume of the OS, and then those of the workloads.

use std::{
    ffi::OsStr,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fs_err::File;
use kimg_model::{
    formats::volume::{
        SlotContents, Volume,
        verity::{BLOCK, UUID},
    },
    values::digest::Digest,
};

use super::tools::Tools;

pub struct Root {
    pub path: PathBuf,
    pub size: u64,
    pub contents: SlotContents,
    pub volumes: Vec<Volume>,
}

impl Root {
    /// Begins with a file that has the file system of the OS.
    pub fn of_os(path: PathBuf, tools: &Tools) -> Result<Self> {
        let os = seal(&path, tools)?;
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
pub fn seal(file_system: &Path, tools: &Tools) -> Result<Volume> {
    let file = File::options().write(true).open(file_system)?;
    let size = file.metadata()?.len().next_multiple_of(BLOCK).max(Volume::SMALLEST);
    file.set_len(size)?;
    let (folder, name) =
        file_system.parent().zip(file_system.file_name().and_then(OsStr::to_str)).context("no file")?;
    let uuid = Digest(std::array::from_fn(|index| UUID[index % UUID.len()])).uuid();
    let arguments = format!(
        "format {name} {name} --hash=sha256 --salt=- --root-hash-file=root-hash --uuid={uuid} --data-block-size={BLOCK} \
         --hash-block-size={BLOCK} --data-blocks={} --hash-offset={size}",
        size / BLOCK
    );
    tools.run("usr/sbin/veritysetup", folder, &Vec::from_iter(arguments.split(' ')))?;
    let hash =
        Digest::from_hex(fs_err::read_to_string(folder.join("root-hash"))?.trim()).map_err(anyhow::Error::msg)?;
    Ok(Volume { hash, size })
}
