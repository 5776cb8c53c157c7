//! Reads one archive: the output of `docker save`, or an OCI layout as a tar or a folder.

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fs_err as fs;
use kimg_base::{
    hashing,
    hint::Hinted,
    oci::{self, Config, Descriptor, Document, MAX_DOCUMENT_SIZE, Platform, Reference, Stored},
    report,
    store::Store,
};
use kimg_model::{
    formats::image::Blob,
    values::{architecture::Architecture, digest::Digest},
};
use serde::{Deserialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use crate::rootfs::Tree;

const MAX_IMAGES: usize = 10_000;

pub enum Archive {
    Folder(PathBuf),
    Tar(Tree),
}

#[derive(Default)]
pub struct Contents {
    pub images: Vec<Image>,
    /// The name of each image that cannot be baked, with the reason.
    pub left_out: Vec<(String, Hinted)>,
}

/// An image whose files are all in the archive. Its layers have not been read yet.
pub struct Image {
    pub names: Vec<Reference>,
    pub config: Digest,
    form: Form,
}

enum Form {
    Oci(Box<Stored>),
    /// The file names of the config and the layers, with each layer's diff id.
    Docker {
        config: String,
        layers: Vec<(String, Digest)>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<Reference>>,
    layers: Vec<String>,
}

impl Image {
    pub fn title(&self) -> String {
        title(self.names.first())
    }

    pub fn lookup_names(&self) -> Vec<String> {
        match &self.form {
            Form::Oci(image) => self.names.iter().fold((**image).clone(), Stored::named).names,
            Form::Docker { .. } => self.names.iter().map(Reference::lookup_name).collect(),
        }
    }
}

fn not_a_tar(cause: anyhow::Error) -> anyhow::Error {
    Hinted::new(format!("it is not a whole tar ({})", cause.root_cause()), "it may be plain, gzip or zstd").into()
}

fn title(name: Option<&Reference>) -> String {
    name.map_or("an image with no name".to_owned(), Reference::to_string)
}

fn name_of(entry: &Descriptor) -> Option<Reference> {
    // Without a `/` or `:`, the annotation is only a tag.
    let own = entry.annotations.get("org.opencontainers.image.ref.name").filter(|name| name.contains(['/', ':']));
    entry.annotations.get("io.containerd.image.name").or(own)?.parse().ok()
}

fn blob_file(blob: &Blob) -> String {
    format!("blobs/sha256/{}", blob.digest.hex())
}

fn saved_for_others(platforms: impl IntoIterator<Item = String>, architecture: Architecture) -> Hinted {
    let platforms = Vec::from_iter(BTreeSet::from_iter(platforms)).join(" and ");
    Hinted::new(
        format!("it was saved for {platforms} only"),
        format!("pull or build it with `--platform linux/{architecture}`, and save it again"),
    )
}

impl Archive {
    /// Opens an archive. A compressed one is unpacked into `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> Result<Self> {
        Self::open_by(path, |mut tar| {
            let plain = NamedTempFile::new_in(scratch)?;
            hashing::copy(&mut tar, &plain)?;
            Ok(plain)
        })
    }

    /// Opens an archive. Of a compressed one only the JSON files are unpacked, and the others read as empty.
    pub fn open_without_layers(path: &Path) -> Result<Self> {
        let what = format!("looking through {}", path.display());
        Self::open_by(path, |tar| report::step(&what, || documents_of(tar)).map_err(not_a_tar))
    }

    fn open_by(path: &Path, unpack: impl FnOnce(Box<dyn Read>) -> Result<NamedTempFile>) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        let unpacked = |_| Tree::open([unpack(oci::decompress(fs::File::open(path)?)?)?]).map_err(not_a_tar);
        Tree::open([path]).or_else(unpacked).map(Self::Tar)
    }

    /// Lists the images for `architecture`. `name` replaces the name of the archive's only image.
    pub fn contents(&self, name: Option<&Reference>, architecture: Architecture) -> Result<Contents> {
        let layout = match self.file("index.json") {
            Ok(_) => Some(self.json::<Document>("index.json")?.manifests.unwrap_or_default()),
            Err(_) => None,
        };
        let is_docker = self.file("manifest.json").is_ok();
        // Recent Docker writes both formats, and only the OCI one keeps the digests.
        let mut contents = match layout {
            Some(entries) if !is_docker || entries.iter().any(|entry| name_of(entry).is_some()) => {
                self.oci_images(&entries, architecture)?
            }
            _ if is_docker => self.docker_images(architecture)?,
            _ => bail!(Hinted::new(
                "it contains neither index.json nor manifest.json",
                "use `docker save`, not `docker export`"
            )),
        };
        let Some(first) = contents.images.first().map(|image| image.config) else {
            let why = contents.left_out.first().map(|(image, why)| anyhow!(why.clone()).context(image.clone()));
            return Err(why.unwrap_or_else(|| anyhow!("it contains no image for linux/{architecture}")));
        };
        let is_single = contents.images.iter().all(|image| image.config == first);
        ensure!(
            name.is_none() || is_single,
            Hinted::new("it contains several images", "remove `name`, or save them one by one")
        );
        for Image { names, form, .. } in &mut contents.images {
            name.into_iter().for_each(|name| *names = vec![name.clone()]);
            ensure!(
                !names.is_empty(),
                Hinted::new("an image in it has no name", r#"write { path = "FILE", name = "NAME:TAG" }"#)
            );
            if let Form::Oci(image) = form {
                check_digests(image, names)?;
            }
        }
        Ok(contents)
    }

    pub fn store(&self, image: &Image, store: &Store) -> Result<Stored> {
        let stored = match &image.form {
            Form::Oci(stored) => {
                for blob in stored.documents().chain(&stored.layers).filter(|blob| !store.has(blob.digest)) {
                    let found = store.add(self.file(&blob_file(blob))?)?.digest;
                    ensure!(found == blob.digest, "its blob {} is damaged", blob.digest);
                }
                (**stored).clone()
            }
            Form::Docker { config, layers } => {
                let layer = |&(ref name, digest): &(String, Digest)| {
                    if !store.has(digest) {
                        let found = store.add(oci::decompress(self.file(name)?)?)?.digest;
                        ensure!(found == digest, "its layer {name} is damaged");
                    }
                    Ok(Blob { media_type: oci::LAYER.to_owned(), digest, size: store.file(digest)?.metadata()?.len() })
                };
                Stored::assemble(&self.read(config)?, layers.iter().map(layer).collect::<Result<_>>()?, store)?
            }
        };
        check_digests(&stored, &image.names)?;
        Ok(image.names.iter().fold(stored, Stored::named))
    }

    fn file(&self, name: &str) -> Result<Box<dyn Read>> {
        let is_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "it refers to {name}, which is outside it");
        Ok(match self {
            Self::Folder(folder) => Box::new(fs::File::open(folder.join(name))?),
            Self::Tar(tree) => Box::new(tree.content(name).ok().with_context(|| format!("it lacks {name}"))?),
        })
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(name)?.take(MAX_DOCUMENT_SIZE).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.read(name)?).with_context(|| format!("its {name} is not valid"))
    }

    fn oci_images(&self, entries: &[Descriptor], architecture: Architecture) -> Result<Contents> {
        ensure!(
            entries.len() <= MAX_IMAGES,
            Hinted::new(format!("it lists more than {MAX_IMAGES} images"), "split it")
        );
        let (fitting, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.may_run_on(architecture));
        let mut contents = Contents::default();
        for entry in &fitting {
            let name = name_of(entry);
            let image = self.oci_image(entry, architecture).with_context(|| title(name.as_ref()))?;
            let (names, config) = (Vec::from_iter(name), image.config.digest);
            contents.images.push(Image { names, config, form: Form::Oci(image.into()) });
        }
        // Do not warn about the other platforms of an image that is baked.
        let baked = BTreeSet::from_iter(fitting.into_iter().map(name_of));
        for entry in others.into_iter().filter(|entry| !baked.contains(&name_of(entry))) {
            let why = entry.platform().map(|platform| saved_for_others([platform.name()], architecture));
            contents.left_out.extend(why.map(|why| (title(name_of(entry).as_ref()), why)));
        }
        Ok(contents)
    }

    fn oci_image(&self, entry: &Descriptor, architecture: Architecture) -> Result<Stored> {
        let read = |blob: &Blob, _| {
            let bytes = self.read(&blob_file(blob))?;
            ensure!(Digest::of(&bytes) == blob.digest, "its blob {} is damaged", blob.digest);
            Ok(bytes)
        };
        let whole = oci::select(entry.blob(), architecture, read).and_then(|image| {
            image.layers.iter().try_for_each(|layer| self.file(&blob_file(layer)).map(drop))?;
            Ok(image)
        });
        whole.map_err(|error| match self.saved_platforms(entry) {
            saved if saved.is_empty() || saved.iter().any(|platform| platform.is(architecture)) => error,
            saved => anyhow!(saved_for_others(saved.iter().map(Platform::name), architecture)),
        })
    }

    /// Returns the platforms whose blobs are all present. Docker and containerd save the whole index, but only the
    /// platforms they pulled.
    fn saved_platforms(&self, top: &Descriptor) -> Vec<Platform> {
        let (mut pending, mut seen, mut saved) = (vec![top.blob()], HashSet::new(), Vec::new());
        while let Some(blob) = pending.pop() {
            let document = seen.insert(blob_file(&blob)).then(|| self.json::<Document>(&blob_file(&blob)));
            let Some(Ok(document)) = document else { continue };
            pending.extend(document.manifests.iter().flatten().map(Descriptor::blob));
            if document.blobs().iter().all(|blob| self.file(&blob_file(blob)).is_ok()) {
                let platform = document.config().and_then(|config| self.json(&blob_file(&config)).ok());
                saved.extend(platform.filter(Platform::is_real));
            }
        }
        saved
    }

    fn docker_images(&self, architecture: Architecture) -> Result<Contents> {
        let image = |DockerImage { config, repo_tags, layers }: DockerImage| {
            let names = repo_tags.unwrap_or_default();
            let diff_ids = self.docker_layers(&config, &layers, architecture).with_context(|| title(names.first()))?;
            let (digest, layers) = (Digest::of(self.read(&config)?), layers.into_iter().zip(diff_ids).collect());
            Ok(Image { names, config: digest, form: Form::Docker { config, layers } })
        };
        let listed: Vec<DockerImage> = self.json("manifest.json")?;
        ensure!(listed.len() <= MAX_IMAGES, Hinted::new(format!("it lists more than {MAX_IMAGES} images"), "split it"));
        Ok(Contents { images: listed.into_iter().map(image).collect::<Result<_>>()?, left_out: Vec::new() })
    }

    fn docker_layers(&self, config: &str, layers: &[String], architecture: Architecture) -> Result<Vec<Digest>> {
        let platform: Platform = self.json(config)?;
        ensure!(platform.is(architecture), saved_for_others([platform.name()], architecture));
        let diff_ids = self.json::<Config>(config)?.rootfs.diff_ids;
        ensure!(diff_ids.len() == layers.len(), "its manifest.json and config differ in their layers");
        layers.iter().try_for_each(|layer| self.file(layer).map(drop))?;
        Ok(diff_ids)
    }
}

fn check_digests(image: &Stored, names: &[Reference]) -> Result<()> {
    match names.iter().find(|name| name.digest.is_some_and(|digest| !image.has_digest(digest))) {
        Some(other) => bail!(Hinted::new(
            format!("its digest differs from the one in {other}"),
            "save it with `skopeo copy --preserve-digests --all`"
        )),
        None => Ok(()),
    }
}

/// Copies a tar, emptying every file that is not JSON.
fn documents_of(tar: impl Read) -> Result<NamedTempFile> {
    let mut copy = tar::Builder::new(NamedTempFile::new()?);
    for member in tar::Archive::new(tar).entries()? {
        let member = member?;
        let (mut header, path) = (member.header().clone(), member.path()?.into_owned());
        let path = path.strip_prefix("/").unwrap_or(&path);
        if let Some(target) = member.link_name()? {
            copy.append_link(&mut header, path, target)?;
        } else if header.entry_type().is_file() {
            let (size, mut content) = (member.size(), BufReader::new(member));
            let is_json = matches!(content.fill_buf()?.trim_ascii_start(), [b'{' | b'[', ..]);
            let kept = if is_json { size.min(MAX_DOCUMENT_SIZE) } else { 0 };
            header.set_size(kept);
            copy.append_data(&mut header, path, content.by_ref().take(kept))?;
            io::copy(&mut content, &mut io::sink())?;
        }
    }
    Ok(copy.into_inner()?)
}
