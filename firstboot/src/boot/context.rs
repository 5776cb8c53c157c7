//! What the steps of joining a cluster share.

use std::sync::Arc;

use kimg_model::decisions::plan::Plan;

use crate::{
    agent::Agent,
    kubernetes::api::Api,
    peers::Peers,
    system::{machine::Machine, progress::Progress, supervisor::Supervisor},
};

#[derive(Clone, Copy)]
pub struct Boot<'a> {
    pub plan: &'a Arc<Plan>,
    pub agent: &'a Arc<Agent>,
    pub peers: &'a Peers,
    pub supervisor: &'a Supervisor,
    pub machine: &'a Machine,
    pub progress: &'a Progress,
}

impl Boot<'_> {
    /// Returns whether the API server is ready. If it is not, the reason is shown as the boot's wait.
    pub fn is_api_ready(self, api: &Api) -> bool {
        api.unreadiness().inspect(|why| self.progress.waiting_for(&format!("the API server: {why}"))).is_none()
    }
}
