//! Registers the baked images with containerd. No layer is copied: kimg's snapshotter mounts them where they are.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    formats::image::{BLOBS_DIR, BakedImage, Blob},
    values::digest::Digest,
};
use prost::Message;

use super::{
    grpc::Containerd,
    snapshot_api::{BAKED_KEY_PREFIX, Infos, Labels, Request, SERVICE, SNAPSHOTTER, UpdateRequest},
};

const IMAGES: &str = "containerd.services.images.v1.Images";
const GC_ROOT: &str = "containerd.io/gc.root";
const COMMIT: i32 = 2;

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Returns the label that protects a snapshot or blob from containerd's garbage collection.
fn gc_root_labels() -> Labels {
    labels(&[(GC_ROOT, "kimg")])
}

/// Returns the names that containerd has for an image. CRI also looks it up by its config's digest.
fn names(image: &BakedImage) -> impl Iterator<Item = String> {
    image.names.iter().cloned().chain([image.config.digest.to_string()])
}

fn snapshot(key: String) -> Request {
    Request { snapshotter: SNAPSHOTTER.to_owned(), key, ..Request::default() }
}

impl Containerd {
    /// Registers the baked images that containerd lacks, and returns how many there were.
    pub fn register(&self, images: &[BakedImage]) -> Result<usize> {
        self.register_from(images, Path::new(BLOBS_DIR))
    }

    pub(super) fn register_from(&self, images: &[BakedImage], blobs: &Path) -> Result<usize> {
        let known: ImageList = self.call(&format!("{IMAGES}/List"), &())?;
        let known: BTreeSet<_> = known.images.into_iter().map(|record| record.name).collect();
        let mut registered = 0;
        for image in images {
            let missing: Vec<_> = names(image).filter(|name| !known.contains(name)).collect();
            if !missing.is_empty() {
                self.register_one(image, missing, blobs)
                    .with_context(|| format!("cannot register {}", image.names.join(", ")))?;
                registered += 1;
            }
        }
        Ok(registered)
    }

    /// Registers the layers below each image's top one. A container needs none of them, so a boot does not wait for this.
    /// A pull skips the layers that it finds, and an image volume needs them all.
    pub fn register_lower_layers(&self, images: &[BakedImage]) -> Result<()> {
        let lower = images.iter().flat_map(|image| image.chain_ids().into_iter().rev().skip(1));
        BTreeSet::from_iter(lower).into_iter().try_for_each(|chain_id| self.record_snapshot(chain_id))
    }

    /// Removes images, except for the names and layers that they share with `others`.
    pub(super) fn unregister(&self, images: &[BakedImage], others: &[BakedImage]) -> Result<()> {
        let shared_layers = BTreeSet::from_iter(others.iter().flat_map(BakedImage::chain_ids));
        for chain_id in images.iter().flat_map(BakedImage::chain_ids).filter(|id| !shared_layers.contains(id)) {
            self.protect_snapshot(chain_id, false)?;
        }
        let shared_names = BTreeSet::from_iter(others.iter().flat_map(names));
        for name in images.iter().flat_map(names).filter(|name| !shared_names.contains(name)) {
            self.try_call::<()>(&format!("{IMAGES}/Delete"), &DeleteImage { name, collects_garbage: true })?;
        }
        Ok(())
    }

    /// Returns whether kubelet would find the image.
    pub fn offers(&self, name: &str) -> Result<bool> {
        let request = ImageStatus { image: Some(ImageSpec { name: name.to_owned() }) };
        Ok(self.call::<ImageStatus>("runtime.v1.ImageService/ImageStatus", &request)?.image.is_some())
    }

    /// Registers one image. Its names are created last, so an image that has a name is complete.
    fn register_one(&self, image: &BakedImage, names: Vec<String>, blobs: &Path) -> Result<()> {
        image.chain_ids().pop().into_iter().try_for_each(|chain_id| self.record_snapshot(chain_id))?;
        image.blobs().try_for_each(|blob| self.store(blob, blobs))?;
        let Blob { media_type, digest, size } = image.target.clone();
        let target = Descriptor { media_type, digest: digest.to_string(), size };
        let labels = labels(&[("io.cri-containerd.image", "managed"), ("io.cri-containerd.pinned", "pinned")]);
        for name in names {
            let record = ImageRecord { name, labels: labels.clone(), target: Some(target.clone()) };
            self.try_call::<()>(&format!("{IMAGES}/Create"), &ImageList { images: vec![record] })?;
        }
        Ok(())
    }

    /// Makes containerd's record of a baked snapshot. The snapshotter knows the layers from the chain id.
    fn record_snapshot(&self, chain_id: Digest) -> Result<()> {
        // A pull may have made it first, and then it would go when that image does.
        if self.protect_snapshot(chain_id, true)? {
            return Ok(());
        }
        let draft = format!("{BAKED_KEY_PREFIX}{}", chain_id.hex());
        // An interrupted run may have left the draft.
        self.try_call::<()>(
            &format!("{SERVICE}/Prepare"),
            &Request { labels: gc_root_labels(), ..snapshot(draft.clone()) },
        )?;
        let commit = Request { other: draft, labels: gc_root_labels(), ..snapshot(chain_id.to_string()) };
        self.call(&format!("{SERVICE}/Commit"), &commit)
    }

    /// Sets whether garbage collection spares a snapshot that nothing uses. Returns false if there is no such snapshot.
    fn protect_snapshot(&self, chain_id: Digest, is_protected: bool) -> Result<bool> {
        let known = self.try_call::<Infos>(&format!("{SERVICE}/Stat"), &snapshot(chain_id.to_string()))?;
        let Some(mut info) = known.and_then(|mut known| known.infos.pop()) else { return Ok(false) };
        if info.labels.remove(GC_ROOT).is_some() != is_protected {
            info.labels.extend(gc_root_labels().into_iter().filter(|_| is_protected));
            let update = UpdateRequest { snapshotter: SNAPSHOTTER.to_owned(), info: Some(info) };
            self.call::<()>(&format!("{SERVICE}/Update"), &update)?;
        }
        Ok(true)
    }

    fn store(&self, blob: &Blob, folder: &Path) -> Result<()> {
        let write = WriteContent {
            action: COMMIT,
            reference: format!("kimg-{}", blob.digest.hex()),
            total: blob.size,
            expected: blob.digest.to_string(),
            data: fs::read(folder.join(blob.digest.hex()))?,
            labels: gc_root_labels(),
        };
        self.try_call::<()>("containerd.services.content.v1.Content/Write", &write).map(drop)
    }
}

#[derive(Message)]
struct WriteContent {
    #[prost(int32, tag = "1")]
    action: i32,
    #[prost(string, tag = "2")]
    reference: String,
    #[prost(uint64, tag = "3")]
    total: u64,
    #[prost(string, tag = "4")]
    expected: String,
    #[prost(bytes = "vec", tag = "6")]
    data: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "7")]
    labels: Labels,
}

#[derive(Message)]
struct DeleteImage {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "2")]
    collects_garbage: bool,
}

/// The response to List. With one image, it is also the request for Create.
#[derive(Message)]
struct ImageList {
    #[prost(message, repeated, tag = "1")]
    images: Vec<ImageRecord>,
}

#[derive(Message)]
struct ImageRecord {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    labels: Labels,
    #[prost(message, optional, tag = "3")]
    target: Option<Descriptor>,
}

#[derive(Clone, Message)]
struct Descriptor {
    #[prost(string, tag = "1")]
    media_type: String,
    #[prost(string, tag = "2")]
    digest: String,
    #[prost(uint64, tag = "3")]
    size: u64,
}

/// Both request and response: each starts with an image, whose first field is its name or id.
#[derive(Message)]
struct ImageStatus {
    #[prost(message, optional, tag = "1")]
    image: Option<ImageSpec>,
}

#[derive(Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    name: String,
}
