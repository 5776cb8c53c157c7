//! The readers of updates and deltas. The input leaves out the checksums and the compression, which no fuzzer gets past.

use std::{fs::File, io::Write};

use anyhow::{Context, Result, ensure};
use kimg_base::update::Update;
use kimg_model::{
    api::transfer::{Detail, Want},
    formats::update::Manifest,
};
use tempfile::NamedTempFile;

/// Zeros follow the input, so that a short one can describe whole blocks.
const PADDED: u64 = 256 << 10;

/// The input is the manifest on one line, and then the rest of the tar file.
pub fn update(input: &[u8]) -> Result<()> {
    let (manifest, rest) = input.split_at(input.iter().position(|byte| *byte == b'\n').context("no line")?);
    let (file, mut header) = (NamedTempFile::new()?, tar::Header::new_ustar());
    header.set_size(manifest.len() as u64);
    let mut tar = tar::Builder::new(file.as_file());
    tar.append_data(&mut header, Manifest::FILE, manifest)?;
    tar.get_mut().write_all(&rest[1..])?;
    tar.finish()?;
    File::set_len(file.as_file(), PADDED)?;
    let update = Update::open(file.path())?;
    update.file().map(|file| file.verify());
    ask(&update)
}

/// The input is what the delta has once it is unpacked.
pub fn delta(input: &[u8]) -> Result<()> {
    let mut file = NamedTempFile::new()?;
    file.write_all(b"kimg delta\n")?;
    zstd::stream::copy_encode(input, &mut file, 1)?;
    ask(&Update::open(file.path())?)
}

/// Asks what an upgrade's plan and a node would ask.
fn ask(update: &Update) -> Result<()> {
    update.objects().ok();
    let mut answered = 0;
    for (piece, count) in update.manifest.pieces().iter().map(|piece| piece.blocks()).enumerate().take(8) {
        for what in [Detail::Outline, Detail::Hashes, Detail::Blocks] {
            for blocks in [0..count, 0..1, count / 2..count] {
                answered += update.answer(&[Want { piece, what, blocks }]).iter().count();
            }
        }
    }
    ensure!(answered > 0, "it answers nothing");
    Ok(())
}
