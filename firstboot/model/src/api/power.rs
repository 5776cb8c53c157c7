//! The requests that reboot a machine, switch it off, or erase it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::formats::pki::Grant;

/// What a reset erases, for the question that comes before it.
pub const ERASED_BY_RESET: &str = "  - etcd's data, its snapshots, and the data that restores set aside
  - the node's keys, machine id, SSH host keys and its copy of the seed
  - pulled images, logs, and pods' volumes on the system disk
  - everything added to or changed in /etc, /home, /mnt, /opt, /root, /srv and /var
Other disks keep their data, except for etcd's data and kubelet's keys.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PowerAction {
    Reboot,
    Shutdown,
    Reset,
}

impl fmt::Display for PowerAction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PowerRequest {
    pub action: PowerAction,
    /// The boot to end. A node that has booted since does nothing, so the request is safe to repeat.
    pub boot_id: String,
    pub consent: Consent,
}

/// What the operator accepts to lose.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Consent {
    /// Any etcd data, and a trial.
    pub force: bool,
    /// The data of earlier etcd clusters, which every node keeps after a restore.
    pub erase_old_data: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ResetOutlook {
    /// The grant of the attached seed, if that has the cluster's present keys.
    pub seed: Option<Grant>,
}
