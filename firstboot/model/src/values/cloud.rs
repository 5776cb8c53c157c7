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

    /// Whether the two name one machine, however they are spelt. Azure's ids ignore letter case.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.significant_steps() == other.significant_steps()
    }

    /// Most controllers find a machine by the last step alone, and ignore the zone or project before it.
    fn significant_steps(&self) -> Vec<String> {
        let (scheme, path) = self.0.split_once("://").unwrap_or(("aws", &self.0));
        let mut steps = Vec::from_iter(path.split('/').filter(|step| !step.is_empty()).map(str::to_ascii_lowercase));
        let is_by_last = ["aws", "gce", "hcloud", "openstack"].iter().any(|it| it.eq_ignore_ascii_case(scheme));
        if is_by_last { steps.split_off(steps.len().saturating_sub(1)) } else { steps }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spelling_of_an_id_is_the_same_machine() {
        let is_same =
            |one: &str, other: &str| one.parse::<ProviderId>().unwrap().is_same_machine(&other.parse().unwrap());
        assert!(["aws:////i-0a", "i-0a", "aws:///other/I-0A/"].iter().all(|id| is_same("aws:///zone/i-0a", id)));
        assert!(!is_same("aws:///zone/i-0a", "aws:///zone/i-0b") && !is_same("azure:///one/3", "azure:///other/3"));
    }
}
