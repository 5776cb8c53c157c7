//! dm-verity's hash tree, as `veritysetup format --salt=-` writes it. A node computes the tree of a volume that it
//! receives, because inserting one block changes all the rest of the tree.

use std::io::{self, Read};

use crate::values::digest::Digest;

/// The block size of the file systems and of their hash trees. The initrd assumes it too.
pub const BLOCK: u64 = 4096;
/// The bytes of one hash.
pub const HASH: u64 = 32;
/// The UUID in every superblock.
const UUID: [u8; 16] = *b"kimg-volume-tree";

/// Hashes `size` bytes block by block. Zeros fill up the last block.
pub fn block_hashes(mut content: impl Read, size: u64) -> io::Result<Vec<Digest>> {
    let (mut hashes, mut buffer, mut left) = (Vec::new(), Vec::new(), size);
    while left > 0 {
        buffer.resize(left.min(256 * BLOCK) as usize, 0);
        content.read_exact(&mut buffer)?;
        left -= buffer.len() as u64;
        hashes.extend(hash_each(padded(&mut buffer)));
    }
    Ok(hashes)
}

pub fn to_bytes(hashes: &[Digest]) -> Vec<u8> {
    Vec::from_iter(hashes.iter().map(|hash| hash.0)).into_flattened()
}

pub fn from_bytes(bytes: &[u8]) -> Vec<Digest> {
    bytes.as_chunks().0.iter().copied().map(Digest).collect()
}

pub struct Tree {
    pub root: Digest,
    /// The superblock, and then the levels from the top down.
    pub bytes: Vec<u8>,
}

impl Tree {
    pub fn over(block_hashes: &[Digest]) -> Self {
        let (mut levels, mut hashes) = (Vec::new(), block_hashes.to_vec());
        while hashes.len() > 1 {
            let mut level = to_bytes(&hashes);
            hashes = hash_each(padded(&mut level)).collect();
            levels.insert(0, level);
        }
        let root = hashes.pop().unwrap_or(Digest([0; 32]));
        levels.insert(0, superblock(block_hashes.len() as u64));
        Self { root, bytes: levels.concat() }
    }
}

pub(super) fn tree_size(blocks: u64) -> u64 {
    let levels = std::iter::successors(Some(blocks), |below| (*below > 1).then(|| below.div_ceil(BLOCK / HASH)));
    (1 + levels.skip(1).sum::<u64>()) * BLOCK
}

/// The kernel does not read the superblock. It lets `veritysetup` verify a volume with no further options.
fn superblock(blocks: u64) -> Vec<u8> {
    let (one, block_size, algorithm) =
        (1_u32.to_le_bytes(), (BLOCK as u32).to_le_bytes(), format!("{:\0<32}", "sha256"));
    let (version, hash_type, uuid) = (&one, &one, &UUID);
    let fields: [&[u8]; 8] = [
        b"verity\0\0",
        version,
        hash_type,
        uuid,
        algorithm.as_bytes(),
        &block_size,
        &block_size,
        &blocks.to_le_bytes(),
    ];
    padded(&mut fields.concat()).to_vec()
}

fn padded(bytes: &mut Vec<u8>) -> &[u8] {
    bytes.resize(bytes.len().next_multiple_of(BLOCK as usize), 0);
    bytes
}

fn hash_each(blocks: &[u8]) -> impl Iterator<Item = Digest> {
    blocks.chunks(BLOCK as usize).map(Digest::of)
}
