//! The delegates' credentials that this node refuses. It keeps its own list, so a refusal needs no etcd and no API.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use kimg_model::formats::pki::RevokedDelegates;

use super::paths::REVOKED_DELEGATES;
use crate::system::{files, machine::Machine};

pub struct Revoked(Mutex<RevokedDelegates>);

impl Revoked {
    /// A damaged file counts as empty. The control planes have the same entries, and so do the next settings.
    pub fn load(machine: &Machine, of_seed: &RevokedDelegates) -> Self {
        let mut all: RevokedDelegates =
            files::read_json(machine.path(REVOKED_DELEGATES)).ok().flatten().unwrap_or_default();
        all.merge(of_seed);
        Self(Mutex::new(all))
    }

    pub fn list(&self) -> MutexGuard<'_, RevokedDelegates> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The entries take effect even if the disk is full.
    pub fn add(&self, machine: &Machine, more: &RevokedDelegates) -> Result<()> {
        let mut all = self.list();
        all.merge(more);
        if !all.is_empty() {
            files::write(machine.path(REVOKED_DELEGATES), serde_json::to_vec(&*all)?, files::PUBLIC)?;
        }
        Ok(())
    }
}
