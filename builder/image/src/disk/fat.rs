//! Runs mtools on the FAT file systems of a finished disk.

use std::path::Path;

use anyhow::Result;
use kimg_base::program::{self, Program};

use super::tools::Tools;

/// Where the programs come from.
#[derive(Clone, Copy)]
pub enum Mtools<'a> {
    Locked(&'a Tools),
    /// A signing machine has no cache or lock.
    OfThisMachine,
}

impl Mtools<'_> {
    pub fn run(self, name: &'static str, folder: &Path, args: &[&str]) -> Result<()> {
        match self {
            Self::Locked(tools) => tools.run(&format!("usr/bin/{name}"), folder, args),
            Self::OfThisMachine => {
                program::run(Program { name, package: "mtools" }.command()?.current_dir(folder).args(args))
            }
        }
        .map(drop)
    }
}
