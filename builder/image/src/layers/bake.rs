//! Makes all layers of an image, and derives the image's id from them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kimg_base::{hashing, oci::Stored, parallel};
use kimg_model::{
    formats::image::{self, Image},
    values::digest::Digest,
};

use super::{
    catalog,
    containers::Containers,
    debs, drivers, files,
    layer::{Layer, Layers},
    node::{self, Firstboot},
    os, runtime, runtime_classes, startable,
};
use crate::{
    lock::Lock,
    rootfs::Tree,
    sources::{Sources, kubernetes},
};

/// Everything that the outputs are made from.
pub struct Baked {
    pub image: Image,
    pub layers: Layers,
    pub containers: Vec<Stored>,
    pub tools: PathBuf,
}

pub fn bake(sources: &Sources, lock: &Lock, firstboot: &Firstboot) -> Result<Baked> {
    let Sources { recipe, store, .. } = *sources;
    os::check(sources, &lock.os)?;
    // Installing packages uses only one core, so the other layers are made at the same time.
    let (System { layers: system, tree: mut below }, Cluster { kubernetes, runtime, description, containers, tools }) =
        parallel::both(|| System::bake(sources, lock), || Cluster::bake(sources, lock))?;
    below.add(runtime.iter().map(|layer| &layer.tar))?;
    let (files, own_programs) = files::tree(recipe, &below, store)?;
    let files = Layer::uncached("files", &files, store)?;

    let mut image = Image {
        format: image::FORMAT,
        name: recipe.name.clone(),
        id: Digest([0; 32]),
        os: None,
        kimg_version: env!("CARGO_PKG_VERSION").to_owned(),
        architecture: recipe.architecture(),
        kubernetes: description,
        containers: containers.of_os,
        components: recipe.components.clone(),
    };
    let mut root = below.clone();
    root.add([&kubernetes.tar])?;
    let mut layers = Vec::from_iter(system.into_iter().chain(runtime).chain([kubernetes, containers.own]));
    let base = layers.len();
    let others = Vec::from_iter(layers.iter().chain([&files]).map(|layer| layer.digest));
    // These are not in the root, but an update that changes only them must still get a new id, and a reboot.
    let boot = (tools.file_name(), kimg_model::asset!("boot/init"), kimg_model::asset!("boot/modules.txt"));
    let kernel_args = Vec::from_iter(recipe.os.kernel_args.iter().map(|argument| argument.get_ref()));
    image.id = hashing::key(&(&image, others, node::inputs(firstboot), boot, kernel_args))?;
    let kimg = Layer::uncached("kimg", &node::tree(&image, firstboot, &below, store)?, store)?;

    root.add([&kimg.tar, &files.tar])?;
    startable::check(&root, &[own_programs, runtime_classes::programs(recipe, &root)?].concat())?;
    layers.extend([kimg, files]);
    let workloads = catalog::add_workloads(&mut image, containers.workloads, recipe, store)?;
    Ok(Baked { image, layers: Layers { os: layers, base, workloads }, containers: containers.stored, tools })
}

/// The OS and its drivers.
struct System {
    layers: Vec<Layer>,
    tree: Tree,
}

impl System {
    fn bake(sources: &Sources, lock: &Lock) -> Result<Self> {
        let os = os::layer(sources, &lock.os)?;
        let drivers = drivers::layer(sources, lock, &os)?;
        let layers = Vec::from_iter([os].into_iter().chain(drivers));
        Ok(Self { tree: Layer::merge(&layers)?, layers })
    }
}

/// Everything that can be made without the OS layer.
struct Cluster {
    kubernetes: Layer,
    runtime: Option<Layer>,
    description: image::Kubernetes,
    containers: Containers,
    tools: PathBuf,
}

impl Cluster {
    fn bake(sources: &Sources, lock: &Lock) -> Result<Self> {
        let recipe = sources.recipe;
        let kubernetes =
            Layer::stored("kubernetes", kubernetes::node_programs(sources, &lock.kubernetes)?, sources.store)?;
        let required = kubernetes::required_images(sources, &lock.kubernetes)?;
        let version_of = |name: &str| {
            let download = lock.kubernetes.named(name).or_else(|| lock.os.named(&format!("{name}-server")))?;
            download.version.split('-').next().map(String::from)
        };
        let description = image::Kubernetes {
            version: lock.kubernetes.kubernetes_version()?,
            network: recipe.kubernetes.network,
            image_repository: kubernetes::image_repository(recipe).to_owned(),
            pause_image: required.of("pause")?.to_owned(),
            etcd_version: version_of("etcd").context("the lock contains no etcd; run `kimg lock`")?,
            coredns_version: version_of("coredns").map_or_else(|| required.version_of("coredns"), Ok)?,
        };
        let containers = Containers::bake(sources, lock, &required, &description.etcd_version)?;
        let runtime = runtime::layer(sources, &lock.runtime)?;
        Ok(Self { kubernetes, runtime, description, containers, tools: debs::unpacked(sources, &lock.tools)? })
    }
}
