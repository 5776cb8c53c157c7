//! `kimg cluster backup`.

use std::{
    io::{self, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use kimg_base::{
    atomic,
    destination::{Destination, keep_beside},
    note, report,
    size::Size,
    warning,
};
use kimg_model::{
    api::routes,
    formats::snapshot::{Lineage, Relation, VerifyingWriter, is_database},
    values::roles::Role,
};

use super::snapshots::Stored;
use crate::{client::Client, folder::Folder};

/// Where a backup goes.
pub enum Target<'a> {
    File(&'a Path),
    Pipe(&'a mut dyn Write),
}

/// Downloads a scheduled snapshot. This needs no quorum, and from S3 it needs no node.
pub fn fetch(folder: &Folder, stored: &Stored, target: &mut Target) -> Result<()> {
    report::step(&format!("fetching {stored}"), || download(target, |into| stored.fetch(folder, into)))?
}

/// Takes a snapshot on the first member that has quorum. `target` is written only once all of it has been checked.
pub fn take(folder: &Folder, target: &mut Target) -> Result<()> {
    let (client, state) = Client::open(folder)?;
    client.check_may_call::<routes::TakeSnapshot>()?;
    let mut failures = Vec::new();
    for member in state.cluster.peers_with(Role::Etcd) {
        let fetch = |into: &mut dyn Write| client.server(&member).download::<routes::TakeSnapshot>("", into);
        match report::step(&format!("taking a snapshot on {}", member.name), || download(target, fetch))? {
            Ok(()) => {
                folder.note_running(&[member.name]);
                return Ok(());
            }
            Err(error) => failures.push(format!("{}: {error:#}", member.name)),
        }
    }
    bail!("no etcd member gave a snapshot ({}). `kimg cluster snapshots` lists older ones", failures.join("; "))
}

/// The outer error is a failure on this machine. After the inner one, another member is worth trying.
fn download(target: &mut Target, fetch: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Result<()>> {
    let file = match target {
        Target::File(file) => *file,
        Target::Pipe(pipe) => return download_to(pipe, fetch),
    };
    let destination = Destination::new(file)?;
    destination.check_is("a backup of etcd", is_database)?;
    let copy = atomic::draft(&destination.path, atomic::PRIVATE)?;
    if let Err(error) = fetch_whole(copy.as_file(), fetch) {
        return Ok(Err(error));
    }
    copy.as_file().sync_all().with_context(|| format!("cannot write {}", file.display()))?;
    let size = Size(copy.as_file().metadata()?.len());
    if let Some(old) = destination.existing_file()? {
        keep_unless_outdated(&destination.path, Lineage::of(old), Lineage::of(copy.as_file()))?;
    }
    atomic::persist(copy, &destination.path)?;
    note!("saved {} ({size})", file.display());
    Ok(Ok(()))
}

/// Writes nothing until the whole snapshot has been checked, because half a snapshot cannot be taken out of a pipe.
fn download_to(out: &mut impl Write, fetch: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Result<()>> {
    let mut copy = tempfile::tempfile().context("cannot store the snapshot in TMPDIR")?;
    if let Err(error) = fetch_whole(&copy, fetch) {
        return Ok(Err(error));
    }
    copy.rewind()?;
    let size = io::copy(&mut copy, out).and_then(|size| out.flush().map(|()| size));
    note!("wrote {} to standard output", Size(size.context("cannot write the backup to standard output")?));
    Ok(Ok(()))
}

fn fetch_whole(into: &std::fs::File, fetch: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut checking = VerifyingWriter::new(into);
    fetch(&mut checking)?;
    checking.finish()?;
    Ok(())
}

/// Moves the old backup aside, unless the new one is a later state of the same etcd cluster.
fn keep_unless_outdated(file: &Path, old: Option<Lineage>, new: Option<Lineage>) -> Result<()> {
    let (mark, what) = match old.zip(new).map(|(old, new)| old.relation_to(&new)) {
        Some(Relation::NotNewer) => return Ok(()),
        Some(Relation::Newer) => ("newer", "a newer backup"),
        Some(Relation::OtherCluster) => ("other-cluster", "a backup of another etcd cluster, or from before a restore"),
        None => ("unknown", "a database of an unknown cluster"),
    };
    let kept = keep_beside(file, mark)?;
    warning!("{} was {what}, which is now {}", file.display(), kept.display());
    Ok(())
}

#[cfg(test)]
mod tests {

    use kimg_model::values::digest::Digest;

    use super::*;

    #[test]
    fn a_pipe_gets_a_whole_snapshot_or_nothing() {
        let database = [&[0; 16][..], &0xED0C_DAED_u32.to_le_bytes(), &[7; 100]].concat();
        let snapshot = [&database[..], &Digest::of(&database).0].concat();
        let mut pipe = Vec::new();
        assert!(download_to(&mut pipe, |into| Ok(into.write_all(&snapshot[..100])?)).unwrap().is_err());
        download_to(&mut pipe, |into| Ok(into.write_all(&snapshot)?)).unwrap().unwrap();
        assert_eq!(pipe, snapshot);

        let mut too_short = &mut [0; 10][..];
        assert!(download_to(&mut too_short, |into| Ok(into.write_all(&snapshot)?)).is_err());
    }
}
