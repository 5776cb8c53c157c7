//! What a receiver has already, indexed by hash.

use std::{collections::HashMap, ops::Range};

use super::{
    outline::{self, Run, ShortId, short_id},
    stored::{Medium, Stored},
};
use crate::{
    api::transfer::{Detail, Want},
    formats::{update::Piece, volume::verity::Tree},
    values::digest::Digest,
};

/// A held piece, and one of its blocks.
type Position = (u32, u32);

pub struct Holdings<M> {
    held: Vec<(Stored<M>, Vec<Digest>)>,
    by_root: HashMap<Digest, usize>,
    runs: HashMap<ShortId, Position>,
    blocks: HashMap<ShortId, Position>,
}

impl<M: Medium> Holdings<M> {
    /// Leaves out the pieces whose hashes cannot be read.
    pub fn new(pieces: Vec<Stored<M>>) -> Self {
        let held = Vec::from_iter(pieces.into_iter().filter_map(|it| it.all_hashes().ok().map(|hashes| (it, hashes))));
        let (mut by_root, mut runs, mut blocks) = (HashMap::new(), HashMap::new(), HashMap::new());
        for (piece, (_, hashes)) in (0..).zip(&held) {
            by_root.insert(Tree::over(hashes).root, piece as usize);
            runs.extend(outline::runs(hashes).map(|run| (run.id, (piece, run.blocks.start as u32))));
            blocks.extend((0..).zip(hashes).map(|(block, hash)| (short_id(*hash), (piece, block))));
        }
        Self { held, by_root, runs, blocks }
    }

    pub fn hashes_of(&self, piece: &Piece) -> Option<&[Digest]> {
        let hashes = &self.held[*self.by_root.get(&piece.hash)?].1;
        (hashes.len() as u64 == piece.blocks()).then_some(hashes)
    }

    pub(super) fn hashes_of_run(&self, Run { id, blocks }: &Run) -> Option<&[Digest]> {
        let (piece, start) = *self.runs.get(id)?;
        self.held[piece as usize].1[start as usize..].get(..(blocks.end - blocks.start) as usize)
    }

    /// Reads as many of these blocks as lie in a row with the first. They are not checked, and none is returned if the
    /// first is not held or the read fails.
    pub(super) fn read(&self, hashes: &[Digest]) -> Vec<u8> {
        let Some((piece, start)) = hashes.first().and_then(|first| self.blocks.get(&short_id(*first))) else {
            return Vec::new();
        };
        let ((stored, own), start) = (&self.held[*piece as usize], *start as usize);
        let count = own[start..].iter().zip(hashes).take_while(|(own, wanted)| own == wanted).count();
        stored.blocks(start as u64..(start + count) as u64).unwrap_or_default()
    }

    /// Returns all that a receiver with these holdings will ask about a piece with these hashes, if its disk is intact.
    pub fn foresee(&self, piece: usize, hashes: &[Digest]) -> Vec<Want> {
        let (mut unknown, mut lacking) = (Vec::new(), Vec::new());
        outline::runs(hashes)
            .filter(|run| self.hashes_of_run(run).is_none())
            .for_each(|run| extend(&mut unknown, run.blocks));
        for (block, _) in (0..).zip(hashes).filter(|(_, hash)| !self.blocks.contains_key(&short_id(**hash))) {
            extend(&mut lacking, block..block + 1);
        }
        let wants = |what, ranges: Vec<_>| ranges.into_iter().map(move |blocks| Want { piece, what, blocks });
        let outline = Want { piece, what: Detail::Outline, blocks: 0..hashes.len() as u64 };
        [outline].into_iter().chain(wants(Detail::Hashes, unknown)).chain(wants(Detail::Blocks, lacking)).collect()
    }
}

/// Adds a range after the others, and joins it to the last if they touch.
pub(super) fn extend(ranges: &mut Vec<Range<u64>>, more: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == more.start => last.end = more.end,
        _ => ranges.push(more),
    }
}
