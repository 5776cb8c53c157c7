//! The `kimg cluster` commands.

mod apply;
mod backup;
mod confirm;
mod credential;
mod etcd;
mod export;
mod import;
mod init;
mod kubeconfig;
mod logs;
mod manifests;
mod pin;
mod power;
mod remove;
mod restore;
mod revoke;
mod rotate;
mod snapshots;
mod status;
mod support;
mod test;
mod upgrade;

use anyhow::Result;
use clap::Subcommand;
use kimg_model::api::power::PowerAction;

use crate::folder::FolderOption;

#[derive(Subcommand)]
pub enum Command {
    /// Write keys, an admin kubeconfig and each node's seed. Running it again keeps the keys
    Init(init::Init),
    /// Print a cluster file made from a Kubespray inventory. Contacts no host
    Import(import::Options),
    /// Ask every node and the API what is wrong. Fails on an error or a node that is not ready, but not on a warning
    Status(status::Status),
    /// Print the log of a node, or of one of its units or pods. This works while the API is down
    Logs(logs::Logs),
    /// Collect every node's status, logs and network state in one archive, without secrets
    Support(support::Support),
    /// Check nodes, images, pods, Services, DNS and the baked manifests, with test pods in a temporary namespace
    Test(test::Test),
    /// Roll updates through the cluster. Running it again resumes an interrupted upgrade
    Upgrade(upgrade::Upgrade),
    /// Apply a changed cluster file to the running nodes. A node that fails with it goes back to its old settings
    Apply(apply::Apply),
    /// Compare the cluster with its manifests, or apply them again
    #[command(subcommand)]
    Manifests(manifests::Manifests),
    /// Replace keys of the running cluster: the operator CA, the ones that you name, or `all`. Running it again resumes
    Rotate(rotate::Rotate),
    /// Accept the new keys of nodes whose disks you have replaced
    Pin(pin::Pin),
    /// Drain and reboot nodes in a safe order, and wait until each is ready again
    Reboot(power::OfSomeOrAll),
    /// Drain nodes and switch them off, or switch off the whole cluster
    Shutdown(power::OfSomeOrAll),
    /// Drain nodes, erase all that they have stored, and reboot them as new nodes
    Reset(power::Reset),
    /// Write a folder with a role for a colleague or a job, without any key of the cluster, or revoke one
    Credential(credential::Credential),
    /// Print a new kubeconfig: the administrator's, or a short-lived one for someone else
    Kubeconfig(kubeconfig::Kubeconfig),
    /// Write a copy of the cluster folder, encrypted with age
    Export(export::Export),
    /// Revoke credentials for joining. A worker that you name is also shut out, but other joined Nodes stay
    Revoke(revoke::Revoke),
    /// Let removed or revoked nodes in again, and write their seeds
    Readmit(revoke::Readmit),
    /// Save a snapshot of etcd. To restore it, you will need this cluster folder too
    Backup(backup::Backup),
    /// List the snapshots that the etcd nodes have taken on their schedule, and their copies in S3
    Snapshots(snapshots::Snapshots),
    /// Rebuild etcd from a snapshot, from a member that has survived a loss of quorum, or empty
    Restore(restore::Restore),
    /// Show etcd's status, make room in it, or repair a member. This works while the API is down
    #[command(subcommand)]
    Etcd(etcd::Etcd),
    /// Drain a node, and remove it from etcd and Kubernetes for good. The machine may be dead
    Remove(remove::Remove),
}

pub fn run(command: Command, folder: &FolderOption) -> Result<()> {
    match command {
        Command::Init(command) => command.run(&folder.open()?),
        Command::Import(options) => import::run(&options),
        Command::Status(command) => command.run(&folder.open()?),
        Command::Logs(command) => command.run(&folder.open()?),
        Command::Support(command) => command.run(&folder.open()?),
        Command::Reboot(command) => command.run(&folder.open()?, PowerAction::Reboot),
        Command::Shutdown(command) => command.run(&folder.open()?, PowerAction::Shutdown),
        Command::Reset(command) => command.run(&folder.open()?),
        Command::Credential(command) => command.run(&folder.open()?),
        Command::Test(command) => command.run(&folder.open()?),
        Command::Upgrade(command) => command.run(&folder.open()?),
        Command::Apply(command) => command.run(&folder.open()?),
        Command::Manifests(command) => command.run(&folder.open()?),
        Command::Rotate(command) => command.run(&folder.open()?),
        Command::Pin(command) => command.run(&folder.open()?),
        Command::Kubeconfig(command) => command.run(&folder.open()?),
        Command::Export(command) => command.run(&folder.open()?),
        Command::Revoke(command) => command.run(&folder.open()?),
        Command::Readmit(command) => command.run(&folder.open()?),
        Command::Backup(command) => command.run(&folder.open()?),
        Command::Snapshots(command) => command.run(&folder.open()?),
        Command::Restore(command) => command.run(&folder.open()?),
        Command::Etcd(command) => command.run(&folder.open()?),
        Command::Remove(command) => command.run(&folder.open()?),
    }
}
