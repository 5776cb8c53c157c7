//! The command line of `kimg-firstboot`.

mod cloud_init;
mod cni;
mod install;
mod reset;
mod run;
mod simulate_worker;
mod snapshotter;
mod state_partition;
mod status;
mod support;
mod trial;

use std::{net::Ipv4Addr, path::PathBuf};

use anyhow::Result;
use clap::Parser;

use crate::{host, update};

#[derive(Parser)]
#[command(name = "kimg-firstboot", version, about)]
pub enum Command {
    /// Join this node to its cluster and keep it healthy. systemd runs this at every boot
    Run,
    /// Print the node's stage, problems and timeline. Fails unless the node is ready and healthy
    Status(status::Options),
    /// Write this node's status, logs and network state to one archive, without secrets
    Support {
        /// The archive to write, or `-` for standard output
        #[arg(default_value = "kimg-support.tar.gz")]
        file: PathBuf,
    },
    /// Erase everything that this node has stored, and reboot it as a new node
    Reset(reset::Options),
    /// Add the state partition to a disk that has none. Run by early-boot
    #[command(hide = true)]
    MakeState { disk: PathBuf, min_sectors: u64 },
    /// Carry changes to /etc over at an image's first boot. Run by early-boot
    #[command(hide = true)]
    PrepareEtc,
    /// Succeed if someone could log in. Run by ssh.service before it starts
    #[command(hide = true)]
    SshCondition,
    /// Keep or roll back an update that is on trial. Run by kimg-trial.service
    #[command(hide = true)]
    Trial,
    /// Serve image layers to containerd. Run by kimg-snapshotter.service
    #[command(hide = true)]
    Snapshotter,
    /// Install the image to a disk. Run by the installer's initrd
    #[command(hide = true)]
    Install,
    /// Hold a new pod until its NetworkPolicy is in force. Run by containerd, as a CNI plugin
    #[command(hide = true)]
    Cni,
    /// Act as the agent of a worker that has no machine. Run by the benchmark of many workers
    #[command(hide = true)]
    SimulateWorker { root: PathBuf, address: Ipv4Addr },
    /// Imitate cloud-init's command line. Run by /usr/bin/cloud-init
    #[command(subcommand, hide = true)]
    CloudInit(cloud_init::Command),
}

impl Command {
    /// Returns whether to exit with success.
    pub fn run(self) -> Result<bool> {
        match self {
            Self::Run => run::run().map(|()| true),
            Self::Status(options) => status::print(&options),
            Self::Support { file } => support::write(&file).map(|()| true),
            Self::Reset(options) => reset::run(&options).map(|()| true),
            Self::MakeState { disk, min_sectors } => state_partition::make(&disk, min_sectors).map(|()| true),
            Self::PrepareEtc => update::etc::prepare().map(|()| true),
            Self::SshCondition => host::sshd::condition(),
            Self::Trial => trial::run().map(|()| true),
            Self::Snapshotter => snapshotter::run().map(|()| true),
            Self::Install => install::run().map(|()| true),
            Self::Cni => Ok(cni::run()),
            Self::SimulateWorker { root, address } => simulate_worker::run(root, address).map(|()| true),
            Self::CloudInit(command) => cloud_init::run(command),
        }
    }
}
