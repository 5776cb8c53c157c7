//! Volumes, of which a slot is made. A volume is an EROFS file system, followed by its dm-verity hash tree.

mod slot;
pub mod verity;

use serde::{Deserialize, Serialize};

pub use self::slot::{ESP_OFFSET, FIRST_SLOT_OFFSET, LayerVolumes, SlotContents, Workloads, placed};
use self::verity::BLOCK;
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
