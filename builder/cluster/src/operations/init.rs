//! `kimg cluster init`. Every key is made here, so none is ever fetched from a node.

use anyhow::{Context, Result, bail};
use kimg_base::{atomic, note, warning};
use kimg_model::{
    formats::{cluster_file::ClusterFile, pki::ClusterKeys},
    values::lifetime::Lifetime,
};
use time::OffsetDateTime;

use crate::{
    folder::{Folder, Locked, state::State},
    kubeconfig,
    offsite::age,
    seeds::{self, Included, vagrant},
};

pub fn run(folder: &Folder, cluster: ClusterFile, vagrant: Option<vagrant::Options>) -> Result<()> {
    let chosen_box = vagrant::choose_box(folder, &cluster, vagrant)?;
    let State { cluster, issuance, .. } = write(folder, cluster)?;
    let (count, place) = (cluster.nodes_and_pools().count(), folder.seeds());
    let (seeds, are) = if count == 1 { ("the seed".to_owned(), "is") } else { (format!("{count} seeds"), "are") };
    note!("{}: {seeds} of generation {} {are} in {}", cluster.name, issuance.generation, place.display());
    note!("{} contains the cluster's keys: keep it secret, and keep a copy", folder.path().display());
    chosen_box.map_or(Ok(()), |chosen| vagrant::adopt(folder, &chosen))
}

/// Brings the folder up to date with a cluster file.
pub fn write(folder: &Folder, cluster: ClusterFile) -> Result<State> {
    // The files are read before the lock makes the folder, so that a mistake leaves no new folder behind.
    let first = folder.stored_state()?.is_none().then(|| Included::read_followed(&cluster)).transpose()?;
    let folder = folder.open_for_writing()?;
    let state = match folder.stored_state()? {
        Some(old) => with_cluster_file(&folder, old, cluster)?,
        // A new state would let etcd nodes that were added later found a cluster, and nodes would ignore its generation.
        None if folder.seeds().exists() => {
            bail!("{} has seeds but no state.json; put that file back", folder.path().display())
        }
        None => State::new(cluster),
    };
    let included = first.map_or_else(|| Included::read_followed(&state.cluster), Ok)?;
    let stored = folder.stored_keys()?;
    let mut keys = stored.clone().map_or_else(|| ClusterKeys::generate(now()), Ok)?;
    age::ensure_key(&mut keys, &state.cluster)?;
    if stored.as_ref() != Some(&keys) {
        folder.save_keys(&keys)?;
    }
    renew(&folder, state, &keys, &included)
}

/// Writes the seeds again after a change to who may be in the cluster.
pub(super) fn refresh(folder: &Locked, state: State, keys: &ClusterKeys) -> Result<State> {
    let renewed = Included::read(&state.cluster).and_then(|included| renew(folder, state, keys, &included));
    renewed.context("the cluster folder's seeds are not up to date; fix that, and run this again")
}

fn renew(folder: &Locked, mut state: State, keys: &ClusterKeys, included: &Included) -> Result<State> {
    seeds::note_changed_entries(folder, &mut state, included, false)?;
    state.issuance = state.issuance.renewed(&state.cluster, included.digest()?, keys, now())?;
    save(folder, &state, keys, included)?;
    Ok(state)
}

pub(super) fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().truncate_to_second()
}

/// Writes the state and then the seeds, so that no seed has a generation which the folder could issue again.
pub(super) fn save(folder: &Locked, state: &State, keys: &ClusterKeys, included: &Included) -> Result<()> {
    seeds::check_all(state, keys, included)?;
    folder.save_state(state)?;
    seeds::write_all(folder, state, keys, included)?;
    write_kubeconfig(folder, &state.cluster, keys)?;
    crate::seeds::platforms::write_all(folder, &state.cluster)
}

pub(super) fn with_cluster_file(folder: &Folder, old: State, new: ClusterFile) -> Result<State> {
    let (state, warnings) =
        old.succeeded_by(new).with_context(|| format!("{} cannot take this file", folder.path().display()))?;
    warnings.iter().for_each(|warning| warning!("{warning}"));
    Ok(state)
}

pub fn write_kubeconfig(folder: &Folder, cluster: &ClusterFile, keys: &ClusterKeys) -> Result<()> {
    let text = kubeconfig::mint(folder, cluster, keys, &kubeconfig::administrator(), Lifetime::default().0)?;
    atomic::write(&folder.kubeconfig(), text, atomic::PRIVATE)
}
