//! One volume, and where its parts are.

use serde::{Deserialize, Serialize};

use super::verity::{self, BLOCK};
use crate::values::digest::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume {
    /// The root of the hash tree.
    pub hash: Digest,
    /// The bytes of the file system alone.
    pub size: u64,
}

impl Volume {
    /// The hash tree of a single block would have no level in which to find that block's hash.
    pub const SMALLEST: u64 = 2 * BLOCK;
    const LARGEST: u64 = 1 << 40;

    pub fn is_valid(self) -> bool {
        (Self::SMALLEST..=Self::LARGEST).contains(&self.size) && self.size.is_multiple_of(BLOCK)
    }

    pub fn blocks(self) -> u64 {
        self.size / BLOCK
    }

    /// Returns the bytes of the file system and the hash tree together.
    pub fn stored_size(self) -> u64 {
        self.size + verity::tree_size(self.blocks())
    }

    /// Returns where the hashes of the file system's blocks start. They are the last level of the tree.
    pub fn hashes_offset(self) -> u64 {
        self.stored_size() - (self.blocks() * verity::HASH).next_multiple_of(BLOCK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::volume::verity::{Tree, from_bytes};

    #[test]
    fn a_volume_knows_its_size_and_where_its_hashes_are() {
        for (blocks, tree_blocks) in [(2, 2), (128, 2), (129, 4), (16384, 130), (16385, 133)] {
            let hashes = Vec::from_iter((0..blocks).map(|block: u64| Digest::of(block.to_le_bytes())));
            let tree = Tree::over(&hashes);
            let volume = Volume { hash: tree.root, size: blocks * BLOCK };
            assert_eq!(
                (tree.bytes.len() as u64, volume.stored_size() - volume.size),
                (tree_blocks * BLOCK, tree_blocks * BLOCK)
            );
            let stored = &tree.bytes[(volume.hashes_offset() - volume.size) as usize..];
            assert_eq!(from_bytes(stored)[..hashes.len()], hashes);
        }
    }
}
