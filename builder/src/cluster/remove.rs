//! `kimg cluster remove`.

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, operations::remove};
use kimg_model::values::{lifetime::Lifetime, name::Name};

use crate::target;

#[derive(Args)]
pub struct Remove {
    node: Name,
    /// How long the drain may take
    #[arg(long, value_name = "SPAN", default_value = "10m")]
    drain_timeout: Lifetime,
    /// Stop the node's pods without evicting them, whatever their disruption budgets say
    #[arg(long, conflicts_with = "drain_timeout")]
    no_drain: bool,
    /// Go on although another copy of the cluster folder has changed the cluster
    #[arg(long)]
    force: bool,
}

impl Remove {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let drain_timeout = (!self.no_drain).then(|| self.drain_timeout.0.unsigned_abs());
        remove::run(folder, &self.node, &remove::Options { drain_timeout, force: self.force })
    }
}
