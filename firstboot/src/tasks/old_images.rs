//! Frees the room that earlier images take, once nothing needs them.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use crate::{
    agent::Agent,
    containerd::Containerd,
    system::{supervisor::Next, task::Task},
};

const INTERVAL: Duration = Duration::from_secs(10);

pub fn start(agent: Arc<Agent>, containerd: Option<Containerd>) {
    agent.supervisor.clone().repeat(Task::OldImages, Duration::ZERO, move |supervisor| {
        let outcome = tidy_up(&agent, containerd.as_ref());
        supervisor.progress.check_as_warning(Task::OldImages, &outcome);
        if matches!(outcome, Ok(true)) { Next::Done } else { Next::After(INTERVAL) }
    });
}

/// Returns whether nothing is left to wait for. Only a change of image, and so a new run of the agent, adds more.
fn tidy_up(Agent { image, updates, .. }: &Agent, containerd: Option<&Containerd>) -> Result<bool> {
    if crate::workloads::is_damaged(image) {
        return Ok(true);
    }
    let has_earlier_layers = containerd.map_or(Ok(false), |it| it.retire_layers(image))?;
    Ok(updates.delete_leftovers()? && !has_earlier_layers)
}
