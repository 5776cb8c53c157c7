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
    values::{architecture::Architecture, digest::Digest},
};

use super::{edit::Editor, runtime::LINKED_PLUGINS};
use crate::rootfs::{Entry, Kind, Tree};

static NODE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../images/node");

/// The `kimg-firstboot` program that goes into the image.
pub struct Firstboot {
    pub path: PathBuf,
    pub digest: Digest,
}

impl Firstboot {
    /// Finds it in the same folder as this program. One for another architecture has that at the end of its name, and
    /// its version is checked later, once its libraries are at hand.
    pub fn locate(architecture: Architecture) -> Result<Self> {
        let is_native = architecture == Architecture::HOST;
        let name = if is_native { "kimg-firstboot".to_owned() } else { format!("kimg-firstboot-{architecture}") };
        let path = env::current_exe()?.with_file_name(&name);
        let digest = Pin::of_file(&path).with_context(|| format!("{name} must be in the same folder as kimg"))?.digest;
        let firstboot = Self { path, digest };
        if is_native {
            firstboot.check_version(Command::new(&firstboot.path))?;
        }
        Ok(firstboot)
    }

    /// `command` starts the program. It shares file formats with this one, so their versions must match.
    pub fn check_version(&self, mut command: Command) -> Result<()> {
        let path = self.path.display();
        let answer = program::run(command.arg("--version")).with_context(|| format!("cannot run {path}"))?;
        let (found, own) = (answer.split_whitespace().last().unwrap_or("unknown"), env!("CARGO_PKG_VERSION"));
        ensure!(found == own, "{path} has version {found}, but kimg has {own}; install both together");
        Ok(())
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
