//! Applies the manifests when they are due, and reports what is refused.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::{grace::GracePeriod, self_report};
use crate::{
    kubernetes::{
        api::NODES,
        manifests::{Left, Manifests, Overtaken, Stored, baked},
        objects::Node,
    },
    state::images::ImageState,
    system::{
        progress::as_problem,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const IDLE: Duration = Duration::from_secs(5);
const BUSY: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(3);
/// How long the work may be interrupted unreported, as while the API server restarts.
const GRACE: Duration = Duration::from_secs(30);

/// Starts the task. The boot waits for the first round only: an object may need a webhook that starts later, and a hook
/// needs a node to run on.
pub fn start(manifests: Arc<Manifests>, supervisor: &Supervisor) {
    let has_objects = baked::exist(&manifests.plan.image) || manifests.plan.config.manifests.is_some();
    let mut grace = GracePeriod::new(GRACE, supervisor.machine.clock.now());
    let mut round = move |supervisor: &Supervisor| {
        let Supervisor { machine, progress, .. } = supervisor;
        let (Left { problem, hook }, pause) = match work(&manifests, supervisor) {
            Ok(Some(left)) if left.problem.is_some() => (left, AFTER_REFUSAL),
            Ok(Some(left)) => (left, BUSY),
            Ok(None) => (Left::default(), IDLE),
            Err(error) if error.is::<Overtaken>() => return BUSY,
            Err(error) => {
                let lasting = grace.filter(Some(as_problem(Task::Manifests, &error)), machine.clock.now());
                lasting.into_iter().for_each(|problem| progress.report(Task::Manifests, Some(problem)));
                return AFTER_REFUSAL;
            }
        };
        grace.filter(None, machine.clock.now());
        progress.report(Task::Manifests, problem);
        progress.task_waits_for(Task::Manifests, hook.map(|title| format!("the hook {title} to finish")).as_deref());
        pause
    };
    let mut delay = Duration::ZERO;
    if has_objects {
        supervisor.progress.waiting_for("the manifests to be applied");
        delay = round(supervisor);
    }
    supervisor.repeat(Task::Manifests, delay, move |supervisor| Next::After(round(supervisor)));
}

fn work(manifests: &Manifests, supervisor: &Supervisor) -> Result<Option<Left>> {
    // A node on trial may still go back, and what it had applied would stay.
    if !self_report::is_settled(&manifests.plan, supervisor)? {
        return Ok(None);
    }
    // Other tasks report an API that is down.
    let Ok(mut stored) = Stored::read(&manifests.api) else { return Ok(None) };
    let is_founding = stored.ledger.is_blank() && !has_run_older_image(manifests)?;
    manifests.advance(&mut stored, is_founding)
}

/// Whether a cluster with a blank ledger is being upgraded from kimg 0.1, which wrote none for an image without manifests.
fn has_run_older_image(Manifests { plan, api, .. }: &Manifests) -> Result<bool> {
    let is_old =
        |node: &Node| node.listed(node.open_record(&plan.config.trusted_kubernetes_cas())).is_old_control_plane();
    Ok(ImageState::running()?.predecessor()?.is_some() || api.list::<Node>(NODES)?.iter().any(is_old))
}
