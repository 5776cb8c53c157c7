//! Applies the seed's `mounts`. The boot waits for each, so that etcd never starts on the empty folder beneath one.

mod beneath;
mod choice;
mod containerd;
mod fstab;
mod options;
mod outcome;
mod place;
mod record;

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use fs_err as fs;
use kimg_model::{
    cloud_init::seed::cloud_config::Mount,
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};

pub use self::containerd::containerd_folders;
use self::{
    choice::{Facts, Side},
    options::{has_option, mount_on},
    outcome::{Outcome, data_under_mount},
    place::Place,
    record::Record,
};
use super::stamp::Lifetime;
use crate::{
    state::{membership, paths::MOVE_REQUEST},
    system::{
        clock::{self, SystemClock},
        command::run,
        machine::{self, Machine},
        progress::Progress,
        systemd::{self, Systemctl, Systemd},
        task::Task,
    },
};

const STAMP: &str = "mounts";
const ETCD_MEMBER: &str = "/var/lib/etcd/member";

pub fn apply(mounts: &[Mount], progress: &Progress) -> Result<()> {
    let (mut mounts, skipped): (Vec<_>, Vec<_>) =
        mounts.iter().partition(|mount| !machine::is_container() || !needs_device(mount));
    for mount in skipped {
        progress.warn(&format!("{} is not mounted: a container node has no disks of its own", mount.target));
    }
    let order = choice::parents_first(&Vec::from_iter(mounts.iter().map(|mount| mount.target.as_str())));
    mounts = order.into_iter().map(|index| mounts[index]).collect();

    if mounts.iter().any(|mount| needs_device(mount)) {
        machine::wait_for_devices();
    }

    let may_move = Path::new(MOVE_REQUEST).exists() && is_idle();
    let (mut lines, mut problems) = (Vec::new(), Vec::new());
    for mount in mounts {
        let outcome = match mount.target.as_str() {
            _ if has_option(mount, "noauto") => Ok(Outcome::listed(mount, mount.target.as_str())),
            containerd::FOLDER => containerd::attach(mount),
            _ => with_retries(mount, progress, || attach(mount, may_move, progress)),
        };
        let Outcome { fstab_line, problem } = outcome.or_else(|error| handle_failure(mount, &error, progress))?;
        lines.extend(fstab_line);
        problems.extend(problem);
    }
    fstab::write(&lines)?;
    if may_move {
        fs::remove_file(MOVE_REQUEST)?;
    }
    let (hiding, failed): (Vec<_>, _) = problems.into_iter().partition(|problem| problem.code == Code::DataUnderMount);
    progress.report(Task::DataUnderMounts, hiding.into_iter().reduce(joined));
    progress.report(Task::Mounts, failed.into_iter().reduce(joined));
    [Lifetime::Boot, Lifetime::Machine]
        .into_iter()
        .try_for_each(|lifetime| lifetime.once(STAMP, Digest::of(""), || Ok(())))
}

/// Retries a `nofail` network share for a while, since DHCP may not have finished and the boot does not retry it.
fn with_retries(mount: &Mount, progress: &Progress, attach: impl Fn() -> Result<Outcome>) -> Result<Outcome> {
    const TIMEOUT: Duration = Duration::from_secs(20);
    let is_share = mount.source.starts_with("//") || mount.source.contains(":/") || has_option(mount, "_netdev");
    let started = Instant::now();
    clock::poll(&SystemClock, Duration::from_secs(1), || match attach() {
        Err(_) if is_share && has_option(mount, "nofail") && started.elapsed() < TIMEOUT => {
            progress.waiting_for(&format!("the share for {}", mount.target));
            None
        }
        outcome => Some(outcome),
    })
}

/// Returns a mount with data that kimg 0.1 would hide, because that release mounts no disk on its folder.
pub fn hidden_by_first_release(mounts: &[Mount]) -> Result<Option<&Mount>> {
    for place in mounts.iter().filter_map(|mount| Place::of(mount).ok()).filter(Place::is_mounted_by_early_boot) {
        if place.is_covered()? && beneath::mounted_disk_has_data(&place)? {
            return Ok(Some(place.mount));
        }
    }
    Ok(None)
}

/// Handles a failed mount. This is an error unless the mount has `nofail`, or the node has always run without it.
fn handle_failure(mount: &Mount, error: &anyhow::Error, progress: &Progress) -> Result<Outcome> {
    let (target, record) = (mount.target.as_str(), Record::of(mount.target.as_str()));
    let error = format!("{error:#}");
    // Drop the second line of mount(8)'s error, which only refers to dmesg.
    let error = error.split(" | ").next().unwrap_or_default().trim_end_matches('.');
    let cause = format!("{target} cannot be mounted: {error}");
    if has_option(mount, "nofail") {
        progress.warn(&format!("{target} is not mounted: {error}"));
        // If workloads have used the disk, keep it in fstab, so that systemd can try again.
        let was_used = record.load()? == Some(Side::Disk) && target != containerd::FOLDER;
        return Ok(if was_used { Outcome::listed(mount, target) } else { Outcome::default() });
    }
    // kimg 0.1 silently skipped these mounts. An upgraded node may too, unless etcd would then start with no data.
    let was_skipped = is_absent(mount)
        || target == containerd::FOLDER
        || Place::of(mount).is_ok_and(|it| it.is_mounted_by_early_boot());
    let is_upgraded = was_skipped && has_run() && !Lifetime::Machine.path(STAMP).exists();
    let lacks_member = Path::new(ETCD_MEMBER).starts_with(target) && !Path::new(ETCD_MEMBER).exists();
    if !record.load()?.map_or(is_upgraded && !lacks_member, |last| last == Side::Beneath) {
        bail!(Problem::new(Code::MountFailed, cause, "Attach or format the disk, or add `nofail` to boot without it"));
    }
    record.store(Side::Beneath)?;
    let remedy = "Attach or format the disk, and reboot the node. Until then, the data is stored on the system disk";
    Ok(Outcome { fstab_line: None, problem: Some(Problem::new(Code::SeedNotFollowed, cause, remedy).into_warning()) })
}

fn attach(mount: &Mount, may_move: bool, progress: &Progress) -> Result<Outcome> {
    let target = mount.target.as_str();
    fs::create_dir_all(target).context("cannot create the folder; use one under /var, /mnt or /opt")?;
    let place = Place::of(mount)?;
    let record = Record::of(target);
    let is_mounted = place.is_covered()?;
    // Discard a damaged record, unless it is needed to choose between the disk and the folder beneath.
    if record.load().is_err() && (is_mounted || beneath::first_data(&place, false)?.is_none()) {
        fs::remove_file(&record.file)?;
    }
    let mut last = record.load()?;

    let mut failure = String::new();
    if !is_mounted && last == Some(Side::Beneath) && may_move {
        progress.note(&format!("moving the data in {target} to its disk"));
        match beneath::copy_to_disk(&place, progress) {
            Ok(()) => last = Some(record.store(Side::Copied)?),
            Err(error) => failure = format!("; moving the files failed: {error:#}"),
        }
    }
    if last == Some(Side::Copied) {
        beneath::erase_files(&place)?;
        last = Some(record.store(Side::Disk)?);
    }

    let data = beneath::first_data(&place, last == Some(Side::Disk))?;
    let facts = Facts {
        last,
        // Data cannot be moved to a file system in memory.
        has_data_beneath: data.is_some() && !is_mounted && !["tmpfs", "ramfs"].contains(&&*mount.kind),
        has_run: has_run(),
        was_never_mounted: place.is_mounted_by_early_boot(),
    };
    if let (Side::Beneath, Some(file)) = (facts.side(|| beneath::disk_has_data(&place))?, &data) {
        // Fail if the disk cannot be mounted, because the remedy below would not work.
        beneath::disk_has_data(&place)?;
        record.store(Side::Beneath)?;
        let cause = format!(
            "{target} stays on the system disk, since mounting {} there would hide files such as {}{failure}",
            mount.source,
            file.display()
        );
        let remedy = format!("To move the files to the disk, create the file {MOVE_REQUEST} and reboot the node");
        return Ok(Outcome { fstab_line: None, problem: Some(data_under_mount(cause, remedy)) });
    }

    if !is_mounted {
        mount_on(mount, target)?;
    }
    if let Err(error) = beneath::populate(&place, last != Some(Side::Disk) && data.is_none()) {
        progress.warn(&format!("cannot add the image's files to the disk on {target}: {error:#}"));
    }
    record.store(Side::Disk)?;
    let problem = data.map(|file| {
        let cause = format!("the mount on {target} hides files on the system disk, such as {}", file.display());
        let remedy = format!("{}. Move or delete them, and restart kimg-firstboot", place.way_beneath());
        data_under_mount(cause, remedy)
    });
    Ok(Outcome { problem, ..Outcome::listed(mount, target) })
}

/// Whether workloads may ever have written data on this node.
fn has_run() -> bool {
    !matches!(membership::known(&Machine::this_one()), Ok(None)) || containerd::has_run()
}

/// Whether nothing uses the data yet. This is true early in a boot, but not after a restart of only the agent.
fn is_idle() -> bool {
    !Lifetime::Boot.path(STAMP).exists() && !Systemctl.is_active(systemd::ETCD) && !containerd::has_tasks()
}

fn needs_device(mount: &Mount) -> bool {
    mount.source.starts_with("/dev/") || mount.source.contains('=')
}

fn is_absent(mount: &Mount) -> bool {
    match mount.source.starts_with("/dev/") {
        true => !Path::new(&mount.source).exists(),
        false => needs_device(mount) && run(Command::new("findfs").arg(&mount.source)).is_err(),
    }
}

fn joined(mut all: Problem, next: Problem) -> Problem {
    all.cause += &format!(". Also, {}", next.cause);
    if !all.remedy.contains(&next.remedy) {
        all.remedy += &format!(". {}", next.remedy);
    }
    all
}
