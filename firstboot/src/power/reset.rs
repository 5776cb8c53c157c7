//! Erases the node. Most files are erased at the next boot, when nothing is using them.

use std::{path::Path, process::Command};

use anyhow::{Result, anyhow, bail};
use fs_err as fs;
use kimg_model::{formats::snapshot::SnapshotName, values::etcd_ids::ClusterId};

use crate::{
    etcd::{self, MembershipApi},
    state::{
        paths::{ETCD_DATA, RESET_REQUEST, SNAPSHOTS},
        removed,
    },
    system::{
        command, files,
        machine::Machine,
        systemd::{self, Systemctl, Systemd},
    },
};

/// The folders with the node's cluster identity. They are erased at once, as early-boot may not mount their disks.
const IDENTITY_FOLDERS: [&str; 2] = [ETCD_DATA, "/var/lib/kubelet/pki"];
const SET_ASIDE: &str = "/var/lib/etcd/set-aside";
/// The data that a restore replaced, and the data that one is about to install. No running member has a copy.
const RESTORE_FOLDERS: [&str; 2] = ["/var/lib/etcd/before-restore", "/var/lib/etcd/restore-prepared"];
/// Stops the agent too, so it must run in another process.
pub fn erase_and_reboot() -> Result<()> {
    files::write(RESET_REQUEST, "", files::PUBLIC)?;
    ["kimg-firstboot.service", systemd::KUBELET, systemd::ETCD]
        .into_iter()
        .try_for_each(|unit| Systemctl.stop(unit))?;
    IDENTITY_FOLDERS.into_iter().try_for_each(empty)?;
    eprintln!("rebooting");
    command::run(Command::new("systemctl").args(["--no-block", "reboot"])).map(drop)
}

/// Fails if etcd needs this node's data. Returns the etcd cluster that goes on without it.
pub fn check_cluster_survives() -> Result<Option<ClusterId>> {
    Ok(if removed::is_marked(&Machine::this_one()) {
        // The newest snapshot is from the cluster that removed this node.
        snapshots(Path::new("/"))?.into_iter().max().map(|newest| newest.cluster)
    } else {
        etcd::check_data_is_redundant().map_err(|why| {
            anyhow!("{why:#}. Nothing was changed. Run `kimg cluster remove` first or, to lose the data, give --force")
        })?;
        etcd::Gateway::new()
            .and_then(|gateway| gateway.member_list(&etcd::LOOPBACK))
            .ok()
            .map(|member_list| member_list.cluster)
    })
}

/// `option` is the one that accepts the loss.
pub fn check_has_no_old_data(surviving: Option<ClusterId>, option: &str) -> Result<()> {
    match only_copies(Path::new("/"), surviving)?.as_slice() {
        [] => Ok(()),
        places => bail!(
            "this node may have the only copy of etcd data, in {}. Nothing was changed. Copy what you need \
             to another machine, and then give {option}",
            places.join(" and ")
        ),
    }
}

/// Returns the folders with etcd data that would be lost. `surviving` is the cluster that continues without this node.
fn only_copies(root: &Path, surviving: Option<ClusterId>) -> Result<Vec<&'static str>> {
    let mut places = Vec::new();
    if snapshots(root)?.iter().any(|snapshot| Some(snapshot.cluster) != surviving) {
        places.push(SNAPSHOTS);
    }
    if surviving.is_none() && names(root, SET_ASIDE)?.iter().any(|name| name != "blank") {
        places.push(SET_ASIDE);
    }
    for folder in RESTORE_FOLDERS {
        places.extend((!names(root, folder)?.is_empty()).then_some(folder));
    }
    Ok(places)
}

fn snapshots(root: &Path) -> Result<Vec<SnapshotName>> {
    Ok(names(root, SNAPSHOTS)?.iter().filter_map(|name| name.parse().ok()).collect())
}

fn names(root: &Path, folder: &str) -> Result<Vec<String>> {
    let entries = files::if_present(fs::read_dir(root.join(folder.trim_start_matches('/'))))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().display().to_string())).collect()
}

fn empty(folder: &str) -> Result<()> {
    for entry in files::if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn data_is_redundant_only_if_a_surviving_cluster_has_it() {
        let (snapshot, learner) = (format!("{SNAPSHOTS}/20260102T030405Z-c1.db"), format!("{SET_ASIDE}/1d/wal"));
        let (same, other) = (Some(ClusterId(0xc1)), Some(ClusterId(0xc2)));
        for (file, surviving, expected) in [
            (&*snapshot, None, Some(SNAPSHOTS)),
            (&snapshot, other, Some(SNAPSHOTS)),
            (&snapshot, same, None),
            (&learner, None, Some(SET_ASIDE)),
            (&learner, same, None),
            ("/var/lib/etcd/set-aside/blank/wal", None, None),
            ("/var/lib/etcd/before-restore/20260102T030405Z/wal", same, Some(RESTORE_FOLDERS[0])),
            ("/var/lib/etcd/restore-prepared/wal", None, Some(RESTORE_FOLDERS[1])),
        ] {
            let root = tempfile::tempdir().unwrap();
            files::write(root.path().join(file.trim_start_matches('/')), "", files::PRIVATE).unwrap();
            assert_eq!(only_copies(root.path(), surviving).unwrap(), Vec::from_iter(expected), "{file} {surviving:?}");
        }
    }
}
