//! The UEFI variables that make the firmware start an installed disk.

use std::{collections::BTreeMap, ops::RangeInclusive};

use crate::values::architecture::Architecture;

const DESCRIPTION: &str = "kimg";
const ACTIVE: u32 = 1;
/// The offset of a load option's description, after the attributes and the length of the device path.
const DESCRIPTION_START: usize = 6;

/// The location of the EFI system partition.
pub struct Esp {
    pub number: u32,
    pub sectors: RangeInclusive<u64>,
    /// The partition's GUID, in the byte order of the partition table.
    pub guid: [u8; 16],
}

/// Returns the names and contents of the variables to write, in order. `entries` are the existing `Boot####` variables,
/// and `order` is `BootOrder`.
pub fn variables(esp: &Esp, entries: &BTreeMap<u16, Vec<u8>>, order: &[u8]) -> Vec<(String, Vec<u8>)> {
    let is_ours =
        |entry: &[u8]| entry.get(DESCRIPTION_START..).is_some_and(|rest| rest.starts_with(&ucs2(DESCRIPTION)));
    let earlier = entries.iter().find(|(_, entry)| is_ours(entry)).map(|(number, _)| *number);
    let number = earlier.or_else(|| (0..u16::MAX).find(|number| !entries.contains_key(number))).unwrap_or(u16::MAX);
    let own = number.to_le_bytes();
    let others = order.chunks_exact(2).filter(|other| *other != own).flatten();
    vec![
        (format!("Boot{number:04X}"), load_option(esp)),
        ("BootOrder".to_owned(), own.iter().chain(others).copied().collect()),
        // Some firmware resets `BootOrder`, so set the next boot as well.
        ("BootNext".to_owned(), own.to_vec()),
    ]
}

fn load_option(Esp { number, sectors, guid }: &Esp) -> Vec<u8> {
    const GPT_WITH_GUID: [u8; 2] = [2, 2];
    let (start, size) = (*sectors.start(), sectors.end().saturating_sub(*sectors.start()).saturating_add(1));
    let partition =
        [&number.to_le_bytes()[..], &start.to_le_bytes(), &size.to_le_bytes(), guid, &GPT_WITH_GUID].concat();
    let node = |kind: [u8; 2], body: &[u8]| [&kind[..], &(body.len() as u16 + 4).to_le_bytes(), body].concat();
    let loader = format!("/{}", Architecture::HOST.facts().efi_loader).replace('/', "\\");
    let path = [node([4, 1], &partition), node([4, 4], &ucs2(&loader)), node([0x7f, 0xff], &[])].concat();
    [&ACTIVE.to_le_bytes()[..], &(path.len() as u16).to_le_bytes(), &ucs2(DESCRIPTION), &path].concat()
}

fn ucs2(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}
