//! The description that an image contains of itself, and the paths of its contents.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::Components;
use crate::values::{architecture::Architecture, digest::Digest, name::Name, version::Version};

pub const FORMAT: u32 = 1;

/// The file that stores the [`Image`]. `kimg-firstboot` rewrites a machine only if this file exists. In the root it
/// describes the OS alone, and in the catalog of the workloads it describes both.
pub const DESCRIPTION_PATH: &str = "/usr/lib/kimg/image.json";
/// The folder of unpacked layers, named by [`Layers::folders`].
pub const LAYERS_DIR: &str = "/usr/lib/kimg/containers/layers";
/// The digits in a layer's folder name. The names of 128 layers must fit in the 4 KiB of a mount's options.
const LAYER_NAME_LENGTH: usize = 20;
/// The folder of indexes, manifests and configs, named by their hexadecimal digest.
pub const BLOBS_DIR: &str = "/usr/lib/kimg/containers/blobs";

/// The file in a catalog that stores its [`super::volume::LayerVolumes`].
pub const VOLUMES_PATH: &str = "/usr/lib/kimg/containers/volumes.json";
/// The folder in a layer's volume that has the layer's files.
pub const LAYER_FILES: &str = "fs";

/// The FAT label of an EFI system partition that contains the seed of a Vagrant box.
pub const BOX_LABEL: &str = "KIMG-BOX";

/// A name that each node resolves to its own baked version. A DaemonSet can name only one image, but during an upgrade
/// the nodes have different versions.
pub const STABLE_KUBE_PROXY: &str = "kimg.local/kube-proxy:baked";
pub const STABLE_COREDNS: &str = "kimg.local/coredns:baked";

/// The container image for `kimg cluster test`, which every image contains.
pub const TEST_IMAGE: &str = "kimg.local/busybox:1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Image {
    pub format: u32,
    pub name: Name,
    /// A digest of everything that went into the image.
    pub id: Digest,
    /// The id that the image would have without its workloads, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os: Option<Digest>,
    pub kimg_version: String,
    pub architecture: Architecture,
    pub kubernetes: Kubernetes,
    pub containers: Vec<BakedImage>,
    /// The recipe's component settings. Those of the cluster file override them.
    #[serde(default, skip_serializing_if = "Components::is_empty")]
    pub components: Components,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Kubernetes {
    pub version: Version,
    pub network: PodNetwork,
    /// kubeadm's `imageRepository`.
    pub image_repository: String,
    pub pause_image: String,
    pub etcd_version: String,
    pub coredns_version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PodNetwork {
    #[default]
    Builtin,
    None,
}

/// A container image that is baked into the OS image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct BakedImage {
    /// The full names under which containerd must know the image, such as `docker.io/library/nginx:1.27`.
    pub names: Vec<String>,
    /// The blob that the names refer to: an index, or the manifest itself.
    pub target: Blob,
    /// Indexes between the target and the manifest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inner_indexes: Vec<Blob>,
    /// The manifest for this architecture.
    pub manifest: Blob,
    pub config: Blob,
    pub layers: Layers,
}

/// The diff ids of a container image's layers, lowest layer first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Layers(pub Vec<Digest>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Blob {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
}

impl Image {
    pub fn is_of_first_release(&self) -> bool {
        self.kimg_version.starts_with("0.1.")
    }

    pub fn os(&self) -> Digest {
        self.os.unwrap_or(self.id)
    }

    /// Returns `NAME@SHORT_ID`, as status reports show it.
    pub fn label(&self) -> String {
        format!("{}@{}", self.name, self.id.short())
    }
}

impl BakedImage {
    /// Returns the names that containerd has for it. CRI also looks it up by its config's digest.
    pub fn containerd_names(&self) -> impl Iterator<Item = String> {
        self.names.iter().cloned().chain([self.config.digest.to_string()])
    }

    /// Returns the config, the manifest and the indexes.
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        [&self.config, &self.manifest, &self.target].into_iter().chain(&self.inner_indexes)
    }
}

impl Layers {
    /// Returns each layer's folder name, which is the start of its diff id. A repeated layer gets its own folder with a
    /// numeric suffix, because overlayfs refuses to stack a folder twice. Many images repeat the empty layer.
    pub fn folders(&self) -> Vec<String> {
        let folder = |(height, layer): (usize, &Digest)| match self.0[..height].iter().filter(|it| *it == layer).count()
        {
            0 => layer.hex()[..LAYER_NAME_LENGTH].to_owned(),
            repeat => format!("{}-{repeat}", &layer.hex()[..LAYER_NAME_LENGTH]),
        };
        self.0.iter().enumerate().map(folder).collect()
    }

    /// Returns each layer's chain id, by which containerd identifies that layer together with those below it.
    pub fn chain_ids(&self) -> Vec<Digest> {
        let mut below: Option<Digest> = None;
        let chain =
            |layer: &Digest| *below.insert(below.map_or(*layer, |below| Digest::of(format!("{below} {layer}"))));
        self.0.iter().map(chain).collect()
    }
}
