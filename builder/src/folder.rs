//! The `--dir` option.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kimg_cluster::folder::Folder;

use crate::target;

#[derive(Args)]
pub struct FolderOption {
    /// The cluster folder, which contains the cluster's keys, seeds and state
    #[arg(long, value_name = "DIR", default_value = ".kimg", global = true)]
    dir: PathBuf,
}

impl FolderOption {
    /// Returns the folder without looking for a lab in it. The commands that manage the lab use this.
    pub fn bare(&self) -> Folder {
        self.dir.clone().into()
    }

    /// Returns the folder with its lab's API address and image attached, if it has a lab.
    pub fn open(&self) -> Result<Folder> {
        target::with_lab_access(self.bare())
    }
}
