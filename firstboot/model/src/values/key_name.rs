//! The keys that `kimg cluster rotate` can replace.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyName {
    KubernetesCa,
    FrontProxyCa,
    EtcdCa,
    ServiceAccountKey,
    SecretsKey,
    OperatorCa,
    SnapshotKey,
}

impl KeyName {
    pub const ALL: [Self; 7] = [
        Self::KubernetesCa,
        Self::FrontProxyCa,
        Self::EtcdCa,
        Self::ServiceAccountKey,
        Self::SecretsKey,
        Self::OperatorCa,
        Self::SnapshotKey,
    ];

    /// Whether nodes have the private key. They must then trust the old and the new one for a while.
    pub fn is_on_nodes(self) -> bool {
        !matches!(self, Self::OperatorCa | Self::SnapshotKey)
    }
}

impl FromStr for KeyName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|name| name.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            format!("unknown key {text:?}; the keys are {}", Self::ALL.map(|name| name.to_string()).join(", "))
        })
    }
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::KubernetesCa => "kubernetes-ca",
            Self::FrontProxyCa => "front-proxy-ca",
            Self::EtcdCa => "etcd-ca",
            Self::ServiceAccountKey => "service-account-key",
            Self::SecretsKey => "secrets-key",
            Self::OperatorCa => "operator-ca",
            Self::SnapshotKey => "snapshot-key",
        })
    }
}

crate::serde_as_text!(KeyName);
