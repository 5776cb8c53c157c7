//! Finds the slots. They are partitions on a machine, and plain files on a container node.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    formats::{payload::SECTOR, update::Slot},
    values::digest::Digest,
};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde::Deserialize;

use super::slots::Slots;
use crate::{
    state::paths::ESP_MOUNT,
    system::{command, machine::is_container},
    volumes::booted::{self, LAB_DISK},
};

pub struct Disk {
    pub running: Slot,
    pub idle: Partition,
    /// `None` on a container node.
    hardware: Option<Hardware>,
}

#[derive(Clone, Deserialize)]
pub struct Partition {
    #[serde(rename = "node")]
    pub path: PathBuf,
    #[serde(default)]
    name: String,
    /// The size in bytes. sfdisk gives sectors, which [`Disk::find`] converts.
    pub size: u64,
}

struct Hardware {
    whole: PathBuf,
    esp: PathBuf,
}

#[derive(Deserialize)]
struct Listing {
    partitiontable: Table,
}

#[derive(Deserialize)]
struct Table {
    partitions: Vec<Partition>,
}

impl Disk {
    pub fn find() -> Result<Self> {
        if is_container() { Self::of_lab() } else { Self::of_machine() }.context("cannot find the node's slots")
    }

    fn of_lab() -> Result<Self> {
        let folder = Path::new(LAB_DISK);
        let running = booted::slot_in_lab()?;
        let name = running.other().partition_label();
        let path = folder.join(&name);
        Ok(Self { running, idle: Partition { size: fs::metadata(&path)?.len(), path, name }, hardware: None })
    }

    fn of_machine() -> Result<Self> {
        let device = |folder: &Path| Path::new("/dev").join(folder.file_name().unwrap_or_default());
        let own = booted::in_sysfs()?;
        let whole = device(own.parent().context("the root file system is not on a disk")?);
        let listing: Listing = serde_json::from_str(&command::run(Command::new("sfdisk").arg("--json").arg(&whole))?)?;
        let labelled = |label: &str| {
            let found = listing.partitiontable.partitions.iter().find(|partition| partition.name == label);
            found.cloned().with_context(|| format!("{} has no partition {label}", whole.display()))
        };
        let is_running = |slot: &Slot| labelled(&slot.partition_label()).is_ok_and(|it| it.path == device(&own));
        let running = Slot::BOTH.into_iter().find(is_running).context("the root file system is in neither slot")?;
        let (idle, esp) = (labelled(&running.other().partition_label())?, labelled("kimg-esp")?.path);
        Ok(Self {
            running,
            idle: Partition { size: idle.size * SECTOR, ..idle },
            hardware: Some(Hardware { whole, esp }),
        })
    }

    /// Runs `work` with the ESP mounted. It stays unmounted otherwise, because FAT has no journal.
    pub fn with_slots<T>(&self, work: impl FnOnce(&Slots) -> Result<T>) -> Result<T> {
        let slots = |esp| Slots { esp: Path::new(esp), running: self.running, idle_partition: &self.idle.path };
        let Some(Hardware { esp, .. }) = &self.hardware else { return work(&slots(LAB_DISK)) };
        static MOUNTING: Mutex<()> = Mutex::new(());
        let _mounting = MOUNTING.lock().unwrap_or_else(PoisonError::into_inner);
        fs::create_dir_all(ESP_MOUNT)?;
        // A killed run may have left the ESP mounted.
        umount2(ESP_MOUNT, MntFlags::MNT_DETACH).ok();
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC | MsFlags::MS_NOATIME;
        mount(Some(esp), ESP_MOUNT, Some("vfat"), flags | MsFlags::MS_DIRSYNC, Some("umask=077"))
            .with_context(|| format!("cannot mount {}", esp.display()))?;
        let outcome = work(&slots(ESP_MOUNT));
        umount2(ESP_MOUNT, MntFlags::MNT_DETACH)?;
        outcome
    }

    /// Sets the idle partition's UUID to the first half of the root hash, which is how the initrd finds it.
    pub fn name_idle_partition(&self, root_hash: Digest) -> Result<()> {
        let Some(Hardware { whole, .. }) = &self.hardware else { return Ok(()) };
        let in_sys = Path::new("/sys/class/block").join(self.idle.path.file_name().unwrap_or_default());
        let number = fs::read_to_string(in_sys.join("partition"))?;
        let mut sfdisk = Command::new("sfdisk");
        sfdisk.args(["--lock", "--no-reread", "--no-tell-kernel", "--part-uuid"]).arg(whole);
        command::run(sfdisk.args([number.trim(), &root_hash.uuid()]))?;
        Ok(fs::File::open(whole)?.sync_all()?)
    }
}
