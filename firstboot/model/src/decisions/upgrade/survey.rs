//! The facts that an upgrade is planned from.

use crate::{
    api::update::UpdateStatus,
    decisions::rollout::NodeHealth,
    values::{name::Host, version::Version},
};

#[derive(Clone, Debug)]
pub struct Survey {
    /// In the order of a rollout.
    pub nodes: Vec<Node>,
    /// The container images that the cluster uses, or why the API could not be asked.
    pub image_uses: Result<Vec<ImageUse>, String>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub health: NodeHealth,
    pub address: Host,
    /// The state of the node's slots, or why it did not answer.
    pub slots: Result<UpdateStatus, String>,
    pub registration: Option<Registration>,
}

impl std::ops::Deref for Node {
    type Target = NodeHealth;

    fn deref(&self) -> &NodeHealth {
        &self.health
    }
}

/// What the node's Node object says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registration {
    pub kubelet: Option<Version>,
    pub is_ready: bool,
    /// Whether an upgrade has cordoned the node, and not uncordoned it yet.
    pub is_cordoned_by_upgrade: bool,
}

/// A container image, and one object that needs it.
#[derive(Clone, Debug)]
pub struct ImageUse {
    /// The full name, under which containerd looks the image up.
    pub image: String,
    /// A pod, or a controller such as a Deployment.
    pub user: String,
    pub node: Option<String>,
    /// Whether the next image's manifests or a controller will change the object, so that nobody need do so by hand.
    pub is_managed: bool,
}
