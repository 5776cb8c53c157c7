//! Reads `NAME.update`, which contains everything that goes into one slot.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fs_err::File;
use kimg_model::formats::update::Manifest;

use super::{description::Description, format::Format};

/// An update file. Opening it reads only the manifest.
pub struct UpdateFile {
    pub path: PathBuf,
    pub manifest: Manifest,
    /// The exact text of the manifest, which is what gets signed.
    pub text: String,
}

impl UpdateFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut tar = tar::Archive::new(File::open(path)?);
        let first = tar.entries()?.raw(true).next().and_then(Result::ok);
        let mut text = String::new();
        let is_update = first
            .filter(|entry| *entry.path_bytes() == *Manifest::FILE.as_bytes() && entry.size() <= Manifest::LARGEST)
            .is_some_and(|mut entry| entry.read_to_string(&mut text).is_ok());
        ensure!(is_update, "{} is not an update; `kimg build --format update` writes one", path.display());
        let manifest = Manifest::parse(&text).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.to_owned(), manifest, text })
    }

    /// Checks every part against its digest.
    pub fn verify(&self) -> Result<()> {
        let unpacked = self.manifest.unpack(File::open(&self.path)?, |_| anyhow::Ok(io::sink()));
        unpacked.with_context(|| self.path.display().to_string())
    }
}

impl Format {
    /// Returns the path of this format in an output folder, and fails if it was not built.
    pub fn find_in(self, dir: &Path) -> Result<PathBuf> {
        let path = dir.join(self.file_name(&Description::load(dir)?.image.name));
        let what = if self == Self::Oci { "OCI image" } else { self.as_str() };
        ensure!(path.exists(), "{} contains no {what}; build with `--format {self}`", dir.display());
        Ok(path)
    }
}
