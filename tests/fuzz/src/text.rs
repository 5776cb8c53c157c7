//! The parsers of files that people write.

use std::fs;

use anyhow::{Context, Result};
use kimg_cluster::kubespray;
use kimg_model::{
    cloud_init::{
        network::Nic,
        redact::Redactor,
        seed::{Seed, SeedFiles},
    },
    formats::cluster_file::ClusterFile,
    values::yaml,
};

const META_DATA: &[u8] = b"instance-id: one\nlocal-hostname: node\n";

pub fn yaml(input: &[u8]) -> Result<()> {
    let text = str::from_utf8(input)?;
    yaml::tagged_nodes("file", text).ok();
    Ok(yaml::documents(text).map(drop)?)
}

/// Covers all that user-data can be, such as MIME, gzip and Jinja.
pub fn cloud_config(input: &[u8]) -> Result<()> {
    let seed =
        Seed::parse(&SeedFiles { user_data: input.into(), meta_data: META_DATA.into(), ..SeedFiles::default() })?;
    Redactor::for_seed(&seed).clean(&String::from_utf8_lossy(input));
    Ok(seed.check_followed()?)
}

pub fn network(input: &[u8]) -> Result<()> {
    let files = SeedFiles { network_config: input.into(), meta_data: META_DATA.into(), ..SeedFiles::default() };
    let network = Seed::parse(&files)?.network.context("it configures nothing")?;
    let cards = [0, 1].map(|number| Nic {
        name: format!("eth{number}"),
        mac: format!("52:54:00:00:00:0{number}").parse().expect("a MAC address"),
        driver: "virtio_net".to_owned(),
        is_virtual: false,
    });
    network.wanted_cards(&cards);
    network.render(&cards);
    Ok(())
}

pub fn inventory(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let inventory = &folder.path().join("hosts");
    fs::write(inventory, input)?;
    let import = kubespray::import(&kubespray::Options { inventory, name: None, extra_vars: &[], list_groups: true })?;
    let written = import.files.context("something is missing")?.cluster;
    toml::from_str::<ClusterFile>(&written).expect("the import to write a cluster file that can be read");
    Ok(())
}
