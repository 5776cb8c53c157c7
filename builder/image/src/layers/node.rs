//! kimg's own layer: `images/node`, `kimg-firstboot` and the image's description.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry, File, include_dir};
use kimg_base::{hashing::Pin, program, store::Store};
use kimg_model::{
    formats::image::{DESCRIPTION_PATH, Image},
    values::digest::Digest,
};

use super::{edit::Editor, runtime::LINKED_PLUGINS};
use crate::rootfs::{Entry, Kind, Tree};

static NODE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../images/node");

/// The `kimg-firstboot` program that goes into the image.
pub struct Firstboot {
    path: PathBuf,
    pub digest: Digest,
}

impl Firstboot {
    /// Finds it in the same folder as this program. The two share file formats, so their versions must match.
    pub fn locate() -> Result<Self> {
        let path = env::current_exe()?.with_file_name("kimg-firstboot");
        let digest = Pin::of_file(&path).context("kimg-firstboot must be in the same folder as kimg")?.digest;
        let answer = program::run(Command::new(&path).arg("--version"))?;
        let (found, own) = (answer.split_whitespace().last().unwrap_or("unknown"), env!("CARGO_PKG_VERSION"));
        ensure!(found == own, "{} has version {found}, but kimg has {own}; install both together", path.display());
        Ok(Self { path, digest })
    }
}

fn embedded(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let files = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(inner) => embedded(inner),
        DirEntry::File(file) => vec![file],
    });
    files.collect()
}

/// Returns the digest of every file in the layer except the description, which depends on them.
pub fn inputs(firstboot: &Firstboot) -> Vec<(&'static Path, Digest)> {
    let files = embedded(&NODE).into_iter().map(|file| (file.path(), Digest::of(file.contents())));
    files.chain([(Path::new("kimg-firstboot"), firstboot.digest)]).collect()
}

pub fn tree(image: &Image, firstboot: &Firstboot, below: &Tree, store: &Store) -> Result<Tree> {
    let mut layer = Editor::new(below, store)?;
    for file in embedded(&NODE) {
        let mode = match file.contents().starts_with(b"#!") {
            true => 0o755,
            // Item 4.1.1 of the CIS benchmark.
            false if file.path().ends_with("kubelet.service") => 0o600,
            false => 0o644,
        };
        layer.write(Path::new("/").join(file.path()), file.contents(), mode)?;
        if let Ok(plugin) = file.path().strip_prefix("usr/lib/cni") {
            layer.write(Path::new(LINKED_PLUGINS).join(plugin), file.contents(), mode)?;
        }
    }
    let Editor { mut tree, mut spool, .. } = layer;
    // The OS layer omits /dev, because of the device nodes in it.
    tree.insert("/dev".into(), Entry::new(Kind::Directory, 0o755))?;
    tree.insert("/usr/bin/kimg-firstboot".into(), spool.file(fs_err::File::open(&firstboot.path)?, 0o755)?)?;
    tree.insert(DESCRIPTION_PATH.into(), spool.file(&*serde_json::to_vec_pretty(image)?, 0o644)?)?;
    Ok(tree)
}
