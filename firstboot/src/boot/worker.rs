//! Joins a worker to its cluster: any control plane can sign its certificates.

use std::time::Duration;

use anyhow::bail;
use kimg_model::{
    api::status::Stage,
    values::{
        ports,
        problem::{Code, Problem},
    },
};

use super::context::Boot;
use crate::{
    kubernetes::{join, kubelet},
    system::task::Task,
};

/// How long unreachable control planes are not reported, because machines that start together boot at different speeds.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(8);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);

impl Boot<'_> {
    /// Joins the cluster, and returns once kubelet has valid certificates.
    pub fn join_as_worker(self) {
        let Self { plan, peers, machine, progress, .. } = self;
        progress.enter(Stage::Join);
        if kubelet::certificates_expire(machine, plan).is_some_and(|end| end > machine.clock.utc()) {
            return;
        }
        let started = machine.clock.now();
        progress.until(Task::Join, || {
            let Err(no_answer) = join::ask_control_planes(machine, plan, peers)? else { return Ok(Some(())) };
            let answers = no_answer.answers.join("; ");
            if !no_answer.is_any_reachable && machine.clock.since(started) > UNREACHABLE_GRACE {
                let remedy = format!("Power one on, and let nodes reach its port {}", ports::AGENT);
                bail!(Problem::new(
                    Code::ControlPlanesUnreachable,
                    format!("no control plane answers ({answers})"),
                    remedy
                ));
            }
            progress.waiting_for(&format!("a control plane to admit this node ({answers})"));
            machine.clock.sleep(BETWEEN_ROUNDS);
            Ok(None)
        });
    }
}
