//! A seed: the user-data, meta-data and network configuration that a platform hands a node.

pub mod cloud_config;
mod encoding;
mod entries;
mod error;
mod files;
mod jinja;
mod layout;
mod merge;
mod meta_data;
mod parts;
mod portable;
mod script;
pub mod ssh_key;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use self::{
    cloud_config::CloudConfig,
    encoding::Allowance,
    error::{Error, Result, invalid},
    meta_data::MetaData,
    parts::Parts,
};
pub use self::{
    encoding::{MAX_BYTES, decode_base64, unwrap_base64},
    entries::{Entries, EntryId},
    files::{Platform, SeedFiles},
    script::{Frequency, Script},
};
use super::network::Network;
use crate::{
    formats::node::NodeConfig,
    values::{
        cloud::ProviderId,
        digest::Digest,
        name::Name,
        problem::{Code, Problem},
        yaml::{Field, Warnings},
    },
};

const VENDOR_DATA: &str = "vendor-data";

/// A parsed seed.
#[derive(Clone, Debug, PartialEq)]
pub struct Seed {
    pub platform: Platform,
    pub served_from: Vec<SocketAddr>,
    /// A digest of all the seed's files.
    pub digest: Digest,
    pub instance_id: String,
    pub provider_id: Option<ProviderId>,
    pub hostname: Option<Name>,
    pub kimg: Option<NodeConfig>,
    pub config: CloudConfig,
    pub boothooks: Vec<Script>,
    pub scripts: Vec<Script>,
    pub network: Option<Network>,
    pub warnings: Vec<String>,
    /// The critical settings that kimg ignores: those that decide where data goes, who may read it, or the node's
    /// network.
    pub not_followed: Vec<String>,
}

impl Seed {
    pub fn parse(files: &SeedFiles) -> Result<Self, Problem> {
        let (warnings, allowance) = (Warnings::default(), Allowance::default());
        let meta = MetaData::parse(&files.meta_data, &warnings, &allowance)
            .map_err(invalid(Code::MetaDataInvalid, &warnings))?;
        let network =
            network(files, &meta, &warnings, &allowance).map_err(invalid(Code::NetworkConfigInvalid, &warnings))?;

        let variables = meta.variables(files.platform);
        let split = |file, bytes| Parts::split(file, bytes, &variables, &warnings, &allowance);
        let user = split("user-data", &files.user_data).map_err(invalid(Code::UserDataInvalid, &warnings))?;
        let vendor_data = if files.vendor_data.is_empty() { meta.vendor_data.as_bytes() } else { &files.vendor_data };
        // The user cannot fix the vendor-data, so an error in it must not stop the node.
        let vendor = (user.wants_vendor_data().then(|| split(VENDOR_DATA, vendor_data)).transpose())
            .and_then(|vendor| vendor.map(|vendor| check_vendor_config(vendor, &meta)).transpose())
            .inspect_err(|error| warnings.add(format_args!("the vendor-data is ignored: {error}")));
        let Parts { config, boothooks, scripts } = user.over(vendor.ok().flatten().unwrap_or_default());

        let document = config.map(|node| Field::new(node, &warnings));
        let (config, kimg) = cloud_config::read(document.as_ref(), &meta, &warnings, &allowance)
            .map_err(invalid(Code::UserDataInvalid, &warnings))?;
        warnings.downgrade_faults_in(VENDOR_DATA);
        Ok(Self {
            platform: files.platform,
            served_from: files.served_from.clone(),
            digest: files.digest(),
            provider_id: files.provider_id.clone().or_else(|| meta.provider_id(files.platform)),
            instance_id: meta.instance_id,
            hostname: config.host.name.clone(),
            kimg,
            config,
            boothooks,
            scripts,
            network,
            warnings: warnings.take(),
            not_followed: warnings.take_faults(),
        })
    }

    /// Fails if kimg ignores a critical setting, in which case no new node may use the seed. [`Seed::parse`] accepts
    /// such a seed, because a running node may already have it.
    pub fn check_followed(&self) -> Result<(), Problem> {
        const MAX_NAMED: usize = 10;
        let (named, others) = self.not_followed.split_at(self.not_followed.len().min(MAX_NAMED));
        if named.is_empty() {
            return Ok(());
        }
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
        let cause = format!("kimg cannot follow the seed: {}{more}", named.join(". Also, "));
        Err(Problem::new(Code::SeedNotFollowed, cause, "Correct the seed; `kimg seed check` tests it without a node"))
    }
}

fn check_vendor_config(vendor: Parts, meta: &MetaData) -> Result<Parts> {
    let discarded = Warnings::default();
    let document = vendor.config.clone().map(|node| Field::new(node, &discarded));
    cloud_config::read(document.as_ref(), meta, &discarded, &Allowance::default())?;
    Ok(vendor)
}

fn network(files: &SeedFiles, meta: &MetaData, warnings: &Warnings, allowance: &Allowance) -> Result<Option<Network>> {
    const FILE: &str = "network-config";
    let bytes = match &meta.network {
        _ if !files.network_config.is_empty() => &files.network_config,
        meta_data::EmbeddedNetwork::Document(field) => return Ok(Network::read(field)?),
        meta_data::EmbeddedNetwork::File(bytes) => bytes,
    };
    let bytes = allowance.unpack(bytes).map_err(|cause| Error(format!("{FILE} {cause}")))?;
    Ok(Network::parse(FILE, &encoding::text(FILE, &bytes)?, warnings)?)
}
