//! Takes snapshots of the local member, on the operator's request or on schedule.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_model::{
    formats::snapshot::{Schedule, SnapshotName},
    values::{
        etcd_ids::ClusterId,
        problem::{Code, Problem},
    },
};
use tempfile::TempPath;

use super::{
    folder::{Folder, make_private, room, sync},
    member::LocalMember,
    urls::{LOOPBACK, client_url},
};
use crate::{
    state::{
        history,
        paths::{ETCD_CA, ETCD_CERTIFICATE, ETCD_DATA, ETCD_KEY, SNAPSHOT_DRAFTS, SNAPSHOTS},
    },
    system::{command::run_long, files::if_present, machine::Machine},
};

impl LocalMember {
    /// Takes a snapshot. A member without quorum refuses, because it may be far behind.
    pub fn snapshot(&self) -> Result<File> {
        ensure!(self.is_serving(), "its etcd is not a voter with quorum");
        Ok(File::open(take()?)?)
    }

    pub fn stored_snapshot(&self, name: SnapshotName) -> Result<File> {
        let missing = || {
            Problem::new(Code::SnapshotUnusable, format!("there is no {name}"), "`kimg cluster snapshots` lists them")
        };
        Ok(if_present(File::open(path_of(name)))?.ok_or_else(missing)?)
    }
}

fn path_of(name: SnapshotName) -> PathBuf {
    Path::new(SNAPSHOTS).join(name.to_string())
}

/// Takes and stores a snapshot if one is due, and deletes the old ones that the schedule does not keep.
pub fn store_snapshot_if_due(machine: &Machine, schedule: &Schedule, cluster: ClusterId) -> Result<()> {
    let name = SnapshotName { taken: machine.clock.utc().truncate_to_second(), cluster };
    let mut names = history::snapshots(machine)?.into_keys().collect();
    if !schedule.is_due(&names, name) {
        return Ok(());
    }
    let prune = |names: &_| schedule.surplus(names, name).into_iter().try_for_each(|old| fs::remove_file(path_of(old)));
    // Prune before the snapshot too, so that lowering `keep` frees a disk that has no room for a new one.
    prune(&names)?;
    take()?.persist(path_of(name)).with_context(|| format!("cannot store {name}"))?;
    sync(Path::new(SNAPSHOTS))?;
    names = history::snapshots(machine)?.into_keys().collect();
    Ok(prune(&names)?)
}

fn take() -> Result<TempPath> {
    // One at a time, so that each check of the room counts the copies before it.
    static TAKING: Mutex<()> = Mutex::new(());
    let _turn = TAKING.lock();
    [SNAPSHOTS, SNAPSHOT_DRAFTS].into_iter().try_for_each(|folder| make_private(Path::new(folder)))?;
    ensure!(
        room(Path::new(SNAPSHOTS))? > Folder::new(ETCD_DATA).received(),
        "the disk of {SNAPSHOTS} has no room for a snapshot"
    );
    let path = tempfile::NamedTempFile::new_in(SNAPSHOT_DRAFTS)?.into_temp_path();
    let mut etcdctl = Command::new("etcdctl");
    etcdctl.args(["--cacert", ETCD_CA, "--cert", ETCD_CERTIFICATE, "--key", ETCD_KEY, "--command-timeout=30m"]);
    run_long(etcdctl.args(["--endpoints", &client_url(&LOOPBACK), "snapshot", "save"]).arg(&path))?;
    Ok(path)
}
