//! Reports a full disk. A disk can fill at any time, even before the preflight checks.

use std::time::Duration;

use kimg_model::{decisions::preflight, values::problem::Problem};
use nix::sys::statvfs::statvfs;

use crate::{
    state::paths::{CONTAINERD_DATA, ETCD_DATA},
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const INTERVAL: Duration = Duration::from_secs(2);
/// The folders to check. Each may be on a disk of its own.
const DATA_FOLDERS: [&str; 4] = ["/var", ETCD_DATA, CONTAINERD_DATA, "/var/lib/kubelet"];

pub fn start(supervisor: &Supervisor) {
    supervisor.repeat(Task::Disk, Duration::ZERO, |supervisor| {
        supervisor.progress.report(Task::Disk, full_disk());
        Next::After(INTERVAL)
    });
}

pub fn full_disk() -> Option<Problem> {
    DATA_FOLDERS.into_iter().find_map(|folder| {
        let space = statvfs(folder).ok()?;
        // Some file systems have no fixed number of inodes, and report none.
        let has_inodes = space.files() == 0 || space.files_available() > 0;
        preflight::disk(folder, space.blocks_available() * space.fragment_size(), has_inodes)
    })
}
