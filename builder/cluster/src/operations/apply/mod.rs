//! `kimg cluster apply`: rolls new settings through the running nodes. To a node, new keys are settings too.

mod addons;
mod change;
mod checks;
mod encryption;
mod manifests;
mod publishing;
mod target;

use std::{collections::BTreeMap, fmt, num::NonZeroUsize, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{note, parallel, wait, warning};
use kimg_model::{
    api::{
        outline::SettingsOutline,
        settings::{Offer, Revision},
        status::Stage,
    },
    decisions::{cluster::NodeOrPool, rollout::Disruption},
    formats::{cluster_file::ClusterFile, pki::ClusterKeys},
    values::{name::Name, roles::Role},
};
use serde::Serialize;

pub(super) use self::publishing::publish_again;
use self::{change::SettingsChange, target::Target};
use super::{init, stale::Divergence};
use crate::{
    client::{Client, Survey},
    folder::{Folder, Locked, state::State},
    offsite::age,
    rollout::{Outcome, Plan, Report, Rollout},
    seeds::{self, Included},
};

/// The largest size of one node's settings as JSON. Quoted and signed, they must still fit a Secret's 1 MiB.
const LARGEST_SETTINGS: usize = 500 << 10;
/// How long the agents get to clear etcd's alarm.
const CLEARING_ALARM: Duration = Duration::from_secs(90);

pub enum Request {
    /// Applies this cluster file or, without one, the file as it was last read.
    Apply(Option<Box<ClusterFile>>),
    /// Gives the nodes keys that have changed, whatever else is wrong with their settings.
    NewKeys,
}

pub struct Options {
    pub trial_timeout: Duration,
    pub batch: Option<NonZeroUsize>,
    pub skip_unreachable: bool,
    pub allow_skipped: bool,
    pub drop_user_data: bool,
    pub drop_edits: bool,
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct ApplyReport {
    generation: u64,
    nodes: Report<SettingsChange>,
}

impl fmt::Display for ApplyReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.nodes.fmt(f)
    }
}

/// `show` gets the report once, also if a node has failed.
pub fn run(
    folder: &Folder,
    request: Request,
    options: &Options,
    show: impl Fn(&ApplyReport) -> Result<()>,
) -> Result<()> {
    let (folder, keys, old) = folder.lock()?;
    run_locked(&folder, keys, old, request, options, show)
}

/// `keys` are stored once all checks have passed, before the first node gets them.
pub(super) fn run_locked(
    folder: &Locked,
    mut keys: ClusterKeys,
    mut old: State,
    request: Request,
    options: &Options,
    show: impl Fn(&ApplyReport) -> Result<()>,
) -> Result<()> {
    let rotates = matches!(request, Request::NewKeys);
    let (mut new, included, divergence) = next_state(folder, &mut keys, &mut old, request, options.force)?;
    seeds::note_changed_entries(folder, &mut new, &included, options.drop_user_data)?;

    let (cluster, client) = (new.cluster.clone(), Client::new(&keys, &new)?.with_longer_timeout());
    let (owners, rollout) = (Vec::from_iter(cluster.nodes_and_pools()), Rollout::start(&client, &cluster));
    // Workers that are missed fetch their settings by themselves, but cannot do so across a change of keys.
    ensure!(
        !keys.are_being_replaced() || cluster.pools.is_empty() || rollout.has_node_list,
        "no control plane can name the pools' workers; run this again once one is ready"
    );
    let mut targets = Target::all(&rollout, &owners, &old.issuance);
    checks::pin_receivers_of_keys(folder, &keys, &mut targets)?;
    checks::check(&targets, &old.cluster, options.skip_unreachable)?;
    learn_from(&targets, [&mut old, &mut new], options.force)?;

    new.issuance = new.issuance.clone().renewed(&cluster, included.digest()?, &keys, init::now())?;
    let revision = |owner: &NodeOrPool| {
        // A node cannot tell the entries of another copy of the folder from ones that were added by hand.
        let drops_others = options.drop_user_data || divergence.as_ref().is_some_and(|it| it.has_changed(owner));
        Ok((owner.name.clone(), revision(owner, &new, &keys, &included, drops_others)?))
    };
    let revisions = BTreeMap::from_iter(parallel::map(&owners, revision)?);
    // A mistake that the cluster already runs with must not block a new CA.
    targets.iter().try_for_each(|target| target.check_understands(&revisions[target.owner.name], !rotates))?;
    let (generation, outlines) = (new.issuance.generation, outlines(&new, &keys, &included)?);
    let plans = parallel::map(&targets, |target| {
        Ok((target.health, SettingsChange::plan(folder, target, generation, &outlines[target.owner.name])))
    })?;
    let mut report = ApplyReport { generation, nodes: rollout.plan(options.batch, plans) };
    // The folder's own comparison misses a change that `kimg cluster init` has read, and the nodes' misses one whose
    // pods an earlier run gave up waiting for.
    let mut addon_changes = old.cluster.addons().changes_to(&cluster.addons());
    let planned = || report.nodes.rows.iter().filter_map(|row| row.change.as_ref());
    if !addon_changes.is_empty() || planned().any(SettingsChange::changes_an_addon) {
        addon_changes.extend(addons::plan(folder, &cluster.addons(), options.drop_edits)?);
    }
    let objects =
        revisions.values().find(|it| it.config.manifests.is_some()).map(|it| it.config.objects()).transpose()?;
    let changes_manifests = planned().any(SettingsChange::changes_a_manifest);
    if changes_manifests && !rotates {
        manifests::check(folder, objects.as_deref().unwrap_or_default())?;
    }
    if options.dry_run {
        warn_of_delays(&report);
        return show(&report);
    }

    // The seeds are written only after the nodes have kept the settings, so no machine ever boots a bad flag.
    if generation != old.issuance.generation {
        old.issuance.skip_past(generation);
        old.issuance.changed_entries = new.issuance.changed_entries.clone();
        old.issuance.editions = new.issuance.editions.clone();
        folder.save_state(&old)?;
    }
    folder.save_keys(&keys)?;
    let outcome = deliver(&rollout, &targets, &revisions, &mut report.nodes, options);
    warn_of_delays(&report);
    show(&report)?;
    outcome?;
    divergence.iter().for_each(|divergence| divergence.note_replaced(&mut new));
    init::save(folder, &new, &keys, &included)?;
    if is_etcd_full(&targets) {
        wait_for_writes(&rollout)?;
    }
    let control_planes = targets.iter().filter(|target| target.has(Role::ControlPlane) && target.status.is_ok());
    publishing::publish(&Vec::from_iter(control_planes.map(|target| target.agent.clone())), revisions.values(), &keys)?;
    note!("seeds of generation {generation} are in {}", folder.seeds().display());
    if !addon_changes.is_empty() {
        addons::wait_until_in_effect(folder, &cluster.addons(), &addon_changes, options.trial_timeout)?;
    }
    // An earlier run may have given up on these waits. A rotation does not wait, so that no refused object blocks it.
    if !rotates && cluster.pod_encryption {
        encryption::wait_until_in_effect(&client, &cluster, options.trial_timeout)?;
    }
    if !rotates && (changes_manifests || objects.is_some()) {
        manifests::wait_until_applied(&client, &cluster, options.trial_timeout)?;
    }
    // A node that this file adds has no old settings, so it has missed nothing.
    let is_new =
        |name: &Name| new.issuance.credentials.contains_key(name) && !old.issuance.credentials.contains_key(name);
    let skipped = report.nodes.names_with(Outcome::Skipped).filter(|name| !is_new(name));
    finish(folder, &keys, &Vec::from_iter(skipped.map(Name::as_str)).join(", "), options)
}

/// Returns the folder's state with the new cluster file, the files that it names, and what another copy of the folder
/// has done to the cluster. Unless `force` is set, such changes are an error.
fn next_state(
    folder: &Folder,
    keys: &mut ClusterKeys,
    old: &mut State,
    request: Request,
    force: bool,
) -> Result<(State, Included, Option<Divergence>)> {
    let client = Client::new(keys, old)?;
    let survey = Survey::take(&client, &old.cluster);
    old.note_running(&survey.ready_names());
    let divergence = Divergence::find(&client, old, &survey.nodes)?;
    divergence.iter().filter(|_| force).for_each(|divergence| divergence.overtake(old));
    let read = if matches!(request, Request::NewKeys) { Included::read } else { Included::read_followed };
    let mut new = old.clone();
    if let Request::Apply(Some(cluster)) = request {
        ensure!(
            old.cluster.name != cluster.name || old.has_networks_of(&cluster),
            "the subnets and the DNS domain of a running cluster cannot change; put the old ones back"
        );
        seeds::vagrant::check(folder, &cluster)?;
        new = init::with_cluster_file(folder, new, *cluster)?;
    }
    let included = read(&new.cluster)?;
    age::ensure_key(keys, &new.cluster)?;
    if let Some(divergence) = divergence.as_ref().filter(|_| !force) {
        new.issuance = new.issuance.renewed(&new.cluster, included.digest()?, keys, init::now())?;
        bail!(divergence.refusal(folder, &client, old, &outlines(&new, keys, &included)?));
    }
    Ok((new, included, divergence))
}

/// Records what the first survey could not know. It missed the nodes that only the new cluster file declares, and any
/// whose agent was restarting to try another copy's settings.
fn learn_from(targets: &[Target], states: [&mut State; 2], force: bool) -> Result<()> {
    let is_ready = |target: &&Target| target.status.as_ref().is_ok_and(|status| status.stage == Stage::Ready);
    let ready = Vec::from_iter(targets.iter().filter(is_ready).map(|target| target.name.clone()));
    for state in states {
        state.note_running(&ready);
        let foreign = targets.iter().filter_map(Target::settings).filter(|it| !state.issuance.knows_of(it));
        if let Some(highest) = foreign.map(|it| it.generation.max(it.on_trial.unwrap_or(0))).max() {
            ensure!(
                force,
                "this folder is stale: a node has generation {highest} from another copy of it. Use that copy, or add \
                 --force"
            );
            state.issuance.overtake(highest);
        }
    }
    Ok(())
}

fn revision(
    owner: &NodeOrPool,
    state: &State,
    keys: &ClusterKeys,
    included: &Included,
    drops_other_entries: bool,
) -> Result<Revision> {
    let revision = Revision { drops_other_entries, ..seeds::revision(owner, state, keys, included)? };
    let (name, size) = (owner.name, serde_json::to_vec(&revision)?.len());
    ensure!(
        size <= LARGEST_SETTINGS,
        "the settings of {name} have {size} bytes, and a running node takes at most {LARGEST_SETTINGS}; put large files \
         into the image"
    );
    Ok(revision)
}

/// Lists the settings that each node and pool is to have.
fn outlines(state: &State, keys: &ClusterKeys, included: &Included) -> Result<BTreeMap<Name, SettingsOutline>> {
    let outline = |owner: &NodeOrPool| {
        Ok((owner.name.clone(), change::outline(owner, &seeds::revision(owner, state, keys, included)?)?))
    };
    Ok(parallel::map(&Vec::from_iter(state.cluster.nodes_and_pools()), outline)?.into_iter().collect())
}

fn deliver(
    rollout: &Rollout,
    targets: &[Target],
    revisions: &BTreeMap<Name, Revision>,
    report: &mut Report<SettingsChange>,
    options: &Options,
) -> Result<()> {
    let trial_seconds = options.trial_timeout.as_secs().try_into()?;
    let may_raise_quota = report.rows.iter().filter_map(|row| row.change.as_ref()).any(SettingsChange::restarts_etcd);
    // The result of the one wait for a full etcd to take writes, which all nodes of a batch share.
    let takes_writes = OnceLock::new();
    rollout.run(report, |name, planned| {
        let target = targets.iter().find(|target| target.name == name).context("it is not in the plan")?;
        // While etcd is full, only its members can be changed, and only with a change that may make room.
        if is_etcd_full(targets) && !(may_raise_quota && target.has(Role::Etcd)) {
            let outcome = takes_writes.get_or_init(|| wait_for_writes(rollout).map_err(|error| format!("{error:#}")));
            outcome.clone().map_err(anyhow::Error::msg)?;
        }
        let is_full = is_etcd_full(targets) && takes_writes.get().is_none();
        // A full etcd can keep the API servers unready, and only a change to its members ends that.
        let may_interrupt_api = options.skip_unreachable || is_full;
        rollout.wait_until_spare(
            name,
            Disruption { restarts_etcd: planned.restarts_etcd(), may_interrupt_api, may_fix_etcd: true },
        )?;
        let mut made = planned.clone();
        let whole = revisions[target.owner.name].clone();
        let revision = if target.gets_keys && !whole.config.key_version().is_first() {
            whole
        } else {
            whole.without_shared_keys()
        };
        made.not_in_effect.extend(target.deliver(&Offer { revision, trial_seconds })?);
        Ok(Plan::Change(made))
    })
}

/// Whether etcd was full when the rollout started.
fn is_etcd_full(targets: &[Target]) -> bool {
    targets.iter().any(|target| target.is_server() && target.health.is_etcd_full)
}

fn wait_for_writes(rollout: &Rollout) -> Result<()> {
    let was_reachable = |name: &Name| rollout.nodes.iter().any(|it| it.health.name == *name && it.health.is_reachable);
    wait::until("etcd to take writes again", CLEARING_ALARM, || {
        for server in rollout.servers_now().iter().filter(|server| was_reachable(&server.name)) {
            ensure!(server.is_reachable, "cannot reach {}", server.name);
            ensure!(
                !server.is_etcd_full,
                "{} says that etcd is full; apply a larger `components.etcd.quota-backend-bytes`, or run \
                 `kimg cluster etcd defrag`",
                server.name
            );
        }
        Ok(())
    })
}

fn warn_of_delays(report: &ApplyReport) {
    for row in report.nodes.rows.iter().filter(|row| row.outcome != Outcome::Failed) {
        row.change.iter().flat_map(|change| &change.not_in_effect).for_each(|note| warning!("{}: {note}", row.name));
    }
}

/// Ends a rotation if every node has the new CA. `skipped` names the nodes that were not reached.
fn finish(folder: &Locked, keys: &ClusterKeys, skipped: &str, options: &Options) -> Result<()> {
    if keys.retired_operator_ca.is_some() {
        ensure!(
            skipped.is_empty(),
            "the old operator CA is still trusted by {skipped}; switch them on or remove them, and run this again"
        );
        let mut keys = keys.clone();
        keys.retired_operator_ca = None;
        folder.save_keys(&keys)?;
        note!("no node trusts the old operator CA any more; replace every copy of the seeds and of this folder");
    } else if keys.rotation.is_some() {
        ensure!(skipped.is_empty(), "not reached: {skipped}. Switch them on or remove them, and run this again");
    } else if !skipped.is_empty() {
        let news = format!("not reached: {skipped}. Each takes the settings from the cluster when it is back");
        ensure!(options.allow_skipped || options.skip_unreachable, "{news}. With --allow-skipped, this is no error");
        note!("{news}");
    }
    Ok(())
}
