//! Puts an update together: in the idle slot or, if the node runs its OS already, as files on the state partition.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    api::transfer::Want,
    decisions::transfer::{Assembly, Failure, Holdings, Stored},
    formats::update::Manifest,
    values::{
        digest::Digest,
        problem::{Code, Problem},
    },
};

use super::{
    disk::Disk,
    received::{Received, Whereabouts, as_file, in_idle_slot, volume_of},
};
use crate::{
    state::images::ImageState,
    system::{files, room},
    volumes::{self, Located, OnDisk, Place},
};

pub struct Transfer {
    /// What the node has once the assembly is done.
    update: Received,
    assembly: Assembly<OnDisk>,
    /// The files that are being put together beside the OS.
    drafts: Vec<PathBuf>,
}

impl Transfer {
    /// `held` has all volumes of the node, and first that of its OS.
    pub fn into_slot(digest: Digest, manifest: Manifest, held: &[Located], disk: &Disk) -> Result<Self> {
        let assembly = disk.with_slots(|slots| {
            slots.open_idle(&manifest)?;
            let mut held = stored(held)?;
            for path in files::entries(slots.esp.join(slots.running.folder()))? {
                held.push(Stored {
                    size: fs::metadata(&path)?.len(),
                    medium: OnDisk(path),
                    offset: 0,
                    hashes_offset: None,
                });
            }
            let targets = manifest.pieces().into_iter().enumerate().map(|(number, piece)| {
                let target =
                    if piece.is_volume() { in_idle_slot(&piece, disk) } else { as_file(&piece, &slots.incoming()) };
                (number, piece, target)
            });
            Assembly::new(Holdings::new(held), targets.collect()).map_err(explain)
        })?;
        let whereabouts = Whereabouts::Slot(disk.running.other());
        Ok(Self { update: Received { digest, manifest, whereabouts }, assembly, drafts: Vec::new() })
    }

    pub fn beside_os(digest: Digest, manifest: Manifest, held: &[Located]) -> Result<Self> {
        let folder = ImageState::running()?.volumes();
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let (mut all, mut targets) = (held[..1].to_vec(), Vec::new());
        for (number, piece) in manifest.pieces().into_iter().enumerate().skip(1).filter(|(_, piece)| piece.is_volume())
        {
            let (volume, file) = (volume_of(&piece), folder.join(piece.hash.hex()));
            // An earlier update may have left the file, also one that was only staged.
            let beside = Located { volume, place: Place::File(file.clone()) };
            let is_intact =
                |it: &&Located| it.volume == volume && it.stored().is_ok_and(|it| it.is_intact_volume(volume.hash));
            match held.iter().filter(|it| **it != beside).chain([&beside]).find(is_intact) {
                Some(located) => all.push(located.clone()),
                None => {
                    targets.push((number, piece, volumes::stored(volume, file.with_extension("partial"), 0)));
                    all.push(beside.clone());
                }
            }
        }
        let drafts = Vec::from_iter(targets.iter().map(|(.., target)| target.medium.0.clone()));
        let is_abandoned = |file: &PathBuf| file.extension().is_some() && !drafts.contains(file);
        files::entries(&folder)?.into_iter().filter(is_abandoned).try_for_each(fs::remove_file)?;
        let sizes = Vec::from_iter(targets.iter().map(|(_, piece, _)| volume_of(piece).stored_size()));
        let written = drafts.iter().filter_map(|draft| draft.metadata().ok()).map(|draft| draft.blocks() * 512).sum();
        room::check(&folder, sizes.iter().sum::<u64>().saturating_sub(written)).map_err(|error| no_room(&error))?;
        for (draft, size) in drafts.iter().zip(sizes) {
            fs::File::options().write(true).create(true).truncate(false).open(draft)?.set_len(size)?;
        }
        let assembly = Assembly::new(Holdings::new(stored(held)?), targets).map_err(explain)?;
        Ok(Self { update: Received { digest, manifest, whereabouts: Whereabouts::BesideOs(all) }, assembly, drafts })
    }

    pub fn digest(&self) -> Digest {
        self.update.digest
    }

    pub fn wanted(&self) -> Vec<Want> {
        self.assembly.wanted()
    }

    /// The inner error says what was wrong with the answer. The transfer can go on after that.
    pub fn take(&mut self, answer: &[u8], disk: &Disk) -> Result<Result<(), String>> {
        let outcome = match self.update.whereabouts {
            Whereabouts::Slot(_) => disk.with_slots(|_| Ok(self.assembly.take(answer)))?,
            Whereabouts::BesideOs(_) => self.assembly.take(answer),
        };
        match outcome {
            Err(Failure::WrongBytes(what)) => Ok(Err(what)),
            outcome => outcome.map(Ok).map_err(explain),
        }
    }

    /// Puts the pieces in their places, once nothing more is wanted.
    pub fn finish(self, disk: &Disk) -> Result<Received> {
        if let Whereabouts::Slot(_) = self.update.whereabouts {
            disk.with_slots(|slots| slots.close_idle(&self.update.manifest))?;
        }
        for draft in &self.drafts {
            fs::rename(draft, draft.with_extension(""))?;
            fs::File::open(draft.parent().context("it has no folder")?)?.sync_all()?;
        }
        Ok(self.update)
    }
}

fn stored(volumes: &[Located]) -> Result<Vec<Stored<OnDisk>>> {
    volumes.iter().map(Located::stored).collect()
}

fn explain(failure: Failure) -> anyhow::Error {
    match failure {
        Failure::Disk(error) => error.into(),
        other => other.into(),
    }
}

/// Turns the error of a full disk into a refusal, which the operator does not try again.
pub fn name_full_disk(error: anyhow::Error) -> anyhow::Error {
    let is_full = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|it| it.kind() == ErrorKind::StorageFull);
    if is_full { no_room(&error) } else { error }
}

fn no_room(error: &anyhow::Error) -> anyhow::Error {
    let cause = format!("there is no room for the update: {error:#}");
    Problem::new(Code::DiskFull, cause, "Delete files on the node, or enlarge its disk").into()
}
