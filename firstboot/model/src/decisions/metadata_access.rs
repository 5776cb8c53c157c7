//! What the pods of cloud controllers and storage drivers may ask a metadata service: who the machine is, and for the
//! tokens of its role. Everything else may contain the seed.

use serde_json::Value;

use crate::cloud_init::seed::Platform;

/// The namespace whose pods may ask, besides those on the host's network.
pub const NAMESPACE: &str = "kube-system";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    AsItIs,
    /// The document has secrets beside the facts, so it must go through [`without_secrets`].
    Filtered,
}

const GCE_FACTS: [&str; 8] =
    ["id", "name", "hostname", "zone", "machine-type", "disks", "network-interfaces", "service-accounts"];
const HETZNER_FACTS: [&str; 6] =
    ["instance-id", "hostname", "region", "availability-zone", "public-ipv4", "private-networks"];
const AZURE_FACTS: [&str; 11] = [
    "azEnvironment",
    "location",
    "name",
    "platformFaultDomain",
    "resourceGroupName",
    "resourceId",
    "subscriptionId",
    "vmId",
    "vmScaleSetName",
    "vmSize",
    "zone",
];
const SECRET_KEYS: [&str; 4] = ["userData", "customData", "admin_pass", "random_seed"];

/// Returns `None` if the request is refused.
pub fn check(platform: Platform, method: &str, path_and_query: &str) -> Option<Answer> {
    // A query could make a listing of the root recursive.
    let path = path_and_query.split('?').next().filter(|path| *path != "/" || path_and_query == "/")?;
    let steps = Vec::from_iter(path.strip_prefix('/')?.split_terminator('/'));
    // No server can read such a path as another.
    let is_plain = |step: &&str| {
        step.starts_with(|first: char| first.is_ascii_alphanumeric())
            && step.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@+=,".contains(&byte))
    };
    if !steps.iter().all(is_plain) {
        return None;
    }
    let is_allowed = match (platform, method, &steps[..]) {
        (Platform::Azure, "GET", ["metadata", "instance"] | ["metadata", "instance", "compute"])
        | (Platform::OpenStack, "GET", ["openstack", _, "meta_data.json"]) => return Some(Answer::Filtered),
        (Platform::Ec2, "PUT", ["latest", "api", "token"])
        | (Platform::Ec2, "GET", [_, "meta-data", ..] | [_, "dynamic", "instance-identity", ..])
        | (Platform::Gce, "GET", [] | ["computeMetadata", "v1", "universe", ..])
        | (Platform::Gce, "GET", ["computeMetadata", "v1", "project", "project-id" | "numeric-project-id"])
        | (Platform::Azure, "GET", ["metadata", "identity" | "loadbalancer" | "scheduledevents" | "versions", ..])
        | (Platform::Azure, "GET", ["metadata", "instance", "network", ..])
        | (Platform::OpenStack, "GET", ["openstack", _, "network_data.json"]) => true,
        (Platform::Gce, "GET", ["computeMetadata", "v1", "instance", fact, ..]) => GCE_FACTS.contains(fact),
        (Platform::Azure, "GET", ["metadata", "instance", "compute", fact]) => AZURE_FACTS.contains(fact),
        (Platform::Hetzner, "GET", ["hetzner", "v1", "metadata", fact]) => HETZNER_FACTS.contains(fact),
        _ => false,
    };
    is_allowed.then_some(Answer::AsItIs)
}

/// Returns `None` for anything but a JSON object, since secrets could not be told from the rest.
pub fn without_secrets(document: &[u8]) -> Option<Vec<u8>> {
    fn remove(value: &mut Value) {
        if let Some(object) = value.as_object_mut() {
            object.retain(|key, _| !SECRET_KEYS.contains(&key.as_str()));
            object.values_mut().for_each(remove);
        }
    }
    let mut document = serde_json::from_slice(document).ok().filter(Value::is_object)?;
    remove(&mut document);
    Some(document.to_string().into())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// For each platform, requests that its controller makes, and then those that give the seed.
    const CASES: [(Platform, &str, &str); 5] = [
        (
            Platform::Ec2,
            "/latest/meta-data/iam/security-credentials/node /latest/dynamic/instance-identity/document",
            "/latest/user-data /2021-03-23/user-data/ /latest/meta-data/../user-data /latest/meta-data/%2e%2e/user-data",
        ),
        (
            Platform::Gce,
            "/ /computeMetadata/v1/instance/service-accounts/a@b.c/token /computeMetadata/v1/project/project-id",
            "/?recursive=true /computeMetadata/v1/ /computeMetadata/v1/instance/ /computeMetadata/v1/instance/attributes/user-data",
        ),
        (
            Platform::Azure,
            "/metadata/identity/oauth2/token?resource=https://a/ /metadata/instance/compute/zone",
            "/metadata/instance/compute/userData /metadata/instance/compute/userdata /machine //metadata/instance",
        ),
        (Platform::OpenStack, "/openstack/latest/network_data.json", "/openstack/latest/user_data /latest/user-data"),
        (Platform::Hetzner, "/hetzner/v1/metadata/region", "/hetzner/v1/userdata /hetzner/v1/metadata"),
    ];

    #[test]
    fn a_machines_identity_is_open_and_its_seed_is_not() {
        for (platform, open, closed) in CASES {
            for path in open.split(' ') {
                assert_eq!([check(platform, "GET", path), check(platform, "POST", path)], [Some(Answer::AsItIs), None]);
            }
            closed.split(' ').for_each(|path| assert_eq!(check(platform, "GET", path), None, "{path}"));
        }
        assert_eq!(check(Platform::Azure, "GET", "/metadata/instance/"), Some(Answer::Filtered));
        let filtered = without_secrets(br#"{"compute":{"name":"a","userData":"c2VlZA=="}}"#).unwrap();
        assert_eq!((&filtered[..], without_secrets(b"c2VlZA==")), (&br#"{"compute":{"name":"a"}}"#[..], None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_way_up_from_an_open_path_is_allowed(up in r"(/(\.\.|%2[eE]\.|\.\.;|a\\\.\.|\.%2e|)){1,3}") {
            prop_assert_eq!(check(Platform::Ec2, "GET", &format!("/latest/meta-data{up}/user-data")), None);
        }
    }
}
