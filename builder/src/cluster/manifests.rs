//! `kimg cluster manifests`.

use anyhow::Result;
use clap::Subcommand;
use kimg_cluster::{Folder, operations::manifests};
use kimg_model::values::lifetime::Lifetime;

use crate::{stdout, target};

#[derive(Subcommand)]
pub enum Manifests {
    /// List the objects that differ from the image's and the cluster file's manifests. Fails if there are any
    Diff {
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Apply the manifests again, which undoes changes by hand, and wait until their workloads are available
    Apply {
        /// How long the manifests may take to be applied, and then their workloads to be available
        #[arg(long, value_name = "SPAN", default_value = "10m")]
        workload_timeout: Lifetime,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
}

impl Manifests {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        match self {
            Self::Diff { json } => {
                let differences = manifests::diff(folder)?;
                stdout::report(&differences, json)?;
                differences.verdict()
            }
            Self::Apply { workload_timeout, json } => {
                manifests::apply(folder, workload_timeout.0.unsigned_abs(), |changes| stdout::report(changes, json))
            }
        }
    }
}
