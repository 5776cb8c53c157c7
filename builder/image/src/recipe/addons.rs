//! The add-ons: manifests that come with kimg.

use std::collections::BTreeSet;

use anyhow::Result;
use kimg_model::formats::manifest::{Documents, Object};
use schemars::JsonSchema;
use serde::Deserialize;

use super::values;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AddOn {
    Ingress,
    LoadBalancer,
    LocalStorage,
    MetricsServer,
}

/// An add-on's name in any letter case.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
pub struct AddOnName(#[serde(deserialize_with = "values::keyword")] pub AddOn);

pub fn objects(addons: &BTreeSet<AddOn>) -> Result<Vec<Object>> {
    let mut all = Vec::new();
    for addon in addons {
        let (file, text) = addon.manifest();
        let mut objects = Documents::read(file, text).and_then(|it| it.objects()).map_err(anyhow::Error::msg)?;
        if *addon == AddOn::Ingress && addons.contains(&AddOn::LoadBalancer) {
            let services = objects.iter_mut().filter(|object| object.kind() == "Service");
            services.for_each(|service| service.json["spec"]["type"] = "LoadBalancer".into());
        }
        all.extend(objects);
    }
    Ok(all)
}

impl AddOn {
    /// Returns the manifest's path in kimg's source, and its text.
    pub fn manifest(self) -> (&'static str, &'static str) {
        macro_rules! embedded {
            ($path:literal) => {
                ($path, include_str!(concat!("../../../../", $path)))
            };
        }
        match self {
            Self::Ingress => embedded!("recipes/addons/ingress.yaml"),
            Self::LoadBalancer => embedded!("recipes/addons/load-balancer.yaml"),
            Self::LocalStorage => embedded!("recipes/addons/local-storage.yaml"),
            Self::MetricsServer => embedded!("recipes/addons/metrics-server.yaml"),
        }
    }
}
