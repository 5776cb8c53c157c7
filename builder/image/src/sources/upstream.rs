//! The programs that Kubernetes, etcd, Helm and the runtime's projects publish, with their checksums.

use anyhow::{Context, Result, anyhow, bail};
use kimg_base::{environment, http, parallel, store::Store, transfer::Meter};
use kimg_model::values::{
    architecture::Architecture,
    digest::Digest,
    releases::{self, Companion},
    version::{Minor, Version, VersionRequest},
};
use reqwest::StatusCode;

use crate::{
    lock::{Download, Repository},
    recipe::Recipe,
};

/// The newest Helm that kimg knows.
pub const KNOWN_HELM: Version = Version { major: 4, minor: 2, patch: 4 };
const MAX_TEXT_SIZE: u64 = 1 << 20;
/// A project may skip a patch, and a mirror may lack a few.
const MAX_MISSING_PATCHES: u32 = 3;
const MAX_PATCHES: u32 = 100;

/// Returns the variable that names the repository's mirror, and the project's own URL.
fn site(repository: &Repository) -> Result<(&'static str, String)> {
    let releases_of = |project| format!("https://github.com/{project}/releases/download");
    Ok(match repository {
        Repository::Kubernetes => ("KIMG_KUBERNETES_MIRROR", "https://dl.k8s.io".to_owned()),
        Repository::Etcd => ("KIMG_ETCD_MIRROR", releases_of("etcd-io/etcd")),
        Repository::Containerd => ("KIMG_CONTAINERD_MIRROR", releases_of("containerd/containerd")),
        Repository::Runc => ("KIMG_RUNC_MIRROR", releases_of("opencontainers/runc")),
        Repository::CniPlugins => ("KIMG_CNI_PLUGINS_MIRROR", releases_of("containernetworking/plugins")),
        Repository::Crictl => ("KIMG_CRICTL_MIRROR", releases_of("kubernetes-sigs/cri-tools")),
        Repository::Helm => ("KIMG_HELM_MIRROR", "https://get.helm.sh".to_owned()),
        other => bail!("{other:?} is not an upstream download site"),
    })
}

pub fn mirror(repository: &Repository) -> Result<String> {
    let (variable, own) = site(repository)?;
    environment::mirror(variable, || Ok(own))
}

/// A file of a release, with the path of its checksum file.
struct Asset {
    name: String,
    version: Version,
    repository: Repository,
    path: String,
    checksums: String,
}

impl Asset {
    fn of_kubernetes(name: &str, version: Version, architecture: Architecture) -> Self {
        let path = format!("release/v{version}/bin/linux/{architecture}/{name}");
        Self {
            name: name.into(),
            version,
            repository: Repository::Kubernetes,
            checksums: format!("{path}.sha256"),
            path,
        }
    }

    fn of(companion: Companion, version: Version, architecture: Architecture) -> Self {
        let (repository, file, checksums) = match companion {
            Companion::Etcd => (Repository::Etcd, format!("etcd-v{version}-linux-{architecture}.tar.gz"), "SHA256SUMS"),
            Companion::Containerd => {
                (Repository::Containerd, format!("containerd-{version}-linux-{architecture}.tar.gz"), "*.sha256sum")
            }
            Companion::Runc => (Repository::Runc, format!("runc.{architecture}"), "runc.sha256sum"),
            Companion::CniPlugins => {
                (Repository::CniPlugins, format!("cni-plugins-linux-{architecture}-v{version}.tgz"), "*.sha256")
            }
            Companion::Crictl => {
                (Repository::Crictl, format!("crictl-v{version}-linux-{architecture}.tar.gz"), "*.sha256")
            }
        };
        let checksums = format!("v{version}/{}", checksums.replace('*', &file));
        Self { name: companion.to_string(), version, repository, path: format!("v{version}/{file}"), checksums }
    }

    /// Looks up the checksum. Returns `None` if there is no such release. The size is left at 0, because no index gives
    /// it.
    fn look_up(self) -> Result<Option<Download>> {
        let Self { name, version, repository, path, checksums } = self;
        let Some(sums) = text(&format!("{}/{checksums}", mirror(&repository)?))? else { return Ok(None) };
        let digest = checksum(&sums, path.rsplit('/').next().unwrap_or_default())?;
        Ok(Some(Download { name, version: version.to_string(), repository, path, digest, size: 0 }))
    }
}

pub fn kubernetes(recipe: &Recipe) -> Result<Vec<Download>> {
    let version = match recipe.version() {
        VersionRequest::Exact(version) => version,
        VersionRequest::NewestOf(minor) => {
            let known = releases::Kubernetes::known(minor).map(|known| known.patch);
            newest_kubernetes(minor)?.or(known).ok_or_else(|| no_such_kubernetes(recipe))?
        }
    };
    parallel::map(&["kubeadm", "kubectl", "kubelet"], |name| {
        Asset::of_kubernetes(name, version, recipe.architecture()).look_up()?.ok_or_else(|| no_such_kubernetes(recipe))
    })
}

pub fn newest_kubernetes(minor: Minor) -> Result<Option<Version>> {
    let url = format!("{}/release/stable-{minor}.txt", mirror(&Repository::Kubernetes)?);
    let parse = |text: String| {
        let version = text.parse().ok().filter(|version| Minor::of(*version) == minor);
        version.with_context(|| format!("the mirror's release/stable-{minor}.txt names no release of {minor}"))
    };
    none_if_forbidden(text(&url))?.map(parse).transpose()
}

fn no_such_kubernetes(recipe: &Recipe) -> anyhow::Error {
    let range = |known: &releases::Kubernetes| {
        let minor = Minor::of(known.patch);
        Some(format!("{minor}.0 to {}", newest_kubernetes(minor).ok()??))
    };
    let ranges: Vec<_> = releases::KUBERNETES.iter().filter_map(range).collect();
    let hint = match ranges.is_empty() {
        true => "it lists no releases at all; check KIMG_KUBERNETES_MIRROR".to_owned(),
        false => format!("it has {}", ranges.join(", ")),
    };
    let message = format!("the Kubernetes project has no release {}", recipe.version());
    recipe.mistake(&recipe.kubernetes.version, message, hint)
}

/// Finds a release of etcd or of a runtime program. Their sites have no index, so it tries one patch version after
/// another.
pub fn companion(recipe: &Recipe, companion: Companion, request: VersionRequest) -> Result<Download> {
    let asset = |version| Asset::of(companion, version, recipe.architecture());
    let (first, most) = match request {
        VersionRequest::Exact(version) => (version, 1),
        VersionRequest::NewestOf(minor) => (companion.known_patch(minor, recipe.version().minor()), MAX_PATCHES),
    };
    let (mut newest, mut missing) = (None, 0);
    for patch in first.patch..first.patch.saturating_add(most) {
        let found = asset(Version { patch, ..first }).look_up();
        match if newest.is_some() { none_if_forbidden(found) } else { found }? {
            Some(download) => (newest, missing) = (Some(download), 0),
            None if missing == MAX_MISSING_PATCHES => break,
            None => missing += 1,
        }
    }
    let variable = site(&asset(first).repository)?.0;
    newest.ok_or_else(|| {
        anyhow!("{companion} has no release {first}; set [kubernetes] {companion}-version to one that it has, or check {variable}")
    })
}

/// Downloads the newest Helm of the major version that kimg knows.
pub fn helm(recipe: &Recipe, store: &Store) -> Result<Download> {
    let (repository, pointer) = (Repository::Helm, format!("helm{}-latest-version", KNOWN_HELM.major));
    let newest = none_if_forbidden(text(&format!("{}/{pointer}", mirror(&repository)?)))?.map(|text| {
        let version = text.parse().ok().filter(|version: &Version| version.major == KNOWN_HELM.major);
        version.with_context(|| format!("the mirror's {pointer} names no release of Helm {}", KNOWN_HELM.major))
    });
    let version = newest.transpose()?.unwrap_or(KNOWN_HELM);
    let path = format!("helm-v{version}-linux-{}.tar.gz", recipe.architecture());
    let asset = Asset { name: "helm".into(), version, repository, checksums: format!("{path}.sha256"), path };
    let download =
        asset.look_up()?.with_context(|| format!("Helm has no release {version}; check KIMG_HELM_MIRROR"))?;
    Ok(Download { size: size_of(store, &download)?, ..download })
}

/// Returns the size of a file, by downloading it into the store.
pub fn size_of(store: &Store, download: &Download) -> Result<u64> {
    let url = format!("{}/{}", mirror(&download.repository)?, download.path);
    let pin = http::download(store, download.digest, None, &Meter::default(), |offset| http::get(&url, offset));
    Ok(pin.with_context(|| format!("cannot download {}", download.name))?.size)
}

/// Treats 403 as "no such file", which is how a storage bucket answers if it may not be listed.
fn none_if_forbidden<T>(found: Result<Option<T>>) -> Result<Option<T>> {
    match found {
        Err(error) if error.downcast_ref().is_some_and(|it: &http::StatusError| it.status == StatusCode::FORBIDDEN) => {
            Ok(None)
        }
        found => found,
    }
}

/// Downloads a small text. Returns `None` if there is no such file.
fn text(url: &str) -> Result<Option<String>> {
    match http::retrying(|| http::read_body(http::get(url, 0)?, MAX_TEXT_SIZE)) {
        Err(error) if http::is_not_found(&error) => Ok(None),
        body => Ok(Some(String::from_utf8_lossy(&body?).into_owned())),
    }
}

/// Reads a bare digest, or the line for `file` in the output of `sha256sum`, which may be clear-signed.
fn checksum(sums: &str, file: &str) -> Result<Digest> {
    let digest = sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = Digest::from_hex(words.next()?).ok()?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file).then_some(digest)
    });
    digest.with_context(|| format!("the published checksums have none for {file}"))
}
