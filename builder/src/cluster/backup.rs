//! `kimg cluster backup`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use clap::Args;
use kimg_cluster::{
    Folder,
    operations::{
        backup::{self, Target},
        snapshots::Stored,
    },
};

use crate::target;

#[derive(Args)]
pub struct Backup {
    /// The file to write, or `-` for standard output. An older backup of the same etcd cluster is replaced, and any
    /// other backup is renamed
    file: PathBuf,
    /// Fetch a scheduled snapshot, as `kimg cluster snapshots` names it. This needs no quorum
    #[arg(long, value_name = "[s3/]NODE/SNAPSHOT")]
    stored: Option<Stored>,
}

impl Backup {
    pub fn run(self, folder: &Folder) -> Result<()> {
        target::enter_lab_if_any(folder)?;
        let (is_piped, mut stdout) = (self.file == *"-", io::stdout());
        ensure!(!is_piped || !stdout.is_terminal(), "a backup is not text; send it to a pipe or a file");
        let mut target = if is_piped { Target::Pipe(&mut stdout) } else { Target::File(&self.file) };
        match &self.stored {
            Some(stored) => backup::fetch(folder, stored, &mut target),
            None => backup::take(folder, &mut target),
        }
    }
}
