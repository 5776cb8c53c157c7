//! Reads the manifests and charts that are baked into the image.

use std::path::Path;

use anyhow::Result;
use kimg_model::formats::manifest::{DEFINITIONS_PATH, OBJECTS_PATH, RELEASES_PATH, Release, Releases};
use serde_json::Value;

use crate::system::files;

/// The manifests of one source.
#[derive(Default)]
pub struct Contents {
    /// The objects outside charts, with the charts' namespaces and CRDs.
    pub objects: Vec<Value>,
    pub releases: Vec<Release>,
}

pub fn exist() -> bool {
    [DEFINITIONS_PATH, OBJECTS_PATH, RELEASES_PATH].iter().any(|path| Path::new(path).exists())
}

pub fn read() -> Result<Contents> {
    let mut objects = Vec::new();
    for path in [DEFINITIONS_PATH, OBJECTS_PATH] {
        if let Some(Value::Array(items)) = files::read_json::<Value>(path)?.map(|mut list| list["items"].take()) {
            objects.extend(items);
        }
    }
    Ok(Contents { objects, releases: files::read_json::<Releases>(RELEASES_PATH)?.unwrap_or_default().releases })
}

impl Contents {
    /// Returns every object except hooks, which come and go.
    pub fn lasting(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().chain(self.releases.iter().flat_map(|release| &release.objects))
    }
}
