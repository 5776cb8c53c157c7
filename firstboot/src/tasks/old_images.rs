//! Frees the room that the last image's containers took, once the node cannot roll back to it.

use std::{sync::Arc, time::Duration};

use crate::{
    agent::Agent,
    system::{supervisor::Next, task::Task},
};

const INTERVAL: Duration = Duration::from_secs(5);

pub fn start(agent: Arc<Agent>) {
    agent.supervisor.clone().repeat(Task::OldImages, Duration::ZERO, move |supervisor| {
        let outcome = agent.updates.drop_old_containers();
        supervisor.progress.check_as_warning(Task::OldImages, &outcome);
        if matches!(outcome, Ok(true)) { Next::Done } else { Next::After(INTERVAL) }
    });
}
