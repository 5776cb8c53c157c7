//! A unified kernel image: systemd's EFI stub with the kernel, initrd and command line as further PE sections.

use anyhow::{Context, Result, ensure};
use goblin::pe::{
    header::{Header, SIZEOF_COFF_HEADER, SIZEOF_PE_MAGIC},
    section_table::{IMAGE_SCN_CNT_INITIALIZED_DATA, IMAGE_SCN_MEM_READ, SIZEOF_SECTION_TABLE},
};

// Offsets in the COFF header and in the optional header.
const SECTION_COUNT: usize = 2;
const IMAGE_SIZE: usize = 56;
const CHECKSUM: usize = 64;

pub fn assemble(stub: Vec<u8>, sections: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let header = Header::parse(&stub).context("the EFI stub is not a PE file")?;
    let fields = header.optional_header.context("the EFI stub has no optional header")?.windows_fields;
    let coff = header.dos_header.pe_pointer as usize + SIZEOF_PE_MAGIC;
    let optional = coff + SIZEOF_COFF_HEADER;
    let table = optional + usize::from(header.coff_header.size_of_optional_header);
    let first = usize::from(header.coff_header.number_of_sections);
    let count = first + sections.len();
    let room = stub.len().min(fields.size_of_headers as usize);
    ensure!(table + count * SIZEOF_SECTION_TABLE <= room, "the EFI stub has no room for more sections");

    let mut image = stub;
    let mut address = fields.size_of_image.next_multiple_of(fields.section_alignment);
    image.resize(image.len().next_multiple_of(fields.file_alignment as usize), 0);
    for (index, (name, content)) in (first..).zip(sections) {
        let (offset, size) = (u32::try_from(image.len())?, u32::try_from(content.len())?);
        // Whole pages, so that a longer command line does not move the kernel's blocks.
        let padded_size = size.next_multiple_of(fields.section_alignment);
        image.extend_from_slice(content);
        image.resize(offset as usize + padded_size as usize, 0);
        let flags = IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_READ;
        let numbers = [size, address, padded_size, offset, 0, 0, 0, flags];
        let row = format!("{name:\0<8}").into_bytes().into_iter().chain(numbers.into_iter().flat_map(u32::to_le_bytes));
        put(&mut image, table + index * SIZEOF_SECTION_TABLE, &Vec::from_iter(row));
        address += padded_size;
    }
    put(&mut image, coff + SECTION_COUNT, &u16::try_from(count)?.to_le_bytes());
    put(&mut image, optional + IMAGE_SIZE, &address.to_le_bytes());
    // Firmware does not check it, and zero says that there is none.
    put(&mut image, optional + CHECKSUM, &[0; 4]);
    Ok(image)
}

fn put(image: &mut [u8], offset: usize, bytes: &[u8]) {
    image[offset..][..bytes.len()].copy_from_slice(bytes);
}
