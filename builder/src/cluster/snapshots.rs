//! `kimg cluster snapshots`.

use anyhow::Result;
use clap::Args;
use kimg_base::note;
use kimg_cluster::{Folder, operations::snapshots};

use crate::{stdout, target};

#[derive(Args)]
pub struct Snapshots {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Snapshots {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let list = snapshots::list(folder)?;
        if list.0.is_empty() && !self.json {
            note!("there is no scheduled snapshot yet");
        }
        stdout::report(&list, self.json)
    }
}
