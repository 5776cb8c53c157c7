//! Reads the seed from Google Compute Engine's metadata server.

use std::collections::BTreeMap;

use anyhow::Result;
use kimg_model::cloud_init::seed::{Platform, SeedFiles, decode_base64};
use serde_json::json;

use super::{
    http::{Service, broken},
    tree::Tree,
};

pub fn read(service: &mut Service) -> Result<SeedFiles> {
    service.set_header("metadata-flavor", b"Google")?;
    let id = service.required("computeMetadata/v1/instance/id")?;
    let fact = |name: &str| service.text(&format!("computeMetadata/v1/{name}"));
    let attributes = |owner: &str| -> Result<BTreeMap<String, String>> {
        let text = fact(&format!("{owner}/attributes/?recursive=true"))?;
        Ok(serde_json::from_str(text.as_deref().unwrap_or("{}"))
            .map_err(|_| broken(format!("the {owner}'s attributes are not JSON")))?)
    };
    let (mut instance, project) = (attributes("instance")?, attributes("project")?);

    let mut user_data = instance.remove("user-data").unwrap_or_default().into_bytes();
    if instance.get("user-data-encoding").is_some_and(|encoding| encoding == "base64") {
        user_data = decode_base64(&user_data)
            .ok_or_else(|| broken("`user-data` is declared as base64, but is not".to_owned()))?;
    }
    let blocks_project = instance.get("block-project-ssh-keys").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let lists = [instance.get("ssh-keys"), project.get("ssh-keys").filter(|_| !blocks_project)];
    let keys: Vec<_> =
        lists.into_iter().flatten().flat_map(|list| list.lines()).filter_map(default_users_key).collect();
    let zone = fact("instance/zone")?.unwrap_or_default();
    let zone = zone.rsplit('/').next().unwrap_or_default();
    let meta_data = json!({
        "instance-id": String::from_utf8_lossy(&id).trim(),
        "local-hostname": fact("instance/hostname")?,
        "availability-zone": zone,
        "region": zone.rsplit_once('-').map(|(region, _)| region),
        "public-keys": keys,
    });
    let place = fact("project/project-id")?.zip(fact("instance/name")?);
    let provider_id = place.and_then(|(project, name)| format!("gce://{project}/{zone}/{name}").parse().ok());
    let (origin, meta_data) = (service.describe(), meta_data.to_string().into());
    Ok(SeedFiles { platform: Platform::Gce, origin, provider_id, user_data, meta_data, ..SeedFiles::default() })
}

/// Returns the key of a `USER:KEY` line if it is for the default account, which has sudo. Keys that expire are skipped,
/// because the agent would not remove them in time.
fn default_users_key(line: &str) -> Option<&str> {
    let (user, key) = line.split_once(':')?;
    (["kimg", "cloudinit"].contains(&user.trim()) && !key.contains("\"expireOn\"")).then_some(key)
}
