//! `kimg kubectl`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::Result;
use clap::Args;
use kimg_cluster::kubernetes::kubectl;

use crate::{folder::FolderOption, target};

#[derive(Args)]
pub struct Kubectl {
    /// The output folder whose kubectl to run [default: the lab's, or the only one here, else the kubectl on PATH]
    #[arg(long, value_name = "IMAGE_DIR")]
    image: Option<PathBuf>,
    #[command(flatten)]
    folder: FolderOption,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Kubectl {
    pub fn run(self) -> Result<()> {
        target::report_target_if_ambiguous(&self.folder.bare())?;
        kubectl::run(&self.folder.open()?, self.image, &self.arguments)
    }
}
