//! Chooses the nodes and their order, and refuses what would fail halfway.

use anyhow::{Context, Result, bail};
use kimg_base::parallel;
use kimg_model::{
    api::{join::check_credential, power::PowerAction, routes},
    decisions::{cluster::IssuedCredentials, rollout},
    formats::pki::Grant,
    values::{name::Name, problem::Code},
};
use time::OffsetDateTime;

use super::{
    change::{Goal, PowerChange},
    options::Options,
};
use crate::rollout::{Node, Outcome, Plan, Report, Rollout};

pub fn make(rollout: &Rollout, issued: &IssuedCredentials, options: &Options) -> Result<Report<PowerChange>> {
    if let Some(name) = options.nodes.iter().find(|name| rollout.nodes.iter().all(|node| node.report.name != **name)) {
        bail!("the cluster has no node {name}; `kimg cluster status` lists the nodes");
    }
    let is_chosen = |node: &&Node| options.nodes.is_empty() || options.nodes.contains(&node.report.name);
    let (mut chosen, mut batch) = (Vec::from_iter(rollout.nodes.iter().filter(is_chosen)), options.batch);
    if options.ends_cluster() {
        chosen.sort_by_key(|node| rollout::shutdown_turn(&node.health));
        batch = batch.or(chosen.len().try_into().ok());
    }
    let plans = parallel::map(&chosen, |node| plan(rollout, issued, node, options))?;
    let stays_down =
        |plan: &Plan<PowerChange>| matches!(plan, Plan::Change(change) if change.waits_until == Goal::Down);
    if !options.ends_cluster() && !options.consent.force {
        let leaving = chosen.iter().zip(&plans).filter(|(_, plan)| stays_down(plan)).map(|(node, _)| &node.health.name);
        check_can_lose(rollout, leaving).context(
            "the cluster cannot do without these nodes; to switch it off, run `kimg cluster shutdown --all`",
        )?;
    }
    Ok(rollout.plan(batch, chosen.iter().map(|node| &node.health).zip(plans).collect()))
}

fn plan(
    rollout: &Rollout,
    issued: &IssuedCredentials,
    Node { report, health }: &Node,
    options: &Options,
) -> Result<Plan<PowerChange>> {
    let (name, action) = (&report.name, options.action);
    let status = match report.answer() {
        Ok((status, _)) => status,
        Err(why) => return Ok(Plan::Leave(Outcome::Skipped, Some(why))),
    };
    let too_old = || format!("{name} runs kimg 0.1, which cannot do this; run `kimg cluster upgrade` first");
    let boot_id = status.boot_id.clone().with_context(too_old)?;
    let can_join_again = || {
        let outlook = rollout.client.node(&report.peer()).call::<routes::CheckReset>(&options.consent);
        let is_good = |seed: Grant| {
            issued.tombstones.get(name) <= Some(&seed.generation)
                && (seed.roles.is_server()
                    || check_credential(&seed, &issued.revocations, OffsetDateTime::now_utc()).is_ok())
        };
        anyhow::Ok(outlook.with_context(|| format!("{name} refuses"))?.seed.is_some_and(is_good))
    };
    let waits_until = match action {
        PowerAction::Shutdown => Goal::Down,
        PowerAction::Reset if !can_join_again()? => Goal::Down,
        // With its data gone, this server may have to wait for a restore.
        PowerAction::Reset if options.consent.force && check_can_lose(rollout, [name]).is_err() => Goal::Booted,
        _ if report.is_serving() => Goal::Ready,
        _ => Goal::Booted,
    };
    let runs_pods = |node: &Node| node.health.roles.runs_kubelet() && !node.report.has_error(Code::NodeRemoved);
    let has_other_node = rollout.nodes.iter().any(|other| other.report.name != *name && runs_pods(other));
    // A kubelet that does not work cannot end its pods, so a drain would never finish.
    let can_end_pods = health.roles.runs_kubelet() && report.is_ready() && !report.has_error(Code::NodeNotReady);
    let drain = options.drain_timeout.is_some() && !options.ends_cluster() && has_other_node && can_end_pods;
    Ok(Plan::Change(PowerChange { action, drain, waits_until, boot_id }))
}

fn check_can_lose<'a>(rollout: &Rollout, leaving: impl IntoIterator<Item = &'a Name>) -> Result<()> {
    Ok(rollout::check_can_lose(rollout.nodes.iter().map(|node| node.health.clone()).collect(), leaving)?)
}
