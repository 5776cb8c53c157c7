//! `kimg cluster reboot`, `shutdown` and `reset`.

mod change;
mod node;
mod options;
mod plan;

use std::fmt;

use anyhow::{Context, Result, ensure};
use kimg_base::{terminal::printable, warning};
use kimg_model::{
    api::{
        power::{ERASED_BY_RESET, PowerAction},
        routes,
    },
    decisions::workload::drain::Purpose,
    values::name::Name,
};
use serde::Serialize;

pub use self::options::Options;
use self::{change::PowerChange, node::Switch};
use crate::{
    client::Client,
    folder::Folder,
    kubernetes::drain::Drainer,
    rollout::{Outcome, Report, Rollout},
};

#[derive(Serialize)]
pub struct PowerReport {
    nodes: Report<PowerChange>,
}

impl fmt::Display for PowerReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.nodes.fmt(f)
    }
}

/// Before a reset, `confirm` gets the cluster's name and what will be erased, and can stop it with an error. `show` gets
/// the report once, also if a node has failed.
pub fn run(
    folder: &Folder,
    options: &Options,
    confirm: impl FnOnce(&Name, &str) -> Result<()>,
    show: impl Fn(&PowerReport) -> Result<()>,
) -> Result<()> {
    let (_locked, client, state) = Client::open_locked(folder)?;
    client.check_may_call::<routes::Power>()?;
    // A removed node still has keys to erase, and power to switch off.
    let mut cluster = state.cluster;
    cluster.nodes.extend(state.withheld.into_iter().filter(|node| options.nodes.contains(&node.name)));
    let client = client.with_longer_timeout();
    let rollout = Rollout::start(&client, &cluster);
    ensure!(
        !options.nodes.is_empty() || cluster.pools.is_empty() || rollout.has_node_list || options.allow_skipped,
        "no control plane can name the pools' workers; to go on without them, add --allow-skipped"
    );
    let mut report =
        PowerReport { nodes: plan::make(&rollout, &state.issuance, options).context("nothing was changed")? };
    let skipped = Vec::from_iter(report.nodes.names_with(Outcome::Skipped).map(Name::as_str)).join(", ");
    let drainer = Drainer::new(folder, None, Purpose::Restart, options.drain_timeout.unwrap_or_default());
    let changes = || report.nodes.rows.iter().filter_map(|row| Some((&row.name, row.change.as_ref()?)));
    let drained = Vec::from_iter(changes().filter(|(_, change)| change.drain).map(|(name, _)| name));
    check_drains(&drainer, &drained).context("nothing was changed; --no-drain goes on with the pods in place")?;
    let has_drains = !drained.is_empty();
    if options.dry_run {
        return show(&report);
    }
    if options.action == PowerAction::Reset && changes().next().is_some() {
        let what = "This erases everything that these nodes have stored, and reboots them:";
        confirm(&cluster.name, &format!("{report}{what}\n{ERASED_BY_RESET}"))?;
    }
    let switch = Switch { rollout: &rollout, cluster: &cluster, drainer: &drainer, options };
    let outcome = rollout.run(&mut report.nodes, |name, change| switch.carry_out(name, change));
    if options.action == PowerAction::Reset {
        report.nodes.names_with(Outcome::Changed).try_for_each(|name| folder.forget_pin(name))?;
    }
    show(&report)?;
    outcome?;
    if has_drains && let Err(error) = drainer.spread_dns() {
        warning!("{error:#}");
    }
    ensure!(
        skipped.is_empty() || options.allow_skipped,
        "not reached: {skipped}. With --allow-skipped, this is no error"
    );
    Ok(())
}

fn check_drains(drainer: &Drainer, nodes: &[&Name]) -> Result<()> {
    if !nodes.is_empty() {
        let forecast = drainer.check(nodes)?;
        let reasons: String =
            forecast.blockers.iter().map(|it| format!("\n  {}", printable(&it.to_string()))).collect();
        ensure!(reasons.is_empty(), "a drain would be blocked:{reasons}");
        forecast.warnings.iter().for_each(|warning| warning!("{warning}"));
    }
    Ok(())
}
