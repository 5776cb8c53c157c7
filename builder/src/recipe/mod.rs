//! What the user asks for. Values that can prove wrong later keep their span, so that the error can point at them.

mod check;
mod load;
mod values;

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use crate::texts::Texts;
use anyhow::Result;
use kimg_model::{image::PodNetwork, name::Name, version::KubeVersion};
pub use load::read_text;
use serde::Deserialize;
use toml::Spanned;
pub use values::{DebianRelease, Destination, Kernel, Mode, Package, Source};

use crate::{outputs::Format, size::Size};

const MINOR_VERSIONS: RangeInclusive<u32> = 32..=34;
const RELATIVE: &str = "paths are relative to the recipe that names them";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a recipe")]
pub struct Recipe {
    pub name: Name,
    #[serde(default)]
    pub os: Os,
    pub kubernetes: Kubernetes,
    #[serde(default)]
    pub files: Vec<File>,
    #[serde(default)]
    pub disk: Disk,
    #[serde(default)]
    pub output: Output,
    #[serde(skip)]
    texts: Texts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "the table [os]")]
pub struct Os {
    #[serde(deserialize_with = "values::keyword")]
    pub debian: DebianRelease,
    #[serde(deserialize_with = "values::keyword")]
    pub kernel: Kernel,
    pub packages: Vec<Spanned<Package>>,
    pub kernel_args: Vec<Spanned<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "the table [kubernetes]")]
pub struct Kubernetes {
    pub version: Spanned<KubeVersion>,
    #[serde(default, deserialize_with = "values::keyword")]
    pub source: Source,
    #[serde(default, deserialize_with = "values::keyword")]
    pub network: PodNetwork,
    #[serde(default)]
    pub etcd_image: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table [[files]]")]
pub struct File {
    pub from: Spanned<PathBuf>,
    pub to: Spanned<Destination>,
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "the table [disk]")]
pub struct Disk {
    pub slot_size: Option<Size>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the table [output]")]
pub struct Output {
    formats: Option<Spanned<Vec<Format>>>,
}

impl Recipe {
    /// Reads and checks a recipe, downloading nothing.
    pub fn load(path: &Path) -> Result<Self> {
        let recipe = load::load(path)?;
        check::check(&recipe)?;
        Ok(recipe)
    }

    pub fn supports(version: KubeVersion) -> bool {
        version.major == 1 && MINOR_VERSIONS.contains(&version.minor)
    }

    pub fn architecture(&self) -> &'static str {
        "amd64"
    }

    pub fn version(&self) -> KubeVersion {
        *self.kubernetes.version.get_ref()
    }

    pub fn formats(&self) -> &[Format] {
        self.output.formats.as_ref().map_or(&[Format::Qcow2, Format::Oci], |formats| formats.get_ref())
    }

    /// Where a file that the recipe names is on this machine.
    pub fn locate(&self, path: &Spanned<PathBuf>) -> PathBuf {
        self.texts.folder_of(path.span()).join(path.get_ref())
    }

    /// An error that shows the line of `value`.
    pub fn mistake<T>(&self, value: &Spanned<T>, message: impl AsRef<str>, hint: impl AsRef<str>) -> anyhow::Error {
        self.texts.mistake(value.span(), message.as_ref(), hint.as_ref())
    }
}
