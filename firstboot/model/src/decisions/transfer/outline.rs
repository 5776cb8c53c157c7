//! Cuts a list of block hashes into runs. Where a run ends depends on the hashes alone, so that blocks which are
//! inserted or removed change only their own runs.

use std::ops::Range;

use crate::{formats::volume::verity, values::digest::Digest};

/// Longer runs make the outline shorter, and each change costs more hashes.
const AVERAGE: u8 = 32;
const LONGEST: usize = 256;
/// An id, and the length less one.
const ENTRY: usize = 9;

/// Eight bytes of a hash. They only find candidates, and whatever is found is checked against a whole hash.
pub type ShortId = [u8; 8];

pub struct Run {
    pub id: ShortId,
    pub blocks: Range<u64>,
}

pub fn short_id(hash: Digest) -> ShortId {
    hash.0.as_chunks().0[0]
}

pub fn runs(hashes: &[Digest]) -> impl Iterator<Item = Run> {
    let cut = hashes.split_inclusive(|hash| hash.0[31].is_multiple_of(AVERAGE)).flat_map(|run| run.chunks(LONGEST));
    cut.scan(0, |end, run| {
        let start = std::mem::replace(end, *end + run.len() as u64);
        Some(Run { id: short_id(Digest::of(verity::to_bytes(run))), blocks: start..*end })
    })
}

pub fn write(hashes: &[Digest], out: &mut Vec<u8>) {
    for Run { id, blocks } in runs(hashes) {
        out.extend(id);
        out.push((blocks.end - blocks.start - 1) as u8);
    }
}

/// Reads the outline of a piece with so many blocks from the start of `bytes`, and leaves the rest.
pub fn read(bytes: &mut &[u8], blocks: u64) -> Option<Vec<Run>> {
    let (mut runs, mut end) = (Vec::new(), 0);
    while end < blocks {
        let ([id @ .., length], rest) = bytes.split_first_chunk::<ENTRY>()?;
        let start = end;
        (*bytes, end) = (rest, start + u64::from(*length) + 1);
        runs.push(Run { id: *id, blocks: start..end });
    }
    (end == blocks).then_some(runs)
}
