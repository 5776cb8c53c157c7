//! Indexes one uncompressed tar.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use super::{
    Entry, Kind, Tree,
    entry::{Content, XATTR_PREFIX},
};

pub(super) fn add_layer(tree: &mut Tree, tar: &Path) -> Result<()> {
    let file = Arc::new(fs_err::File::open(tar)?.into_file());
    let length = file.metadata()?.len();
    let mut archive = tar::Archive::new(&*file);
    for member in archive.entries_with_seek()? {
        let mut member = member?;
        if member.header().entry_type().is_pax_global_extensions() {
            continue;
        }
        let path = absolute(&member.path()?)?;
        ensure!(member.raw_file_position() + member.size() <= length, "it ends in the middle of {}", path.display());
        let entry = describe(tree, &file, &mut member).with_context(|| format!("cannot take {}", path.display()))?;
        tree.insert(path, entry)?;
    }
    Ok(())
}

fn describe(tree: &Tree, tar: &Arc<File>, member: &mut tar::Entry<impl Read>) -> Result<Entry> {
    let header = member.header();
    let target = || anyhow::Ok(member.link_name()?.context("the link has no target")?.into_owned());
    let device = || anyhow::Ok((header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)));
    let kind = match header.entry_type() {
        EntryType::Directory => Kind::Directory,
        EntryType::Regular | EntryType::Continuous => {
            Kind::File(Content { tar: Arc::clone(tar), offset: member.raw_file_position(), size: member.size() })
        }
        EntryType::Symlink => Kind::Symlink(target()?),
        EntryType::Link => {
            let target = absolute(&target()?)?;
            let original = tree.entries.get(&target).filter(|original| !original.is_directory());
            return original
                .cloned()
                .with_context(|| format!("it is a hard link to {}, which is missing", target.display()));
        }
        EntryType::Char => device().map(|(major, minor)| Kind::CharDevice { major, minor })?,
        EntryType::Block => device().map(|(major, minor)| Kind::BlockDevice { major, minor })?,
        EntryType::Fifo => Kind::Fifo,
        other => bail!("tar entries of type {other:?} are not supported"),
    };
    let (mode, uid, gid, mtime) = (header.mode()? & 0o7777, header.uid()?, header.gid()?, header.mtime()?);
    let mut xattrs = BTreeMap::new();
    for record in member.pax_extensions()?.into_iter().flatten() {
        let record = record?;
        if let Some(name) = record.key()?.strip_prefix(XATTR_PREFIX) {
            xattrs.insert(name.to_owned(), record.value_bytes().to_vec());
        }
    }
    Ok(Entry { kind, mode, uid, gid, mtime, xattrs })
}

fn absolute(name: &Path) -> Result<PathBuf> {
    let mut path = PathBuf::from("/");
    for component in name.components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => bail!("the name {} holds `..`", name.display()),
            _ => {}
        }
    }
    Ok(path)
}
