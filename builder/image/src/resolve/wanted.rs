//! Works out from a recipe what must be downloaded.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kimg_base::{
    documents::listed,
    hashing::{self, Pin},
    oci::{COMPOSED, Reference, Stored},
    store::Store,
};
use kimg_model::values::{digest::Digest, releases::Companion, version::VersionRequest};

use super::charts::{ChosenCharts, charts_inputs, helm_inputs};
use crate::{
    lock::{Charts, Download, Lock, Part, Pulled},
    recipe::{Kernel, Recipe, Source, WantedImage},
    sources::{
        archive::{self, Archived},
        debian,
    },
};

const OS: &str = kimg_model::asset!("os/packages.txt");
const ADDED: &str = kimg_model::asset!("os/added-packages.txt");
pub(super) const RUNTIME: &str = kimg_model::asset!("os/runtime-packages.txt");
const ETCD: &str = kimg_model::asset!("os/etcd-packages.txt");
const CONTAINER_PARTS: &str = kimg_model::asset!("containers/packages.txt");
const KUBERNETES_PARTS: &str = kimg_model::asset!("containers/kubernetes-packages.txt");
const TOOLS: &str = kimg_model::asset!("boot/packages.txt");
const DRIVER_TOOLS: &str = kimg_model::asset!("os/driver-packages.txt");

/// Everything that a recipe needs downloaded, grouped like the parts of a lock.
pub struct Wanted {
    pub(super) os: Packages,
    pub(super) kubernetes: Digest,
    /// The digest of the runtime's inputs, or `None` if the image uses Debian's runtime.
    pub(super) runtime: Option<Digest>,
    pub(super) container_parts: Packages,
    pub(super) tools: Packages,
    pub(super) drivers: Packages,
    /// The images to pull from registries, each with the first place that asks for it.
    pub(super) images: BTreeMap<Reference, WantedImage>,
    pub(super) archives: Vec<Stored>,
    pub archived: Archived,
    helm: Digest,
    charts: Digest,
    /// What the charts were rendered with, and so what the lock must have.
    pub(super) rendered_with: Option<RenderedWith>,
}

pub(super) struct RenderedWith {
    pub kubernetes: (Part, Vec<Pulled>),
    pub helm: Part,
    pub charts: Charts,
}

/// The Debian packages to ask apt for, and a digest of that request.
pub(super) struct Packages {
    pub names: Vec<String>,
    pub local: Vec<Download>,
    pub inputs: Digest,
}

impl Wanted {
    /// Reads what `recipe` wants, and copies its own packages and archives into the store.
    pub fn of(recipe: &Recipe, store: &Store) -> Result<Self> {
        let source = recipe.kubernetes.source;
        let (archived, archives) = archive::import(recipe, store)?;
        let os = Packages::for_os(recipe, if source == Source::Packages { RUNTIME } else { "" }, store)?;
        let runtime = (recipe.architecture(), Companion::RUNTIME.map(|companion| recipe.named_version(companion)));
        let runtime = hashing::key(&(runtime, recipe.version().minor().to_string()))?;
        Ok(Self {
            drivers: Packages::for_drivers(recipe, &os)?,
            os,
            kubernetes: kubernetes_inputs(recipe, recipe.named_version(Companion::Etcd))?,
            runtime: (source == Source::Upstream).then_some(runtime),
            container_parts: Packages::for_containers(recipe, source)?,
            tools: Packages::for_tools(recipe)?,
            images: images_to_pull(recipe, &archived),
            archives,
            archived,
            helm: helm_inputs(recipe)?,
            charts: charts_inputs(recipe)?,
            rendered_with: None,
        })
    }

    /// Adds the images of the charts, which `recipe` now has in rendered form.
    pub fn add_rendered(&mut self, recipe: &Recipe, kubernetes: (Part, Vec<Pulled>), chosen: ChosenCharts) {
        self.images = images_to_pull(recipe, &self.archived);
        self.rendered_with = Some(RenderedWith { kubernetes, helm: chosen.helm, charts: chosen.locked });
    }

    /// Whether the charts can be rendered from `lock` as it is.
    pub fn can_render_from(&self, lock: &Lock) -> bool {
        (self.kubernetes, self.helm, self.charts) == (lock.kubernetes.inputs, lock.helm.inputs, lock.charts.inputs)
    }

    /// Returns the names of the parts of `lock` that do not match the recipe, for a message.
    pub fn stale_parts(&self, lock: &Lock) -> Vec<&'static str> {
        let knows_images = self.charts == Part::NO_INPUTS || self.rendered_with.is_some();
        let has_images = self.images.keys().eq(lock.images.iter().map(|pulled| &pulled.reference));
        let parts = [
            ("the OS packages", self.os.inputs == lock.os.inputs),
            ("Kubernetes", self.kubernetes == lock.kubernetes.inputs),
            ("the container runtime", self.runtime == (!lock.runtime.is_empty()).then_some(lock.runtime.inputs)),
            ("the parts of kimg's container images", self.container_parts.inputs == lock.container_parts.inputs),
            ("the disk tools", self.tools.inputs == lock.tools.inputs),
            ("the drivers' packages", self.drivers.inputs == lock.drivers.inputs),
            ("Helm", self.helm == lock.helm.inputs),
            ("the charts", self.charts == lock.charts.inputs),
            ("the container images", has_images || !knows_images),
            ("the image archives", self.archives == lock.archives),
        ];
        parts.into_iter().filter(|(_, fits)| !fits).map(|(name, _)| name).collect()
    }
}

fn images_to_pull(recipe: &Recipe, archived: &Archived) -> BTreeMap<Reference, WantedImage> {
    let is_local = |image: &Reference| image.registry == COMPOSED || archived.names.contains(&image.lookup_name());
    let images = recipe.images().into_iter().rev().filter(|image| !is_local(&image.reference));
    images.map(|image| (image.reference.clone(), image)).collect()
}

/// Returns the packages that newer versions of kimg install, and that `lock` lacks.
pub fn missed_additions(recipe: &Recipe, lock: &Lock) -> Vec<String> {
    additions(recipe).filter(|name| lock.os.named(name).is_none()).collect()
}

/// Returns the packages without which a lock is still valid. Only real machines load microcode.
fn additions(recipe: &Recipe) -> impl Iterator<Item = String> {
    let microcode = recipe.architecture().facts().microcode.iter().filter(|_| recipe.os.kernel == Kernel::Generic);
    listed(ADDED).chain(microcode.map(|vendor| vendor.package.to_owned()))
}

pub(super) fn kubernetes_inputs(recipe: &Recipe, etcd: Option<VersionRequest>) -> Result<Digest> {
    let source = recipe.kubernetes.source;
    let upstream = (source == Source::Upstream).then_some((etcd, recipe.kubernetes.etcd_image));
    hashing::key(&(recipe.architecture(), source, recipe.version(), upstream))
}

impl Packages {
    fn named(recipe: &Recipe, names: BTreeSet<String>) -> Result<Self> {
        let inputs = hashing::key(&(recipe.architecture(), recipe.os.debian, &names))?;
        Ok(Self { names: Vec::from_iter(names), local: Vec::new(), inputs })
    }

    /// Lists the packages of the OS. `runtime` is the list of the container runtime's packages, if Debian supplies it.
    pub(super) fn for_os(recipe: &Recipe, runtime: &str, store: &Store) -> Result<Self> {
        let names = os_packages(recipe).into_iter().chain(listed(runtime)).collect();
        let mut os = with_local_inputs(Self::named(recipe, names)?, recipe, store)?;
        // Skip a package that the recipe names itself, perhaps with a version.
        let is_named = |name: &String| recipe.os.packages.iter().any(|package| package.get_ref().name() == name);
        os.names.extend(additions(recipe).filter(|name| !is_named(name)));
        Ok(os)
    }

    fn for_tools(recipe: &Recipe) -> Result<Self> {
        let grub = recipe.architecture().facts().grub_packages.iter().map(ToString::to_string);
        Self::named(recipe, listed(TOOLS).chain(grub).collect())
    }

    pub(super) fn for_containers(recipe: &Recipe, source: Source) -> Result<Self> {
        let for_kubernetes = listed(KUBERNETES_PARTS).filter(|_| source == Source::Packages);
        Self::named(recipe, listed(CONTAINER_PARTS).chain(for_kubernetes).collect())
    }

    /// Lists the packages that the recipe's drivers are built with.
    pub(super) fn for_drivers(recipe: &Recipe, os: &Self) -> Result<Self> {
        if recipe.drivers.is_empty() {
            return Ok(Self { names: Vec::new(), local: Vec::new(), inputs: Part::NO_INPUTS });
        }
        let essential = os.names.iter().filter(|name| name.contains("?essential")).cloned();
        let own = recipe.drivers.packages.iter().map(|package| package.get_ref().to_string());
        let names = Vec::from_iter(BTreeSet::from_iter(listed(DRIVER_TOOLS).chain(essential).chain(own)));
        Ok(Self { inputs: hashing::key(&(os.inputs, &names))?, names, local: Vec::new() })
    }

    /// Adds the headers of the locked kernel. Returns `None` for a recipe with no drivers.
    pub(super) fn with_headers_for(&self, os: &Part) -> Result<Option<Self>> {
        if self.names.is_empty() {
            return Ok(None);
        }
        let names = [self.names.clone(), vec![format!("linux-headers-{}", os.kernel_release()?)]].concat();
        Ok(Some(Self { names, local: Vec::new(), inputs: self.inputs }))
    }
}

fn os_packages(recipe: &Recipe) -> BTreeSet<String> {
    let mut names: BTreeSet<_> = listed(OS).collect();
    names.insert(format!("?narrow(?essential,?codename(^{}$))", recipe.os.debian.codename()));
    names.insert(match recipe.os.kernel {
        Kernel::Cloud => format!("linux-image-cloud-{}", recipe.architecture()),
        Kernel::Generic => format!("linux-image-{}", recipe.architecture()),
    });
    if recipe.kubernetes.source == Source::Packages {
        names.extend(listed(ETCD));
    }
    names.extend(recipe.os.packages.iter().map(|package| package.get_ref().to_string()));
    names
}

fn with_local_inputs(mut packages: Packages, recipe: &Recipe, store: &Store) -> Result<Packages> {
    for path in &recipe.os.debs {
        let package = debian::import(&recipe.locate(path), store);
        let package =
            package.map_err(|error| recipe.mistake(path, "this is not a Debian package", format!("{error:#}")))?;
        packages.inputs = hashing::key(&(packages.inputs, package.digest))?;
        packages.local.push(package);
    }
    for repository in &recipe.os.repositories {
        let key = Pin::of_file(&recipe.locate(&repository.key))?;
        packages.inputs = hashing::key(&(packages.inputs, &repository.name, &repository.url, repository.line(), key))?;
    }
    Ok(packages)
}
