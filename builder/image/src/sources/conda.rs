//! Kubernetes, CoreDNS and Helm as conda-forge builds them.

use std::{collections::BTreeSet, fmt, io::BufReader};

use anyhow::{Context, Result};
use kimg_base::{environment, http};
use kimg_model::values::{
    digest::Digest,
    releases::Kubernetes,
    version::{Minor, Version},
};
use rattler_conda_types::{Channel, ChannelConfig};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::upstream::KNOWN_HELM;
use crate::{
    lock::{Download, Repository},
    recipe::Recipe,
};

const KUBERNETES: [&str; 3] = ["kubernetes-client", "kubernetes-node", "kubernetes-server"];
const HELM: &str = "kubernetes-helm";
pub const COREDNS: &str = "coredns";

#[derive(Deserialize)]
struct Repodata {
    #[serde(default, deserialize_with = "only_ours")]
    packages: Vec<(String, Record)>,
    #[serde(default, rename = "packages.conda", deserialize_with = "only_ours")]
    conda_packages: Vec<(String, Record)>,
}

#[derive(Deserialize)]
struct Record {
    name: String,
    version: String,
    build_number: u64,
    sha256: Option<String>,
    size: u64,
}

/// Deserializes only the packages that kimg uses. The whole index would take gigabytes of memory.
fn only_ours<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Record)>, D::Error> {
    struct Filter;
    impl<'de> Visitor<'de> for Filter {
        type Value = Vec<(String, Record)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("packages by file name")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut records = Vec::new();
            while let Some(file) = map.next_key::<String>()? {
                if file.starts_with("kubernetes-") || file.starts_with(COREDNS) {
                    records.push((file, map.next_value()?));
                } else {
                    map.next_value::<IgnoredAny>()?;
                }
            }
            Ok(records)
        }
    }
    deserializer.deserialize_map(Filter)
}

pub fn mirror() -> Result<String> {
    environment::mirror("KIMG_CONDA_MIRROR", || {
        Ok(Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir("/".into())).base_url.to_string())
    })
}

/// The packages of conda-forge that kimg uses, by file name.
struct Index {
    subdir: &'static str,
    records: Vec<(String, Record)>,
}

impl Index {
    fn download(recipe: &Recipe) -> Result<Self> {
        let subdir = recipe.architecture().facts().conda_subdir;
        let url = format!("{}/{subdir}/repodata.json.zst", mirror()?);
        let index: Repodata = http::retrying(|| {
            let text = BufReader::new(zstd::Decoder::new(http::get(&url, 0)?)?);
            serde_json::from_reader(text).context("cannot read conda-forge's index").map_err(http::transient)
        })?;
        Ok(Self { subdir, records: index.packages.into_iter().chain(index.conda_packages).collect() })
    }

    /// The versions of CoreDNS and Helm have the same form as those of Kubernetes.
    fn versions_of(&self, name: &str) -> BTreeSet<Version> {
        let named = self.records.iter().filter(|(_, record)| record.name == name);
        named.filter_map(|(_, record)| record.version.parse().ok()).collect()
    }

    fn pick(&self, name: &str, version: Version) -> Option<Download> {
        let builds =
            self.records.iter().filter(|(_, record)| record.name == name && record.version.parse() == Ok(version));
        let (file, record) =
            builds.max_by_key(|(file, record)| (record.build_number, file.ends_with(".conda"), file))?;
        Some(Download {
            name: name.to_owned(),
            version: record.version.clone(),
            repository: Repository::CondaForge,
            path: format!("{}/{file}", self.subdir),
            digest: Digest::from_hex(record.sha256.as_ref()?).ok()?,
            size: record.size,
        })
    }
}

/// Returns the newest Helm of the major version that kimg knows.
pub fn helm(recipe: &Recipe) -> Result<Download> {
    let index = Index::download(recipe)?;
    let newest = index.versions_of(HELM).into_iter().rfind(|version| version.major == KNOWN_HELM.major);
    newest
        .and_then(|it| index.pick(HELM, it))
        .with_context(|| format!("conda-forge has no {HELM} {}", KNOWN_HELM.major))
}

pub fn resolve(recipe: &Recipe) -> Result<Vec<Download>> {
    let index = Index::download(recipe)?;
    let complete = |version| KUBERNETES.iter().map(|name| index.pick(name, version)).collect::<Option<Vec<_>>>();
    let mut versions = index.versions_of(KUBERNETES[0]);
    versions.retain(|version| Kubernetes::fault(Minor::of(*version)).is_none() && complete(*version).is_some());
    let newest = versions.iter().rfind(|version| recipe.version().allows(**version));
    let mut downloads = newest.and_then(|version| complete(*version)).ok_or_else(|| {
        let known = Vec::from_iter(versions.iter().map(Version::to_string)).join(", ");
        let message = format!("conda-forge has no Kubernetes {}", recipe.version());
        recipe.mistake(
            &recipe.kubernetes.version,
            message,
            format!("it has {known}; source = \"upstream\" has every release"),
        )
    })?;
    let coredns = index.versions_of(COREDNS).last().and_then(|newest| index.pick(COREDNS, *newest));
    downloads.push(coredns.context("conda-forge has no coredns package")?);
    Ok(downloads)
}
