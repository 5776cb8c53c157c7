//! The programs that write the disk. They come from locked packages, never from this machine, so that builds are
//! reproducible.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use kimg_model::values::architecture::{Architecture, Facts};

/// 1980-01-02. FAT has no dates before 1980, and mtools does not accept zero.
const FIXED_TIME: &str = "315619200";

pub struct Tools {
    root: PathBuf,
    pub facts: &'static Facts,
}

impl Tools {
    pub fn open(root: &Path, architecture: Architecture) -> Result<Self> {
        Ok(Self { root: fs_err::canonicalize(root)?, facts: architecture.facts() })
    }

    pub fn path(&self, relative: &str) -> Result<PathBuf> {
        let path = self.root.join(relative);
        ensure!(path.exists(), "the boot tools lack {relative}; remove {} and build again", self.root.display());
        Ok(path)
    }

    pub fn read(&self, relative: &str) -> Result<Vec<u8>> {
        Ok(fs_err::read(self.path(relative)?)?)
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        self.loading(&self.path(program)?)
    }

    /// Returns a command that uses the tools' own dynamic loader, so that this machine's libraries and settings have no
    /// effect.
    pub fn loading(&self, program: &Path) -> Result<Command> {
        let libraries = self.path(self.facts.libraries.trim_start_matches('/'))?;
        let mut command = Command::new(libraries.join(self.facts.loader));
        command.args(["--inhibit-cache", "--library-path"]).arg(&libraries).arg(program);
        command.env_clear().env("GCONV_PATH", libraries.join("gconv"));
        command.env("SOURCE_DATE_EPOCH", FIXED_TIME).env("TZ", "UTC0");
        Ok(command)
    }

    /// Runs a program in `folder`, so that its arguments need not name paths of the host.
    pub fn run(&self, program: &str, folder: &Path, args: &[&str]) -> Result<String> {
        kimg_base::program::run(self.command(program)?.current_dir(folder).args(args))
            .with_context(|| format!("cannot run {program}"))
    }
}
