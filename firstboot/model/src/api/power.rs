//! The requests that reboot a machine, switch it off, or erase it.

use std::fmt;

use serde::{Deserialize, Serialize};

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
    /// Whether a reset may lose etcd data, and any action may end a trial.
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ResetOutlook {
    /// Whether a seed is attached with which the erased node can join again.
    pub has_seed: bool,
}
