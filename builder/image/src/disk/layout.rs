//! The partition layout. An installed node keeps it for life.

use std::io::{Read, Seek, Write};

use anyhow::{Result, ensure};
use gptman::{GPT, GPTPartitionEntry};
pub use kimg_model::formats::volume::ESP_OFFSET;
use kimg_model::{formats::volume::FIRST_SLOT_OFFSET, values::digest::Digest};

use crate::recipe::check_slot_size;

pub const SECTOR: u64 = 512;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub const BIOS_OFFSET: u64 = MIB;
pub const BIOS_SIZE: u64 = ESP_OFFSET - BIOS_OFFSET;
/// The ESP has each slot's kernel and initrd twice: as plain files for BIOS, and as a unified image for UEFI.
pub const ESP_SIZE: u64 = Layout::ROOT_OFFSET - ESP_OFFSET;

const DEFAULT_SLOT_SIZE: u64 = 4 * GIB;
/// Must match `SMALLEST_STATE` in `state-partition.sh`.
const SMALLEST_STATE_SIZE: u64 = 2 * GIB;
const VIRTUAL_STATE_SIZE: u64 = 20 * GIB;

const BIOS_BOOT_TYPE: u128 = 0x21686148_6449_6e6f_744e_656564454649;
const ESP_TYPE: u128 = 0xc12a7328_f81f_11d2_ba4b_00a0c93ec93b;
const ROOT_X86_64_TYPE: u128 = 0x4f68bce3_e8cd_4db1_96e7_fbcaf984b709;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub slot_size: u64,
}

impl Layout {
    pub const ROOT_OFFSET: u64 = FIRST_SLOT_OFFSET;

    pub fn new(root_size: u64, slot_size: Option<u64>) -> Result<Self> {
        let slot_size = slot_size.unwrap_or(DEFAULT_SLOT_SIZE.max(2 * root_size));
        check_slot_size(slot_size)?;
        let slot_size = slot_size.next_multiple_of(MIB);
        ensure!(
            root_size <= slot_size,
            "the root file system takes {} MiB, but `slot-size` is {} MiB; raise it under [disk], with room for later images",
            root_size.div_ceil(MIB),
            slot_size / MIB,
        );
        Ok(Self { slot_size })
    }

    /// Returns the size of the raw disk: up to the end of slot A, plus the backup partition table.
    pub fn raw_size(self) -> u64 {
        Self::ROOT_OFFSET + self.slot_size + MIB
    }

    /// Returns the smallest disk that a node can use, with slot B and the smallest state partition.
    pub fn smallest_size(self) -> u64 {
        self.raw_size() + self.slot_size + SMALLEST_STATE_SIZE
    }

    /// Returns the size of a virtual disk that must work without being enlarged. Clouds need whole GiB.
    pub fn virtual_size(self) -> u64 {
        (self.raw_size() + self.slot_size + VIRTUAL_STATE_SIZE).next_multiple_of(GIB)
    }

    /// Writes the partition table. The slot's UUID is the first half of the root hash, so the initrd can find it in
    /// either slot.
    pub fn write_table(self, disk: &mut (impl Read + Write + Seek), root_hash: Digest) -> Result<()> {
        let derived = |purpose: &str| first_half(Digest::of(format!("{root_hash} {purpose}")));
        let mut table = GPT::new_from(disk, SECTOR, guid(derived("disk")))?;
        let partitions = [
            ("kimg-bios", BIOS_BOOT_TYPE, derived("bios"), BIOS_OFFSET, BIOS_SIZE),
            ("kimg-esp", ESP_TYPE, derived("esp"), ESP_OFFSET, ESP_SIZE),
            ("kimg-root-a", ROOT_X86_64_TYPE, first_half(root_hash), Self::ROOT_OFFSET, self.slot_size),
        ];
        for (number, (label, kind, uuid, offset, size)) in (1..).zip(partitions) {
            table[number] = GPTPartitionEntry {
                partition_type_guid: guid(kind),
                unique_partition_guid: guid(uuid),
                starting_lba: offset / SECTOR,
                ending_lba: (offset + size) / SECTOR - 1,
                attribute_bits: 0,
                partition_name: label.into(),
            };
        }
        table.write_into(disk)?;
        Ok(GPT::write_protective_mbr_into(disk, SECTOR)?)
    }
}

fn first_half(digest: Digest) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
}

/// GPT stores the first three groups of a UUID backwards.
fn guid(uuid: u128) -> [u8; 16] {
    let mut bytes = uuid.to_be_bytes();
    for group in [0..4, 4..6, 6..8] {
        bytes[group].reverse();
    }
    bytes
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_slot_is_four_gib_or_twice_the_root_in_whole_mib() {
        for (root, asked, slot) in [
            (600 * MIB, None, 4 * GIB),
            (3 * GIB + 4096, None, 6 * GIB + MIB),
            (600 * MIB, Some(1_000_000_000), 954 * MIB),
            (GIB, Some(GIB), GIB),
        ] {
            assert_eq!(Layout::new(root, asked).unwrap().slot_size, slot);
        }
    }

    #[test]
    fn a_slot_that_cannot_work_is_refused() {
        let error = Layout::new(600 * MIB + 1, Some(512 * MIB)).unwrap_err().to_string();
        assert!(error.contains("takes 601 MiB, but `slot-size` is 512 MiB"), "{error}");
        assert!(Layout::new(MIB, Some(u64::MAX)).unwrap_err().to_string().contains("at most 1024GiB"));
    }
}
