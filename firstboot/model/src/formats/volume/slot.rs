//! The volumes of a slot, one after the other: the OS, the catalog of the workloads, and each of their layers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::extent::Volume;
use crate::values::digest::Digest;

/// Where the ESP and slot A start on a disk.
pub const ESP_OFFSET: u64 = 2 << 20;
pub const FIRST_SLOT_OFFSET: u64 = 512 << 20;

/// The volume of each layer of the workloads, by the layer's folder name. The catalog contains this list.
pub type LayerVolumes = BTreeMap<String, Volume>;

/// What the kernel's command line says of a slot. Every other hash follows from these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotContents {
    pub os: Volume,
    pub workloads: Option<Workloads>,
}

/// A set of container images and manifests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workloads {
    /// The id of the image that they make together with the OS.
    pub image: Digest,
    pub catalog: Volume,
}

impl SlotContents {
    pub fn kernel_arguments(self) -> Vec<String> {
        let mut all =
            vec![format!("kimg.root-hash={}", self.os.hash.hex()), format!("kimg.hash-offset={}", self.os.size)];
        if let Some(Workloads { image, catalog }) = self.workloads {
            all.push(format!("kimg.workloads={image},{},{}", catalog.hash.hex(), catalog.size));
        }
        all
    }

    pub fn parse(kernel_arguments: &str) -> Option<Self> {
        let value = |key| kernel_arguments.split_whitespace().find_map(|argument| argument.strip_prefix(key));
        let volume = |hash, size: &str| {
            Some(Volume { hash: Digest::from_hex(hash).ok()?, size: size.parse().ok()? }).filter(|it| it.is_valid())
        };
        let workloads = match value("kimg.workloads=").map(|fields| Vec::from_iter(fields.split(','))).as_deref() {
            Some(&[image, hash, size]) => Some(Workloads { image: image.parse().ok()?, catalog: volume(hash, size)? }),
            Some(_) => return None,
            None => None,
        };
        Some(Self { os: volume(value("kimg.root-hash=")?, value("kimg.hash-offset=")?)?, workloads })
    }

    /// Returns all volumes in their order. Layers with the same files share one.
    pub fn volumes(self, layers: &LayerVolumes) -> Vec<Volume> {
        [self.os]
            .into_iter()
            .chain(self.workloads.map(|it| it.catalog))
            .chain(BTreeSet::from_iter(layers.values().copied()))
            .collect()
    }
}

/// Gives each volume its offset in the slot.
pub fn placed(volumes: &[Volume]) -> impl Iterator<Item = (Volume, u64)> {
    volumes.iter().scan(0, |end, volume| Some((*volume, std::mem::replace(end, *end + volume.stored_size()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_leads_to_every_volume() {
        let [os, catalog, layer] = ["os", "catalog", "layer"].map(|name| Volume { hash: Digest::of(name), size: 8192 });
        let contents = SlotContents { os, workloads: Some(Workloads { image: Digest::of(""), catalog }) };
        for contents in [contents, SlotContents { os, workloads: None }] {
            let line = contents.kernel_arguments().join("\n");
            assert_eq!(SlotContents::parse(&format!("quiet {line} panic=10")), Some(contents));
            assert_eq!(SlotContents::parse(&format!("{line}1")), None);
        }
        let volumes = contents.volumes(&[("a".to_owned(), layer), ("a-1".to_owned(), layer)].into());
        assert_eq!(Vec::from_iter(placed(&volumes)), [(os, 0), (catalog, 16384), (layer, 32768)]);
    }
}
