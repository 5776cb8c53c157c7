//! The requests and responses with which a node gets the bytes of an update that it lacks.

use std::{
    io::{self, Read, Write},
    ops::Range,
};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Deserialize, Serialize};

use crate::{
    formats::update::{SignedManifest, SignedOrder},
    values::{peer::Peer, problem::Problem},
};

/// The most bytes that a node takes in one answer. It asks for far less, except for the outline of a huge volume.
pub const LARGEST_ANSWER: u64 = 128 << 20;

/// Tells a node to put an update together.
#[derive(Serialize, Deserialize)]
pub struct TransferRequest {
    pub update: SignedManifest,
    pub order: SignedOrder,
    /// The nodes that have the update, in the order in which to ask them.
    pub sources: Vec<Peer>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TransferProgress {
    /// What the node needs next from the operator. If that is nothing, the update is staged.
    pub wanted: Vec<Want>,
    /// What the node has fetched from the sources during this call.
    pub fetched_bytes: u64,
    /// Why it has given up on a source.
    pub refusals: Vec<Problem>,
}

/// What one node asks of another.
#[derive(Serialize, Deserialize)]
pub struct RangeRequest {
    pub order: SignedOrder,
    pub wanted: Vec<Want>,
}

/// Something about a range of a piece's blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Want {
    /// The piece's place in the manifest's list.
    pub piece: usize,
    pub what: Detail,
    #[serde(flatten)]
    pub blocks: Range<u64>,
}

/// The three rounds of a transfer, from coarse to fine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Detail {
    /// A short id for each run of hashes. It always covers the whole piece.
    Outline,
    Hashes,
    Blocks,
}

/// Compresses the answers to a list of wants, which follow each other with nothing between them.
pub fn pack(answers: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(answers)?;
    encoder.finish()
}

pub fn unpack(packed: impl Read) -> io::Result<Vec<u8>> {
    let mut answers = Vec::new();
    DeflateDecoder::new(packed.take(LARGEST_ANSWER)).take(LARGEST_ANSWER).read_to_end(&mut answers)?;
    Ok(answers)
}
