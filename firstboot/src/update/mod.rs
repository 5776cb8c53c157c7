//! The node's side of an upgrade: writes the update to the idle slot, and reboots into that slot on trial.

pub mod boot_choice;
pub mod disk;
pub mod etc;
pub mod etcd;
pub mod record;
mod slots;

use std::{
    io::{BufRead, BufReader, Read},
    sync::{Mutex, MutexGuard, OnceLock, TryLockError},
};

use anyhow::{Result, bail};
use fs_err as fs;
use kimg_model::{
    api::update::{ImageNames, Phase, TrialRequest, UpdateStatus},
    decisions::update_trial::TrialConditions,
    formats::{
        image::Image,
        node,
        pki::{Grant, Trusted},
        update::{BootChoice, Manifest, Release, SignedManifest},
    },
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};
use time::OffsetDateTime;

use self::{disk::Disk, record::Record};
use crate::{
    containerd::kept,
    etcd::LocalMember,
    host,
    state::{kept_seed, paths::IMAGE_STATES},
    system::{
        files,
        machine::Machine,
        progress::Progress,
        systemd::{self, Systemctl, Systemd},
    },
};

pub struct Updates {
    image: Image,
    operator_cas: Trusted,
    progress: Progress,
    disk: OnceLock<Disk>,
    changing: Mutex<()>,
    /// Held while the folders of other images are filled or deleted.
    other_images: Mutex<()>,
}

impl Updates {
    pub fn new(image: &Image, operator_cas: Trusted, progress: &Progress) -> Self {
        // `kimg-trial.service` does not start if the trial mark is damaged, so start it after a repair.
        if Record::load().and_then(|record| record.repair_trial_mark()).is_ok_and(|was_damaged| was_damaged) {
            Systemctl.start(systemd::TRIAL).ok();
        }
        if let Ok(Phase::RolledBack { image, reason }) = Record::load().and_then(|record| record.phase(image.id)) {
            progress.warn(&format!("the update to {} was rolled back: {reason}", image.short()));
        }
        let (image, progress) = (image.clone(), progress.clone());
        Self {
            image,
            operator_cas,
            progress,
            disk: OnceLock::new(),
            changing: Mutex::default(),
            other_images: Mutex::default(),
        }
    }

    pub fn status(&self, member: Option<&LocalMember>) -> Result<UpdateStatus> {
        let (disk, record) = (self.disk()?, Record::load()?);
        Ok(UpdateStatus {
            running: self.release()?,
            slot: disk.running,
            slot_size: disk.idle.size,
            staged: record.staged,
            phase: record.phase(self.image.id)?,
            kept_images: kept::names(),
            etcd: member.filter(|member| member.is_serving()).and_then(|_| etcd::serving_member().ok()),
        })
    }

    /// Verifies an update and writes it to the idle slot. `body` is a line of JSON with the signature, then the update.
    pub fn receive(&self, sender: &Grant, body: &mut dyn Read) -> Result<()> {
        let (mut body, mut line) = (BufReader::new(body), Vec::new());
        (&mut body).take(2 * Manifest::LARGEST).read_until(b'\n', &mut line)?;
        let signed: SignedManifest = serde_json::from_slice(&line).unwrap_or_default();
        let manifest = signed.verify(&self.operator_cas, sender, OffsetDateTime::now_utc())?;
        let (disk, _lock) = (self.disk()?, self.lock()?);
        manifest.check_fit(&self.release()?, disk.idle.size)?;
        check_data_stays_visible(&manifest.release)?;
        check_seed_stays_readable(&manifest.release)?;
        self.check_no_trial()?;
        let label = manifest.release.label();
        // The same image in both slots would give both partitions one UUID, and either might then boot.
        if manifest.release.id == self.image.id {
            Err(Problem::new(Code::UpdateAlreadyRunning, format!("the node already runs {label}"), "Nothing to do"))?;
        }

        self.progress.note(&format!("writing {label} to slot {}", disk.running.other()));
        forget_staged()?;
        let written = disk.with_slots(|slots| slots.fill_idle(&manifest, body)).and_then(|()| {
            disk.name_idle_partition(manifest.root_hash)?;
            self.remove_other_images()?;
            Record { staged: Some(manifest.release.id), ..Record::default() }.save()
        });
        self.progress.note(&match &written {
            Ok(()) => format!("{label} is written and checked"),
            Err(error) => format!("cannot install {label}: {error:#}"),
        });
        written
    }

    /// Copies container images that the staged update lacks to where it will find them.
    pub fn keep_images(&self, names: &ImageNames) -> Result<()> {
        let (_lock, _folders) = (self.lock()?, self.other_images.lock());
        let next = Record::load()?.staged.ok_or_else(|| not_staged("an update"))?;
        let folders = host::containerd_folders(next);
        files::delete_trees(&folders)?;
        if names.is_empty() {
            return Ok(());
        }
        self.progress.note(&format!("keeping {} container images that the update lacks", names.len()));
        kept::copy(&self.image, names, &folders[0]).inspect_err(|_| drop(files::delete_trees(&folders)))
    }

    /// Deletes the containerd data of the image in the idle slot, so that pulled images are not on the disk twice.
    /// Returns false during a trial, since a rollback needs that data.
    pub fn drop_old_containers(&self) -> Result<bool> {
        let (_folders, record) = (self.other_images.lock(), Record::load()?);
        if record.phase(self.image.id)?.is_trial() {
            return Ok(false);
        }
        let ids =
            files::entries(IMAGE_STATES)?.into_iter().filter_map(|it| Digest::from_hex(it.file_name()?.to_str()?).ok());
        let old =
            ids.filter(|id| *id != self.image.id && Some(*id) != record.staged).flat_map(host::containerd_folders);
        files::delete_trees(&Vec::from_iter(old)).map(|()| true)
    }

    /// Schedules a reboot into the staged update, and returns just before it happens.
    pub fn begin_trial(&self, request: TrialRequest) -> Result<()> {
        let (disk, _lock) = (self.disk()?, self.lock()?);
        self.check_no_trial()?;
        if Record::load()?.staged != Some(request.image) {
            Err(not_staged(&request.image.short()))?;
        }
        let idle = disk.running.other();
        etc::hand_over(self.image.id, request.image)?;
        Record::begin_trial(TrialConditions::new(request, &self.progress.status()), || {
            disk.with_slots(|slots| {
                slots.mark_running()?;
                slots.choose(BootChoice { default: disk.running, trial: Some(idle) })
            })?;
            systemd::run_after_response(&["systemctl", "reboot"])
        })?;
        self.progress.note(&format!("restarting to try slot {idle}"));
        Ok(())
    }

    /// Whether the boot loader could fall back to an agent that does not read this release's seeds.
    pub fn has_old_slot(&self) -> Result<bool> {
        let (disk, _lock) = (self.disk()?, self.lock()?);
        self.check_no_trial()?;
        disk.with_slots(|slots| Ok(slots.is_idle_old()))
    }

    pub fn erase_idle_slot(&self) -> Result<()> {
        let (disk, _lock) = (self.disk()?, self.lock()?);
        self.check_no_trial()?;
        forget_staged()?;
        disk.with_slots(|slots| slots.erase_idle())?;
        self.progress.note(&format!("slot {} is erased", disk.running.other()));
        self.remove_other_images()
    }

    fn release(&self) -> Result<Release> {
        Release::of(&self.image).map_err(anyhow::Error::msg)
    }

    fn disk(&self) -> Result<&Disk> {
        match self.disk.get() {
            Some(disk) => Ok(disk),
            None => Disk::find().map(|disk| self.disk.get_or_init(|| disk)),
        }
    }

    fn lock(&self) -> Result<MutexGuard<'_, ()>> {
        match self.changing.try_lock() {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => bail!("the node is still busy with another update"),
        }
    }

    /// Fails during a trial, when the idle slot is needed for a rollback.
    fn check_no_trial(&self) -> Result<()> {
        if Record::load()?.phase(self.image.id)?.is_trial() {
            Err(Problem::new(Code::UpdateOnTrial, "the node has an update on trial", "Wait for the trial to end"))?;
        }
        Ok(())
    }

    /// Deletes other images' `/etc` and containerd data, so that reinstalling one of them starts clean.
    fn remove_other_images(&self) -> Result<()> {
        let _folders = self.other_images.lock();
        for entry in fs::read_dir(IMAGE_STATES)? {
            let entry = entry?;
            if entry.file_name() != *self.image.id.hex() {
                files::if_present(fs::remove_dir_all(entry.path()))?;
            }
        }
        Ok(())
    }
}

fn forget_staged() -> Result<()> {
    // An update that was staged and never booted may have container images waiting for it.
    let superseded = Record::load()?.staged.into_iter().flat_map(host::containerd_folders);
    files::delete_trees(&Vec::from_iter(superseded))?;
    Record::reset()
}

fn not_staged(what: &str) -> Problem {
    Problem::new(
        Code::UpdateNotStaged,
        format!("the idle slot does not contain {what}"),
        "Run `kimg cluster upgrade` again",
    )
}

fn check_data_stays_visible(update: &Release) -> Result<()> {
    let seed = if update.is_of_first_release() { kept_seed::load(&Machine::this_one())? } else { None };
    let Some(mount) =
        seed.as_ref().map(|seed| host::hidden_by_first_release(&seed.config.disks.mounts)).transpose()?.flatten()
    else {
        return Ok(());
    };
    let cause = format!(
        "{} was built by kimg 0.1, which would not mount the disk with the data in {}",
        update.label(),
        mount.target
    );
    Err(Problem::new(Code::UpdateHidesData, cause, "Rebuild it with this kimg, from the same recipe and lock"))?
}

fn check_seed_stays_readable(update: &Release) -> Result<()> {
    let seed = if update.is_of_first_release() { kept_seed::load(&Machine::this_one())? } else { None };
    if let Some(config) = seed.and_then(|seed| seed.kimg).filter(|config| config.format > node::FIRST_FORMAT) {
        let cause = format!("{} was built by kimg 0.1, which cannot read this node's settings", update.label());
        let remedy = match config.replaced_keys {
            Some(_) => "Rebuild that image with this kimg, because the cluster's keys were replaced",
            None => {
                "First apply a cluster file without the newer settings that docs/settings.md lists, or rebuild that \
                     image with this kimg"
            }
        };
        Err(Problem::new(Code::ImageTooOld, cause, remedy))?;
    }
    Ok(())
}
