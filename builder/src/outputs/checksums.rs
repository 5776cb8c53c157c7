use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{disk::sparse, parallel, store::Hashing};

pub const FILE: &str = "SHA256SUMS";

/// Lists every file below `dir` as `sha256sum` would.
pub fn write(dir: &Path) -> Result<()> {
    let lines = parallel::map(&files(dir)?, |path| {
        let mut hashing = Hashing::new(io::sink());
        sparse::stream(path, &mut hashing)?;
        Ok(format!("{}  {}\n", hashing.pin().digest.hex(), path.strip_prefix(dir)?.display()))
    })?;
    Ok(fs_err::write(dir.join(FILE), lines.concat())?)
}

/// The files that the list in `dir` names, and the list itself.
pub fn listed(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let list = fs_err::read_to_string(dir.join(FILE))?;
    let names = list.lines().filter_map(|line| Some(line.split_once("  ")?.1));
    Ok(names.chain([FILE]).map(|name| dir.join(name)).collect())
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
