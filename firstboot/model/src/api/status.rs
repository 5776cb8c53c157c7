//! What a node reports about itself.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

use crate::{
    formats::snapshot::SnapshotName,
    values::{digest::Digest, name::Name, problem::Problem, roles::Roles, version::Version},
};

/// The steps of a boot, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Seed,
    Host,
    Preflight,
    Images,
    Etcd,
    ControlPlane,
    Join,
    Kubelet,
    Ready,
    /// A stage that only a newer node knows. It sorts before all others, so it never counts as ready.
    #[serde(other)]
    Unknown = -1,
}

impl Stage {
    pub const ALL: [Self; 9] = [
        Self::Seed,
        Self::Host,
        Self::Preflight,
        Self::Images,
        Self::Etcd,
        Self::ControlPlane,
        Self::Join,
        Self::Kubelet,
        Self::Ready,
    ];
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A node's report of its boot progress and its problems.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct NodeStatus {
    pub name: Option<Name>,
    pub address: Option<IpAddr>,
    pub roles: Roles,
    pub image: String,
    pub kubernetes: Option<Version>,
    /// kimg 0.1 reports none of the fields from here to `newest_in_s3`.
    pub kimg_version: Option<String>,
    pub etcd_version: Option<String>,
    pub boot_id: Option<String>,
    /// The fingerprint of the key that the node made for itself. It is for people; callers get it from the handshake.
    pub node_key: Option<Digest>,
    /// The state partition. This and `memory` are measured for each request, and are not in the node's status file.
    pub disk: Option<Space>,
    pub memory: Option<Space>,
    /// The newest of the node's snapshots that it has seen in S3.
    pub newest_in_s3: Option<SnapshotName>,
    pub settings: Option<super::settings::SettingsStatus>,
    /// The newer settings that the node supports. kimg 0.1 reports none.
    pub understands: BTreeSet<String>,
    pub nearest_expiry: Option<crate::formats::pki::renewal::Expiry>,
    pub stage: Stage,
    pub waiting_for: Option<String>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// The changes of settings that have not taken effect yet, each with when it will.
    pub not_in_effect: Vec<String>,
    pub timeline: Vec<StageStart>,
}

impl NodeStatus {
    /// Returns the problems that are errors rather than warnings.
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.is_error())
    }

    /// Whether the node is ready and has no errors.
    pub fn is_healthy(&self) -> bool {
        self.stage == Stage::Ready && self.errors().next().is_none()
    }
}

/// The size of a disk or of memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Space {
    pub size: u64,
    pub available: u64,
}

/// What the API shows about DNS, kube-proxy and the controllers.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct WorkloadHealth {
    pub problems: Vec<Problem>,
    pub has_ready_dns_pod: bool,
}

/// When a stage of the boot began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageStart {
    pub stage: Stage,
    /// The time since `kimg-firstboot` started.
    pub seconds: f64,
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;

    #[test]
    fn a_newer_nodes_stage_and_problem_are_read_and_never_count_as_ready() {
        let status = json!({
            "stage": "firmware", "timeline": [{ "stage": "firmware", "seconds": 1.0 }], "later-field": 1,
            "problems": [{ "code": "later-code", "cause": "why", "remedy": "How", "severity": "low" }],
        });
        let status: NodeStatus = serde_json::from_value(status).unwrap();
        assert_eq!(
            (status.stage.to_string(), &*status.problems[0].code.to_string()),
            ("unknown".to_owned(), "later-code")
        );
        assert!(status.stage < Stage::Seed);
    }
}
