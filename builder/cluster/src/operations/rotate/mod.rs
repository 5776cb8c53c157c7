//! `kimg cluster rotate`. Each phase is a rollout of settings, and the folder records which one is under way.

mod checks;
pub(super) mod objects;
mod options;
mod report;
pub(super) mod secrets;

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{note, warning};
use kimg_model::{
    formats::{
        cluster_file::Node,
        pki::{ClusterKeys, Phase, Rotation},
    },
    values::{key_name::KeyName, peer::Peer, roles::Role},
};

pub use self::{options::Options, report::RotationReport};
use super::{
    apply::{self, ApplyReport, Request},
    exclusions, init, remove,
};
use crate::{
    client::Client,
    folder::{Folder, Locked},
    offsite::age,
};

pub(super) fn command_line(names: &BTreeSet<KeyName>) -> String {
    let listed = Vec::from_iter(names.iter().map(KeyName::to_string)).join(" ");
    format!("kimg cluster rotate {}", if names.len() == KeyName::ALL.len() { "all" } else { &listed })
}

/// Replaces keys that no node has, in one rollout.
pub fn in_one_step(
    folder: &Folder,
    names: &BTreeSet<KeyName>,
    options: &Options,
    show: impl Fn(&ApplyReport) -> Result<()>,
) -> Result<()> {
    shut_out(folder, options)?;
    let (locked, mut keys, state) = folder.lock()?;
    if let Some(rotation) = &keys.rotation {
        bail!("another rotation is unfinished; first run `{}`", command_line(&rotation.names));
    }
    if names.contains(&KeyName::OperatorCa) {
        keys.replace_operator_ca(init::now())?;
    }
    if names.contains(&KeyName::SnapshotKey) {
        ensure!(state.cluster.snapshots.s3.is_some(), "the cluster has no `snapshots.s3`, and so no snapshot key");
        age::add_key(&mut keys)?;
    }
    apply::run_locked(&locked, keys, state, Request::NewKeys, &options.rollout, show)
}

/// Begins or resumes a rotation. `show` gets the report once, also if a phase has failed.
pub fn in_phases(
    folder: &Folder,
    names: &BTreeSet<KeyName>,
    options: &Options,
    show: impl Fn(&RotationReport) -> Result<()>,
) -> Result<()> {
    let (keys, state) = folder.cluster()?;
    ensure!(
        keys.retired_operator_ca.is_none(),
        "the operator CA is only partly replaced; first run `kimg cluster rotate`"
    );
    if let Some(rotation) = keys.rotation.as_ref().filter(|rotation| rotation.names != *names) {
        bail!("another rotation is unfinished; first run `{}`", command_line(&rotation.names));
    }
    if keys.rotation.is_none() {
        checks::before_beginning(folder, &keys, &state, names, options).context("no key was changed")?;
    }
    shut_out(folder, options)?;
    let was_server = |node: &Node| options.shut_out.contains(&node.name) && node.roles.is_server();
    for Node { name, .. } in state.cluster.nodes.iter().filter(|node| keys.rotation.is_some() && was_server(node)) {
        warning!("{name} may have the new keys already; if you do not trust it, rotate them again afterwards");
    }
    let (locked, mut keys, _) = folder.lock()?;
    if keys.rotation.is_none() {
        keys.begin_rotation(names.clone(), init::now())?;
        if names.contains(&KeyName::SnapshotKey) && !keys.snapshot_keys.is_empty() {
            age::add_key(&mut keys)?;
        }
    }
    let report = RefCell::new(RotationReport::new(names));
    let outcome = run_phases(&locked, keys, options, &report);
    show(&report.borrow())?;
    outcome.with_context(|| match folder.cluster().is_ok_and(|(keys, _)| keys.rotation.is_some()) {
        true => format!("the rotation is unfinished; `{}` resumes it", command_line(names)),
        false => "no key was changed".to_owned(),
    })
}

fn shut_out(folder: &Folder, options: &Options) -> Result<()> {
    let removal = remove::Options { drain_timeout: None, force: options.rollout.force };
    options.shut_out.iter().try_for_each(|name| remove::run(folder, name, &removal))
}

fn run_phases(
    folder: &Locked,
    mut keys: ClusterKeys,
    options: &Options,
    report: &RefCell<RotationReport>,
) -> Result<()> {
    while let Some(Rotation { names, phase, .. }) = keys.rotation.clone() {
        note!("phase {} of 3: {}", phase as u8, report::describe(phase));
        if phase == Phase::Move && names.contains(&KeyName::OperatorCa) {
            note!("credential folders stop working in this phase; write new ones with `kimg cluster credential`");
        }
        let state = folder.cluster()?.1;
        checks::wait_for_all_nodes(&Client::new(&keys, &state)?, &state.cluster, options)?;
        let record = |rollout: &ApplyReport| report.borrow_mut().add_phase(phase, rollout);
        apply::run_locked(folder, keys.clone(), state, Request::NewKeys, &options.rollout, record)?;
        if options.rollout.dry_run {
            return Ok(());
        }
        finish_phase(folder, &names, phase, options, &mut report.borrow_mut())?;
        if phase == Phase::Move && options.keep_old {
            note!("the old keys are still trusted; to drop them, run `{}`", command_line(&names));
            return Ok(());
        }
        keys = folder.cluster()?.0;
        keys.advance_rotation(init::now())?;
        folder.save_keys(&keys)?;
    }
    report.borrow_mut().is_finished = true;
    report::tell_what_to_replace(&report.borrow().keys);
    Ok(())
}

/// Does what must wait until every node is in the phase, and come before the next.
fn finish_phase(
    folder: &Locked,
    names: &BTreeSet<KeyName>,
    phase: Phase,
    options: &Options,
    report: &mut RotationReport,
) -> Result<()> {
    let (keys, mut state) = folder.cluster()?;
    let client = Client::new(&keys, &state)?;
    state.issuance.oldest_keys = keys.version();
    folder.save_state(&state)?;
    exclusions::send_with_retries(&client, &state)?;
    // A node may have joined or been wiped since its turn.
    checks::all_have_current_keys(&client, &state.cluster, &keys, options)?;
    if phase == Phase::Trust {
        return Ok(());
    }
    let pinned = |peer: &Peer| Ok(client.server(peer).pinned(folder.pin_on_first_sight(&peer.name, None)?));
    let control_planes = state.cluster.peers_with(Role::ControlPlane).iter().map(pinned).collect::<Result<Vec<_>>>()?;
    report.secrets_encrypted_again += secrets::reencrypt(&control_planes, &keys)?;
    if phase == Phase::Move { objects::reissue_tokens(folder, &keys) } else { objects::follow_all(folder, &keys) }?;
    report.pods_to_restart = objects::pods_to_restart(folder, names)?;
    Ok(())
}
