//! `mounts`. The boot goes no further until each is in place: etcd must never start on the empty folder beneath.

use std::process::Command;

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{problem::Problem, seed::cloud_config::Mount};

use crate::{
    progress::Progress,
    system::{command::run, files, machine},
};

const FSTAB: &str = "/etc/fstab";
/// Marks our lines. `nofail` keeps a missing disk from stopping the boot before anything can name the problem.
const OWN_OPTIONS: &str = "nofail,x-kimg";

pub fn apply(mounts: &[Mount], progress: &Progress) -> Result<()> {
    let (mounts, skipped): (Vec<_>, Vec<_>) =
        mounts.iter().partition(|mount| !machine::is_container() || !needs_device(mount));
    for mount in skipped {
        progress.warn(&format!("{} is not mounted: a container node has no disks of its own", mount.target));
    }
    let old = files::if_present(fs::read_to_string(FSTAB))?.unwrap_or_default();
    if mounts.is_empty() && !old.contains(OWN_OPTIONS) {
        return Ok(());
    }
    let others = old.lines().filter(|line| !line.contains(OWN_OPTIONS)).map(|line| format!("{line}\n"));
    files::write(FSTAB, others.chain(mounts.iter().map(|mount| fstab_line(mount))).collect::<String>(), files::PUBLIC)?;
    for mount in mounts {
        match attach(mount) {
            Err(error) if mount.options.split(',').any(|option| option == "nofail") => {
                progress.warn(&format!("{} is not mounted: {error:#}", mount.target));
            }
            outcome => outcome.map_err(|error| {
                let cause = format!("{} cannot be mounted: {error:#}", mount.target);
                Problem::new("mount-failed", cause, "Attach or format the disk, or add `nofail` to go on without it")
            })?,
        }
    }
    Ok(())
}

fn needs_device(mount: &Mount) -> bool {
    mount.source.starts_with("/dev/") || mount.source.contains('=')
}

fn attach(mount: &Mount) -> Result<()> {
    let target = mount.target.as_str();
    fs::create_dir_all(target).context("mount it under /var, /mnt or /opt")?;
    let real = escaped(&fs::canonicalize(target)?.display().to_string());
    let is_mounted = fs::read_to_string("/proc/self/mounts")?.lines().any(|line| line.split(' ').nth(1) == Some(&real));
    if !is_mounted && !mount.options.split(',').any(|option| option == "noauto") {
        run(Command::new("mount").args(["--target", target]))?;
    }
    Ok(())
}

fn fstab_line(mount: &Mount) -> String {
    let [source, target, kind, options] =
        [&mount.source, mount.target.as_str(), &mount.kind, &mount.options].map(escaped);
    format!("{source} {target} {kind} {options},{OWN_OPTIONS} 0 0\n")
}

fn escaped(column: &str) -> String {
    column.replace('\\', r"\134").replace(' ', r"\040")
}
