//! `kimg cluster export`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kimg_cluster::{Folder, operations::export};

use crate::target;

#[derive(Args)]
pub struct Export {
    /// Where the copy goes, as in prod.tar.age
    file: PathBuf,
    /// An age or SSH public key whose owner can open the copy. May be repeated [default: ask for a passphrase]
    #[arg(long, short, value_name = "KEY")]
    recipient: Vec<String>,
    /// A file with such a key on each line. May be repeated
    #[arg(long, short = 'R', value_name = "FILE")]
    recipients_file: Vec<PathBuf>,
}

impl Export {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::report_target(folder)?;
        export::run(folder, &self.file, self.recipient, &self.recipients_file)
    }
}
