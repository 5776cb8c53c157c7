//! `kimg-firstboot install`: the installer of the `iso` and `netboot` outputs. It runs in their initrd.

mod handover;
mod medium;
mod network;
mod survey;
#[cfg(test)]
mod tests;
mod write;

use std::{path::Path, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use kimg_model::{
    api::status::NodeStatus,
    cloud_init::seed::Seed,
    decisions::install::{INSTALLER_MARK, choose, installed},
    formats::image::{self, Image},
    values::problem::Code,
};

use self::{medium::Medium, network::Uplink, write::Target};
use crate::{
    source,
    state::paths::STATUS_FILE,
    system::{
        clock::SystemClock,
        files,
        progress::{Progress, as_problem},
        task::Task,
    },
};

const PAUSE: Duration = Duration::from_secs(3);
/// The first pause after a failed attempt that wrote to the disk, so that a damaged medium does not wear the disk out.
const PAUSE_AFTER_WRITING: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Installs the image, and returns once a reboot would start it. After an error, it shows the problem and retries.
pub fn run() -> Result<()> {
    ensure!(Path::new(INSTALLER_MARK).exists(), "this machine did not boot kimg's installer. Nothing was changed");
    let image: Image = files::read_json(image::DESCRIPTION_PATH)?.context("the installer has no image description")?;
    let command_line = fs::read_to_string("/proc/cmdline")?;
    let (medium, uplink) = (Medium::named_by(&command_line)?, Uplink::named_by(&command_line));
    let progress = Progress::new(NodeStatus::default(), STATUS_FILE.into(), Arc::new(SystemClock));
    progress.note(&format!("kimg installer for {}", image.label()));
    let mut installer = Installer { image, medium, uplink, progress, writes: 0 };
    loop {
        let writes = installer.writes;
        let Err(error) = installer.attempt() else { return Ok(()) };
        let problem = as_problem(Task::Install, &error);
        let is_unreachable = [Code::MetadataUnreachable, Code::InstallImageUnreadable].contains(&problem.code);
        if let Some(uplink) = installer.uplink.as_mut().filter(|_| is_unreachable) {
            uplink.note_unreachable(&installer.progress);
        }
        installer.progress.report(Task::Install, Some(problem));
        let mut pause = PAUSE;
        if installer.writes > writes {
            pause = LONGEST_PAUSE.min(PAUSE_AFTER_WRITING * 2_u32.pow(writes.min(10)));
            installer.progress.note(&format!("trying again in {} s", pause.as_secs()));
        }
        thread::sleep(pause);
    }
}

struct Installer {
    image: Image,
    medium: Medium,
    uplink: Option<Uplink>,
    progress: Progress,
    /// The number of attempts that have written to a disk.
    writes: u32,
}

impl Installer {
    fn attempt(&mut self) -> Result<()> {
        let progress = &self.progress;
        progress.waiting_for("the disks, the image and the seed");
        // The network comes up while the disks are found. An installed disk is started whatever the seed says.
        let network = self.uplink.as_mut().map(|uplink| uplink.bring_up(progress));
        let disks = survey::disks()?;
        if let Some(disk) = installed(&disks)? {
            progress.note(&format!("{} already contains kimg; starting it", disk.path));
            return handover::start(Path::new(&disk.path), progress);
        }

        network.transpose()?;
        self.uplink.iter().try_for_each(Uplink::use_name_servers)?;
        let files = source::installer::read(self.medium.seed_url().as_deref())?;
        let seed = files.as_ref().map(Seed::parse).transpose()?;
        let wanted = seed.and_then(|seed| seed.config.install_disk).unwrap_or_default();
        let (header, payload) = self.medium.open(&self.image)?;
        let disk = choose(&disks, &wanted, header.smallest_disk)?;
        // Fetching the seed and the image can take long, so check that the list of disks is still current.
        ensure!(survey::disks()? == disks, "the disks have changed");

        progress.report(Task::Install, None);
        match &files {
            Some(files) => progress.note(&format!("keeping the seed from {}", files.origin)),
            None => progress.note("no seed is attached; the node will wait for one"),
        }
        progress.note(&format!("installing to {disk}"));
        self.writes += 1;
        Target::open(Path::new(&disk.path))?.install(&header, payload, files.as_ref(), progress)?;
        if let Err(error) = handover::tell_firmware(Path::new(&disk.path)) {
            progress.warn(&format!("put {} first in the firmware's boot order yourself: {error:#}", disk.path));
        }
        progress.note(&format!("installed to {}; restarting", disk.path));
        Ok(())
    }
}
