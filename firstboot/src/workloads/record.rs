//! The record of the workloads that a node has received since its slot was written.

use anyhow::Result;
use kimg_model::values::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    state::{images::ImageState, versioned},
    system::files,
    volumes::{Located, booted},
};

const FORMAT: u32 = 1;

/// A set of workloads. Its hashes were signed when it arrived, and are trusted since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Set {
    pub image: Digest,
    /// The catalog, and then the layers. An image without workloads has none.
    pub volumes: Vec<Located>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    format: u32,
    /// The image of the slot's own workloads. If the slot has been written anew, the record no longer counts.
    in_slot: Option<Digest>,
    pub current: Option<Set>,
    pub staged: Option<Set>,
}

impl Record {
    fn empty() -> Result<Self> {
        Ok(Self {
            format: FORMAT,
            in_slot: booted::contents()?.workloads.map(|it| it.image),
            current: None,
            staged: None,
        })
    }

    /// Fails if the record is damaged. The slot's own workloads must not stand in, since that would undo an upgrade.
    pub fn load() -> Result<Self> {
        let (empty, stored) = (Self::empty()?, versioned::read::<Self>(ImageState::running()?.workloads(), FORMAT)?);
        Ok(stored.filter(|stored| stored.in_slot == empty.in_slot).unwrap_or(empty))
    }

    /// Returns a record in which `set` is current, since nothing else is known to be.
    pub fn replacing_damaged(set: &Set) -> Result<Self> {
        Ok(Self { current: Some(set.clone()), ..Self::empty()? })
    }

    pub fn save(&self) -> Result<()> {
        files::write(ImageState::running()?.workloads(), serde_json::to_vec(self)?, files::PUBLIC).map(drop)
    }
}
