//! The programs that the Kubernetes and etcd projects publish, with their checksums.

use anyhow::{Context, Result};
use kimg_model::{digest::Digest, version::KubeVersion};

use super::{Sources, http, settings};
use crate::{
    lock::{Download, Repository},
    parallel,
    recipe::Recipe,
};

const MAX_TEXT_SIZE: u64 = 1 << 20;

pub fn kubernetes_mirror() -> Result<String> {
    settings::mirror("KIMG_KUBERNETES_MIRROR", || Ok("https://dl.k8s.io".to_owned()))
}

pub fn etcd_mirror() -> Result<String> {
    settings::mirror("KIMG_ETCD_MIRROR", || Ok("https://github.com/etcd-io/etcd/releases/download".to_owned()))
}

/// No index gives the sizes, so this also downloads the programs.
pub fn resolve(sources: &Sources) -> Result<Vec<Download>> {
    let recipe = sources.recipe;
    let (kubernetes, etcd) = (kubernetes_mirror()?, etcd_mirror()?);
    let mut downloads = Vec::new();
    for name in ["kubeadm", "kubectl", "kubelet"] {
        let path = format!("release/v{}/bin/linux/{}/{name}", recipe.version(), recipe.architecture());
        let sums = text(&format!("{kubernetes}/{path}.sha256"))?.ok_or_else(|| no_such_version(recipe, &kubernetes))?;
        let digest = checksum(&sums, name)?;
        let version = recipe.version().to_string();
        downloads.push(Download {
            name: name.into(),
            version,
            repository: Repository::Kubernetes,
            path,
            digest,
            size: 0,
        });
    }

    let version = recipe.etcd_version().to_string();
    let file = format!("etcd-v{version}-linux-{}.tar.gz", recipe.architecture());
    let sums = text(&format!("{etcd}/v{version}/SHA256SUMS"))?;
    let sums =
        sums.with_context(|| format!("the etcd project has no release {version}; set [kubernetes] etcd-version"))?;
    let (digest, path) = (checksum(&sums, &file)?, format!("v{version}/{file}"));
    downloads.push(Download { name: "etcd".into(), version, repository: Repository::Etcd, path, digest, size: 0 });

    parallel::map(&downloads, |download| {
        let url =
            format!("{}/{}", if download.repository == Repository::Etcd { &etcd } else { &kubernetes }, download.path);
        let pin = http::download(sources.store, download.digest, None, |offset| http::get(&url, offset));
        Ok(Download {
            size: pin.with_context(|| format!("cannot download {}", download.name))?.size,
            ..download.clone()
        })
    })
}

/// `None` if there is no such file.
fn text(url: &str) -> Result<Option<String>> {
    match http::retrying(|| http::read_body(http::get(url, 0)?, MAX_TEXT_SIZE)) {
        Err(error) if http::is_not_found(&error) => Ok(None),
        body => Ok(Some(String::from_utf8_lossy(&body?).into_owned())),
    }
}

/// Reads a bare digest, or the line for `file` in the output of `sha256sum`.
fn checksum(sums: &str, file: &str) -> Result<Digest> {
    let digest = sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = Digest::from_hex(words.next()?).ok()?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file).then_some(digest)
    });
    digest.with_context(|| format!("the published checksums have none for {file}"))
}

fn no_such_version(recipe: &Recipe, mirror: &str) -> anyhow::Error {
    let range = |minor| {
        let newest: KubeVersion = text(&format!("{mirror}/release/stable-1.{minor}.txt")).ok()??.parse().ok()?;
        Some(format!("1.{minor}.0 to {newest}"))
    };
    let ranges: Vec<_> = Recipe::MINOR_VERSIONS.filter_map(range).collect();
    let hint = match ranges.is_empty() {
        true => "it lists no releases at all; check KIMG_KUBERNETES_MIRROR".to_owned(),
        false => format!("it has {}", ranges.join(", ")),
    };
    recipe.mistake(
        &recipe.kubernetes.version,
        format!("the Kubernetes project has no release {}", recipe.version()),
        hint,
    )
}
