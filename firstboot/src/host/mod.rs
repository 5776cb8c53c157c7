//! Applies a seed's ordinary cloud-init settings to the machine, in cloud-init's order.

pub mod accounts;
mod authorized_keys;
pub mod ca_certs;
mod disks;
mod grants;
mod hostname;
pub mod kube_proxy_rules;
mod metadata_guard;
mod mounts;
pub mod network;
mod ntp;
mod one_card;
mod scripts;
pub mod sshd;
mod stamp;
mod time_zone;
pub mod wireguard;
pub mod write_files;

use anyhow::Result;
use kimg_model::{
    cloud_init::seed::Seed,
    formats::image::Image,
    values::{digest::Digest, name::Name},
};

pub use self::{
    grants::FIRST_RELEASES_STAMP,
    mounts::{containerd_folders, hidden_by_first_release},
};
use self::{stamp::Lifetime, write_files::Pass};
use crate::{
    state::user_data,
    system::{progress::Progress, supervisor::Supervisor, task::Task},
};

/// Applies the seed, and is safe to repeat. If nothing has changed, only `nft` and the seed's `bootcmd` take time.
pub fn set_up(seed: &Seed, hostname: Option<&Name>, image: &Image, supervisor: &Supervisor) -> Result<()> {
    let progress = &supervisor.progress;
    seed.warnings.iter().for_each(|warning| progress.warn(warning));
    user_data::mark_started(seed.digest)?;
    sshd::follow_logins(supervisor);
    let config = &seed.config;
    hostname::apply(hostname.or(seed.hostname.as_ref()), &config.host)?;
    time_zone::apply(config.time_zone.as_ref(), progress)?;
    network::apply(seed, supervisor)?;
    scripts::run(seed.boothooks.iter().chain(&config.bootcmd), Task::BootCommands, seed, progress)?;
    write_files::apply(seed, Pass::Early, progress)?;
    disks::prepare(&config.disks, progress)?;
    mounts::apply(&config.disks.mounts, progress)?;
    ca_certs::apply(&config.ca_certs)?;
    // Missing `.ssh` folders count as a change, because the home folders' disk may have been replaced by a blank one.
    let logins = Digest::of(format!("{} {:?}", seed.digest, accounts::without_keys(&config.accounts)));
    Lifetime::Image.once("logins", logins, || accounts::apply(seed, progress))?;
    Lifetime::Image.once("ntp", seed.digest, || ntp::apply(config.ntp.as_ref()))?;
    write_files::apply(seed, Pass::Deferred, progress)?;
    write_files::bring_into_effect(seed.digest, progress)?;
    metadata_guard::apply(seed, image.kubernetes.network, supervisor)
}

/// Runs the seed's scripts and `runcmd`. A failure is reported but not retried, since a retry may be unsafe.
pub fn run_user_commands(seed: &Seed, progress: &Progress) -> Result<()> {
    scripts::run(seed.scripts.iter().chain(&seed.config.runcmd), Task::UserCommandResults, seed, progress)?;
    user_data::mark_finished(seed.digest)
}
