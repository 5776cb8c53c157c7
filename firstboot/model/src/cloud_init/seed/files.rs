//! A seed's files, before they are parsed.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::values::{cloud::ProviderId, digest::Digest};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    #[default]
    NoCloud,
    OpenStack,
    Ec2,
    Gce,
    Hetzner,
    Azure,
    Vmware,
}

/// The raw files of a seed. A missing file is empty. It has no `Debug`, because the files contain keys.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SeedFiles {
    pub platform: Platform,
    /// Where the files came from, for messages.
    pub origin: String,
    /// The servers that provided the files. Pods must be blocked from reaching them.
    pub served_from: Vec<SocketAddr>,
    /// Set if the meta-data does not give it. It is not part of the digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<ProviderId>,
    #[serde(with = "super::encoding::as_base64")]
    pub user_data: Vec<u8>,
    #[serde(with = "super::encoding::as_base64")]
    pub meta_data: Vec<u8>,
    #[serde(with = "super::encoding::as_base64")]
    pub vendor_data: Vec<u8>,
    #[serde(with = "super::encoding::as_base64")]
    pub network_config: Vec<u8>,
}

impl SeedFiles {
    pub fn digest(&self) -> Digest {
        let files = [&self.user_data, &self.meta_data, &self.vendor_data, &self.network_config];
        Digest::of(files.map(|bytes| Digest::of(bytes).0).concat())
    }
}
