//! Lets a build see that an output folder already holds what it would write.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use kimg_model::digest::Digest;

use super::{Job, checksums};
use crate::{
    atomic,
    store::{self, Pin},
};

/// A note in the cache: one digest of a job and of the state in which it left its files.
pub struct Receipt {
    path: PathBuf,
    out_dir: PathBuf,
    job: Digest,
}

impl Receipt {
    pub fn new(job: &Job, out_dir: &Path) -> Result<Self> {
        let out_dir = std::path::absolute(out_dir)?;
        let layers = Vec::from_iter(job.layers.iter().map(|layer| layer.digest));
        let builder = Pin::of_file(&env::current_exe()?)?.digest;
        Ok(Self {
            path: job.store.root().join("receipts").join(Digest::of(out_dir.as_os_str().as_encoded_bytes()).hex()),
            job: store::key(&(
                builder,
                job.image,
                layers,
                job.tools.file_name(),
                job.slot_size,
                job.kernel_args,
                job.formats,
                job.attachments,
            ))?,
            out_dir,
        })
    }

    pub fn holds(&self) -> bool {
        self.text().is_ok_and(|now| fs_err::read_to_string(&self.path).is_ok_and(|then| then == now))
    }

    pub fn save(&self) -> Result<()> {
        atomic::write(&self.path, self.text()?, atomic::PUBLIC)
    }

    /// Any write to a file, such as booting it, moves its change time.
    fn text(&self) -> Result<String> {
        let mut states = Vec::new();
        for file in checksums::listed(&self.out_dir)? {
            let found = fs_err::metadata(file)?;
            states.push((found.ino(), found.size(), found.ctime(), found.ctime_nsec()));
        }
        Ok(store::key(&(self.job, states))?.to_string())
    }
}
