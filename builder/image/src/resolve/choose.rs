//! The one place where versions are chosen.

use anyhow::{Context, Result};
use kimg_base::{oci::Reference, parallel, registry::Puller, report};
use kimg_model::values::{
    digest::Digest,
    releases::Companion,
    version::{Minor, VersionRequest},
};

use super::{
    compatibility::check_versions,
    group::Group,
    wanted::{Packages, Wanted},
};
use crate::{
    host,
    lock::{Charts, Download, Lock, Part, Pulled},
    recipe::{Recipe, Source},
    sources::{
        Sources, conda,
        debian::{Apt, Archives, Unsolvable},
        kubernetes::required_images,
        upstream,
    },
};

/// Makes a lock for what the recipe wants. Each part of `old` that still matches is kept, unless its group is
/// `renewed`.
pub fn resolve(sources: &Sources, wanted: &Wanted, old: Option<&Lock>, renewed: &[Group]) -> Result<Lock> {
    let Sources { recipe, store, .. } = *sources;
    host::check_mmdebstrap()?;
    host::check_can_run(recipe.architecture())?;
    let archives = Archives::of(recipe, store)?;
    let keeping = |group| old.filter(|_| !renewed.contains(&group));
    let kept = |group, inputs: Digest, part: fn(&Lock) -> &Part| {
        keeping(group).map(part).filter(|part| part.inputs == inputs).cloned()
    };

    let images = parallel::map(&Vec::from_iter(wanted.images.values()), |image| {
        let mut known = keeping(Group::Containers).into_iter().flat_map(|old| &old.images);
        let known = known.find(|pulled| pulled.reference == image.reference);
        known.cloned().map_or_else(|| pull(sources, &image.reference).with_context(|| image.place.clone()), Ok)
    })?;
    let ((kubernetes, kubernetes_images), helm, charts) = match &wanted.rendered_with {
        Some(used) => (used.kubernetes.clone(), used.helm.clone(), used.charts.clone()),
        None => (choose_kubernetes(sources, wanted, old, renewed)?, Part::default(), Charts::default()),
    };
    let runtime = wanted.runtime.map(|inputs| {
        kept(Group::Kubernetes, inputs, |lock| &lock.runtime).map_or_else(|| runtime(sources, inputs, old), Ok)
    });
    let runtime = runtime.transpose()?.unwrap_or_default();

    let mut apt = None;
    let mut debian = |packages: &Packages, part| {
        if let Some(part) = kept(Group::Os, packages.inputs, part) {
            return Ok(part);
        }
        let apt = match &apt {
            Some(apt) => apt,
            None => &*apt.insert(Apt::update(recipe, &archives, store)?),
        };
        let downloads = apt.solve(&packages.names, &packages.local).map_err(|error| blame(recipe, error))?;
        // Keep the old dates if the packages are the same, so that the file does not change.
        let same = old.map(part).filter(|old| old.downloads == downloads && !old.dates.is_empty());
        let dates = same.map_or_else(|| apt.dates(), |old| Ok(old.dates))?;
        anyhow::Ok(Part { inputs: packages.inputs, dates, downloads })
    };
    let os = debian(&wanted.os, |lock| &lock.os)?;
    let drivers = wanted.drivers.with_headers_for(&os)?.map(|packages| debian(&packages, |lock| &lock.drivers));
    let lock = Lock {
        format: Lock::format_for(&runtime, &charts),
        helm,
        charts,
        os,
        drivers: drivers.transpose()?.unwrap_or_default(),
        kubernetes,
        runtime,
        container_parts: debian(&wanted.container_parts, |lock| &lock.container_parts)?,
        tools: debian(&wanted.tools, |lock| &lock.tools)?,
        kubernetes_images,
        images,
        archives: wanted.archives.clone(),
    };
    check_versions(&lock, recipe)?;
    Ok(lock)
}

/// Returns the programs and images of Kubernetes: those of `old` if they still match and are not `renewed`.
pub fn choose_kubernetes(
    sources: &Sources,
    wanted: &Wanted,
    old: Option<&Lock>,
    renewed: &[Group],
) -> Result<(Part, Vec<Pulled>)> {
    match old.filter(|old| old.kubernetes.inputs == wanted.kubernetes && !renewed.contains(&Group::Kubernetes)) {
        Some(old) => Ok((old.kubernetes.clone(), old.kubernetes_images.clone())),
        None => kubernetes(sources, wanted.kubernetes, old),
    }
}

fn pull(sources: &Sources, reference: &Reference) -> Result<Pulled> {
    let resolve = || Puller::new(reference, sources.store)?.resolve(sources.recipe.architecture());
    let image = report::step(&format!("looking up {reference}"), resolve);
    Ok(Pulled { reference: reference.clone(), image: image.with_context(|| format!("cannot bake {reference}"))? })
}

fn kubernetes(sources: &Sources, inputs: Digest, old: Option<&Lock>) -> Result<(Part, Vec<Pulled>)> {
    let recipe = sources.recipe;
    let what = format!("looking up Kubernetes {}", recipe.version());
    if recipe.kubernetes.source == Source::Packages {
        return Ok((Part::undated(inputs, report::step(&what, || conda::resolve(recipe))?), Vec::new()));
    }
    let downloads = report::step(&what, || {
        let mut downloads = upstream::kubernetes(recipe)?;
        downloads.push(upstream::companion(recipe, Companion::Etcd, etcd_request(recipe, old))?);
        with_sizes(sources, downloads, old)
    })?;
    let part = Part::undated(inputs, downloads);
    let names = match old.filter(|old| old.kubernetes == part) {
        Some(old) => old.kubernetes_images.iter().map(|pulled| pulled.reference.to_string()).collect(),
        None => required_images(sources, &part)?.0,
    };
    let images = parallel::map(&names, |name| {
        pull(sources, &name.parse().map_err(anyhow::Error::msg)?).context("kubeadm needs an image")
    })?;
    Ok((part, images))
}

/// Returns the version of etcd to look for. etcd cannot go back a minor version, so the locked one stays unless the
/// recipe sets another.
fn etcd_request(recipe: &Recipe, old: Option<&Lock>) -> VersionRequest {
    let locked =
        old.and_then(|old| old.version_of(Companion::Etcd)).map(|version| VersionRequest::NewestOf(Minor::of(version)));
    recipe.named_version(Companion::Etcd).or(locked).unwrap_or_else(|| recipe.requested_version(Companion::Etcd))
}

fn runtime(sources: &Sources, inputs: Digest, old: Option<&Lock>) -> Result<Part> {
    let recipe = sources.recipe;
    report::step("looking up the container runtime", || {
        let downloads =
            parallel::map(&Companion::RUNTIME, |&it| upstream::companion(recipe, it, recipe.requested_version(it)))?;
        Ok(Part::undated(inputs, with_sizes(sources, downloads, old)?))
    })
}

/// Fills in the sizes. That takes a download, unless `old` has the same file.
fn with_sizes(sources: &Sources, downloads: Vec<Download>, old: Option<&Lock>) -> Result<Vec<Download>> {
    parallel::map(&downloads, |download| {
        let mut known = old.iter().flat_map(|old| old.parts()).flat_map(|part| &part.downloads);
        let known = known.find(|known| known.digest == download.digest).map(|known| known.size);
        Ok(Download { size: known.map_or_else(|| upstream::size_of(sources.store, download), Ok)?, ..download.clone() })
    })
}

/// Points at the recipe's line for a package, if apt's error names one.
fn blame(recipe: &Recipe, error: anyhow::Error) -> anyhow::Error {
    let Some(complaint) = error.downcast_ref::<Unsolvable>() else { return error };
    let mut packages = recipe.os.packages.iter().chain(&recipe.drivers.packages);
    let Some(package) = packages.find(|package| complaint.mentions(package.get_ref().name())) else { return error };
    let message = format!("cannot install `{}` from Debian {}", package.get_ref(), recipe.os.debian.codename());
    recipe.mistake(package, message, format!("check its name and version; {complaint}"))
}
