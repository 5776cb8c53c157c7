//! Finds kubectl, and points it at the cluster.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use kimg_base::{atomic, output::description::Description, program::Program};
use kimg_model::values::architecture::Architecture;

use super::{api, login::Login};
use crate::{
    folder::{Folder, addresses},
    kubeconfig,
};

const KUBECTL: Program = Program { name: "kubectl", package: "kubernetes-client" };

impl Folder {
    pub fn failover_kubeconfig(&self) -> PathBuf {
        self.kubeconfig().with_extension("failover")
    }
}

/// Replaces this process with kubectl, and so returns only if that cannot be started.
pub fn run(folder: &Folder, image: Option<PathBuf>, arguments: &[OsString]) -> Result<()> {
    Err(command(folder, image)?.args(arguments).exec()).context("cannot start kubectl")
}

/// Returns kubectl, pointed at an API server that is ready now.
pub fn command(folder: &Folder, image: Option<PathBuf>) -> Result<Command> {
    let kubeconfig = if folder.is_delegated() { of_delegate(folder)? } else { of_owner(folder)? };
    let mut kubectl = Command::new(locate(image.or_else(|| Some(folder.lab()?.image.clone())))?);
    // A flag would not do, because kubectl takes none before the name of a plugin.
    kubectl.env("KUBECONFIG", std::path::absolute(kubeconfig)?);
    Ok(kubectl)
}

fn of_owner(folder: &Folder) -> Result<PathBuf> {
    let (keys, state) = folder.cluster()?;
    // A lab's forwarder makes this choice for each connection.
    if folder.lab().is_none()
        && let Some((usual, ready)) = addresses::endpoints(&state.cluster)
            .first()
            .zip(api::pick(&state.cluster, &keys.trusted_kubernetes_cas().pem())?)
        && *usual != ready
    {
        let redirected = fs_err::read_to_string(folder.kubeconfig())?.replace(&usual.url(), &ready.url());
        atomic::write(&folder.failover_kubeconfig(), redirected, atomic::PRIVATE)?;
        return Ok(folder.failover_kubeconfig());
    }
    Ok(folder.kubeconfig())
}

fn of_delegate(folder: &Folder) -> Result<PathBuf> {
    let Login { cluster, ca, identity } = Login::new(folder)?;
    let text = kubeconfig::of_user(&cluster.name, api::pick(&cluster, &ca)?, &ca, &identity)?;
    atomic::write(&folder.kubeconfig(), text, atomic::PRIVATE).map(|()| folder.kubeconfig())
}

/// Returns a build's own kubectl if this machine can run it, and otherwise the one on PATH.
fn locate(image: Option<PathBuf>) -> Result<PathBuf> {
    let is_foreign =
        |folder: &PathBuf| Description::load(folder).is_ok_and(|it| it.image.architecture != Architecture::HOST);
    let built = image.or_else(only_build).filter(|folder| !is_foreign(folder)).map(|folder| folder.join("kubectl"));
    match built.filter(|kubectl| cfg!(target_os = "linux") && kubectl.is_file()) {
        Some(kubectl) => Ok(std::path::absolute(kubectl)?),
        None => KUBECTL.locate().context("kimg uses a build's own kubectl only if it finds exactly one output folder here, for this machine's system, and otherwise the one on PATH"),
    }
}

/// Returns the output folder in or below the working directory, if there is exactly one.
pub fn only_build() -> Option<PathBuf> {
    let below =
        ["out", "."].into_iter().flat_map(|folder| Path::new(folder).read_dir().into_iter().flatten().flatten());
    let mut builds =
        below.map(|entry| entry.path()).chain([".".into()]).filter(|folder| folder.join(Description::FILE).is_file());
    builds.next().filter(|_| builds.next().is_none())
}
