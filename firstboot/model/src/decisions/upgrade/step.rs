//! The upgrade of one node.

use crate::{
    api::update::{ImageNames, UpdateStatus},
    formats::update::Release,
    values::{
        digest::Digest,
        name::{Host, Name},
        peer::Peer,
        roles::Roles,
    },
};

#[derive(Clone, Debug)]
pub struct NodeUpgrade {
    pub name: Name,
    pub address: Host,
    pub roles: Roles,
    pub from: Release,
    pub to: Release,
    /// Whether only the workloads change, so that the node keeps running.
    pub is_live: bool,
    pub drain: bool,
    /// The container images that are in use and that the update lacks. The node keeps them.
    pub kept_images: ImageNames,
    /// See [`crate::api::update::TrialRequest::is_one_way`].
    pub one_way: bool,
}

impl NodeUpgrade {
    pub fn peer(&self) -> Peer {
        Peer { name: self.name.clone(), address: self.address.clone() }
    }

    /// Whether a node in this state has yet to be told to move to the update.
    pub fn is_due(&self, slots: &UpdateStatus) -> bool {
        (slots.running.id != self.to.id || slots.has_damaged_workloads) && slots.image_on_trial().is_none()
    }

    /// `update` is the digest of the manifest, in which a signed build differs from its unsigned twin.
    pub fn needs_staging(&self, slots: &UpdateStatus, update: Digest) -> bool {
        self.is_due(slots) && (slots.staged != Some(self.to.id) || slots.shares.is_some_and(|own| own != update))
    }

    /// A node that already runs the update does not restart again.
    pub fn restarts(&self) -> bool {
        !self.is_live && self.from != self.to
    }
}
