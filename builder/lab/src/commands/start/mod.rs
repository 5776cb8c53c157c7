//! Switches nodes on, for `kimg start`.

mod ready;
mod seed;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fs_err as fs;
use kimg_base::note;
use kimg_cluster::Folder;
use kimg_model::values::name::Name;

use crate::{
    drivers::power,
    namespace,
    state::{image::Image, lab::Lab},
};

pub struct Options {
    /// Whether to delete the nodes' disks first.
    pub wipe: bool,
    /// Whether to wait until the nodes are Ready.
    pub wait: bool,
    /// The output folder to make blank disks from, instead of the lab's.
    pub image: Option<PathBuf>,
    /// A folder of seed files that override the lab's.
    pub seed: Option<PathBuf>,
}

/// Restarts this command inside the lab, gives the nodes their current seeds, and starts the ones that are off.
pub fn run(folder: &Folder, names: &[Name], options: &Options) -> Result<()> {
    let lab = namespace::open_and_enter(folder)?;
    let nodes = lab.nodes_named(names)?;
    // Check the inputs before any disk is wiped.
    options.image.as_deref().map(Image::disk_in).transpose()?;
    if let Some(seed) = &options.seed {
        ensure!(seed.join("user-data").is_file(), "the seed folder {} has no file named user-data", seed.display());
    }
    for &node in &nodes {
        let _lock = power::lock(node)?;
        seed::write(node, options.seed.as_deref())?;
        if options.wipe && node.disk().exists() {
            power::cut(node)?;
            fs::remove_dir_all(node.disk())?;
            lab.folder().forget_pin(&node.machine.name)?;
        }
        let image = node.image(options.image.as_deref())?;
        if node.process()?.is_none() {
            note!("{}: starting at {}", node.machine.name, node.machine.address);
            power::switch_on(node, &image)?;
        }
    }
    if options.wait { ready::wait_for_all(&lab.folder(), &nodes) } else { Ok(()) }
}

/// Starts container nodes that have exited in order to reboot, with unchanged seeds. Only the supervisor may ask this.
pub fn after_reboot(folder: &Folder, names: &[Name]) -> Result<()> {
    let lab = Lab::open(folder)?;
    ensure!(nix::unistd::getppid().as_raw() == 1, "--after-reboot is internal: only a lab's supervisor may use it");
    for node in lab.nodes_named(names)? {
        let _lock = power::lock(node)?;
        if power::needs_restart(node) {
            power::switch_on(node, &node.image(None)?)?;
        }
    }
    Ok(())
}
