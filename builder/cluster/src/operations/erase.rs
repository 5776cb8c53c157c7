//! Deletes what kimg wrote into a cluster folder.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use fs_err as fs;

use super::export;
use crate::{
    folder::{
        self, Folder,
        cleaning::{entries, remove_file},
    },
    seeds::{guestinfo, netboot, platforms::remove_all, written::remove_other_seeds},
};

impl Folder {
    /// Removes the keys and all that kimg made from them, and none of the user's files.
    pub fn remove_own_files(&self) -> Result<()> {
        if let Some(state) = self.stored_state()? {
            netboot::remove_others(self, &state.cluster.name, &BTreeSet::new())?;
        }
        remove_other_seeds(&self.seeds(), &BTreeSet::new())?;
        remove_all(self)?;
        self.forget_pins_except(|_| false)?;
        super::upgrade::kept::remove_others(self, &BTreeSet::new())?;
        let is_own = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"before-upgrade-"))
        };
        entries(&self.snapshots())?.into_iter().filter(is_own).try_for_each(|path| remove_file(&path))?;
        let (netboot, guestinfo) = (self.netboot(), self.path().join(guestinfo::FOLDER));
        for place in [
            self.seeds(),
            self.snapshots(),
            netboot.join("seeds"),
            netboot,
            guestinfo,
            self.path().join(folder::pins::FOLDER),
        ] {
            fs::remove_dir(place).ok();
        }
        let others = [export::RECORD, folder::files::STATE, folder::files::KEYS].map(|name| self.path().join(name));
        [self.kubeconfig(), self.failover_kubeconfig()].iter().chain(&others).try_for_each(|path| remove_file(path))
    }

    /// Deletes the folder if nothing else is in it, and returns whether it is gone.
    pub fn remove_if_empty(&self) -> Result<bool> {
        let ignore = self.path().join(folder::files::IGNORE);
        if entries(self.path())?.iter().any(|path| *path != ignore) {
            return Ok(false);
        }
        remove_file(&ignore)?;
        fs::remove_dir(self.path()).ok();
        Ok(true)
    }
}
