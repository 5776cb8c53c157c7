//! Proof, from outside etcd's folder, that the cluster has run. A node that has such proof never founds a cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fs_err as fs;
use kimg_model::formats::snapshot::SnapshotName;

use super::{
    admitted,
    paths::{CLUSTER_HAS_RUN, SNAPSHOTS},
};
use crate::system::{files, machine::Machine};

/// Stores `proof`, a phrase that says how the node knows, unless one is stored already.
pub fn record(machine: &Machine, proof: &str) -> Result<()> {
    let path = machine.path(CLUSTER_HAS_RUN);
    if fs::metadata(&path).is_err() {
        files::write(path, proof, files::PUBLIC)?;
    }
    Ok(())
}

/// Returns a phrase that says how this node knows that the cluster has run, or `None` if it has no proof.
pub fn proof(machine: &Machine) -> Result<Option<String>> {
    let snapshot = snapshots(machine)?.pop_last().map(|(name, _)| format!("this node keeps the snapshot {name}"));
    let own = admitted::ever(machine).then(|| "this node has run in it".to_owned());
    let noted =
        files::if_present(fs::read(machine.path(CLUSTER_HAS_RUN)))?.map(|words| match String::from_utf8(words) {
            Ok(words) if !words.is_empty() => words,
            _ => format!("this node has {CLUSTER_HAS_RUN}"),
        });
    Ok(snapshot.or(noted).or(own))
}

/// Returns the stored snapshots with their sizes. Other files in their folder are ignored.
pub fn snapshots(machine: &Machine) -> Result<BTreeMap<SnapshotName, u64>> {
    let describe = |file: fs::DirEntry| Some((file.file_name().to_str()?.parse().ok()?, file.metadata().ok()?.len()));
    let folder = files::if_present(fs::read_dir(machine.path(SNAPSHOTS)))?;
    Ok(folder.into_iter().flatten().flatten().filter_map(describe).collect())
}

/// Leaves out the snapshots that a wrong clock has dated in the future, which would pass for the newest for ever.
pub fn snapshots_until_now(machine: &Machine) -> Result<BTreeSet<SnapshotName>> {
    Ok(snapshots(machine)?.into_keys().filter(|name| name.taken <= machine.clock.utc()).collect())
}
