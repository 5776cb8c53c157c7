//! The cluster file's `cloud-provider`, and the id by which a cloud's controller knows a machine.

use std::{fmt, str::FromStr};

/// The taint that keeps pods off a Node until a cloud controller has set it up.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CloudProvider {
    /// A cloud controller manager that runs in the cluster.
    External,
}

impl FromStr for CloudProvider {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_external = text.trim().eq_ignore_ascii_case("external");
        is_external.then_some(Self::External).ok_or_else(|| {
            format!(
                "Kubernetes has no built-in provider {text:?}; write \"external\", and bake that cloud's controller"
            )
        })
    }
}

impl fmt::Display for CloudProvider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("external")
    }
}

crate::serde_as_text!(CloudProvider);

/// A Node's `spec.providerID`, such as `aws:///eu-west-1a/i-0123456789abcdef0`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProviderId(String);

impl ProviderId {
    const MAX_LENGTH: usize = 1024;

    /// Whether the two name one machine. Azure's ids ignore letter case.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }

    pub fn ec2_instance(&self) -> Option<&str> {
        self.0.strip_prefix("aws://")?.rsplit('/').next().filter(|last| is_ec2_instance(last))
    }
}

pub fn is_ec2_instance(text: &str) -> bool {
    let digits = text.strip_prefix("i-").unwrap_or_default();
    [8, 17].contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl FromStr for ProviderId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.trim();
        let is_valid = (1..=Self::MAX_LENGTH).contains(&id.len()) && !id.contains(char::is_control);
        is_valid.then(|| Self(id.to_owned())).ok_or_else(|| "a provider id is one line of 1 to 1,024 bytes".to_owned())
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(ProviderId);
