//! `kimg cluster init --vagrant`: a Vagrantfile for the cluster, and seeds that suit Vagrant's two networks.

mod machines;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kimg_base::{atomic, note, output::catalog, warning};
use kimg_model::{
    formats::cluster_file::ClusterFile,
    values::{digest::Digest, template::fill, yaml},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::machines::Machine;
use super::{iso, written};
use crate::{
    folder::{Folder, cleaning, read_json, write_json},
    kubernetes::kubectl,
};

pub const FOLDER: &str = "vagrant";
pub const VAGRANTFILE: &str = "Vagrantfile";
const CLUSTER_TEMPLATE: &str = kimg_model::asset!("vagrant/cluster.Vagrantfile");
const PROJECT_TEMPLATE: &str = kimg_model::asset!("vagrant/project.Vagrantfile");

pub struct Options {
    /// The output folder with the box.
    pub image: Option<PathBuf>,
}

/// The box that the cluster boots. It is stored in the cluster folder, so that the Vagrantfile follows every later change of the seeds.
#[derive(Serialize, Deserialize)]
pub struct ChosenBox {
    name: String,
    image: PathBuf,
}

impl ChosenBox {
    fn path(folder: &Folder) -> PathBuf {
        // No node's name starts with a dot.
        folder.path().join(FOLDER).join(".box.json")
    }

    fn in_build(image: Option<PathBuf>) -> Result<Self> {
        let how = "build with `--format vagrant-libvirt` or `vagrant-virtualbox`";
        let image = image.with_context(|| format!("name the box's output folder with --image; to get one, {how}"))?;
        let catalog = catalog::refresh(&image)?.with_context(|| format!("{} holds no box; {how}", image.display()))?;
        Ok(Self { name: catalog.name, image: fs_err::canonicalize(image)? })
    }
}

/// Finds the box, if `options` ask for Vagrant. This writes nothing, so a cluster that Vagrant cannot boot is refused
/// before the folder changes.
pub fn choose_box(folder: &Folder, cluster: &ClusterFile, options: Option<Options>) -> Result<Option<ChosenBox>> {
    let Some(options) = options else { return check(folder, cluster).map(|()| None) };
    let earlier = read_json::<ChosenBox>(&ChosenBox::path(folder))?;
    let machines = Machine::all(cluster)?;
    let last_image = earlier.map(|earlier| earlier.image).filter(|image| image.exists());
    let chosen = ChosenBox::in_build(options.image.or(last_image).or_else(kubectl::only_build))?;
    machines::warnings(cluster, &machines).iter().for_each(|warning| warning!("{warning}"));
    Ok(Some(chosen))
}

pub fn adopt(folder: &Folder, chosen: &ChosenBox) -> Result<()> {
    let _lock = folder.open_for_writing()?;
    write_json(&ChosenBox::path(folder), chosen)?;
    refresh(folder, &folder.cluster()?.1.cluster)?;
    load_from_here(&folder.path().join(VAGRANTFILE))
}

/// Checks that [`refresh`] will be able to follow this cluster file.
pub fn check(folder: &Folder, cluster: &ClusterFile) -> Result<()> {
    let hint = || format!("to stop using Vagrant, remove {}", folder.path().join(FOLDER).display());
    let chosen = read_json::<ChosenBox>(&ChosenBox::path(folder))?;
    chosen.map_or(Ok(()), |_| Machine::all(cluster).with_context(hint).map(drop))
}

/// Writes the Vagrantfile and its seeds again. It does nothing for a cluster that never had `--vagrant`.
pub fn refresh(folder: &Folder, cluster: &ClusterFile) -> Result<()> {
    let Some(chosen) = read_json::<ChosenBox>(&ChosenBox::path(folder))? else { return Ok(()) };
    let (machines, place) = (Machine::all(cluster)?, folder.path().join(FOLDER));
    let mut written = BTreeSet::new();
    for machine in &machines {
        let (seed, path) = (folder.read_seed(&machine.name)?, place.join(machine.name.as_str()));
        let network = yaml::to_string(&machine.network_config())?.into_bytes();
        let files = [("user-data", seed.user_data), ("meta-data", seed.meta_data), ("network-config", network)];
        iso::write_seed(&path, &files)?;
        written.insert(path);
    }
    written::remove_other_seeds(&place, &written)?;

    let (keys, catalog) = (folder.cluster()?.0, chosen.image.join(catalog::FILE));
    let facts = json!({
        "name": cluster.name,
        "id": Digest::of(keys.first_kubernetes_ca()).short(),
        "box": chosen.name,
        "catalog-path": catalog,
        "catalog-url": catalog::file_url(&catalog),
        "machines": Vec::from_iter(machines.iter().map(Machine::for_vagrantfile)),
    });
    let text = fill(CLUSTER_TEMPLATE, &[("CLUSTER", &format!("{facts:#}"))]);
    atomic::write(&folder.path().join(VAGRANTFILE), text, atomic::PUBLIC)
}

/// Removes what [`refresh`] wrote.
pub fn remove(folder: &Folder) -> Result<()> {
    if ChosenBox::path(folder).exists() {
        written::remove_other_seeds(&folder.path().join(FOLDER), &BTreeSet::new())?;
        cleaning::remove_file(&folder.path().join(VAGRANTFILE))?;
        cleaning::remove_file(&ChosenBox::path(folder))?;
        fs_err::remove_dir(folder.path().join(FOLDER)).ok();
    }
    Ok(())
}

/// Lets `vagrant up` work where kimg ran, unless a Vagrantfile of the user's is in the way.
fn load_from_here(vagrantfile: &Path) -> Result<()> {
    let own = Path::new(VAGRANTFILE);
    let quoted = ruby_string(&vagrantfile.to_string_lossy());
    if !own.exists() {
        atomic::write(own, fill(PROJECT_TEMPLATE, &[("VAGRANTFILE", &quoted)]), atomic::PUBLIC)?;
    }
    let is_the_same = fs_err::canonicalize(own)? == fs_err::canonicalize(vagrantfile)?;
    if is_the_same || String::from_utf8_lossy(&fs_err::read(own)?).contains(&quoted) {
        note!("`vagrant up` boots the cluster");
    } else {
        warning!("the Vagrantfile here is left as it is; add the line: load File.expand_path({quoted}, __dir__)");
    }
    Ok(())
}

/// Quotes a text for Ruby. Between single quotes, only the backslash and the quote need escaping.
fn ruby_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}
