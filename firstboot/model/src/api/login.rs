//! How a delegate with the role `operator` gets into Kubernetes.

use serde::{Deserialize, Serialize};
use time::Duration;

use crate::formats::pki::Subject;

/// The group that has every right. It has them from RBAC, where they can be taken away again.
pub const ADMINISTRATORS: &str = "kubeadm:cluster-admins";

/// A control plane's answer, as PEM.
#[derive(Serialize, Deserialize)]
pub struct KubernetesLogin {
    pub certificate: String,
    pub ca: String,
}

impl KubernetesLogin {
    /// Kubernetes cannot revoke a certificate, so this is how long a revoked delegate keeps its access.
    pub const LIFETIME: Duration = Duration::HOUR;

    pub fn subject(delegate: &str) -> Subject {
        Subject::client(format!("kimg:{delegate}"), ADMINISTRATORS)
    }
}
