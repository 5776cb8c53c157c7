//! `kimg cluster support`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, operations::support};

use crate::{stdout, target};

#[derive(Args)]
pub struct Support {
    /// The archive to write
    #[arg(default_value = "kimg-support.tar.gz")]
    file: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Support {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        stdout::report(&support::run(folder, &self.file)?, self.json)
    }
}
