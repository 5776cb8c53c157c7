//! The one place where versions are chosen.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use kimg_model::digest::Digest;

use super::{Download, FORMAT, Lock, Part};
use crate::{
    progress,
    recipe::{Kernel, Recipe, Source},
    sources::{
        Sources, conda,
        debian::{Apt, Archives, listed},
    },
    store,
};

const OS: &str = include_str!("../../../images/os/packages.txt");
const ETCD: &str = include_str!("../../../images/os/etcd-packages.txt");
const CONTAINER_PARTS: &str = include_str!("../../../images/containers/packages.txt");
const TOOLS: &str = include_str!("../../../images/boot/packages.txt");

/// The side of a recipe that decides what is downloaded.
pub struct Wanted {
    os: Packages,
    kubernetes: Digest,
    container_parts: Packages,
    tools: Packages,
}

struct Packages {
    names: Vec<String>,
    inputs: Digest,
}

impl Wanted {
    pub fn by(recipe: &Recipe) -> Result<Self> {
        let (architecture, release) = (recipe.architecture(), recipe.os.debian);
        let packages = |names: BTreeSet<String>| {
            anyhow::Ok(Packages { inputs: store::key(&(architecture, release, &names))?, names: Vec::from_iter(names) })
        };
        let mut os: BTreeSet<_> = listed(OS).collect();
        os.insert(format!("?narrow(?essential,?codename(^{}$))", release.codename()));
        os.insert(match recipe.os.kernel {
            Kernel::Cloud => format!("linux-image-cloud-{architecture}"),
            Kernel::Generic => format!("linux-image-{architecture}"),
        });
        if recipe.kubernetes.source == Source::Packages {
            os.extend(listed(ETCD));
        }
        os.extend(recipe.os.packages.iter().map(|package| package.get_ref().to_string()));
        Ok(Self {
            os: packages(os)?,
            kubernetes: store::key(&(architecture, recipe.kubernetes.source, recipe.version()))?,
            container_parts: packages(listed(CONTAINER_PARTS).collect())?,
            tools: packages(listed(TOOLS).collect())?,
        })
    }

    /// What a lock does not answer, for a person to read.
    pub fn stale_in(&self, lock: &Lock) -> Vec<&'static str> {
        let parts = [
            ("the OS packages", self.os.inputs, &lock.os),
            ("Kubernetes", self.kubernetes, &lock.kubernetes),
            ("the parts of kimg's container images", self.container_parts.inputs, &lock.container_parts),
            ("the disk tools", self.tools.inputs, &lock.tools),
        ];
        parts.into_iter().filter(|(_, inputs, part)| *inputs != part.inputs).map(|(name, ..)| name).collect()
    }
}

/// Pins what the recipe wants, keeping each part of `old` that still fits.
pub fn resolve(sources: &Sources, wanted: &Wanted, old: Option<&Lock>) -> Result<Lock> {
    let Sources { recipe, store, .. } = *sources;
    let kept = |inputs: Digest, part: fn(&Lock) -> &Part| old.map(part).filter(|part| part.inputs == inputs).cloned();

    let kubernetes = match kept(wanted.kubernetes, |lock| &lock.kubernetes) {
        Some(part) => part,
        None => Part { inputs: wanted.kubernetes, downloads: kubernetes(sources)? },
    };
    let archives = Archives::of(recipe, store)?;
    let mut apt = None;
    let mut debian = |packages: &Packages, part| {
        if let Some(part) = kept(packages.inputs, part) {
            return Ok(part);
        }
        let apt = match &apt {
            Some(apt) => apt,
            None => &*apt.insert(Apt::update(recipe, &archives, store)?),
        };
        let downloads = apt.solve(&packages.names).map_err(|error| blame(recipe, error))?;
        anyhow::Ok(Part { inputs: packages.inputs, downloads })
    };
    Ok(Lock {
        format: FORMAT,
        os: debian(&wanted.os, |lock| &lock.os)?,
        kubernetes,
        container_parts: debian(&wanted.container_parts, |lock| &lock.container_parts)?,
        tools: debian(&wanted.tools, |lock| &lock.tools)?,
    })
}

fn kubernetes(sources: &Sources) -> Result<Vec<Download>> {
    progress::step(&format!("looking up Kubernetes {}", sources.recipe.version()), || {
        match sources.recipe.kubernetes.source {
            Source::Packages => conda::resolve(sources.recipe),
            Source::Upstream => bail!("this kimg builds only with `source = \"packages\"` under [kubernetes]"),
        }
    })
}

/// Points at the recipe's package if apt's complaint names one.
fn blame(recipe: &Recipe, error: anyhow::Error) -> anyhow::Error {
    let complaint = error.to_string();
    let named = |name| complaint.split([' ', '\n', '\'']).any(|word| word == name);
    let Some(package) = recipe.os.packages.iter().find(|package| named(package.get_ref().name())) else { return error };
    let message = format!("cannot install `{}` from Debian {}", package.get_ref(), recipe.os.debian.codename());
    recipe.mistake(package, message, format!("check its name and version; {complaint}"))
}
