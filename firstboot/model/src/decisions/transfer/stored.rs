//! A piece where it is stored, and the answers that it can give.

use std::{io, ops::Range};

use super::outline;
use crate::{
    api::transfer::{Detail, Want},
    formats::{
        update::Piece,
        volume::verity::{self, BLOCK, HASH},
    },
    values::digest::Digest,
};

/// The bytes of hashes or blocks that one request may ask for.
pub(super) const BATCH_BYTES: u64 = 4 << 20;
/// With more wants, a request would pass the size limit for a node's request.
pub(super) const BATCH_WANTS: usize = 512;

/// A file, a partition or a registry's blob.
pub trait Medium {
    /// Fills all of `buffer`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

pub trait Target: Medium {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl<M: Medium + ?Sized> Medium for &M {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        M::read_at(self, offset, buffer)
    }
}

pub struct Stored<M> {
    pub medium: M,
    pub offset: u64,
    pub size: u64,
    /// Where the medium has the hashes of the blocks. Without them, the blocks are hashed.
    pub hashes_offset: Option<u64>,
}

impl<M: Medium> Stored<M> {
    pub fn all_hashes(&self) -> io::Result<Vec<Digest>> {
        self.hashes(0..self.size.div_ceil(BLOCK))
    }

    fn hashes(&self, blocks: Range<u64>) -> io::Result<Vec<Digest>> {
        let Some(offset) = self.hashes_offset else {
            let content = self.blocks(blocks)?;
            return verity::block_hashes(&content[..], content.len() as u64);
        };
        let mut bytes = vec![0; ((blocks.end - blocks.start) * HASH) as usize];
        self.medium.read_at(offset + blocks.start * HASH, &mut bytes)?;
        Ok(verity::from_bytes(&bytes))
    }

    /// Zeros fill up the piece's last block.
    pub(super) fn blocks(&self, blocks: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; ((blocks.end - blocks.start) * BLOCK) as usize];
        let (start, length) = self.extent(blocks.start, bytes.len());
        self.medium.read_at(start, &mut bytes[..length])?;
        Ok(bytes)
    }

    /// Returns where a block starts on the medium, and how many of `length` bytes from there belong to the piece.
    fn extent(&self, block: u64, length: usize) -> (u64, usize) {
        (self.offset + block * BLOCK, self.size.saturating_sub(block * BLOCK).min(length as u64) as usize)
    }

    /// Appends the answer to a want that [`check_wanted`] has passed.
    pub fn answer(&self, want: &Want, out: &mut Vec<u8>) -> io::Result<()> {
        match want.what {
            Detail::Outline => outline::write(&self.all_hashes()?, out),
            Detail::Hashes => out.extend(verity::to_bytes(&self.hashes(want.blocks.clone())?)),
            Detail::Blocks => out.extend(self.blocks(want.blocks.clone())?),
        }
        Ok(())
    }

    /// Reads a whole volume, and returns whether dm-verity would pass all of it under this root hash.
    pub fn is_intact_volume(&self, root: Digest) -> bool {
        let check = || {
            let (count, mut hashes) = (self.size / BLOCK, Vec::new());
            for want in (Want { piece: 0, what: Detail::Blocks, blocks: 0..count }).split() {
                let content = self.blocks(want.blocks)?;
                hashes.extend(verity::block_hashes(&content[..], content.len() as u64)?);
            }
            let tree = verity::Tree::over(&hashes);
            let mut stored = vec![0; tree.bytes.len()];
            self.medium.read_at(self.offset + self.size, &mut stored)?;
            io::Result::Ok(tree.root == root && tree.bytes == stored)
        };
        check().unwrap_or(false)
    }
}

impl<M: Target> Stored<M> {
    pub(super) fn write(&self, first_block: u64, bytes: &[u8]) -> io::Result<()> {
        let (start, length) = self.extent(first_block, bytes.len());
        self.medium.write_at(start, &bytes[..length])
    }
}

impl Detail {
    /// Returns what one block adds to the answer. For an outline this is an estimate, with room to spare.
    pub fn bytes_per_block(self) -> u64 {
        match self {
            Self::Outline => 1,
            Self::Hashes => HASH,
            Self::Blocks => BLOCK,
        }
    }
}

impl Want {
    pub(super) fn bytes(&self) -> u64 {
        (self.blocks.end - self.blocks.start) * self.what.bytes_per_block()
    }

    /// Splits it into wants that each fit in one request.
    pub fn split(self) -> impl Iterator<Item = Self> {
        let Self { piece, what, blocks } = self;
        let step = if what == Detail::Outline { u32::MAX.into() } else { BATCH_BYTES / what.bytes_per_block() };
        let starts = blocks.clone().step_by(step as usize);
        starts.map(move |start| Self { piece, what, blocks: start..blocks.end.min(start + step) })
    }
}

/// Refuses a request that reaches outside the update, or asks for more than a node ever does.
pub fn check_wanted(wanted: &[Want], pieces: &[Piece]) -> io::Result<()> {
    let is_inside = |Want { piece, what, blocks }: &Want| {
        let count = pieces.get(*piece).map_or(0, Piece::blocks);
        !blocks.is_empty() && blocks.end <= count && (*what != Detail::Outline || *blocks == (0..count))
    };
    let is_one_outline = matches!(wanted, [Want { what: Detail::Outline, .. }]);
    let is_small = || wanted.len() <= BATCH_WANTS && wanted.iter().map(Want::bytes).sum::<u64>() <= BATCH_BYTES;
    match wanted.iter().all(is_inside) && (is_one_outline || is_small()) {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::InvalidInput, "the request does not fit the update")),
    }
}
