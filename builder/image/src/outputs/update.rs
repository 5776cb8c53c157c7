//! Writes `NAME.update`: the contents of one slot, as a tar that a node can stream.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Read, Write},
    path::Path,
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use fs_err::File;
use kimg_base::{hashing::Pin, output::update::UpdateFile};
use kimg_model::{
    formats::update::{FORMAT, Manifest, Part, Release},
    values::digest::Digest,
};

use super::job::Job;
use crate::disk::{Root, secure_boot::Signer};

pub fn write(job: &Job, root: &Root, mut boot_files: Vec<(&str, Vec<u8>)>, path: &Path) -> Result<()> {
    if !job.objects.is_empty() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&serde_json::to_vec(job.objects)?)?;
        boot_files.push((Part::OBJECTS, encoder.finish()?));
    }
    pack(Release::of(job.image).map_err(anyhow::Error::msg)?, root.hash, &root.path, &boot_files, path)
}

fn pack(release: Release, root_hash: Digest, root: &Path, boot_files: &[(&str, Vec<u8>)], path: &Path) -> Result<()> {
    let part = |name: &str, Pin { digest, size }| Part { name: name.to_owned(), size, digest };
    let boot_parts =
        boot_files.iter().map(|(name, bytes)| part(name, Pin { digest: Digest::of(bytes), size: bytes.len() as u64 }));
    let parts = boot_parts.chain([part(Part::ROOT, Pin::of_file(root)?)]).collect();
    let manifest = Manifest { format: FORMAT, release, root_hash, parts };
    let (root_size, manifest) = (manifest.root_size(), serde_json::to_vec_pretty(&manifest)?);

    let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, File::create(path)?));
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, content)
    };
    for (name, bytes) in [&(Manifest::FILE, manifest)].into_iter().chain(boot_files) {
        append(name, bytes.len() as u64, &mut &bytes[..])?;
    }
    append(Part::ROOT, root_size, &mut File::open(root)?)?;
    Ok(tar.into_inner()?.flush()?)
}

/// Writes a copy whose kernel image boots under Secure Boot.
pub fn write_signed(update: &UpdateFile, signer: &Signer, scratch: &Path, path: &Path) -> Result<()> {
    let folder = tempfile::tempdir_in(scratch)?;
    let unpacked = |name: &str| folder.path().join(name);
    let Manifest { release, root_hash, parts, .. } = &update.manifest;
    (update.manifest.unpack(File::open(&update.path)?, |part| anyhow::Ok(File::create(unpacked(&part.name))?)))
        .with_context(|| update.path.display().to_string())?;
    let mut boot_files = BTreeMap::new();
    for Part { name, .. } in parts.iter().filter(|part| part.name != Part::ROOT) {
        boot_files.insert(name.as_str(), fs_err::read(unpacked(name))?);
    }
    let (uki, for_grub) = signer.slot_kernel(boot_files.get("uki.efi").context("it has no kernel image")?)?;
    boot_files.extend([("uki.efi", uki), ("uki.efi.sig", for_grub)]);
    pack(release.clone(), *root_hash, &unpacked(Part::ROOT), &Vec::from_iter(boot_files), path)
}
