//! `kimg cluster revoke` and `kimg cluster readmit`.

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, operations::revoke};
use kimg_model::values::name::Name;

use crate::{stdout, target};

#[derive(Args)]
pub struct Revoke {
    /// Nodes or pools [default: all]
    names: Vec<Name>,
    /// Go on although another copy of the cluster folder has changed the cluster
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct Readmit {
    /// The nodes to let in again
    #[arg(required = true)]
    names: Vec<Name>,
}

impl Revoke {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        revoke::run(folder, &self.names, self.force, |node| {
            stdout::line(format_args!("{}  {}", node.name, node.address))
        })
    }
}

impl Readmit {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        revoke::readmit(folder, &self.names)
    }
}
