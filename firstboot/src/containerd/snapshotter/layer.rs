//! Copies and measures a layer's files.

use std::{
    collections::BTreeSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{containerd::snapshot_api::Usage, system::command};

pub fn copy_layer(from: &Path, to: &Path) -> Result<()> {
    // With `--archive` alone, cp would go on if it could not copy an opaque folder's attribute.
    command::run_long(Command::new("cp").args(["--archive", "--preserve=xattr"]).args([from, to])).map(drop)
}

/// Adds up a tree's blocks and inodes. A running container may delete files meanwhile, so errors are skipped.
pub fn disk_usage(root: PathBuf) -> Usage {
    let (mut usage, mut linked, mut pending) = (Usage::default(), BTreeSet::new(), vec![root]);
    while let Some(path) = pending.pop() {
        let Ok(file) = path.symlink_metadata() else { continue };
        if file.is_dir() {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        } else if file.nlink() > 1 && !linked.insert(file.ino()) {
            continue;
        }
        usage.bytes += file.blocks() * 512;
        usage.inodes += 1;
    }
    usage
}
