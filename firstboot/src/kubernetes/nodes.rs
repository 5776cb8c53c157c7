//! The agent's view of the cluster's Node objects, which one task updates and others wait on.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::Duration,
};

use kimg_model::{api::mesh::MeshNodes, decisions::join::NodeInventory, values::name::Name};

/// The parts of the Nodes that the agent acts on. Heartbeats are left out, so that they wake no task.
#[derive(Clone, Default, PartialEq)]
pub struct View {
    /// All Nodes on a control plane, and only its own on a worker.
    pub census: NodeInventory,
    /// Empty until the API, or on a worker a control plane, has answered.
    pub mesh: Arc<MeshNodes>,
    /// This node's readiness in this boot, or `None` until the API has answered.
    pub own: Option<Readiness>,
}

impl View {
    /// Returns whether this Node was made by its kubelet and not admitted, so that it lacks labels, taints and a route.
    pub fn is_unadmitted(&self, name: &Name) -> bool {
        self.census.unadmitted.contains_key(name.as_str())
    }
}

#[derive(Clone, PartialEq)]
pub enum Readiness {
    Ready,
    Not(String),
}

#[derive(Default)]
pub struct Nodes {
    view: Mutex<Arc<View>>,
    changed: Condvar,
    is_watching: Mutex<bool>,
    watch_ended: Condvar,
}

impl Nodes {
    pub fn view(&self) -> Arc<View> {
        self.view.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits until the view differs from `known`, or until the timeout.
    pub fn next_view(&self, known: &Arc<View>, timeout: Duration) -> Arc<View> {
        let view = self.view.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(view, timeout, |view| Arc::ptr_eq(view, known));
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    /// Returns whether this node has a watch open on an API server.
    pub fn is_watching(&self) -> bool {
        *self.is_watching.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_watching(&self, is_watching: bool) {
        *self.is_watching.lock().unwrap_or_else(PoisonError::into_inner) = is_watching;
        if !is_watching {
            self.watch_ended.notify_all();
        }
    }

    pub fn wait_while_watching(&self) {
        let is_watching = self.is_watching.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.watch_ended.wait_while(is_watching, |is_watching| *is_watching));
    }

    /// Replaces the view, and wakes the tasks that wait for a change.
    pub fn publish(&self, new: View) {
        let mut view = self.view.lock().unwrap_or_else(PoisonError::into_inner);
        if **view != new {
            *view = Arc::new(new);
            self.changed.notify_all();
        }
    }
}
