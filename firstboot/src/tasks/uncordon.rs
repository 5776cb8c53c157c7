//! Lifts the cordon that a reboot, a shutdown or a reset has left, so that a node which is switched on takes pods again.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kimg_model::decisions::{
    plan::Plan,
    workload::{drain::Purpose, objects::Node},
};

use crate::{
    kubernetes::{api::NODES, kubelet},
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Starts the task. The Node must be Ready. `kimg cluster status` reports a cordon that stays.
pub fn start(plan: Arc<Plan>, supervisor: &Supervisor) {
    supervisor.repeat(Task::Uncordon, Duration::ZERO, move |supervisor| {
        lift(&supervisor.machine, &plan).map_or(Next::After(AFTER_FAILURE), |()| Next::Done)
    });
}

fn lift(machine: &Machine, plan: &Plan) -> Result<()> {
    let (api, path, boot_id) = (kubelet::api(machine, plan)?, format!("{NODES}/{}", plan.name), machine.boot_id()?);
    let node: Node = api.get(&path)?.unwrap_or_default();
    if node.metadata.annotations.get(Purpose::Restart.annotation()).is_some_and(|boot| *boot != boot_id) {
        api.patch(&path, &Purpose::Restart.cordon_patch(None))?;
    }
    Ok(())
}
