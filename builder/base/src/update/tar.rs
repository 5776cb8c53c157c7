//! Reads ranges of a whole update. Its parts follow each other, so their places follow from the manifest.

use std::{io, os::unix::fs::FileExt};

use anyhow::{Context, Result};
use kimg_model::{
    api::transfer::Want,
    decisions::transfer::{Medium, Stored},
    formats::update::{InPart, Manifest, Piece, manifest::damaged},
};

/// The size of a tar header, and the unit to which each file is padded.
const RECORD: u64 = 512;

pub struct Local(pub std::fs::File);

impl Medium for Local {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }
}

pub struct Tar {
    medium: Box<dyn Medium + Send + Sync>,
    /// The name and the offset of each part.
    parts: Vec<(String, u64)>,
}

impl Tar {
    pub fn new(medium: Box<dyn Medium + Send + Sync>, manifest: &Manifest, text: &str) -> Self {
        let (mut parts, mut end) = (Vec::new(), RECORD + text.len() as u64);
        for part in &manifest.parts {
            let start = end.next_multiple_of(RECORD) + RECORD;
            parts.push((part.name.clone(), start));
            end = start + part.size;
        }
        Self { medium, parts }
    }

    fn offset(&self, place: &InPart) -> Result<u64> {
        let start = self.parts.iter().find(|(name, _)| *name == place.part);
        Ok(start.ok_or_else(|| damaged(&format!("its part `{}` is missing", place.part)))?.1 + place.offset)
    }

    pub fn read(&self, part: &str, size: u64) -> Result<Vec<u8>> {
        let (mut bytes, offset) =
            (vec![0; size.try_into()?], self.offset(&InPart { part: part.to_owned(), offset: 0 })?);
        self.medium.read_at(offset, &mut bytes).with_context(|| format!("cannot read the update's part `{part}`"))?;
        Ok(bytes)
    }

    pub fn stored(&self, piece: &Piece) -> Result<Stored<&(dyn Medium + Send + Sync)>> {
        let (offset, hashes_offset) = (self.offset(&piece.content)?, Some(self.offset(&piece.hashes)?));
        Ok(Stored { medium: &*self.medium, offset, size: piece.size, hashes_offset })
    }

    pub fn answer(&self, piece: &Piece, want: &Want, out: &mut Vec<u8>) -> Result<()> {
        Ok(self.stored(piece)?.answer(want, out)?)
    }
}
