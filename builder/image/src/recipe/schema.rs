//! The keys of a recipe. Values that can prove wrong later keep their span, so that an error can point at them.
//!
//! The doc comments of the keys are also the descriptions in the recipe's JSON schema.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use kimg_base::{
    disk_full, documents::TomlFiles, hint::Hinted, mirror_address::Address, oci::Reference, output::format::Format,
    size::Size, store::NotCached, sysctls::Sysctls,
};
use kimg_model::{
    formats::{image::PodNetwork, node::Components},
    values::{
        architecture::Architecture,
        name::{Host, Name},
        releases::Companion,
        version::{Minor, VersionRequest},
    },
};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use toml::Spanned;

use super::{
    addons::{AddOn, AddOnName},
    inputs::{ArchiveFile, Manifests, WantedChart, WantedImage},
    runtimes::RuntimeName,
    settings::{Archive, MirroredRegistry, Word},
    values::{self, DebianRelease, Destination, Kernel, Mode, Package, Source},
};

pub const VMWARE_TOOLS: &str = "open-vm-tools";
pub(super) const RELATIVE: &str = "paths are relative to the recipe that names them";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a recipe")]
#[schemars(transform = may_extend)]
pub struct Recipe {
    /// The image's name, which the output files get too.
    pub name: Name,
    /// The nodes' processor: `amd64` or `arm64`. The name of an arm64 image gets the ending `-arm64`.
    #[schemars(with = "Option<String>")]
    pub(super) architecture: Option<Spanned<Architecture>>,
    /// Add-ons that come with kimg. Their container images are baked, and a control plane applies them.
    #[serde(default)]
    #[schemars(with = "Vec<AddOn>")]
    pub(super) addons: Vec<AddOnName>,
    #[serde(default)]
    pub os: Os,
    #[serde(default)]
    pub drivers: Drivers,
    pub kubernetes: Kubernetes,
    #[serde(default)]
    pub containers: Containers,
    /// Helm charts. kimg renders them and bakes their container images, and a control plane applies them.
    #[serde(default, rename = "charts")]
    pub(super) chart_entries: Vec<Chart>,
    #[serde(default)]
    pub components: Components,
    #[serde(default)]
    pub files: Vec<File>,
    #[serde(default)]
    pub disk: Disk,
    #[serde(default)]
    pub output: Output,
    #[serde(skip)]
    pub manifests: Manifests,
    #[serde(skip)]
    pub(crate) charts: Vec<WantedChart>,
    /// The archive files, with patterns expanded.
    #[serde(skip)]
    pub archives: Vec<Spanned<ArchiveFile>>,
    #[serde(skip)]
    pub(super) texts: TomlFiles,
}

/// Adds `extends` to the schema, since it is removed before deserializing. No key is required, because the base may
/// supply it.
fn may_extend(schema: &mut Schema) {
    schema.remove("required");
    schema.ensure_object()["properties"]["extends"] =
        serde_json::json!({ "description": "The path of a base recipe to start from.", "type": "string" });
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "the table [os]")]
pub struct Os {
    #[serde(deserialize_with = "values::keyword")]
    pub debian: DebianRelease,
    /// The kernel flavour. Choose `generic` to get the drivers for bare metal.
    #[serde(deserialize_with = "values::keyword")]
    pub kernel: Kernel,
    /// Debian packages to install, each as `NAME` or `NAME=VERSION`.
    #[schemars(with = "Vec<String>")]
    pub packages: Vec<Spanned<Package>>,
    /// Local `.deb` files to install.
    #[schemars(with = "Vec<String>")]
    pub debs: Vec<Spanned<PathBuf>>,
    pub repositories: Vec<AptRepository>,
    #[schemars(with = "Vec<String>")]
    pub kernel_args: Vec<Spanned<String>>,
    /// Kernel modules to load at boot.
    #[schemars(with = "Vec<String>")]
    pub modules: Vec<Spanned<Word>>,
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub sysctls: Sysctls,
    /// Time servers, by name or address.
    pub ntp_servers: Vec<Host>,
    /// systemd unit files to install and enable.
    #[schemars(with = "Vec<String>")]
    pub units: Vec<Spanned<PathBuf>>,
    #[schemars(with = "Vec<String>")]
    pub enable: Vec<Spanned<Word>>,
    #[schemars(with = "Vec<String>")]
    pub mask: Vec<Spanned<Word>>,
}

/// Kernel modules that are built for the image's kernel.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "the table [drivers]")]
pub struct Drivers {
    #[schemars(with = "Vec<String>")]
    pub packages: Vec<Spanned<Package>>,
    /// Folders of source code, each with a `dkms.conf`, a `Kbuild` or a kbuild `Makefile`.
    #[schemars(with = "Vec<String>")]
    pub sources: Vec<Spanned<PathBuf>>,
}

impl Drivers {
    pub fn is_empty(&self) -> bool {
        self.packages.is_empty() && self.sources.is_empty()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table [[os.repositories]]")]
pub struct AptRepository {
    pub name: Name,
    pub url: Address,
    suite: Word,
    components: Option<Vec<Word>>,
    #[schemars(with = "String")]
    pub key: Spanned<PathBuf>,
}

impl AptRepository {
    /// Returns the end of its line in `sources.list`. A flat repository has a folder as its suite, and no components.
    pub fn line(&self) -> String {
        match &self.components {
            Some(components) => components.iter().fold(self.suite.to_string(), |line, part| format!("{line} {part}")),
            None if self.suite.as_str().ends_with('/') => self.suite.to_string(),
            None => format!("{} main", self.suite),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "the table [kubernetes]")]
#[schemars(extend("required" = []))]
pub struct Kubernetes {
    /// The Kubernetes version: one release, such as `1.36.4`, or a minor version, such as `1.36`, for its newest patch.
    #[schemars(with = "String")]
    pub version: Spanned<VersionRequest>,
    /// Where the programs come from: the projects' own releases (`upstream`), or Debian and conda-forge (`packages`).
    #[serde(default, deserialize_with = "values::keyword")]
    pub source: Source,
    /// The pod network. Set `none` if one of your manifests installs a CNI plugin.
    #[serde(default, deserialize_with = "values::keyword")]
    pub network: PodNetwork,
    /// Manifests, as files, folders or patterns. kimg bakes their container images, and a control plane applies them.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub(super) manifests: Vec<Spanned<PathBuf>>,
    /// The Secrets in the manifests that anyone with the image may read, each as `NAMESPACE/NAME`.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub(super) public_secrets: Vec<Spanned<String>>,
    /// Also bakes the etcd container image for kubeadm's stacked etcd, which Cluster API needs.
    #[serde(default)]
    pub etcd_image: bool,
    #[schemars(with = "Option<String>")]
    etcd_version: Option<Spanned<VersionRequest>>,
    #[schemars(with = "Option<String>")]
    containerd_version: Option<Spanned<VersionRequest>>,
    #[schemars(with = "Option<String>")]
    runc_version: Option<Spanned<VersionRequest>>,
    #[schemars(with = "Option<String>")]
    cni_plugins_version: Option<Spanned<VersionRequest>>,
    #[schemars(with = "Option<String>")]
    crictl_version: Option<Spanned<VersionRequest>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "the table [containers]")]
pub struct Containers {
    /// Container images to bake from registries.
    #[schemars(with = "Vec<String>")]
    pull: Vec<Spanned<Reference>>,
    /// Images that a manifest names but that kimg must not bake.
    pub(super) skip: Vec<Reference>,
    /// Image archives to bake, as files, folders or patterns.
    #[schemars(with = "Vec<Archive>")]
    pub(super) archives: Vec<Spanned<Archive>>,
    /// For each registry, the mirrors from which nodes pull images that are not baked.
    pub mirrors: BTreeMap<MirroredRegistry, Vec<Address>>,
    /// Additional container runtimes: for each RuntimeClass handler, a program that accepts runc's command line.
    #[schemars(with = "BTreeMap<String, String>")]
    pub runtimes: BTreeMap<RuntimeName, Spanned<Destination>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table [[charts]]")]
pub struct Chart {
    /// The name of the release.
    #[schemars(with = "String")]
    pub name: Spanned<Name>,
    /// A folder, an archive, an `oci://` name, or the name of a chart in `repository`.
    #[schemars(with = "String")]
    pub chart: Spanned<String>,
    /// The URL of the Helm repository that has the chart.
    pub repository: Option<String>,
    /// The chart's exact version. A chart that is downloaded needs it.
    pub version: Option<String>,
    /// The namespace of the release, which kimg creates. The default is `default`.
    #[schemars(with = "Option<String>")]
    pub namespace: Option<Spanned<Name>>,
    /// The chart's values: a table, the path of a YAML file, or a list of those, where later ones win.
    #[schemars(with = "Option<serde_json::Value>")]
    pub values: Option<Spanned<toml::Value>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table [[files]]")]
pub struct File {
    #[schemars(with = "String")]
    pub from: Spanned<PathBuf>,
    #[schemars(with = "String")]
    pub to: Spanned<Destination>,
    /// The permissions of the copied files, such as `"0644"`.
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "the table [disk]")]
pub struct Disk {
    /// The size of each of the two root slots, such as `4GiB`.
    #[schemars(with = "Option<String>")]
    pub(super) slot_size: Option<Spanned<Size>>,
    /// The size of the virtual disks, in whole GiB. The default is `18GiB`, or more if the slots are large.
    #[schemars(with = "Option<String>")]
    pub(super) size: Option<Spanned<Size>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "the table [output]")]
pub struct Output {
    #[schemars(with = "Option<Vec<String>>", extend("items" = { "enum": Format::ALL }))]
    pub(super) formats: Option<Spanned<Vec<Format>>>,
}

impl Recipe {
    /// Adds open-vm-tools to the packages. A node needs them to read VMware's guestinfo.
    pub fn with_vmware_tools(mut self) -> Result<Self> {
        if self.os.packages.iter().all(|package| package.get_ref().name() != VMWARE_TOOLS) {
            let span = self.output.formats.as_ref().map(Spanned::span).unwrap_or_default();
            self.os.packages.push(Spanned::new(span, VMWARE_TOOLS.parse().map_err(anyhow::Error::msg)?));
        }
        Ok(self)
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture.as_ref().map(|it| *it.get_ref()).unwrap_or_default()
    }

    /// Gives an image that is not for amd64 a name of its own. Outputs, updates and manifests all go by the name.
    pub(super) fn named_after_architecture(mut self) -> Result<Self> {
        let ending = format!("-{}", self.architecture());
        if let Some(key) = self.architecture.as_ref().filter(|it| *it.get_ref() != Architecture::Amd64)
            && !self.name.as_str().ends_with(&ending)
        {
            let too_long = |_| self.mistake(key, format!("the name has no room for `{ending}`"), "shorten `name`");
            self.name = format!("{}{ending}", self.name).parse().map_err(too_long)?;
        }
        Ok(self)
    }

    pub fn version(&self) -> VersionRequest {
        *self.kubernetes.version.get_ref()
    }

    pub(super) fn version_key(&self, companion: Companion) -> Option<&Spanned<VersionRequest>> {
        match companion {
            Companion::Etcd => &self.kubernetes.etcd_version,
            Companion::Containerd => &self.kubernetes.containerd_version,
            Companion::Runc => &self.kubernetes.runc_version,
            Companion::CniPlugins => &self.kubernetes.cni_plugins_version,
            Companion::Crictl => &self.kubernetes.crictl_version,
        }
        .as_ref()
    }

    /// Returns the version that the recipe sets for `companion`, if any.
    pub fn named_version(&self, companion: Companion) -> Option<VersionRequest> {
        self.version_key(companion).map(|request| *request.get_ref())
    }

    /// Returns the version that the recipe sets, or else the newest patch of the default for its Kubernetes.
    pub fn requested_version(&self, companion: Companion) -> VersionRequest {
        let default = companion.default_for(self.version().minor());
        self.named_version(companion).unwrap_or(VersionRequest::NewestOf(Minor::of(default)))
    }

    /// Returns the images under `pull`, then those of the manifests.
    pub fn images(&self) -> Vec<WantedImage> {
        let wanted =
            |image: &Spanned<Reference>| WantedImage { reference: image.get_ref().clone(), place: self.place(image) };
        self.containers.pull.iter().map(wanted).chain(self.manifests.images.clone()).collect()
    }

    /// Returns the key and value of each setting that is not visible in any package, image or file.
    pub fn settings(&self) -> Result<Vec<(String, String)>> {
        let settings = [
            (
                "components",
                if self.components.is_empty() { String::new() } else { serde_json::to_string(&self.components)? },
            ),
            ("name", self.name.to_string()),
            ("kubernetes.network", serde_json::to_string(&self.kubernetes.network)?.replace('"', "")),
            ("os.kernel-args", self.kernel_args().join(" ")),
            ("disk.slot-size", self.slot_size().map(|size| size.to_string()).unwrap_or_default()),
            ("disk.size", self.disk_size().map(|size| size.to_string()).unwrap_or_default()),
        ];
        Ok(settings
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.to_owned(), value))
            .collect())
    }

    pub fn slot_size(&self) -> Option<Size> {
        self.disk.slot_size.as_ref().map(|size| *size.get_ref())
    }

    pub fn disk_size(&self) -> Option<Size> {
        self.disk.size.as_ref().map(|size| *size.get_ref())
    }

    pub fn kernel_args(&self) -> Vec<String> {
        self.os.kernel_args.iter().map(|argument| argument.get_ref().clone()).collect()
    }

    pub(super) fn named_files(&self) -> impl Iterator<Item = Spanned<PathBuf>> {
        let keys = self.os.repositories.iter().map(|repository| &repository.key);
        let plain = self.files.iter().map(|file| &file.from).chain(&self.os.debs).chain(&self.os.units).chain(keys);
        plain.chain(&self.drivers.sources).cloned()
    }

    /// Returns every file and folder of the user's that a build reads.
    pub fn local_files(&self) -> Vec<PathBuf> {
        let named = self.named_files().map(|path| self.locate(&path));
        let archives = self.archives.iter().map(|archive| archive.get_ref().path.clone());
        let manifests = self.manifests.files.iter().chain(self.charts.iter().flat_map(|chart| &chart.files)).cloned();
        self.texts.paths().map(PathBuf::from).chain(named).chain(archives).chain(manifests).collect()
    }

    pub fn formats(&self) -> &[Format] {
        self.output.formats.as_ref().map_or(&[Format::Qcow2, Format::Oci], |formats| formats.get_ref())
    }

    /// Resolves a path relative to the recipe that names it.
    pub fn locate(&self, path: &Spanned<PathBuf>) -> PathBuf {
        self.texts.locate(path.span(), path.get_ref())
    }

    /// Returns where `value` is written, as `FILE:LINE`.
    pub fn place<T>(&self, value: &Spanned<T>) -> String {
        self.texts.place(value.span())
    }

    /// Attaches the line of `value` to an error that it caused. A full disk is not the recipe's fault, and passes as it is.
    pub fn blame<T>(&self, value: &Spanned<T>, error: anyhow::Error) -> anyhow::Error {
        if disk_full::caused(&error) {
            return error;
        }
        let (problem, hint) = Hinted::split(&error);
        self.mistake(value, problem, hint.unwrap_or("docs/recipe.md says what this key takes"))
    }

    /// Like [`Self::blame`], for an error that a chart caused. One that says only that the cache lacks it passes too.
    pub(crate) fn blame_chart(&self, chart: &WantedChart, error: anyhow::Error) -> anyhow::Error {
        if error.is::<NotCached>() { error } else { self.blame(&chart.key, error) }
    }

    /// Makes an error that quotes the line of `value`.
    pub fn mistake<T>(&self, value: &Spanned<T>, message: impl AsRef<str>, hint: impl AsRef<str>) -> anyhow::Error {
        self.texts.mistake(value.span(), message.as_ref(), hint.as_ref())
    }
}
