//! The output formats of a build.

use std::{fmt, str::FromStr};

use anyhow::ensure;
use kimg_model::values::{architecture::Architecture, name::Name};

use crate::hint::Hinted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Raw,
    Qcow2,
    Oci,
    Update,
    VagrantLibvirt,
    VagrantVirtualbox,
    Ova,
    Iso,
    Netboot,
    Gce,
    Azure,
    Kubevirt,
}

impl Format {
    pub const ALL: [Self; 12] = [
        Self::Raw,
        Self::Qcow2,
        Self::Oci,
        Self::VagrantLibvirt,
        Self::VagrantVirtualbox,
        Self::Ova,
        Self::Gce,
        Self::Azure,
        Self::Kubevirt,
        Self::Iso,
        Self::Netboot,
        Self::Update,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Oci => "oci",
            Self::Update => "update",
            Self::VagrantLibvirt => "vagrant-libvirt",
            Self::VagrantVirtualbox => "vagrant-virtualbox",
            Self::Ova => "ova",
            Self::Iso => "iso",
            Self::Netboot => "netboot",
            Self::Gce => "gce",
            Self::Azure => "azure",
            Self::Kubevirt => "kubevirt",
        }
    }

    pub fn vagrant_provider(self) -> Option<&'static str> {
        self.as_str().strip_prefix("vagrant-")
    }

    /// Returns the name of this format's file or folder in the output folder.
    pub fn file_name(self, image: &Name) -> String {
        match (self, self.vagrant_provider()) {
            (_, Some(provider)) => format!("{image}.{provider}.box"),
            (Self::Netboot, _) => self.to_string(),
            (Self::Gce, _) => format!("{image}.gce.tar.gz"),
            (Self::Azure, _) => format!("{image}.vhd"),
            _ => format!("{image}.{self}"),
        }
    }

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Oci | Self::Netboot | Self::Kubevirt)
    }

    /// Refuses a format that describes a machine with a BIOS, for an architecture that has none.
    pub fn check_is_for(self, architecture: Architecture) -> anyhow::Result<()> {
        let needs_bios = matches!(self, Self::VagrantLibvirt | Self::VagrantVirtualbox | Self::Ova);
        let problem = format!("the format {self} describes a machine that cannot run {architecture}");
        ensure!(architecture.facts().has_bios || !needs_bios, Hinted::new(problem, "use `qcow2`"));
        Ok(())
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|format| format.as_str().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("unknown output format `{text}`; use {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

kimg_model::serde_as_text!(Format);
