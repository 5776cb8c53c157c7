//! Uploads a build to a registry.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use kimg_base::{
    oci::Reference,
    output::{format::Format, update::UpdateFile},
    registry,
};

/// Returns `target` with the digest of what was pushed. The default format is the OCI image, or else the update.
pub fn run(dir: &Path, target: &Reference, format: Option<Format>) -> Result<Reference> {
    let has_only_update = || Format::Oci.find_in(dir).is_err() && Format::Update.find_in(dir).is_ok();
    ensure!(target.digest.is_none(), "{target} contains a digest; push to NAME:TAG");
    let digest = match format.unwrap_or_else(|| if has_only_update() { Format::Update } else { Format::Oci }) {
        layout @ (Format::Oci | Format::Kubevirt) => registry::push(&layout.find_in(dir)?, target)?,
        Format::Update => registry::push_update(&UpdateFile::open(&Format::Update.find_in(dir)?)?, target)?,
        other => bail!("the {other} format cannot be pushed to a registry; push `oci`, `kubevirt` or `update`"),
    };
    Ok(Reference { digest: Some(digest), ..target.clone() })
}
