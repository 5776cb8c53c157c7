//! Finds mistakes in a recipe that would fail with any set of packages, before a package is installed.

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use fs_err as fs;
use kimg_base::hint::Hinted;
use kimg_model::values::architecture::Architecture;

use super::{containers, files, settings};
use crate::{
    recipe::{Destination, File, Kernel, Recipe},
    rootfs::{Entry, Kind, Tree, elf},
    user_files,
};

/// Folders that every image has, and that a user may name as a file's destination by mistake.
const FOLDERS: [&str; 14] = [
    "/bin",
    "/etc/apt/apt.conf.d",
    "/etc/modprobe.d",
    "/etc/modules-load.d",
    "/etc/ssh/sshd_config.d",
    "/etc/ssl/certs",
    "/etc/systemd/system",
    "/opt",
    "/root",
    "/sbin",
    "/usr/bin",
    "/usr/lib/systemd/system",
    "/usr/local/bin",
    "/usr/sbin",
];

/// Runs all checks. `archived` is the set of image names in the recipe's archives.
pub fn precheck(recipe: &Recipe, archived: &BTreeSet<String>) -> Result<()> {
    containers::check_composed_names(recipe, archived)?;
    settings::check_units(recipe)?;
    check_single_kernel(recipe)?;
    let mut layer = Tree::empty();
    for file in &recipe.files {
        let (from, to) = files::paths(recipe, file)?;
        check_file(&mut layer, &from, to, file, recipe.architecture())
            .map_err(|error| recipe.blame(&file.to, error))?;
    }
    Ok(())
}

fn check_single_kernel(recipe: &Recipe) -> Result<()> {
    let is_another = |name: &str| {
        let Some(rest) = name.trim_end_matches("-unsigned").strip_suffix(recipe.architecture().facts().name) else {
            return false;
        };
        let is_cloud = rest.ends_with("-cloud-");
        rest.starts_with("linux-image-") && (rest.ends_with("-rt-") || is_cloud != (recipe.os.kernel == Kernel::Cloud))
    };
    match recipe.os.packages.iter().find(|package| is_another(package.get_ref().name())) {
        Some(package) => {
            Err(recipe.mistake(package, "the image would have several kernels", "choose one with `kernel` under [os]"))
        }
        None => Ok(()),
    }
}

/// Checks a file or folder, and adds its paths to `layer`. It reads only the first bytes of programs.
fn check_file(layer: &mut Tree, from: &Path, to: PathBuf, file: &File, architecture: Architecture) -> Result<()> {
    let found = fs::symlink_metadata(from)?;
    Destination::check(&to)?;
    if found.is_dir() {
        layer.insert(to.clone(), Entry::new(Kind::Directory, 0o755))?;
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            check_file(layer, &from.join(&name), to.join(&name), file, architecture)
        });
    }
    if found.is_file() {
        let (content, mut start) = (fs::File::open(from)?, Vec::new());
        if file.mode.map_or(user_files::mode(&found), |mode| mode.0) & 0o111 != 0 {
            content.take(elf::MAX_SHEBANG).read_to_end(&mut start)?;
        }
        if let Some(Hinted { problem, hint }) = elf::why_unstartable(&start, architecture) {
            bail!(Hinted::new(format!("{} could not start, because {problem}", from.display()), hint));
        }
    } else if !found.is_symlink() {
        bail!(Hinted::new(format!("{} is neither a file, a folder nor a link", from.display()), "move it away"));
    }
    let is_folder = FOLDERS.iter().any(|folder| Path::new(folder).starts_with(&to));
    ensure!(
        !is_folder,
        Hinted::new(format!("{} is a folder in the image", to.display()), "end `to` with `/` or a file name")
    );
    // Only the path matters here, so any kind of entry but a folder will do.
    layer.insert(to, Entry::new(Kind::Fifo, 0))
}
