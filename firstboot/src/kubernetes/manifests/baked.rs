//! Reads the manifests and charts that are baked into the image.

use anyhow::Result;
use kimg_model::formats::{
    image::Image,
    manifest::{DEFINITIONS_PATH, OBJECTS_PATH, RELEASES_PATH, Release, Releases},
};
use serde_json::Value;

use crate::{system::files, workloads};

/// The manifests of one source.
#[derive(Default)]
pub struct Contents {
    /// The objects outside charts, with the charts' namespaces and CRDs.
    pub objects: Vec<Value>,
    pub releases: Vec<Release>,
}

/// Damaged workloads count as having manifests, so that they never pass for none.
pub fn exist(image: &Image) -> bool {
    let has = |path| workloads::file(image, path).map_or(true, |file| file.exists());
    [DEFINITIONS_PATH, OBJECTS_PATH, RELEASES_PATH].into_iter().any(has)
}

pub fn read(image: &Image) -> Result<Contents> {
    let mut objects = Vec::new();
    for path in [DEFINITIONS_PATH, OBJECTS_PATH] {
        let list = files::read_json::<Value>(workloads::file(image, path)?)?;
        if let Some(Value::Array(items)) = list.map(|mut list| list["items"].take()) {
            objects.extend(items);
        }
    }
    let releases = files::read_json::<Releases>(workloads::file(image, RELEASES_PATH)?)?;
    Ok(Contents { objects, releases: releases.unwrap_or_default().releases })
}

impl Contents {
    /// Returns every object except hooks, which come and go.
    pub fn lasting(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().chain(self.releases.iter().flat_map(|release| &release.objects))
    }
}
