//! `kimg cluster pin`.

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, operations::pin};
use kimg_model::values::name::Name;

use crate::{stdout, target};

#[derive(Args)]
pub struct Pin {
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<Name>,
    /// Print the fingerprints as JSON
    #[arg(long)]
    json: bool,
}

impl Pin {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        stdout::report(&pin::run(folder, &self.nodes)?, self.json)
    }
}
