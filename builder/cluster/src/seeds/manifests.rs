//! Reads the cluster file's `manifests`, which go into the control planes' seeds.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{
    documents::{manifests_in, read_document},
    size::Size,
};
use kimg_model::{
    formats::{
        cluster_file::ClusterFile,
        manifest::{self, Documents, Object, ObjectName},
    },
    values::secret::Secret,
};
use serde_json::json;

/// The limit for all objects together, as JSON. They must fit in a node's settings with everything else.
const LARGEST: usize = 256 << 10;
const LARGEST_FILE: u64 = 1 << 20;

/// Returns the objects as a JSON list, or `None` if there are none.
pub fn read(cluster: &ClusterFile) -> Result<Option<Secret>> {
    let own = cluster.load_balancer_objects().into_iter();
    let mut objects = Vec::from_iter(own.map(|json| ("`load-balancer-addresses`".to_owned(), json)));
    let (mut files, mut size) = (Vec::new(), 0);
    for path in &cluster.manifests {
        let found = if path.is_dir() { manifests_in(path)? } else { vec![path.clone()] };
        ensure!(!found.is_empty(), "{} contains no .yaml, .yml or .json file", path.display());
        files.extend(Vec::<PathBuf>::from_iter(found.into_iter().filter(|file| !files.contains(file))));
    }
    for file in &files {
        for Object { place, mut json, .. } in read_file(file, &mut size).context("cannot use `manifests`")? {
            let name = ObjectName::of(&json);
            if let Some((first, _)) = objects.iter().find(|(_, other)| ObjectName::of(other).is_same(&name)) {
                bail!("{place}: {name} is also in {first}; keep one of them");
            }
            if let Some(key) = manifest::Secret::of(&json).as_ref().and_then(manifest::Secret::key_without_text) {
                bail!("{place}: `{key}` of {name} is not text; put quotes around its value");
            }
            manifest::encode_string_data(&mut json);
            objects.push((place, json));
        }
    }
    let text = json!(Vec::from_iter(objects.iter().map(|(_, json)| json))).to_string();
    ensure!(text.len() <= LARGEST, too_large());
    Ok((!objects.is_empty()).then(|| Secret::new(text)))
}

/// `size` counts the values and bytes so far, with YAML aliases expanded.
fn read_file(file: &Path, size: &mut usize) -> Result<Vec<Object>> {
    let documents =
        Documents::read(&file.to_string_lossy(), &read_document(file, LARGEST_FILE)?).map_err(anyhow::Error::msg)?;
    let (values, bytes) = documents.size();
    *size = size.saturating_add(values).saturating_add(bytes);
    ensure!(*size <= LARGEST, too_large());
    let objects = documents.objects().map_err(anyhow::Error::msg)?;
    // A failed decryption leaves an empty file, and its objects would be pruned.
    ensure!(!objects.is_empty(), "{} contains no object; to delete its objects, remove the file", file.display());
    if let Some(object) = objects.iter().find(|object| object.has_impossible_kind()) {
        bail!("{}: Kubernetes has no kind {:?}; write it as in `Secret` or `ConfigMap`", object.place, object.kind());
    }
    Ok(objects)
}

fn too_large() -> String {
    format!(
        "the cluster file's `manifests` hold more than {}; bake those that are not secret into the image",
        Size(LARGEST as u64)
    )
}
