//! Sends this node's scheduled snapshots to an S3 store, encrypted to a key that no node has.

mod store;

use std::{collections::BTreeSet, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_model::{
    decisions::plan::Plan,
    formats::snapshot::{Offsite, SnapshotName, Transfers},
};

use self::store::Store;
use crate::{
    etcd,
    state::paths::{SNAPSHOT_DRAFTS, SNAPSHOTS},
    system::command,
};

const AGE: &str = "/usr/bin/age";

/// Uploads what the store lacks, and then deletes what it need not keep.
pub fn bring_up_to_date(plan: &Plan, offsite: &Offsite, on_node: &BTreeSet<SnapshotName>) -> Result<()> {
    let store = Store::new(plan, offsite)?;
    let Transfers { uploads, deletions } = offsite.transfers(on_node, &store.list()?.into_keys().collect());
    for snapshot in uploads {
        upload(&store, &offsite.recipient, snapshot).with_context(|| snapshot.to_string())?;
    }
    deletions.into_iter().try_for_each(|old| store.delete(old).with_context(|| format!("cannot delete {old}")))
}

fn upload(store: &Store, recipient: &str, snapshot: SnapshotName) -> Result<()> {
    check_has_age()?;
    fs::create_dir_all(SNAPSHOT_DRAFTS)?;
    let plain = Path::new(SNAPSHOTS).join(snapshot.to_string());
    ensure!(
        etcd::room(Path::new(SNAPSHOTS))? > fs::metadata(&plain)?.len(),
        "the disk has no room for an encrypted copy"
    );
    let encrypted = tempfile::NamedTempFile::new_in(SNAPSHOT_DRAFTS)?.into_temp_path();
    let mut age = Command::new(AGE);
    age.arg(format!("--recipient={recipient}")).arg("--output").arg(&encrypted);
    command::run_long(age.arg(plain))?;
    store.upload(snapshot, fs::File::open(&*encrypted)?)?;
    // S3 may answer 200 to an upload that has failed.
    let size = fs::metadata(&encrypted)?.len();
    ensure!(store.list()?.get(&snapshot) == Some(&size), "the store has accepted it, but does not list all of it");
    Ok(())
}

/// Fails unless the node can do everything that an upload needs.
pub fn probe(plan: &Plan, offsite: &Offsite) -> Result<()> {
    check_has_age()?;
    Store::new(plan, offsite)?.probe(offsite.keep > 0)
}

fn check_has_age() -> Result<()> {
    ensure!(
        Path::new(AGE).exists(),
        "the image has no `age` to encrypt them with; add it to the recipe's packages, and upgrade"
    );
    Ok(())
}
