//! Shows the node's problems as conditions of its Node, and as Events.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    decisions::{
        plan::Plan,
        workload::{conditions, objects::Node},
    },
    values::problem::Problem,
};

use crate::{
    diagnostics::redaction,
    kubernetes::{api::NODES, kubelet, nodes::Nodes},
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// A problem is shown once two rounds in a row have seen it.
const INTERVAL: Duration = Duration::from_secs(5);
/// How often the Node is checked without a change, because a restore or a new Node loses the conditions.
const REFRESH: Duration = Duration::from_mins(10);
const MOST_EVENTS_AT_ONCE: usize = 10;

fn has(problems: &[Problem], wanted: &Problem) -> bool {
    problems.iter().any(|it| (&it.code, &it.subject, it.severity) == (&wanted.code, &wanted.subject, wanted.severity))
}

pub fn start(plan: Arc<Plan>, nodes: Arc<Nodes>, supervisor: &Supervisor) {
    let (mut seen, mut shown, mut written) = (Vec::new(), Vec::new(), None);
    supervisor.repeat(Task::Conditions, INTERVAL, move |Supervisor { machine, progress, .. }| {
        let before = std::mem::replace(&mut seen, progress.status().problems);
        let lasting = Vec::from_iter(seen.iter().filter(|problem| has(&before, problem)).cloned());
        let is_shown = lasting.len() == shown.len() && lasting.iter().all(|problem| has(&shown, problem));
        let is_due = !is_shown || written.is_none_or(|at| machine.clock.since(at) > REFRESH);
        // A failure is tried again and not reported: its causes, such as a full etcd, are problems of their own.
        if is_due && nodes.is_watching() && show(machine, &plan, &lasting, &shown).is_ok() {
            (shown, written) = (lasting, Some(machine.clock.now()));
        }
        Next::After(INTERVAL)
    });
}

fn show(machine: &Machine, plan: &Plan, problems: &[Problem], shown: &[Problem]) -> Result<()> {
    let (api, path, now) = (kubelet::api(machine, plan)?, format!("{NODES}/{}", plan.name), machine.clock.utc());
    let node: Node = api.get(&path)?.context("the cluster has no such Node")?;
    if let Some(status) = conditions::status(&node, problems, now) {
        api.apply(&format!("{path}/status"), &status)?;
    }
    for problem in problems.iter().filter(|problem| !has(shown, problem)).take(MOST_EVENTS_AT_ONCE) {
        let text = redaction::redactor(machine).clean(&problem.to_string());
        api.create("/api/v1/namespaces/default/events", &conditions::event(&plan.name, problem, &text, now))?;
    }
    Ok(())
}
