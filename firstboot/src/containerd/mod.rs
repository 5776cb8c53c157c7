//! Starts containerd, registers the baked images, inspects and stops containers, and serves containerd's snapshots.

mod changeover;
mod cri;
mod cri_images;
mod grpc;
mod grpc_server;
mod images;
mod snapshot_api;
pub mod snapshotter;
mod stopping;

use anyhow::Result;
use kimg_model::{
    decisions::plan::{containerd_config, environment_file},
    formats::image::Image,
    values::secret::Secret,
};

pub use self::{changeover::kept_names, cri::Crash, grpc::Containerd};
use crate::{
    state::{
        paths::{CONTAINERD_CONFIG, PROXY_ENVIRONMENT},
        unit_config::{File, OnChange, UnitConfig},
    },
    system::{
        files::{PRIVATE, PUBLIC},
        machine::Machine,
        systemd,
    },
};

pub fn start(machine: &Machine, image: &Image, proxy: &[(&str, Secret)]) -> Result<Containerd> {
    let files = vec![
        File { path: CONTAINERD_CONFIG, content: containerd_config(image, !machine.has_hardware), mode: PUBLIC },
        File { path: PROXY_ENVIRONMENT, content: environment_file(proxy).expose().to_owned(), mode: PRIVATE },
    ];
    UnitConfig { unit: systemd::CONTAINERD, on_change: OnChange::Restart, files, other_inputs: Vec::new() }
        .apply(machine)?;
    Containerd::connect()
}
