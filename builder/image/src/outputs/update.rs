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
use kimg_model::formats::{
    update::{FORMAT, Manifest, Part, Release},
    volume::verity::{self, Tree},
};

use super::job::Job;
use crate::disk::{Root, secure_boot::Signer};

pub fn write(job: &Job, root: &Root, mut boot_files: Vec<(&str, Vec<u8>)>, path: &Path) -> Result<()> {
    if !job.objects.is_empty() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&serde_json::to_vec(job.objects)?)?;
        boot_files.push((Part::OBJECTS, encoder.finish()?));
    }
    let manifest = Manifest {
        format: FORMAT,
        release: Release::of(job.image).map_err(anyhow::Error::msg)?,
        root_hash: root.contents.os.hash,
        parts: Vec::new(),
        volumes: root.volumes.clone(),
        chains: job.image.containers.iter().flat_map(|baked| baked.layers.chain_ids()).map(|id| id.short()).collect(),
    };
    pack(manifest, &root.path, boot_files, path)
}

/// Writes the update, with a list of parts in place of the manifest's own.
fn pack(mut manifest: Manifest, root: &Path, mut files: Vec<(&str, Vec<u8>)>, path: &Path) -> Result<()> {
    let mut all_hashes = Vec::new();
    manifest.parts.clear();
    for (name, bytes) in &files {
        let hashes =
            (*name != Part::OBJECTS).then(|| verity::block_hashes(&bytes[..], bytes.len() as u64)).transpose()?;
        manifest
            .parts
            .push(Part { blocks_hash: hashes.as_deref().map(|it| Tree::over(it).root), ..Part::of(name, bytes) });
        all_hashes.extend(verity::to_bytes(&hashes.unwrap_or_default()));
    }
    let Pin { digest, size } = Pin::of_file(root)?;
    manifest.parts.extend([Part::of(Part::HASHES, &all_hashes), Part { digest, size, ..Part::of(Part::ROOT, b"") }]);
    files.push((Part::HASHES, all_hashes));
    let (root_size, manifest) = (manifest.root_size(), serde_json::to_vec_pretty(&manifest)?);

    let mut tar = tar::Builder::new(BufWriter::with_capacity(1 << 20, File::create(path)?));
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, content)
    };
    for (name, bytes) in [&(Manifest::FILE, manifest)].into_iter().chain(&files) {
        append(name, bytes.len() as u64, &mut &bytes[..])?;
    }
    append(Part::ROOT, root_size, &mut File::open(root)?)?;
    Ok(tar.into_inner()?.flush()?)
}

/// Writes a copy whose kernel image boots under Secure Boot.
pub fn write_signed(update: &UpdateFile, signer: &Signer, scratch: &Path, path: &Path) -> Result<()> {
    let folder = tempfile::tempdir_in(scratch)?;
    let unpacked = |name: &str| folder.path().join(name);
    (update.manifest.unpack(File::open(&update.path)?, |part| anyhow::Ok(File::create(unpacked(&part.name))?)))
        .with_context(|| update.path.display().to_string())?;
    let mut boot_files = BTreeMap::new();
    for Part { name, .. } in
        update.manifest.parts.iter().filter(|part| ![Part::ROOT, Part::HASHES].contains(&&*part.name))
    {
        boot_files.insert(name.as_str(), fs_err::read(unpacked(name))?);
    }
    let (uki, for_grub) = signer.slot_kernel(boot_files.get("uki.efi").context("it has no kernel image")?)?;
    boot_files.extend([("uki.efi", uki), ("uki.efi.sig", for_grub)]);
    pack(update.manifest.clone(), &unpacked(Part::ROOT), Vec::from_iter(boot_files), path)
}
