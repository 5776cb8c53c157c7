//! The EFI system partition, as a sparse FAT32 image.

use std::{
    collections::BTreeSet,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    layout::{ESP_OFFSET, ESP_SIZE, SECTOR},
    tools::Tools,
};

const FILE: &str = "esp.img";
pub const UKI: &str = "kimg/a/uki.efi";

pub fn build(tools: &Tools, scratch: &Path, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let hidden = (ESP_OFFSET / SECTOR).to_string();
    build_sized(tools, scratch, ESP_SIZE, &["-H", &hidden, "-c", "8", "-F"], files)
}

/// Makes a small ESP for a single program, with room for its signature.
pub fn build_for(tools: &Tools, scratch: &Path, program: &[u8]) -> Result<PathBuf> {
    let size = (program.len() as u64 + (2 << 20)).next_multiple_of(1 << 20);
    build_sized(tools, scratch, size, &[], &[(tools.facts.efi_loader, program)])
}

/// Returns how many bytes at the start of a raw disk's ESP are in use. All later clusters are free.
pub fn used_size(disk: &File) -> Result<u64> {
    let mut boot = [0; SECTOR as usize];
    disk.read_exact_at(&mut boot, ESP_OFFSET)?;
    let number =
        |start: usize, length| boot[start..][..length].iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    let (cluster, reserved, tables, table_size) = (number(13, 1), number(14, 2), number(16, 1), number(36, 4));
    ensure!(table_size * SECTOR < ESP_SIZE, "the disk's ESP is damaged");
    let mut table = vec![0; (table_size * SECTOR) as usize];
    disk.read_exact_at(&mut table, ESP_OFFSET + reserved * SECTOR)?;
    // The first two entries of a FAT are reserved.
    let clusters = table.chunks_exact(4).skip(2).rposition(|entry| entry != [0; 4]).map_or(0, |last| last as u64 + 1);
    Ok((reserved + tables * table_size + clusters * cluster) * SECTOR)
}

fn build_sized(tools: &Tools, scratch: &Path, size: u64, options: &[&str], files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let image = scratch.join(FILE);
    fs_err::File::create(&image)?.set_len(size)?;
    let mtools = |program: &str, args: &[&str]| tools.run(program, scratch, &[&["-i", FILE], args].concat());

    let geometry = ["-T", &(size / SECTOR).to_string(), "-h", "64", "-s", "32"];
    mtools("usr/bin/mformat", &[&geometry[..], options, &["-N", "6b696d67", "-v", "KIMG-ESP", "::"]].concat())?;

    // Copy one by one, because a recursive copy would depend on the order of this machine's file system.
    let folders = files.iter().flat_map(|(path, _)| path.match_indices('/').map(|(end, _)| &path[..end]));
    for folder in BTreeSet::from_iter(folders) {
        mtools("usr/bin/mmd", &[&format!("::{folder}")])?;
    }
    for (path, content) in files {
        fs_err::write(scratch.join("esp-file"), content)?;
        mtools("usr/bin/mcopy", &["esp-file", &format!("::{path}")])?;
    }
    Ok(image)
}
