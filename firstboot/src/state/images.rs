//! The running image's description, and each image's folder on the state partition.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    formats::image::{self, Image},
    values::digest::Digest,
};

use super::{paths::IMAGE_STATES, versioned};

/// Returns the description of the running OS, without workloads. Fails on a machine that is not a kimg node.
pub fn running_os() -> Result<Image> {
    versioned::read(image::DESCRIPTION_PATH, image::FORMAT)?.with_context(|| {
        format!("this machine did not boot a kimg image: there is no {}. Nothing was changed", image::DESCRIPTION_PATH)
    })
}

/// An image's folder on the state partition.
pub struct ImageState(PathBuf);

impl ImageState {
    pub fn of(os: Digest) -> Self {
        Self(Path::new(IMAGE_STATES).join(os.hex()))
    }

    pub fn running() -> Result<Self> {
        Ok(Self::of(running_os()?.id))
    }

    /// The upper layer of the overlay on `/etc`.
    pub fn changes(&self) -> PathBuf {
        self.0.join("etc")
    }

    /// A copy of the image's original `/etc`, which the next image uses to find what was changed. kimg 0.1 kept none.
    pub fn defaults(&self) -> PathBuf {
        self.0.join("etc.defaults")
    }

    /// Which workloads the node runs on this OS, if they are not those in its slot.
    pub fn workloads(&self) -> PathBuf {
        self.0.join("workloads.json")
    }

    /// The volumes of those workloads that the slot lacks, each named by its hash.
    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    /// The baked layers that the snapshotter serves.
    pub fn served_layers(&self) -> PathBuf {
        self.0.join("layers.json")
    }

    /// Returns the other image that was booted last, by the time of `etc.work/work`, which each mount recreates.
    pub fn predecessor(&self) -> Result<Option<Self>> {
        let mut others = Vec::new();
        for entry in fs::read_dir(IMAGE_STATES)? {
            let folder = entry?.path();
            if folder != self.0
                && let Ok(work) = fs::metadata(folder.join("etc.work/work"))
            {
                others.push((work.modified()?, folder));
            }
        }
        Ok(others.into_iter().max().map(|(_, folder)| Self(folder)))
    }
}

/// Returns the folder with the running image's original `/etc`.
pub fn defaults() -> Result<PathBuf> {
    Ok(ImageState::running()?.defaults())
}

/// Returns the names of the users that the running image came with.
pub fn users() -> Result<Vec<String>> {
    let passwd = fs::read_to_string(defaults()?.join("passwd"))?;
    Ok(passwd.lines().filter_map(|line| line.split(':').next()).map(str::to_owned).collect())
}
