//! Decides whether a disk can spare room for a copy.

use std::path::Path;

use anyhow::{Result, ensure};
use nix::sys::statvfs::statvfs;

/// The part of the disk that must stay free. Below 15%, kubelet evicts pods.
const FREE_PERCENT: u64 = 20;
/// A disk that is fuller than that still takes a copy of up to this fraction of its free room.
const NEGLIGIBLE: u64 = 20;

pub fn check(folder: &Path, needed: u64) -> Result<()> {
    let space = statvfs(folder)?;
    let free = space.blocks_available();
    let spare = free.saturating_sub(space.blocks() * FREE_PERCENT / 100).max(free / NEGLIGIBLE) * space.fragment_size();
    ensure!(needed <= spare, "that needs {} MiB, and the disk can spare {}", needed.div_ceil(1 << 20), spare >> 20);
    Ok(())
}
