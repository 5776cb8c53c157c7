//! The requests and responses for updating a node's image.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    formats::update::{Release, Slot},
    values::digest::Digest,
};

/// The full names of container images.
pub type ImageNames = BTreeSet<String>;

/// The state of a node's slots and of any update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct UpdateStatus {
    pub running: Release,
    pub slot: Slot,
    pub slot_size: u64,
    /// The image that the node has received and verified, and does not run yet.
    pub staged: Option<Digest>,
    pub phase: Phase,
    /// The container images that the node has kept from earlier images.
    #[serde(default)]
    pub kept_images: ImageNames,
    /// The update that other nodes can fetch from this one, by the digest of its `update.json`.
    #[serde(default)]
    pub shares: Option<Digest>,
    /// Whether the node cannot read the catalog of its workloads. The update that it runs repairs that.
    #[serde(default)]
    pub has_damaged_workloads: bool,
    /// Present only if the node is an etcd voter and etcd has quorum.
    pub etcd: Option<ServingMember>,
}

/// What an etcd voter with quorum reports about its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServingMember {
    /// The number of voters in etcd's member list, which may exceed the number of declared etcd nodes.
    pub voters: usize,
}

/// Where a node is in the process of updating.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Phase {
    Settled,
    /// The node is about to restart into this image.
    Restarting {
        image: Digest,
    },
    OnTrial,
    /// The last trial failed, and the node is back in its old slot.
    RolledBack {
        image: Digest,
        reason: String,
    },
}

impl Phase {
    /// Whether a trial is under way, or about to begin.
    pub fn is_trial(&self) -> bool {
        matches!(self, Self::Restarting { .. } | Self::OnTrial)
    }
}

impl UpdateStatus {
    /// Returns the image on trial, if a trial is under way.
    pub fn image_on_trial(&self) -> Option<Digest> {
        match self.phase {
            Phase::Restarting { image } => Some(image),
            Phase::OnTrial => Some(self.running.id),
            Phase::Settled | Phase::RolledBack { .. } => None,
        }
    }
}

/// A request to boot a staged image on trial.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TrialRequest {
    pub image: Digest,
    /// How long the node has to become healthy after it boots.
    pub seconds: u32,
    /// Whether the new slot is kept as soon as its etcd has started, because the old slot's etcd could no longer join
    /// the cluster after that.
    pub is_one_way: bool,
}
