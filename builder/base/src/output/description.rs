//! The `image.json` of an output folder.

use std::path::Path;

use anyhow::{Context, Result};
use kimg_model::{
    formats::image::{self, Image},
    values::{digest::Digest, versioned},
};
use serde::{Deserialize, Serialize};

/// Describes a built image and its disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    #[serde(flatten)]
    pub image: Image,
    pub disk: Geometry,
}

/// The position of the root file system on the disk, in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Geometry {
    pub slot_size: u64,
    /// The size of the virtual disks. kimg 0.1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub virtual_size: Option<u64>,
    /// The start of slot A in the raw disk.
    pub root_offset: u64,
    /// The size of the file system and its hash tree together, which is the used part of the slot.
    pub root_size: u64,
    /// The offset in the slot at which the file system ends and the hash tree starts.
    pub hash_offset: u64,
    pub root_hash: Digest,
}

impl Description {
    pub const FILE: &str = "image.json";

    pub fn load(dir: &Path) -> Result<Self> {
        let path = dir.join(Self::FILE);
        let text =
            fs_err::read(&path).with_context(|| format!("{} is not an output of `kimg build`", dir.display()))?;
        Ok(versioned::read_json(path.display(), image::FORMAT, &text)
            .map_err(|error| error.with_remedy("build the image again"))?)
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        Ok(fs_err::write(dir.join(Self::FILE), serde_json::to_string_pretty(self)? + "\n")?)
    }
}
