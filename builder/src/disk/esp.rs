//! The EFI system partition, as a sparse FAT32 image.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    Tools,
    layout::{ESP_OFFSET, ESP_SIZE, SECTOR},
};

const FILE: &str = "esp.img";

pub fn build(tools: &Tools, scratch: &Path, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let image = scratch.join(FILE);
    fs_err::File::create(&image)?.set_len(ESP_SIZE)?;
    let mtools = |program: &str, args: &[&str]| tools.run(program, scratch, &[&["-i", FILE], args].concat());

    let (sectors, hidden) = ((ESP_SIZE / SECTOR).to_string(), (ESP_OFFSET / SECTOR).to_string());
    let geometry = ["-T", &sectors, "-H", &hidden, "-h", "64", "-s", "32", "-c", "8"];
    mtools("usr/bin/mformat", &[&geometry[..], &["-F", "-N", "6b696d67", "-v", "KIMG-ESP", "::"]].concat())?;

    // One by one, because a recursive copy would follow the order of the host's file system.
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
