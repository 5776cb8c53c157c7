//! OpenStack's tree of files, which is the same on a ConfigDrive and over HTTP.

use anyhow::Result;
use kimg_model::seed::{Platform, SeedFiles};
use serde_json::Value;

use super::{http::broken, tree::Tree};

pub fn read(tree: &dyn Tree) -> Result<Option<SeedFiles>> {
    let origin = tree.describe();
    let meta_data = tree.get("openstack/latest/meta_data.json")?;
    let meta_data = meta_data.ok_or_else(|| broken(format!("{origin} has no `openstack/latest/meta_data.json`")))?;
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();

    // Proxmox gives no network_data.json, and points at an ifupdown file instead.
    let network_config = match (
        tree.get("openstack/latest/network_data.json")?,
        json(&meta_data)["network_config"]["content_path"].as_str(),
    ) {
        (None, Some(path)) if !path.contains("..") => tree.get_or_empty(&format!("openstack{path}"))?,
        (found, _) => found.unwrap_or_default(),
    };
    let vendor_data = json(&tree.get_or_empty("openstack/latest/vendor_data.json")?);
    Ok(Some(SeedFiles {
        platform: Platform::OpenStack,
        origin,
        user_data: tree.get_or_empty("openstack/latest/user_data")?,
        meta_data,
        vendor_data: vendor_data.as_str().or(vendor_data["cloud-init"].as_str()).unwrap_or_default().into(),
        network_config,
    }))
}
