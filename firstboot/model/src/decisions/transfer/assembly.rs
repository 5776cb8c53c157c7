//! Puts the pieces of an update together, from the receiver's own blocks and the answers to its wants.
//!
//! It keeps no record on disk. A block that is right in the target stays, so a new assembly resumes an interrupted one.

use std::{collections::VecDeque, io, ops::Range};

use super::{
    holdings::{Holdings, extend},
    outline,
    stored::{BATCH_BYTES, BATCH_WANTS, Stored, Target},
};
use crate::{
    api::transfer::{Detail, Want},
    formats::{
        update::Piece,
        volume::verity::{self, BLOCK, Tree},
    },
    values::digest::Digest,
};

/// The blocks that are copied at a time.
const STRIDE: usize = 256;
/// Sync often, because one large sync would delay the syncs of an etcd on the same disk.
const STRIDES_PER_SYNC: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The sender is at fault, and another may be asked. The text says what it sent.
    #[error("{0}")]
    WrongBytes(String),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

pub struct Assembly<M> {
    holdings: Holdings<M>,
    jobs: Vec<Job<M>>,
}

struct Job<M> {
    /// The piece's place in the manifest's list.
    number: usize,
    piece: Piece,
    target: Stored<M>,
    hashes: Vec<Digest>,
    /// What is left of the current round. The piece is whole when nothing is.
    wanted: VecDeque<Want>,
}

impl<M: Target> Assembly<M> {
    /// Starts on numbered pieces, each with the place that it goes to. The volumes come first.
    pub fn new(holdings: Holdings<M>, pieces: Vec<(usize, Piece, Stored<M>)>) -> Result<Self, Failure> {
        let mut jobs = Vec::new();
        for (number, piece, target) in pieces {
            let hashes = holdings.hashes_of(&piece).unwrap_or_default().to_vec();
            let mut job = Job { number, piece, target, hashes, wanted: VecDeque::new() };
            if job.hashes.is_empty() {
                job.want_outline();
            } else {
                job.end_round(Detail::Hashes, &holdings)?;
            }
            jobs.push(job);
        }
        Ok(Self { holdings, jobs })
    }

    /// Returns the next request, which is empty once all pieces are whole.
    pub fn wanted(&self) -> Vec<Want> {
        let mut bytes = 0;
        // A node that needed no reboot has no boot files to hand on, so those are asked for by themselves.
        let wants_volumes = self.jobs.iter().any(|job| job.piece.is_volume() && !job.wanted.is_empty());
        let all = self
            .jobs
            .iter()
            .filter(|job| job.piece.is_volume() == wants_volumes)
            .flat_map(|job| &job.wanted)
            .take(BATCH_WANTS)
            .enumerate();
        let fits = |(index, want): &(usize, &Want)| {
            bytes += want.bytes();
            *index == 0 || bytes <= BATCH_BYTES
        };
        all.take_while(fits).map(|(_, want)| want.clone()).collect()
    }

    /// Takes the answer to [`Self::wanted`]. What was right in a wrong answer is kept.
    pub fn take(&mut self, mut answer: &[u8]) -> Result<(), Failure> {
        let mut count = self.wanted().len();
        for job in &mut self.jobs {
            let own = count.min(job.wanted.len());
            (0..own).try_for_each(|_| job.take(&mut answer, &self.holdings))?;
            if own > 0 {
                job.target.medium.sync()?;
            }
            count -= own;
        }
        Ok(())
    }
}

impl<M: Target> Job<M> {
    fn want(&mut self, what: Detail, ranges: Vec<Range<u64>>) {
        let piece = self.number;
        self.wanted = ranges.into_iter().flat_map(|blocks| Want { piece, what, blocks }.split()).collect();
    }

    fn want_outline(&mut self) {
        self.want(Detail::Outline, Vec::from_iter(Some(0..self.piece.blocks())));
    }

    /// Takes the answer to the first want.
    fn take(&mut self, answer: &mut &[u8], holdings: &Holdings<M>) -> Result<(), Failure> {
        let Some(want) = self.wanted.front().cloned() else { return Ok(()) };
        let range = want.blocks.start as usize..want.blocks.end as usize;
        let wrong = |what: &str| Failure::WrongBytes(format!("{what} of {}", self.piece.title()));
        if want.what == Detail::Outline {
            let runs = outline::read(answer, self.piece.blocks()).ok_or_else(|| wrong("a wrong outline"))?;
            self.use_known_runs(&runs, holdings);
        } else {
            let bytes = answer.split_off(..want.bytes() as usize).ok_or_else(|| wrong("too little"))?;
            if want.what == Detail::Hashes {
                self.hashes[range].copy_from_slice(&verity::from_bytes(bytes));
            } else {
                let mut blocks = range.zip(bytes.chunks(BLOCK as usize));
                if let Some((block, _)) = blocks.find(|(block, bytes)| Digest::of(bytes) != self.hashes[*block]) {
                    return Err(wrong(&format!("a wrong byte in block {block}")));
                }
                self.target.write(want.blocks.start, bytes)?;
            }
            self.wanted.pop_front();
        }
        if self.wanted.is_empty() { self.end_round(want.what, holdings) } else { Ok(()) }
    }

    fn use_known_runs(&mut self, runs: &[outline::Run], holdings: &Holdings<M>) {
        let mut unknown = Vec::new();
        self.hashes = vec![Digest([0; 32]); self.piece.blocks() as usize];
        for run in runs {
            match holdings.hashes_of_run(run) {
                Some(known) => self.hashes[run.blocks.start as usize..][..known.len()].copy_from_slice(known),
                None => extend(&mut unknown, run.blocks.clone()),
            }
        }
        self.want(Detail::Hashes, unknown);
    }

    fn end_round(&mut self, round: Detail, holdings: &Holdings<M>) -> Result<(), Failure> {
        if round == Detail::Blocks {
            return Ok(());
        }
        // After any failure the piece starts over, so that it never passes for whole.
        self.want_outline();
        let tree = Tree::over(&self.hashes);
        if tree.root != self.piece.hash {
            return Err(Failure::WrongBytes(format!("wrong hashes of {}", self.piece.title())));
        }
        if self.piece.is_volume() {
            self.target.medium.write_at(self.target.offset + self.piece.size, &tree.bytes)?;
        }
        let lacking = self.copy_held_blocks(holdings)?;
        self.target.medium.sync()?;
        self.want(Detail::Blocks, lacking);
        Ok(())
    }

    /// Returns the blocks that are right neither in the target nor among the holdings.
    fn copy_held_blocks(&self, holdings: &Holdings<M>) -> io::Result<Vec<Range<u64>>> {
        const SIZE: usize = BLOCK as usize;
        let (mut lacking, of_zeros) = (Vec::new(), Digest::of([0; SIZE]));
        // A new slot or file is all zeros, and comparing is much quicker than hashing.
        let hash = |block: &[u8]| if block == [0; SIZE] { of_zeros } else { Digest::of(block) };
        for (stride, hashes) in self.hashes.chunks(STRIDE).enumerate() {
            let first = (stride * STRIDE) as u64;
            let mut content = self.target.blocks(first..first + hashes.len() as u64)?;
            let (mut held, mut held_from, mut is_changed) = (Vec::new(), 0, false);
            for (index, block) in content.chunks_mut(SIZE).enumerate() {
                if hash(block) == hashes[index] {
                    continue;
                }
                if (index - held_from) * SIZE >= held.len() {
                    (held, held_from) = (holdings.read(&hashes[index..]), index);
                }
                match held.chunks(SIZE).nth(index - held_from).filter(|copy| hash(copy) == hashes[index]) {
                    Some(copy) => {
                        block.copy_from_slice(copy);
                        is_changed = true;
                    }
                    None => extend(&mut lacking, first + index as u64..first + index as u64 + 1),
                }
            }
            if is_changed {
                self.target.write(first, &content)?;
            }
            if (stride + 1).is_multiple_of(STRIDES_PER_SYNC) {
                self.target.medium.sync()?;
            }
        }
        Ok(lacking)
    }
}
