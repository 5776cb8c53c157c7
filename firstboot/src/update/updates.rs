//! What a node has of images and updates, and how it moves from one to the next.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

use anyhow::{Context, Result, bail};
use kimg_model::{
    api::update::{ImageNames, Phase, TrialRequest, UpdateStatus},
    decisions::update_trial::TrialConditions,
    formats::{
        image::Image,
        node::NodeConfig,
        update::{BootChoice, Release},
    },
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};

use super::{
    disk::Disk,
    etc, etcd, first_release,
    received::{Received, Whereabouts},
    record::Record,
    transfer::Transfer,
};
use crate::{
    containerd::{self, Containerd, snapshotter::served::Served},
    etcd::LocalMember,
    host,
    state::{images::ImageState, paths::IMAGE_STATES},
    system::{
        files,
        supervisor::Supervisor,
        systemd::{self, Systemctl, Systemd},
    },
    workloads::{self, record::Record as WorkloadRecord},
};

pub struct Updates {
    pub(super) image: Image,
    pub(super) config: NodeConfig,
    pub(super) supervisor: Supervisor,
    disk: OnceLock<Disk>,
    /// Held during each change. It has the transfer that waits for the operator's bytes.
    changing: Mutex<Option<Transfer>>,
    /// Whether a transfer may count on files that no record names. It is locked while such files are deleted.
    is_receiving: Mutex<bool>,
}

impl Updates {
    pub fn new(image: &Image, config: &NodeConfig, supervisor: &Supervisor) -> Self {
        // `kimg-trial.service` does not start if the trial mark is damaged, so start it after a repair.
        if Record::load().and_then(|record| record.repair_trial_mark()).is_ok_and(|was_damaged| was_damaged) {
            Systemctl.start(systemd::TRIAL).ok();
        }
        if let Ok(Phase::RolledBack { image, reason }) = Record::load().and_then(|record| record.phase(image.id)) {
            supervisor.progress.warn(&format!("the update to {} was rolled back: {reason}", image.short()));
        }
        let (image, config, supervisor) = (image.clone(), config.clone(), supervisor.clone());
        Self {
            image,
            config,
            supervisor,
            disk: OnceLock::new(),
            changing: Mutex::default(),
            is_receiving: Mutex::default(),
        }
    }

    pub fn status(&self, member: Option<&LocalMember>) -> Result<UpdateStatus> {
        let (disk, record, received) = (self.disk()?, Record::load()?, Received::load());
        let staged_workloads = || Some(WorkloadRecord::load().ok()?.staged?.image);
        Ok(UpdateStatus {
            running: self.release()?,
            slot: disk.running,
            slot_size: disk.idle.size,
            staged: received.as_ref().and(record.staged.or_else(staged_workloads)),
            phase: record.phase(self.image.id)?,
            kept_images: containerd::kept_names(&self.image),
            shares: received.map(|received| received.digest),
            has_damaged_workloads: workloads::is_damaged(&self.image),
            etcd: member.filter(|member| member.is_serving()).and_then(|_| etcd::serving_member().ok()),
        })
    }

    /// Makes these baked container images, and all pulled ones, outlast the move to the staged update.
    pub fn keep_images(&self, names: &ImageNames) -> Result<()> {
        let _lock = self.lock()?;
        let Received { manifest, whereabouts, .. } = Received::load().ok_or_else(|| not_staged("an update"))?;
        // kimg 0.1 has containerd data of its own.
        if manifest.release.is_of_first_release() {
            return Ok(());
        }
        let next_os = matches!(whereabouts, Whereabouts::Slot(_)).then_some(&manifest.chains);
        match Containerd::connect()?.keep(names, next_os) {
            // The update may be what repairs containerd.
            Err(error) if names.is_empty() => {
                self.supervisor.progress.warn(&format!("pulled images may be lost: {error:#}"))
            }
            outcome => outcome?,
        }
        Ok(())
    }

    /// Deletes the volumes that nothing needs, and the containerd data of an image of kimg 0.1. Returns false during a
    /// trial, since a rollback needs that data.
    pub fn delete_leftovers(&self) -> Result<bool> {
        let is_receiving = self.is_receiving.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_receiving {
            return Ok(false);
        }
        workloads::delete_unused_volumes(&WorkloadRecord::load()?, self.served().volumes.values())?;
        if Record::load()?.phase(self.image.id)?.is_trial() {
            return Ok(false);
        }
        let ids =
            files::entries(IMAGE_STATES)?.into_iter().filter_map(|it| Digest::from_hex(it.file_name()?.to_str()?).ok());
        let old = ids.flat_map(host::containerd_folders).filter(|folder| folder.exists());
        files::delete_trees(&Vec::from_iter(old)).map(|()| true)
    }

    /// Makes the staged workloads the node's own. One write does that, so a power cut leaves the old or the new.
    pub fn switch_workloads(&self, image: Digest) -> Result<()> {
        let _lock = self.lock()?;
        self.check_no_trial()?;
        let mut record = WorkloadRecord::load()?;
        record.current =
            Some(record.staged.take().filter(|set| set.image == image).ok_or_else(|| not_staged(&image.short()))?);
        record.save()?;
        self.supervisor.restart_after_response(format!("switching to the workloads of {}", image.short()));
        Ok(())
    }

    /// Schedules a reboot into the staged update, and returns just before it happens.
    pub fn begin_trial(&self, request: TrialRequest) -> Result<()> {
        let (disk, _lock, progress) = (self.disk()?, self.lock()?, &self.supervisor.progress);
        self.check_no_trial()?;
        let is_staged = Record::load()?.staged == Some(request.image);
        let received = Received::load().filter(|_| is_staged).ok_or_else(|| not_staged(&request.image.short()))?;
        let idle = disk.running.other();
        // The settings may have changed since the update was staged.
        first_release::check(&received.manifest.release)?;
        etc::hand_over(self.image.os(), received.manifest.release.os())?;
        Record::begin_trial(TrialConditions::new(request, &progress.status()), || {
            disk.with_slots(|slots| {
                slots.mark_running()?;
                slots.make_idle_bootable()?;
                slots.choose(BootChoice { default: disk.running, trial: Some(idle) })
            })?;
            systemd::run_after_response(&["systemctl", "reboot"])
        })?;
        progress.note(&format!("restarting to try slot {idle}"));
        Ok(())
    }

    /// Whether the boot loader could fall back to an agent that does not read this release's seeds.
    pub fn has_old_slot(&self) -> Result<bool> {
        let (disk, _lock) = (self.disk()?, self.lock()?);
        self.check_no_trial()?;
        disk.with_slots(|slots| Ok(slots.is_idle_old()))
    }

    pub fn erase_idle_slot(&self) -> Result<()> {
        let (disk, mut transfer) = (self.disk()?, self.lock()?);
        self.check_no_trial()?;
        self.forget_staged(&mut transfer)?;
        disk.with_slots(|slots| slots.erase_idle())?;
        self.supervisor.progress.note(&format!("slot {} is erased", disk.running.other()));
        self.remove_other_images()
    }

    pub(super) fn forget_staged(&self, transfer: &mut Option<Transfer>) -> Result<()> {
        *transfer = None;
        Received::forget()?;
        // A damaged record stays as it is until other workloads replace it.
        if let Some(mut record) = WorkloadRecord::load().ok().filter(|record| record.staged.is_some()) {
            record.staged = None;
            record.save()?;
        }
        Record::reset()
    }

    pub(super) fn set_receiving(&self, is_receiving: bool) {
        *self.is_receiving.lock().unwrap_or_else(PoisonError::into_inner) = is_receiving;
    }

    fn served(&self) -> Served {
        Served::load(&ImageState::of(self.image.os()).served_layers())
    }

    pub(super) fn release(&self) -> Result<Release> {
        Release::of(&self.image).map_err(anyhow::Error::msg)
    }

    pub(super) fn disk(&self) -> Result<&Disk> {
        match self.disk.get() {
            Some(disk) => Ok(disk),
            None => Disk::find().map(|disk| self.disk.get_or_init(|| disk)),
        }
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, Option<Transfer>>> {
        match self.changing.try_lock() {
            Ok(guard) => Ok(guard),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => bail!("the node is still busy with another update"),
        }
    }

    /// Fails during a trial, when the idle slot is needed for a rollback.
    pub(super) fn check_no_trial(&self) -> Result<()> {
        if Record::load()?.phase(self.image.id)?.is_trial() {
            Err(Problem::new(Code::UpdateOnTrial, "the node has an update on trial", "Wait for the trial to end"))?;
        }
        Ok(())
    }

    /// Deletes other images' `/etc` and workloads, so that reinstalling one of them starts clean.
    pub(super) fn remove_other_images(&self) -> Result<()> {
        let others =
            files::entries(IMAGE_STATES)?.into_iter().filter(|folder| !folder.ends_with(self.image.os().hex()));
        files::delete_trees(&Vec::from_iter(others)).context("cannot delete the files of an earlier image")
    }
}

fn not_staged(what: &str) -> Problem {
    Problem::new(Code::UpdateNotStaged, format!("the node has not received {what}"), "Run `kimg cluster upgrade` again")
}
