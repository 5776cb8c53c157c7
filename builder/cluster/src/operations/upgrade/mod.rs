//! `kimg cluster upgrade`: rolls updates through the cluster. `kimg_model::decisions::upgrade` makes the plan.

mod change;
pub(super) mod kept;
mod manifests;
mod node;
mod staging;
mod survey;

use std::{
    fmt, mem,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kimg_base::{note, report::step, terminal::printable_lines, update::Update, warning};
use kimg_model::{
    api::routes,
    decisions::{
        upgrade::{self, Choices, UpgradePlan},
        workload::drain::Purpose,
    },
    values::{
        name::Name,
        problem::{Code, Problem},
    },
};
use serde::Serialize;
use time::OffsetDateTime;

use self::{
    change::ImageChange,
    manifests::Finish,
    node::Upgrader,
    staging::{Staged, Stager, Traffic},
};
use super::{
    backup,
    credential::revocation,
    exclusions,
    manifests::{Applier, Difference},
    pin,
};
use crate::{
    client::{Client, Survey},
    folder::Folder,
    kubernetes::drain::Drainer,
    rollout::{Change, Outcome, Plan, Report, Rollout},
};

pub struct Options {
    pub choices: Choices,
    pub batch: Option<NonZeroUsize>,
    pub drain_timeout: Duration,
    pub trial_timeout: Duration,
    /// How long the new manifests may take to be applied, and then their workloads to be available.
    pub workload_timeout: Duration,
    pub allow_refused_objects: bool,
    pub no_snapshot: bool,
    pub allow_skipped: bool,
    pub dry_run: bool,
    /// Whether to stop once the nodes have the updates.
    pub only_stage: bool,
}

#[derive(Serialize)]
pub struct UpgradeReport {
    nodes: Report<ImageChange>,
    /// What the new manifests change, once every node runs their image.
    manifests: Vec<Difference>,
    transfers: Vec<Traffic>,
    warnings: Vec<String>,
    snapshot: Option<PathBuf>,
}

impl fmt::Display for UpgradeReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.nodes.fmt(f)?;
        self.manifests.iter().try_for_each(|difference| writeln!(f, "manifests: {difference}"))
    }
}

/// The error of an upgrade that is refused before any node is changed.
#[derive(Debug, Serialize, thiserror::Error)]
pub struct Refused {
    refusals: Vec<Problem>,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the upgrade is refused, and nothing was changed:")?;
        self.refusals.iter().try_for_each(|refusal| write!(f, "\n  {}", printable_lines(&refusal.to_string())))?;
        if self.refusals.iter().any(|refusal| refusal.code == Code::DrainBlocked) {
            f.write_str("\nOr give --no-drain, which restarts nodes with their pods on them")?;
        }
        Ok(())
    }
}

/// `show` gets the report once, also if a node has failed.
pub fn run(
    folder: &Folder,
    updates: &[Update],
    options: &Options,
    show: impl Fn(&UpgradeReport) -> Result<()>,
) -> Result<()> {
    let locked = (!options.dry_run).then(|| folder.open_for_writing()).transpose()?;
    let (client, mut state) = Client::open(folder)?;
    client.check_may_call::<routes::StageUpdate>()?;
    ensure!(
        folder.is_delegated() || folder.cluster()?.0.retired_operator_ca.is_none(),
        "some nodes would refuse the signature; finish `kimg cluster rotate` first"
    );
    let client = client.with_longer_timeout();
    let rollout = Rollout::start(&client, &state.cluster);
    let serving = rollout.nodes.iter().filter(|node| node.health.is_serving).map(|node| node.health.name.clone());
    if let Some(locked) =
        locked.as_ref().filter(|_| !folder.is_delegated() && state.note_running(&Vec::from_iter(serving)))
    {
        locked.save_state(&state)?;
    }
    let survey = survey::take(folder, &rollout)?;
    let listed: Vec<_> = updates.iter().map(|update| update.manifest.clone()).collect();
    let mut plan = upgrade::plan(&survey, &listed, &options.choices).map_err(|refusals| Refused { refusals })?;

    let refusals = staging::check_deltas(updates, &survey, &plan.steps);
    ensure!(refusals.is_empty(), Refused { refusals });
    for file in updates.iter().filter_map(Update::file) {
        step(&format!("checking {}", file.manifest.release.label()), || file.verify())?;
    }
    let stager = Stager::new(&client, updates, &survey)?;
    if options.only_stage {
        let mut report = planned(&rollout, &plan, options.batch);
        let outcome = stage(&stager, &plan, options, &mut report);
        show(&report)?;
        return outcome.and_then(|()| check_none_skipped(&report, "staged", options));
    }
    let with_kubectl = updates.iter().filter_map(Update::folder).find(|it| it.join("kubectl").is_file());
    let drainer = Drainer::new(folder, with_kubectl.map(Path::to_owned), Purpose::Upgrade, options.drain_timeout);
    check_drains(&drainer, &mut plan)?;

    let appliers = Applier::all(&client, rollout.nodes.iter().map(|node| &node.report));
    let mut forecast = manifests::forecast(folder, &appliers, updates, &survey, &mut plan)?;
    let refusals = mem::take(&mut forecast.refusals);
    ensure!(refusals.is_empty() || options.allow_refused_objects, Refused { refusals });
    plan.warnings.extend(refusals.into_iter().map(|refusal| refusal.cause));

    plan.warnings.iter().for_each(|warning| warning!("{warning}"));
    let mut report = planned(&rollout, &plan, options.batch);
    report.manifests = mem::take(&mut forecast.differences);
    if options.dry_run {
        return show(&report);
    }
    if !plan.steps.is_empty() {
        note!("{}", report.to_string().trim_end());
        if let Err(error) = stage(&stager, &plan, options, &mut report) {
            return show(&report).and(Err(error));
        }
        report.snapshot = (!options.no_snapshot).then(|| save_etcd(folder)).transpose()?;
        step("keeping the update", || kept::keep(folder, updates, &survey))?;
    }
    let (no_drain, trial_timeout) = (options.choices.no_drain, options.trial_timeout);
    let (sender, warnings) = mpsc::channel();
    let upgrader = Upgrader {
        rollout: &rollout,
        cluster: &state.cluster,
        drainer: &drainer,
        stager: &stager,
        trial_timeout,
        no_drain,
        warnings: sender.clone(),
    };
    let outcome = rollout.run(&mut report.nodes, |_, change| upgrader.upgrade(&change.0));
    // This does not ask whether a node was drained, because an interrupted earlier run may have done that.
    if outcome.is_ok()
        && !no_drain
        && plan.steps.iter().any(|step| step.roles.runs_kubelet() && !step.is_live)
        && let Err(error) = drainer.spread_dns()
    {
        sender.send(format!("{error:#}"))?;
    }
    report.warnings.extend(warnings.try_iter().inspect(|warning| warning!("{warning}")));
    show(&report)?;
    if !folder.is_delegated() {
        // A node that ran kimg 0.1 has no list of revoked delegates, and had no key to pin.
        let nodes = Survey::take(&client, &state.cluster).nodes;
        revocation::tell(&client, &state, &nodes);
        pin::check(folder, &nodes).ok();
    }
    outcome?;
    // Under kimg 0.1 only a removed node's own agent kept it out, so the upgraded control planes must be told.
    exclusions::send_with_retries(&client, &state)
        .context("removed nodes are not shut out yet; run this again")?
        .check_no_doubt()?;
    check_none_skipped(&report, "upgraded", options)?;
    let (limit, allow_skipped) = (options.workload_timeout, options.allow_skipped);
    Finish { folder, client: &client, cluster: &state.cluster, limit, allow_skipped }.run(updates, &forecast)
}

/// Gets the updates onto all nodes before any of them changes, and records the outcome.
fn stage(stager: &Stager, plan: &UpgradePlan, options: &Options, report: &mut UpgradeReport) -> Result<()> {
    let mut failures = Vec::new();
    for (step, outcome) in stager.stage_all(&plan.steps) {
        match outcome {
            Ok(Staged::Now(traffic)) => {
                note!("{traffic}");
                report.transfers.push(traffic);
            }
            Ok(Staged::Unreachable(error)) if options.only_stage => {
                report.nodes.set(&step.name, Outcome::Skipped, &error)
            }
            Ok(Staged::Already | Staged::Unreachable(_)) => {}
            Err(error) => {
                report.nodes.set(&step.name, Outcome::Failed, &error);
                failures.push(format!("{}: {error:#}", step.name));
            }
        }
    }
    ensure!(failures.is_empty(), "{}\n{}", printable_lines(&failures.join("\n")), ImageChange::AFTER_FAILURE);
    Ok(())
}

fn check_none_skipped(report: &UpgradeReport, done: &str, options: &Options) -> Result<()> {
    let skipped = Vec::from_iter(report.nodes.names_with(Outcome::Skipped).map(Name::as_str)).join(", ");
    ensure!(
        skipped.is_empty() || options.allow_skipped,
        "not {done}, because they did not answer: {skipped}. Run this again when they are back, or give --allow-skipped"
    );
    Ok(())
}

/// Refuses if a drain would be blocked, and adds the drains' warnings to the plan.
fn check_drains(drainer: &Drainer, plan: &mut UpgradePlan) -> Result<()> {
    let drained: Vec<_> = plan.steps.iter().filter(|step| step.drain).map(|step| &step.name).collect();
    if !drained.is_empty() {
        let forecast = drainer.check(&drained).context("nothing was changed; --no-drain goes on without the API")?;
        ensure!(forecast.blockers.is_empty(), Refused { refusals: forecast.blockers });
        plan.warnings.extend(forecast.warnings);
    }
    Ok(())
}

/// Lists the nodes that will be upgraded, and then the others.
fn planned(rollout: &Rollout, plan: &UpgradePlan, batch: Option<NonZeroUsize>) -> UpgradeReport {
    let steps = plan.steps.iter().map(|step| (&step.name, Plan::Change(ImageChange(step.clone()))));
    let others = plan.untouched.iter().map(|node| (&node.name, ImageChange::none(&node.why)));
    let health = |name: &Name| rollout.nodes.iter().map(|node| &node.health).find(|health| health.name == *name);
    let plans = steps.chain(others).filter_map(|(name, plan)| Some((health(name)?, plan))).collect();
    UpgradeReport {
        nodes: rollout.plan(batch, plans),
        manifests: Vec::new(),
        transfers: Vec::new(),
        warnings: plan.warnings.clone(),
        snapshot: None,
    }
}

fn save_etcd(folder: &Folder) -> Result<PathBuf> {
    let now = OffsetDateTime::now_utc();
    let name = format!("before-upgrade-{}-{:02}{:02}{:02}.db", now.date(), now.hour(), now.minute(), now.second());
    let file = folder.snapshots().join(name);
    backup::take(folder, &mut backup::Target::File(&file))
        .context("nothing was changed, because etcd could not be saved first; --no-snapshot skips that")?;
    Ok(file)
}
