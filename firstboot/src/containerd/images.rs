//! Registers the baked images with containerd. No layer is copied: kimg's snapshotter mounts them where they are.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    decisions::registration::Stale,
    formats::image::{BLOBS_DIR, BakedImage, Blob},
    values::digest::Digest,
};
use prost::Message;

use super::{
    grpc::Containerd,
    snapshot_api::{BAKED_KEY_PREFIX, FieldMask, Info, Labels, Request, SERVICE, SNAPSHOTTER, UpdateRequest},
};
use crate::{state::paths::CATALOG_MOUNT, workloads};

const IMAGES: &str = "containerd.services.images.v1.Images";
const CONTENT: &str = "containerd.services.content.v1.Content";
const GC_ROOT: &str = "containerd.io/gc.root";
const COMMIT: i32 = 2;

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Returns the label that protects a snapshot or blob from containerd's garbage collection.
fn gc_root_labels() -> Labels {
    labels(&[(GC_ROOT, "kimg")])
}

/// Returns what sets or removes that label, and leaves all others.
fn gc_root_update(is_protected: bool) -> (Labels, Option<FieldMask>) {
    let labels = if is_protected { gc_root_labels() } else { Labels::new() };
    (labels, Some(FieldMask { paths: vec![format!("labels.{GC_ROOT}")] }))
}

pub(super) fn snapshot(key: String) -> Request {
    Request { snapshotter: SNAPSHOTTER.to_owned(), key, ..Request::default() }
}

impl Containerd {
    /// Registers the baked images that containerd lacks, and returns how many there were.
    pub fn register(&self, images: &[BakedImage]) -> Result<usize> {
        let known = self.names()?;
        let mut registered = 0;
        for image in images {
            let missing: Vec<_> = image.containerd_names().filter(|name| !known.contains(name)).collect();
            if !missing.is_empty() {
                self.register_one(image, missing)
                    .with_context(|| format!("cannot register {}", image.names.join(", ")))?;
                registered += 1;
            }
        }
        Ok(registered)
    }

    /// Registers the layers below each image's top one. A container needs none of them, so a boot does not wait for this.
    /// A pull skips the layers that it finds, and an image volume needs them all.
    pub fn register_lower_layers(&self, images: &[BakedImage]) -> Result<()> {
        let lower = images.iter().flat_map(|image| image.layers.chain_ids().into_iter().rev().skip(1));
        BTreeSet::from_iter(lower).into_iter().try_for_each(|chain_id| self.record_snapshot(chain_id))
    }

    fn names(&self) -> Result<BTreeSet<String>> {
        let known: ImageList = self.call(&format!("{IMAGES}/List"), &())?;
        Ok(known.images.into_iter().map(|record| record.name).collect())
    }

    /// Moves or deletes names, and leaves snapshots and blobs to garbage collection, which spares those that are in use.
    pub(super) fn forget(&self, stale: &Stale, baked: &[BakedImage]) -> Result<()> {
        let mut names = &stale.names & &self.names()?;
        for image in baked {
            // A pod that started while the name was missing would pull it.
            let moved = Vec::from_iter(image.containerd_names().filter(|name| names.remove(name)));
            if !moved.is_empty() {
                self.register_one(image, moved)?;
            }
        }
        stale.chains.iter().try_for_each(|chain_id| self.protect_snapshot(*chain_id, false).map(drop))?;
        stale.blobs.iter().try_for_each(|blob| self.protect_blob(*blob, false))?;
        for name in names {
            self.try_call::<()>(&format!("{IMAGES}/Delete"), &DeleteImage { name, collects_garbage: true })?;
        }
        Ok(())
    }

    pub(super) fn has_snapshot(&self, chain_id: Digest) -> Result<bool> {
        Ok(self.try_call::<()>(&format!("{SERVICE}/Stat"), &snapshot(chain_id.to_string()))?.is_some())
    }

    /// Registers one image. Its names are created last, so an image that has a name is complete.
    fn register_one(&self, image: &BakedImage, names: Vec<String>) -> Result<()> {
        image.layers.chain_ids().pop().into_iter().try_for_each(|chain_id| self.record_snapshot(chain_id))?;
        image.blobs().try_for_each(|blob| self.store(blob))?;
        let Blob { media_type, digest, size } = image.target.clone();
        let target = Descriptor { media_type, digest: digest.to_string(), size };
        let labels = labels(&[("io.cri-containerd.image", "managed"), ("io.cri-containerd.pinned", "pinned")]);
        for name in names {
            let record = ImageRecord { name, labels: labels.clone(), target: Some(target.clone()) };
            let request = ImageList { images: vec![record] };
            if self.try_call::<()>(&format!("{IMAGES}/Create"), &request)?.is_none() {
                self.call::<()>(&format!("{IMAGES}/Update"), &request)?;
            }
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
        let (labels, fields) = gc_root_update(is_protected);
        let info = Some(Info { name: chain_id.to_string(), labels, ..Info::default() });
        let update = UpdateRequest { snapshotter: SNAPSHOTTER.to_owned(), info, fields };
        Ok(self.try_call::<()>(&format!("{SERVICE}/Update"), &update)?.is_some())
    }

    fn protect_blob(&self, blob: Digest, is_protected: bool) -> Result<()> {
        let (labels, fields) = gc_root_update(is_protected);
        let update = UpdateContent { info: Some(ContentInfo { digest: blob.to_string(), labels }), fields };
        self.try_call::<()>(&format!("{CONTENT}/Update"), &update).map(drop)
    }

    fn store(&self, blob: &Blob) -> Result<()> {
        let in_root = Path::new(BLOBS_DIR).join(blob.digest.hex());
        let in_catalog = || workloads::inside(Path::new(CATALOG_MOUNT), BLOBS_DIR).join(blob.digest.hex());
        let write = WriteContent {
            action: COMMIT,
            reference: format!("kimg-{}", blob.digest.hex()),
            total: blob.size,
            expected: blob.digest.to_string(),
            data: fs::read(if in_root.exists() { in_root } else { in_catalog() })?,
            labels: gc_root_labels(),
        };
        self.try_call::<()>(&format!("{CONTENT}/Write"), &write)?
            .map_or_else(|| self.protect_blob(blob.digest, true), Ok)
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

/// The response to List. With one image, it is also the request for Create and Update.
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

#[derive(Message)]
struct UpdateContent {
    #[prost(message, optional, tag = "1")]
    info: Option<ContentInfo>,
    #[prost(message, optional, tag = "2")]
    fields: Option<FieldMask>,
}

#[derive(Message)]
struct ContentInfo {
    #[prost(string, tag = "1")]
    digest: String,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: Labels,
}
