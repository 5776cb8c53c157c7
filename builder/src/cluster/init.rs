//! `kimg cluster init`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, cluster_file, operations::init, seeds::vagrant};

use crate::target;

#[derive(Args)]
pub struct Init {
    #[arg(value_name = "CLUSTER.toml")]
    file: PathBuf,
    /// Also write a Vagrantfile that boots the cluster with libvirt or VirtualBox
    #[arg(long)]
    vagrant: bool,
    /// The output folder whose box Vagrant boots [default: the same as last time, or the only one here]
    #[arg(long, value_name = "IMAGE_DIR", requires = "vagrant")]
    image: Option<PathBuf>,
}

impl Init {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::check_is_for_real_machines(folder)?;
        init::run(
            folder,
            cluster_file::load(&self.file)?,
            self.vagrant.then_some(vagrant::Options { image: self.image }),
        )
    }
}
