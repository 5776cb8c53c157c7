//! A control plane's copy of the mesh, which the workers follow.

use std::sync::Arc;

use anyhow::{Context, Result};
use kimg_model::{
    api::mesh::{MeshNodes, MeshUpdate, MeshVersion},
    decisions::join::MeshLog,
};
use tokio::sync::watch;

/// Requests wait on the channel without taking a thread.
pub struct MeshSource(watch::Sender<State>);

struct State {
    log: MeshLog,
    /// Whether the last attempt to list the Nodes has succeeded.
    is_current: bool,
}

impl MeshSource {
    /// `id` must differ from that of every other source, and of every earlier run.
    pub fn new(id: u64) -> Self {
        Self(watch::Sender::new(State { log: MeshLog::new(id), is_current: false }))
    }

    pub fn publish(&self, nodes: Arc<MeshNodes>, is_current: bool) {
        self.0.send_if_modified(|state| {
            let before = (state.log.version(), state.is_current);
            state.log.record(nodes);
            state.is_current = is_current;
            before != (state.log.version(), is_current)
        });
    }

    /// Waits for as long as `known` is the newest version, and this source would hear of a newer one.
    pub async fn wait_for_newer(&self, known: Option<MeshVersion>) {
        self.0.subscribe().wait_for(|state| !state.is_current || known != Some(state.log.version())).await.ok();
    }

    pub fn since(&self, known: Option<MeshVersion>) -> Result<MeshUpdate> {
        let state = self.0.borrow();
        state.is_current.then(|| state.log.since(known)).context("no API server lists the Nodes for it")
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Waker},
    };

    use super::*;

    #[test]
    fn a_source_that_has_lost_the_api_sends_its_workers_elsewhere() {
        let source = MeshSource::new(7);
        let waits =
            |known| pin!(source.wait_for_newer(known)).poll(&mut Context::from_waker(Waker::noop())).is_pending();
        assert!(source.since(None).is_err());
        source.publish(Arc::default(), true);
        let known = Some(source.since(None).unwrap().version);
        assert!(waits(known) && !waits(None));
        source.publish(Arc::default(), false);
        assert!(!waits(known) && source.since(known).is_err());
    }
}
