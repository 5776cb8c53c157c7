//! `kimg-firstboot run`: the agent itself.

use anyhow::{Result, bail};
use fs_err as fs;
use kimg_model::{
    api::{newer_settings::supported_settings, status::NodeStatus},
    formats::image::Image,
};

use crate::{
    boot,
    state::{
        images,
        paths::{AGENT_LOCK, RUN, STATUS_FILE},
    },
    system::{
        machine::Machine,
        progress::Progress,
        supervisor::{self, Supervisor},
        task::Task,
    },
    workloads,
};

/// Runs the agent. Returns only if the agent must not run on this machine.
pub fn run() -> Result<()> {
    images::running_os()?;
    fs::create_dir_all(RUN)?;
    let only_instance = fs::File::create(AGENT_LOCK)?;
    if only_instance.file().try_lock().is_err() {
        bail!("kimg-firstboot is running already; see `kimg-firstboot status`");
    }
    let (image, supervisor) = supervise(Machine::this_one())?;
    boot::run(image, &supervisor);
    supervisor::idle()
}

/// Returns the image that the node runs, and the supervisor of this process.
pub fn supervise(machine: Machine) -> Result<(Image, Supervisor)> {
    let (image, damage) = workloads::load()?;
    let status = NodeStatus {
        image: image.label(),
        understands: supported_settings(),
        kubernetes: Some(image.kubernetes.version),
        kimg_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        etcd_version: Some(image.kubernetes.etcd_version.clone()),
        boot_id: machine.boot_id().ok(),
        ..NodeStatus::default()
    };
    let progress = Progress::new(status, machine.path(STATUS_FILE), machine.clock.clone());
    progress.report(Task::Workloads, damage);
    Ok((image, Supervisor::of_this_process(machine, progress)))
}
