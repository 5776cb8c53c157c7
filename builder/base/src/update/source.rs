//! Opens an update wherever it is.

use std::{
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use kimg_model::{
    api::transfer::Want,
    decisions::transfer::check_wanted,
    formats::update::{Manifest, Part, Piece},
    values::digest::Digest,
};
use serde_json::Value;

use super::{
    delta::{self, Delta, Whole},
    tar::{Local, Tar},
};
use crate::{
    atomic,
    destination::Destination,
    oci::Reference,
    output::update::UpdateFile,
    registry::{self, RemoteUpdate},
    report::step,
    size::Size,
    store::Store,
};

/// More than a recipe's manifests and charts may take.
const LARGEST_OBJECTS: u64 = 1 << 30;

pub struct Update {
    pub manifest: Manifest,
    /// The exact text of the manifest, which is what gets signed.
    pub text: String,
    pieces: Vec<Piece>,
    content: Content,
}

enum Content {
    File(Box<UpdateFile>, Tar),
    Registry(Reference, Tar),
    Delta(PathBuf, Delta),
}

impl Update {
    /// Opens a whole update or a delta.
    pub fn open(path: &Path) -> Result<Self> {
        let named = || path.display().to_string();
        if let Some(delta) = Delta::open(path).with_context(named)? {
            return Self::with(delta.text.clone(), Content::Delta(path.to_owned(), delta));
        }
        let (update, file) = (UpdateFile::open(path)?, fs_err::File::open(path)?);
        let tar = Tar::new(Box::new(Local(file.into_file())), &update.manifest, &update.text);
        Self::with(update.text.clone(), Content::File(update.into(), tar))
    }

    /// Downloads nothing but the manifest, unless the registry serves no ranges.
    pub fn in_registry(source: &Reference, store: &Store) -> Result<Self> {
        let Some((text, remote)) = RemoteUpdate::open(source, store)? else {
            return Self::open(&registry::pull_update(source, store)?);
        };
        let tar = Tar::new(Box::new(remote), &Manifest::parse(&text)?, &text);
        Self::with(text, Content::Registry(source.clone(), tar))
    }

    fn with(text: String, content: Content) -> Result<Self> {
        let manifest = Manifest::parse(&text)?;
        Ok(Self { pieces: manifest.pieces(), manifest, text, content })
    }

    /// Returns the file, if the update is a whole one on this machine.
    pub fn file(&self) -> Option<&UpdateFile> {
        if let Content::File(file, _) = &self.content { Some(file) } else { None }
    }

    /// Returns the label of the image that a delta was made for.
    pub fn base(&self) -> Option<&str> {
        if let Content::Delta(_, delta) = &self.content { Some(&delta.from) } else { None }
    }

    /// Returns the folder that the update is in.
    pub fn folder(&self) -> Option<&Path> {
        match &self.content {
            Content::File(file, _) => file.path.parent(),
            Content::Delta(path, _) => path.parent(),
            Content::Registry(..) => None,
        }
    }

    /// Returns the path of the whole update, which may need a download.
    pub fn whole(&self) -> Result<PathBuf> {
        match &self.content {
            Content::File(file, _) => Ok(file.path.clone()),
            Content::Registry(source, _) => registry::pull_update(source, &Store::open_default()?),
            Content::Delta(path, _) => bail!("{} is a delta, and kimg 0.1 takes only whole updates", path.display()),
        }
    }

    /// Returns the image's Kubernetes objects, without hooks.
    pub fn objects(&self) -> Result<Vec<Value>> {
        let Some(packed) = self.packed_objects()? else { return Ok(Vec::new()) };
        Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(&packed[..]).take(LARGEST_OBJECTS)))?)
    }

    fn packed_objects(&self) -> Result<Option<Vec<u8>>> {
        let Some(part) = self.manifest.part(Part::OBJECTS) else { return Ok(None) };
        let packed = match &self.content {
            Content::File(_, tar) | Content::Registry(_, tar) => tar.read(&part.name, part.size)?,
            Content::Delta(_, delta) => delta.objects()?,
        };
        part.check(Digest::of(&packed))?;
        Ok(Some(packed))
    }

    pub fn answer(&self, wanted: &[Want]) -> Result<Vec<u8>> {
        check_wanted(wanted, &self.pieces)?;
        let mut out = Vec::new();
        for want in wanted {
            match &self.content {
                Content::File(_, tar) | Content::Registry(_, tar) => {
                    tar.answer(&self.pieces[want.piece], want, &mut out)?
                }
                Content::Delta(_, delta) => delta.answer(want, &mut out)?,
            }
        }
        Ok(out)
    }

    /// Writes a delta, which brings a node from `old` to this update.
    pub fn write_delta(&self, old: &Self, out: &Path) -> Result<()> {
        let (own, other) = (&self.manifest.release, &old.manifest.release);
        ensure!(own.name == other.name, "{} and {} are of different recipes", other.label(), own.label());
        let (from, to, destination) = (old.for_delta()?, self.for_delta()?, Destination::new(out)?);
        destination.check_is("a delta", delta::is_delta)?;
        [old, self].into_iter().filter_map(Self::file).try_for_each(UpdateFile::verify)?;
        let (objects, mut draft) =
            (self.packed_objects()?.unwrap_or_default(), atomic::draft(&destination.path, atomic::PUBLIC)?);
        step(&format!("comparing {} with {}", own.label(), other.label()), || {
            delta::write(&from, &to, &objects, &mut draft)
        })?;
        let size = Size(draft.as_file().metadata()?.len());
        atomic::persist(draft, &destination.path)?;
        crate::note!("wrote {} ({size}), for nodes that run {}", out.display(), other.label());
        Ok(())
    }

    fn for_delta(&self) -> Result<Whole<'_>> {
        let label = self.manifest.release.label();
        ensure!(
            !self.manifest.volumes.is_empty(),
            "{label} was built by kimg 0.1, to or from which only whole updates lead"
        );
        match &self.content {
            Content::File(_, tar) | Content::Registry(_, tar) => {
                Ok(Whole { manifest: &self.manifest, text: &self.text, tar })
            }
            Content::Delta(path, _) => bail!("{} is a delta itself; give the whole update", path.display()),
        }
    }
}
