//! The pieces of an update, which are what travels block by block: each volume, and each boot file.

use super::manifest::{Manifest, Part};
use crate::{
    formats::volume::{
        placed,
        verity::{BLOCK, HASH},
    },
    values::digest::Digest,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// The root of a hash tree over its blocks.
    pub hash: Digest,
    pub size: u64,
    pub content: InPart,
    pub hashes: InPart,
}

/// A place in an update.
#[derive(Clone, Debug, PartialEq)]
pub struct InPart {
    pub part: String,
    pub offset: u64,
}

impl Piece {
    pub fn blocks(&self) -> u64 {
        self.size.div_ceil(BLOCK)
    }

    pub fn is_volume(&self) -> bool {
        self.content.part == Part::ROOT
    }

    /// Returns how a message names it.
    pub fn title(&self) -> String {
        if self.is_volume() { format!("the volume {}", self.hash.short()) } else { format!("`{}`", self.content.part) }
    }
}

impl Manifest {
    /// Returns the volumes, of which the first is the OS, and then the boot files.
    pub fn pieces(&self) -> Vec<Piece> {
        let at = |part: &str, offset| InPart { part: part.to_owned(), offset };
        let mut pieces = Vec::from_iter(placed(&self.volumes).map(|(volume, offset)| Piece {
            hash: volume.hash,
            size: volume.size,
            content: at(Part::ROOT, offset),
            hashes: at(Part::ROOT, offset + volume.hashes_offset()),
        }));
        let mut hashes_offset = 0;
        for (part, hash) in self.parts.iter().filter_map(|part| Some((part, part.blocks_hash?))) {
            let piece =
                Piece { hash, size: part.size, content: at(&part.name, 0), hashes: at(Part::HASHES, hashes_offset) };
            hashes_offset += piece.blocks() * HASH;
            pieces.push(piece);
        }
        pieces
    }
}
