//! `kimg cluster test`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, operations::test};
use kimg_model::values::lifetime::Lifetime;

use crate::{checks::CheckOutput, target};

#[derive(Args)]
pub struct Test {
    /// How long each check may take to pass
    #[arg(long, value_name = "SPAN", default_value = "1m")]
    timeout: Lifetime,
    /// The output folder whose kubectl to run [default: the lab's, or the only one here, else the kubectl on PATH]
    #[arg(long, value_name = "IMAGE_DIR")]
    image: Option<PathBuf>,
    #[command(flatten)]
    output: CheckOutput,
    /// For `kimg test`: nobody has changed this cluster, and it will be removed
    #[arg(long, hide = true)]
    throwaway: bool,
}

impl Test {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let options =
            test::Options { timeout: self.timeout.0.unsigned_abs(), image: self.image, is_throwaway: self.throwaway };
        test::run(folder, &options, self.output.results()?)
    }
}
