//! Reads the seed from EC2's instance metadata service, version 2.

use anyhow::Result;
use kimg_model::cloud_init::seed::{Platform, SeedFiles, unwrap_base64};
use reqwest::Method;
use serde_json::json;

use super::{http::Service, tree::Tree};

pub fn read(service: &mut Service) -> Result<SeedFiles> {
    service.set_header("x-aws-ec2-metadata-token-ttl-seconds", b"300")?;
    // EC2-compatible clouds may have no tokens. An expired token causes a 401, and the next attempt gets a new one.
    if let Some(token) = service.request(Method::PUT, "latest/api/token", None)? {
        service.set_header("x-aws-ec2-metadata-token", token.trim_ascii())?;
    }
    let id = service.required("latest/meta-data/instance-id")?;
    let fact = |name: &str| service.text(&format!("latest/meta-data/{name}"));
    let key_list = fact("public-keys/")?.unwrap_or_default();
    let indexes = key_list.lines().filter_map(|line| line.split('=').next()?.parse::<u8>().ok());
    let keys = indexes.map(|index| fact(&format!("public-keys/{index}/openssh-key"))).collect::<Result<Vec<_>>>()?;
    // If the VPC's DHCP options have several domains, EC2 lists them all after the name.
    let hostname = fact("local-hostname")?.and_then(|names| names.split(' ').next().map(str::to_owned));
    let meta_data = json!({
        "instance-id": String::from_utf8_lossy(&id).trim(),
        "instance-type": fact("instance-type")?,
        "local-hostname": hostname,
        "local-ipv4": fact("local-ipv4")?,
        "public-ipv4": fact("public-ipv4")?,
        "placement": {"availability-zone": fact("placement/availability-zone")?, "region": fact("placement/region")?},
        "public-keys": keys,
    });
    Ok(SeedFiles {
        platform: Platform::Ec2,
        origin: service.describe(),
        user_data: unwrap_base64(service.get_or_empty("latest/user-data")?),
        meta_data: meta_data.to_string().into(),
        ..SeedFiles::default()
    })
}
