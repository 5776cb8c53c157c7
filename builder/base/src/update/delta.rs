//! A delta: an update's manifest, and the answers to all that a node with an older update will want of it.
//!
//! After its first line, the file is one zstd stream: a line of JSON with the [`Index`], the part with the Kubernetes objects, and the answers.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use fs_err::File;
use kimg_model::{
    api::transfer::{Detail, Want},
    decisions::transfer::Holdings,
    formats::update::{Manifest, Piece, manifest::damaged},
    values::versioned,
};
use serde::{Deserialize, Serialize};

use super::tar::Tar;

const FORMAT: u32 = 1;
const FIRST_LINE: &[u8] = b"kimg delta\n";
const ZSTD_LEVEL: i32 = 9;
/// Enough for a million ranges.
const LARGEST_INDEX: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    /// The label of the older image.
    from: String,
    /// The text of the newer image's `update.json`.
    manifest: String,
    objects: u64,
    /// Each want, and the bytes of its answer.
    answers: Vec<(Want, u64)>,
}

pub struct Delta {
    pub from: String,
    pub text: String,
    objects: u64,
    unpacked: std::fs::File,
    /// By piece, round and first block: the end of the range, and the offset and the size of the answer.
    answers: BTreeMap<(usize, Detail, u64), (u64, u64, u64)>,
}

/// A whole update.
pub struct Whole<'a> {
    pub manifest: &'a Manifest,
    pub text: &'a str,
    pub tar: &'a Tar,
}

pub fn is_delta(start: &[u8]) -> bool {
    start.starts_with(FIRST_LINE)
}

pub fn write(old: &Whole, new: &Whole, objects: &[u8], out: &mut dyn Write) -> Result<()> {
    let (pieces, mut answers, mut sizes) = (new.manifest.pieces(), tempfile::tempfile()?, Vec::new());
    for want in foresee(old, new, &pieces)?.into_iter().flat_map(Want::split) {
        let mut answer = Vec::new();
        new.tar.answer(&pieces[want.piece], &want, &mut answer)?;
        answers.write_all(&answer)?;
        sizes.push((want, answer.len() as u64));
    }
    let (from, manifest) = (old.manifest.release.label(), new.text.to_owned());
    let index = Index { format: FORMAT, from, manifest, objects: objects.len() as u64, answers: sizes };
    out.write_all(FIRST_LINE)?;
    let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.write_all(&[&serde_json::to_vec(&index)?[..], b"\n", objects].concat())?;
    io::Seek::rewind(&mut answers)?;
    io::copy(&mut answers, &mut encoder)?;
    Ok(encoder.finish().map(drop)?)
}

fn foresee(old: &Whole, new: &Whole, pieces: &[Piece]) -> Result<Vec<Want>> {
    let is_live = old.manifest.release.has_os_of(&new.manifest.release);
    // A node that keeps running neither takes boot files nor looks into its own.
    let counts = |piece: &Piece| piece.is_volume() || !is_live;
    let held = old.manifest.pieces().into_iter().filter(counts).map(|piece| old.tar.stored(&piece));
    let (holdings, mut wants) = (Holdings::new(held.collect::<Result<_>>()?), Vec::new());
    for (number, piece) in pieces.iter().enumerate().filter(|(_, it)| counts(it) && holdings.hashes_of(it).is_none()) {
        let mut foreseen = holdings.foresee(number, &new.tar.stored(piece)?.all_hashes()?);
        if !piece.is_volume() {
            // A node that got the older workloads without a reboot has another command line, and so another header.
            foreseen.retain(|want| want.what != Detail::Hashes);
            foreseen.push(Want { piece: number, what: Detail::Hashes, blocks: 0..piece.blocks() });
            foreseen.insert(0, Want { piece: number, what: Detail::Blocks, blocks: 0..1 });
        }
        wants.extend(foreseen);
    }
    Ok(wants)
}

impl Delta {
    /// Returns `None` for a file of another kind.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let mut file = BufReader::new(File::open(path)?);
        if !is_delta(file.fill_buf()?) {
            return Ok(None);
        }
        file.consume(FIRST_LINE.len());
        let (mut stream, mut line) = (BufReader::new(zstd::Decoder::with_buffer(file)?), Vec::new());
        (&mut stream).take(LARGEST_INDEX).read_until(b'\n', &mut line).map_err(|error| damaged(&error.to_string()))?;
        let index: Index = versioned::read_json("the delta", FORMAT, &line)?;
        let (mut answers, mut end) = (BTreeMap::new(), index.objects);
        for (Want { piece, what, blocks }, size) in index.answers {
            answers.insert((piece, what, blocks.start), (blocks.end, end, size));
            end = end.saturating_add(size);
        }
        // Hashes and outlines add less than the blocks themselves.
        let largest = 2 * Manifest::parse(&index.manifest)?.parts.iter().map(|part| part.size).sum::<u64>();
        let mut unpacked = tempfile::tempfile()?;
        let size = io::copy(&mut stream.take(end.min(largest) + 1), &mut unpacked).context("cannot unpack it")?;
        ensure!(size == end, damaged("its size does not match its index"));
        Ok(Some(Self { from: index.from, text: index.manifest, objects: index.objects, unpacked, answers }))
    }

    pub fn objects(&self) -> Result<Vec<u8>> {
        self.read(0, self.objects)
    }

    pub fn answer(&self, want: &Want, out: &mut Vec<u8>) -> Result<()> {
        let (Want { piece, what, blocks }, mut next) = (want, want.blocks.start);
        while next < blocks.end {
            let last_before = self.answers.range((*piece, *what, 0)..=(*piece, *what, next)).next_back();
            let (&(.., start), &(end, offset, size)) =
                last_before.filter(|(_, (end, ..))| next < *end).with_context(|| {
                    format!("the delta has only what an intact node with {} lacks; give the whole update", self.from)
                })?;
            let (until, unit) = (end.min(blocks.end), what.bytes_per_block());
            out.extend(match what {
                Detail::Outline => self.read(offset, size)?,
                _ => self.read(offset + (next - start) * unit, (until - next) * unit)?,
            });
            next = until;
        }
        Ok(())
    }

    fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size.try_into()?];
        self.unpacked.read_exact_at(&mut bytes, offset).map_err(|_| damaged("its index is wrong"))?;
        Ok(bytes)
    }
}
