//! The partition layout. An installed node keeps it for life.

use std::io::{Read, Seek, Write};

use anyhow::{Result, ensure};
use gptman::{GPT, GPTPartitionEntry};
pub use kimg_model::formats::volume::ESP_OFFSET;
use kimg_model::{
    formats::volume::FIRST_SLOT_OFFSET,
    values::{architecture::Facts, digest::Digest},
};

use crate::recipe::{DEFAULT_SLOT_SIZE, GIB, check_disk_size, check_slot_size, smallest_disk};

pub const SECTOR: u64 = 512;
const MIB: u64 = 1 << 20;

pub const BIOS_OFFSET: u64 = MIB;
pub const BIOS_SIZE: u64 = ESP_OFFSET - BIOS_OFFSET;
/// The ESP has each slot's kernel and initrd twice: as plain files for BIOS, and as a unified image for UEFI.
pub const ESP_SIZE: u64 = Layout::ROOT_OFFSET - ESP_OFFSET;

/// The largest size that fits a flavour with a disk of 20 GB, whether those are decimal or binary.
const DEFAULT_VIRTUAL_SIZE: u64 = 18 * GIB;
/// What the default size leaves for the state beyond its minimum, however large the slots are.
const SPARE_STATE_SIZE: u64 = 6 * GIB;

const BIOS_BOOT_TYPE: u128 = 0x21686148_6449_6e6f_744e_656564454649;
const ESP_TYPE: u128 = 0xc12a7328_f81f_11d2_ba4b_00a0c93ec93b;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub slot_size: u64,
    /// The size of a virtual disk, which must work without being enlarged.
    pub virtual_size: u64,
}

impl Layout {
    pub const ROOT_OFFSET: u64 = FIRST_SLOT_OFFSET;

    pub fn new(root_size: u64, slot_size: Option<u64>, virtual_size: Option<u64>) -> Result<Self> {
        let slot_size = slot_size.unwrap_or(DEFAULT_SLOT_SIZE.max(2 * root_size));
        check_slot_size(slot_size)?;
        let slot_size = slot_size.next_multiple_of(MIB);
        ensure!(
            root_size <= slot_size,
            "the root file system takes {} MiB, but `slot-size` is {} MiB; raise it under [disk], with room for later images",
            root_size.div_ceil(MIB),
            slot_size / MIB,
        );
        virtual_size.iter().try_for_each(|size| check_disk_size(*size, slot_size))?;
        let default = DEFAULT_VIRTUAL_SIZE.max((smallest_disk(slot_size) + SPARE_STATE_SIZE).next_multiple_of(GIB));
        Ok(Self { slot_size, virtual_size: virtual_size.unwrap_or(default) })
    }

    /// Returns the size of the raw disk: up to the end of slot A, plus the backup partition table.
    pub fn raw_size(self) -> u64 {
        Self::ROOT_OFFSET + self.slot_size + MIB
    }

    pub fn smallest_size(self) -> u64 {
        smallest_disk(self.slot_size)
    }

    /// Writes the partition table. The slot's UUID is the first half of the root hash, so the initrd can find it in
    /// either slot.
    pub fn write_table(self, disk: &mut (impl Read + Write + Seek), root_hash: Digest, facts: &Facts) -> Result<()> {
        let derived = |purpose: &str| first_half(Digest::of(format!("{root_hash} {purpose}")));
        let mut table = GPT::new_from(disk, SECTOR, guid(derived("disk")))?;
        let partitions = [
            ("kimg-bios", BIOS_BOOT_TYPE, derived("bios"), BIOS_OFFSET, BIOS_SIZE),
            ("kimg-esp", ESP_TYPE, derived("esp"), ESP_OFFSET, ESP_SIZE),
            ("kimg-root-a", facts.root_partition_type, first_half(root_hash), Self::ROOT_OFFSET, self.slot_size),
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
            assert_eq!(Layout::new(root, asked, None).unwrap().slot_size, slot);
        }
    }

    #[test]
    fn a_slot_that_cannot_work_is_refused() {
        let error = Layout::new(600 * MIB + 1, Some(512 * MIB), None).unwrap_err().to_string();
        assert!(error.contains("takes 601 MiB, but `slot-size` is 512 MiB"), "{error}");
        assert!(Layout::new(MIB, Some(u64::MAX), None).unwrap_err().to_string().contains("at most 1024GiB"));
    }

    #[test]
    fn a_virtual_disk_fits_twenty_gigabytes_unless_its_slots_are_large() {
        let size = |slot, asked: Option<u64>| Layout::new(GIB, slot, asked).map(|layout| layout.virtual_size);
        assert!((16 * GIB..20_000_000_000).contains(&size(None, None).unwrap()));
        assert_eq!([size(Some(10 * GIB), None).unwrap(), size(None, Some(11 * GIB)).unwrap()], [29 * GIB, 11 * GIB]);
        for (asked, cause) in [(10 * GIB, "`size` of 11GiB"), (12 * GIB + MIB, "whole GiB"), (4096 * GIB, "at most")] {
            assert!(size(None, Some(asked)).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
