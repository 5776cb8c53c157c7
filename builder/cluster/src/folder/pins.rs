//! The fingerprints of the nodes' own keys, as this folder first saw them. Each has its own file, so none needs the lock.

use std::path::PathBuf;

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_base::atomic;
use kimg_model::values::{digest::Digest, name::Name};

use super::{
    cleaning::{entries, remove_file},
    files::Folder,
};

pub const FOLDER: &str = "node-keys";

impl Folder {
    fn pin_file(&self, node: &Name) -> PathBuf {
        self.path().join(FOLDER).join(node.as_str())
    }

    /// Returns the node's pin. If it has none, `shown` becomes the pin.
    pub fn pin_on_first_sight(&self, node: &Name, shown: Option<Digest>) -> Result<Option<Digest>> {
        let file = self.pin_file(node);
        if file.try_exists()? {
            let damaged = || format!("{} is damaged; run `kimg cluster pin {node}`", file.display());
            return fs::read_to_string(&file)?.trim().parse().ok().with_context(damaged).map(Some);
        }
        if let Some(shown) = shown {
            atomic::create_folder(&self.path().join(FOLDER))?;
            atomic::write(&file, format!("{shown}\n"), atomic::PRIVATE)?;
        }
        Ok(shown)
    }

    /// This is for a node that has lost its disk, or has left.
    pub fn forget_pin(&self, node: &Name) -> Result<()> {
        remove_file(&self.pin_file(node))
    }

    pub fn forget_pins_except(&self, is_kept: impl Fn(&Name) -> bool) -> Result<()> {
        let name = |file: &PathBuf| file.file_name()?.to_str()?.parse().ok();
        let pinned = entries(&self.path().join(FOLDER))?;
        pinned.iter().filter_map(name).filter(|node| !is_kept(node)).try_for_each(|node| self.forget_pin(&node))
    }
}
