//! Everything that the outputs of one build are made from.

use std::path::Path;

use kimg_base::{output::format::Format, store::Store};
use kimg_model::formats::image::Image;

use crate::layers::Layers;

pub struct Job<'a> {
    pub image: &'a Image,
    pub layers: &'a Layers,
    /// The packages of `images/boot/packages.txt`, unpacked with their dependencies.
    pub tools: &'a Path,
    /// The slot size in bytes. The default is 4 GiB, or twice the root if that is more.
    pub slot_size: Option<u64>,
    /// The size of the virtual disks in bytes, if the recipe sets it.
    pub disk_size: Option<u64>,
    pub kernel_args: &'a [String],
    pub formats: &'a [Format],
    /// The Kubernetes objects that a control plane applies, without hooks.
    pub objects: &'a [&'a serde_json::Value],
    /// The name and text of each further file for the output folder.
    pub attachments: &'a [(&'static str, String)],
    pub store: &'a Store,
}
