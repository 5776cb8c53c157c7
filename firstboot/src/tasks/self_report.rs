//! Keeps the node's report on its Node up to date. Other nodes read from it what this one runs, and how to reach its pods.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fs_err as fs;
use kimg_model::{
    decisions::{join::SelfReport, plan::Plan},
    values::wireguard::Encryption,
};
use serde_json::json;

use super::grace::GracePeriod;
use crate::{
    host::wireguard,
    kubernetes::{api::NODES, kubelet, nodes::Nodes},
    state::settings,
    system::{
        progress::as_problem,
        supervisor::{Next, Supervisor},
        task::Task,
    },
    update::record::Record,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long writes may fail unreported, as while an API server restarts.
const GRACE: Duration = Duration::from_secs(30);

/// Returns whether neither the node's image nor its settings are on trial.
pub fn is_settled(plan: &Plan, supervisor: &Supervisor) -> Result<bool> {
    Ok(!settings::is_on_trial(&supervisor.progress) && !Record::load()?.phase(plan.image.id)?.is_trial())
}

pub fn current(plan: &Plan, supervisor: &Supervisor) -> Result<SelfReport> {
    Ok(SelfReport {
        boot_id: supervisor.machine.boot_id()?,
        recipe: plan.image.name.clone(),
        image: plan.image.id,
        generation: plan.config.generation,
        is_settled: is_settled(plan, supervisor)?,
        mtu: fs::read_to_string(format!("/sys/class/net/{}/mtu", plan.interface.name))?.trim().parse()?,
        encryption: wireguard::state(),
    })
}

pub fn start(plan: Arc<Plan>, nodes: Arc<Nodes>, supervisor: &Supervisor) {
    let (mut view, mut grace) = (nodes.view(), GracePeriod::new(GRACE, supervisor.machine.clock.now()));
    supervisor.repeat(Task::SelfReport, Duration::ZERO, move |supervisor| {
        view = nodes.next_view(&view, INTERVAL);
        let own = view.census.admitted.get(plan.name.as_str()).filter(|_| nodes.is_watching());
        let outcome = own.map_or(Ok(false), |own| publish(&plan, own.report.as_ref(), supervisor));
        // A full etcd or a webhook may refuse the write. The node's pods suffer only if the others have a wrong key for it.
        let key = |encryption: Option<Encryption>| encryption.map(|it| it.key);
        let has_right_key = || key(own.and_then(|own| own.report.as_ref()?.encryption)) == key(wireguard::state());
        let problem = outcome.as_ref().err().map(|error| as_problem(Task::SelfReport, error));
        let problem = problem.map(|problem| if has_right_key() { problem.into_warning() } else { problem });
        supervisor.progress.report(Task::SelfReport, grace.filter(problem, supervisor.machine.clock.now()));
        if matches!(outcome, Ok(false)) { Next::NOW } else { Next::After(INTERVAL) }
    });
}

/// Writes the report if it differs from the `published` one, and returns whether it did.
fn publish(plan: &Plan, published: Option<&SelfReport>, supervisor: &Supervisor) -> Result<bool> {
    let report = current(plan, supervisor)?;
    // A report without a key would invite plain traffic.
    if published == Some(&report) || report.encryption.is_some() != plan.config.pod_encryption {
        return Ok(false);
    }
    let patch = json!({ "metadata": { "annotations": { SelfReport::ANNOTATION: json!(report).to_string() } } });
    kubelet::api(&supervisor.machine, plan)?.patch(&format!("{NODES}/{}", plan.name), &patch).map(|_| true)
}
