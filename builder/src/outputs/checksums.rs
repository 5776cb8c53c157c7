use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Result;
use kimg_model::digest::Digest;
use sha2::{Digest as _, Sha256};

pub const FILE: &str = "SHA256SUMS";

/// Lists every file below `dir` as `sha256sum` would.
pub fn write(dir: &Path) -> Result<()> {
    let mut lines = String::new();
    for path in files(dir)? {
        lines += &format!("{}  {}\n", of_file(&path)?.hex(), path.strip_prefix(dir)?.display());
    }
    Ok(fs_err::write(dir.join(FILE), lines)?)
}

pub fn of_file(path: &Path) -> Result<Digest> {
    let mut file = fs_err::File::open(path)?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 256 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Digest(hasher.finalize().into())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs_err::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() { found.extend(files(&path)?) } else { found.push(path) }
    }
    found.sort();
    Ok(found)
}
