//! The last update that the node has received. Other nodes fetch it from here.

use anyhow::{Context, Result};
use kimg_model::{
    api::transfer::Want,
    decisions::transfer::{Stored, check_wanted},
    formats::{
        update::{Manifest, Piece, Slot},
        volume::Volume,
    },
    values::digest::Digest,
};
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use crate::{
    state::paths::RECEIVED_UPDATE,
    system::files,
    volumes::{self, Located, OnDisk, Place},
};

#[derive(Serialize, Deserialize)]
pub struct Received {
    /// The digest of the manifest's text.
    pub digest: Digest,
    pub manifest: Manifest,
    pub whereabouts: Whereabouts,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Whereabouts {
    Slot(Slot),
    /// The node has the update's OS already, and so took no boot files.
    BesideOs(Vec<Located>),
}

impl Received {
    /// A damaged record counts as none.
    pub fn load() -> Option<Self> {
        files::read_json(RECEIVED_UPDATE).ok().flatten()
    }

    pub fn save(&self) -> Result<()> {
        files::write(RECEIVED_UPDATE, serde_json::to_vec(self)?, files::PUBLIC).map(drop)
    }

    pub fn forget() -> Result<()> {
        Ok(files::if_present(fs_err::remove_file(RECEIVED_UPDATE)).map(drop)?)
    }

    /// The bytes are not checked, since the receiver does that.
    pub fn answer(&self, wanted: &[Want], disk: &Disk) -> Result<Vec<u8>> {
        let (pieces, mut out) = (self.manifest.pieces(), Vec::new());
        check_wanted(wanted, &pieces)?;
        for wants in wanted.chunk_by(|one, next| one.piece == next.piece) {
            let piece = &pieces[wants[0].piece];
            let mut answer =
                |stored: Stored<OnDisk>| Ok(wants.iter().try_for_each(|want| stored.answer(want, &mut out))?);
            match &self.whereabouts {
                Whereabouts::Slot(slot) if !piece.is_volume() => {
                    disk.with_slots(|slots| answer(as_file(piece, &slots.boot_files(*slot))))?;
                }
                Whereabouts::Slot(slot) if *slot == disk.running => {
                    answer(Located { volume: volume_of(piece), place: Place::Slot(piece.content.offset) }.stored()?)?;
                }
                Whereabouts::Slot(_) => answer(in_idle_slot(piece, disk))?,
                Whereabouts::BesideOs(volumes) => {
                    let found = volumes.iter().find(|located| located.volume.hash == piece.hash);
                    answer(found.with_context(|| format!("it did not need {}", piece.title()))?.stored()?)?;
                }
            }
        }
        Ok(out)
    }
}

pub fn volume_of(piece: &Piece) -> Volume {
    Volume { hash: piece.hash, size: piece.size }
}

pub fn in_idle_slot(piece: &Piece, disk: &Disk) -> Stored<OnDisk> {
    volumes::stored(volume_of(piece), disk.idle.path.clone(), piece.content.offset)
}

/// Returns a boot file in a folder of the ESP.
pub fn as_file(piece: &Piece, folder: &std::path::Path) -> Stored<OnDisk> {
    Stored { medium: OnDisk(folder.join(&piece.content.part)), offset: 0, size: piece.size, hashes_offset: None }
}
