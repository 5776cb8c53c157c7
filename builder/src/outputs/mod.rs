//! The output folder of a build: disks, the OCI image, and the files that describe them.

mod description;
mod format;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub use description::Description;
pub use format::Format;
use kimg_model::{digest::Digest, image::Image};

pub struct Job<'a> {
    pub image: &'a Image,
    /// Lowest first.
    pub layers: &'a [Layer],
    /// The packages of `images/boot/packages.txt`, unpacked with their dependencies.
    pub tools: &'a Path,
    /// In bytes. The default is 4 GiB, or twice the root if that is more.
    pub slot_size: Option<u64>,
    pub kernel_args: &'a [String],
    pub formats: &'a [Format],
    /// The root of kimg's cache.
    pub cache: &'a Path,
}

pub struct Layer {
    pub name: &'static str,
    /// Uncompressed.
    pub tar: PathBuf,
    /// Of the tar's bytes.
    pub digest: Digest,
}

pub fn write(job: &Job, out_dir: &Path) -> Result<()> {
    bail!("cannot write {} to {}: no output format is implemented", job.image.name, out_dir.display())
}
