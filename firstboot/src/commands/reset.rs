//! `kimg-firstboot reset`: erases the node, after asking.

use std::{io, path::Path};

use anyhow::{Result, ensure};
use kimg_model::{api::power::ERASED_BY_RESET, formats::image};

use crate::power::reset;

#[derive(clap::Args)]
pub struct Options {
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
    /// Reset even if this node may have the only copy of some etcd data
    #[arg(long)]
    force: bool,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(Path::new(image::DESCRIPTION_PATH).exists(), "this machine did not boot a kimg image. Nothing was changed");
    ensure!(nix::unistd::geteuid().is_root(), "only root can reset a node; run this with sudo");
    if !options.yes {
        eprint!(
            "This erases everything that the node has stored, and reboots:\n{ERASED_BY_RESET}\nType `reset` to continue: "
        );
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(answer.trim().eq_ignore_ascii_case("reset"), "nothing was changed. In a script, give --yes");
    }
    if !options.force {
        reset::check_has_no_old_data(reset::check_cluster_survives()?, "--force")?;
    }
    reset::erase_and_reboot()
}
