//! Creates or grows a lab's record, keys and seeds, without starting anything.

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use fs_err as fs;
use kimg_base::{output::description::Description, program::QEMU_IMG, size::Size};
use kimg_cluster::{Folder, operations::init};
use kimg_model::{formats::cluster_file::ClusterFile, values::architecture::Architecture};
use nix::unistd::Uid;

use crate::{
    drivers::{container, qemu, ssh},
    namespace,
    state::{
        image::Image,
        lab::{Driver, Firmware, Lab, rehearsal_of},
        layout::{Layout, default_cluster},
    },
};

/// The machines that a lab should have. A field that is `None` keeps an existing lab's value, or else gets a default.
#[derive(Clone)]
pub struct Shape {
    pub driver: Option<Driver>,
    pub control_planes: Option<u8>,
    /// The number of workers. With a cluster file, they belong to its first pool.
    pub workers: Option<u8>,
    /// The cluster file whose nodes to boot.
    pub cluster: Option<PathBuf>,
    pub firmware: Option<Firmware>,
    /// The memory of each node.
    pub memory: Option<Size>,
}

impl Shape {
    /// Returns the driver of a new lab.
    pub(super) fn driver(&self) -> Driver {
        self.driver.unwrap_or(if Uid::effective().is_root() { Driver::Container } else { Driver::Qemu })
    }
}

/// Creates or grows the lab of the folder `named`. If that is a real cluster's folder, the lab is its rehearsal.
pub(super) fn declare(named: &Folder, image: &Path, shape: &Shape, online: bool) -> Result<Lab> {
    let is_rehearsal = Lab::stored(named)?.is_none() && has_cluster(named)?;
    let folder = &if is_rehearsal { rehearsal_of(named) } else { named.clone() };
    let existing = Lab::stored(folder)?;
    match &existing {
        Some(lab) => lab.check_is_unambiguous()?,
        None => ensure!(
            !has_cluster(folder)?,
            "{} contains a cluster that does not belong to a lab; move it away, or choose a new folder with --dir",
            folder.path().display()
        ),
    }
    let (is_new, own_keys) = (existing.is_none(), existing.as_ref().map_or(Ok(true), Lab::has_own_keys)?);
    let driver = shape.driver.or(existing.as_ref().map(|lab| lab.driver)).unwrap_or(shape.driver());
    namespace::check_rights(driver)?;
    check_can_boot(image, driver, shape.firmware)?;

    let (cluster, is_generated) = choose_cluster(named, shape, existing.as_ref(), own_keys && !is_rehearsal)?;
    let mut lab = match existing {
        Some(lab) => {
            let is_same = lab.driver == driver
                && shape.firmware.is_none_or(|firmware| firmware == lab.firmware)
                && (lab.online || !online);
            ensure!(
                is_same,
                "the lab in {} was created with a different --driver, --firmware or --online; run `kimg down` first",
                folder.path().display()
            );
            lab
        }
        None => Lab {
            path: Lab::path_in(folder)?,
            driver,
            firmware: shape.firmware.unwrap_or_default(),
            online,
            memory: None,
            image: PathBuf::new(),
            is_generated,
            own_keys,
            api_port: TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
            layout: Layout::new(&cluster)?,
        },
    };
    lab.layout.grow(&cluster, if is_generated { 0 } else { shape.workers.unwrap_or(0) })?;
    lab.image = fs::canonicalize(image)?;
    lab.memory = shape.memory.map(|size| size.0).or(lab.memory);
    (lab.is_generated, lab.own_keys) = (is_generated, own_keys);
    let state = init::write(&folder.clone().with_lab(Some(lab.access())), cluster);
    // Save the lab even after a failure if keys were written. Keys without a lab would look like a real cluster's.
    if state.is_ok() || (is_new && has_cluster(folder)?) {
        lab.save()?;
    }
    state.map(|_| lab)
}

fn check_can_boot(image: &Path, driver: Driver, firmware: Option<Firmware>) -> Result<()> {
    let architecture = Description::load(image)?.image.architecture;
    let for_vms = [qemu::program(architecture), QEMU_IMG, ssh::SSH];
    let programs = if driver == Driver::Container { &[container::RUNC][..] } else { &for_vms };
    programs.iter().try_for_each(|program| program.locate().map(drop))?;
    ensure!(
        driver == Driver::Qemu || architecture == Architecture::HOST,
        "a container cannot run an image for {architecture} on this machine; use `--driver qemu`"
    );
    ensure!(architecture.facts().has_bios || firmware != Some(Firmware::Bios), "{architecture} has no BIOS; use UEFI");
    Image::disk_in(image).map(drop)
}

fn has_cluster(folder: &Folder) -> Result<bool> {
    Ok(folder.stored_keys()?.is_some() || folder.stored_state()?.is_some())
}

/// Returns the cluster to boot, and whether it was generated rather than read from a cluster file.
fn choose_cluster(
    folder: &Folder,
    shape: &Shape,
    existing: Option<&Lab>,
    is_labs_folder: bool,
) -> Result<(ClusterFile, bool)> {
    if let Some(file) = &shape.cluster {
        return Ok((kimg_cluster::cluster_file::load(file)?, false));
    }
    match folder.stored_state()? {
        Some(state) if !(is_labs_folder && existing.is_some_and(|lab| lab.is_generated)) => {
            if shape.control_planes.is_some() {
                bail!(
                    "--control-planes cannot be used, because {} contains the cluster {}, whose cluster file lists them; choose a new folder with --dir",
                    folder.path().display(),
                    state.cluster.name
                );
            }
            Ok((state.cluster, false))
        }
        _ => {
            let (control_planes, workers) = existing.map_or(Ok((0, 0)), |lab| lab.layout.counts())?;
            let wanted = (shape.control_planes.unwrap_or(control_planes.max(1)), shape.workers.unwrap_or(workers));
            ensure!(
                wanted.0 >= control_planes && wanted.1 >= workers,
                "nodes can be added to a lab but not removed; run `kimg down` first"
            );
            Ok((default_cluster(wanted.0, wanted.1)?, true))
        }
    }
}
