//! The container images as kubelet sees them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kimg_model::formats::image::{BakedImage, Layers};
use prost::Message;
use serde_json::Value;

use super::grpc::Containerd;

const SERVICE: &str = "runtime.v1.ImageService";

impl Containerd {
    /// Returns whether kubelet would find the image.
    pub fn offers(&self, name: &str) -> Result<bool> {
        Ok(self.call::<ImageStatus>(&format!("{SERVICE}/ImageStatus"), &about(name, false))?.image.is_some())
    }

    /// Returns the id and the layers of each image that has a name which none of `baked` has.
    pub(super) fn images_beside(&self, baked: &[BakedImage]) -> Result<Vec<(String, Layers)>> {
        let (own, mut others) = (BTreeSet::from_iter(baked.iter().flat_map(|image| &image.names)), Vec::new());
        for Image { id, tags, digests } in self.call::<ImageList>(&format!("{SERVICE}/ListImages"), &())?.images {
            if tags.iter().chain(&digests).any(|name| !own.contains(name)) {
                let status: ImageStatus = self.call(&format!("{SERVICE}/ImageStatus"), &about(&id, true))?;
                let mut info: Value = serde_json::from_str(status.info.get("info").map_or("null", String::as_str))?;
                let layers = info.pointer_mut("/imageSpec/rootfs/diff_ids").map(Value::take).unwrap_or_default();
                others.extend(serde_json::from_value(layers).map(|layers| (id, layers)));
            }
        }
        Ok(others)
    }

    pub(super) fn remove_image(&self, id: &str) -> Result<()> {
        self.call(&format!("{SERVICE}/RemoveImage"), &about(id, false))
    }
}

fn about(name: &str, is_verbose: bool) -> ImageRequest {
    ImageRequest { image: Some(Image { id: name.to_owned(), ..Image::default() }), is_verbose }
}

#[derive(Message)]
struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    image: Option<Image>,
    #[prost(bool, tag = "2")]
    is_verbose: bool,
}

#[derive(Message)]
struct ImageStatus {
    #[prost(message, optional, tag = "1")]
    image: Option<Image>,
    #[prost(btree_map = "string, string", tag = "2")]
    info: BTreeMap<String, String>,
}

#[derive(Message)]
struct ImageList {
    #[prost(message, repeated, tag = "1")]
    images: Vec<Image>,
}

/// In a request, only the first field counts, and it may be a name.
#[derive(Message)]
struct Image {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    digests: Vec<String>,
}
