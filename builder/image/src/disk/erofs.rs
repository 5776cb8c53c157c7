//! Makes EROFS file systems. The root takes two steps: a cached base, then a copy of it with the often-changing layers
//! appended.

use std::{
    io::{self, ErrorKind, Read, Seek},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{program::Failure, size::Size};
use kimg_model::{formats::volume::verity::BLOCK, values::digest::Digest};

use super::tools::Tools;
use crate::rootfs::{Kind, Tree};

const FILE: &str = "root.img";
const COMMON: [&str; 5] = ["--tar=f", "--quiet", "-T0", "--mkfs-time", "--preserve-mtime"];

/// An inode has the address of its file's blocks, and so changes whenever an earlier file grows. With no data beside
/// the inodes, the blocks of an unchanged file stay the same.
pub const OS: &[&str] = &["-zlz4", "-C65536", "-Enoinline_data"];
/// A layer never changes, and may have very many small files.
pub const LAYER: &[&str] = &["-zlz4", "-C65536"];
/// Not compressed, so that a changed object changes only its own blocks.
pub const CATALOG: &[&str] = &["-Enoinline_data"];

/// Makes a file system in `scratch`, and returns its path.
pub fn make(tree: &Tree, options: &[&str], tools: &Tools, scratch: &Path) -> Result<PathBuf> {
    mkfs(tree, &[options, &["-U", "clear"]].concat(), tools, scratch)?;
    Ok(scratch.join(FILE))
}

/// Appends `rest` to a copy of the base. Its entries replace those of the base, and folders are merged.
pub fn extend(base: &Path, rest: &Tree, os: Digest, tools: &Tools, scratch: &Path) -> Result<PathBuf> {
    fs_err::copy(base, scratch.join(FILE))?;
    mkfs(rest, &[OS, &["--incremental=data", "-U", &os.uuid()]].concat(), tools, scratch)?;
    Ok(scratch.join(FILE))
}

fn mkfs(tree: &Tree, more: &[&str], tools: &Tools, scratch: &Path) -> Result<()> {
    // The log is not in `scratch`, because it would be lost if that disk filled up.
    let mut log = tempfile::tempfile()?;
    let mut command = tools.command("usr/bin/mkfs.erofs")?;
    command.args(COMMON).arg(format!("-b{BLOCK}")).args(more).arg(FILE);
    // With SOURCE_DATE_EPOCH it would clamp the files' times, which Python's compiled files must match.
    command.current_dir(scratch).env("TMPDIR", ".").env_remove("SOURCE_DATE_EPOCH");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.try_clone()?);
    let mut mkfs = command.spawn().context("cannot start mkfs.erofs")?;
    let streamed = tree.write_tar(mkfs.stdin.take().context("mkfs.erofs has no input")?);
    let status = mkfs.wait()?;
    let mut text = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut text)?;
    if !status.success() {
        check_room(tree, scratch)?;
        bail!(Failure::new("mkfs.erofs", status, &text));
    }
    streamed
}

/// Fails if the disk is too full for mkfs.erofs. That program copies every file as it works, and blames its input if
/// the copy does not fit.
fn check_room(tree: &Tree, scratch: &Path) -> Result<()> {
    let needed: u64 =
        tree.list("/").map(|(_, entry)| if let Kind::File(content) = &entry.kind { content.size } else { 0 }).sum();
    let disk = nix::sys::statvfs::statvfs(scratch)?;
    let free = disk.blocks_available() * disk.fragment_size();
    let message = format!("mkfs.erofs needs up to {}, and only {} is free", Size(2 * needed), Size(free));
    ensure!(free >= 2 * needed, io::Error::new(ErrorKind::StorageFull, message));
    Ok(())
}
