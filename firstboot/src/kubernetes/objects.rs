//! The parts of Kubernetes objects that kimg reads.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::Ipv4Net;
use kimg_model::{
    decisions::{
        join::{AdmissionRecord, ListedNode, SelfReport},
        workload::objects::NodeInfo,
    },
    formats::pki::Trusted,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

/// The node's address, unsigned. Agents of kimg 0.1 route by it, and treat a Node without it as not admitted.
pub const ADDRESS_ANNOTATION: &str = "kimg.local/address";
/// The signed record of how a control plane admitted the Node.
pub const DECLARED_ANNOTATION: &str = "kimg.local/declared";

pub trait Object: DeserializeOwned {
    fn key(&self) -> String;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    uid: String,
    creation_timestamp: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "podCIDR")]
    pub pod_subnet: Option<Ipv4Net>,
    /// Text, because one odd id must not make the list of all Nodes unreadable.
    #[serde(rename = "providerID")]
    provider_id: String,
    pub taints: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    #[serde(rename = "lastTransitionTime")]
    changed: Option<String>,
}

impl Object for Node {
    fn key(&self) -> String {
        self.metadata.name.clone()
    }
}

impl Node {
    /// Returns the address that the Node's kubelet reports. It is not verified.
    pub fn claimed_address(&self) -> Option<IpAddr> {
        self.status.addresses.iter().filter(|entry| entry.r#type == "InternalIP").find_map(|it| it.address.parse().ok())
    }

    pub fn signed_record(&self) -> &str {
        self.metadata.annotations.get(DECLARED_ANNOTATION).map_or("", String::as_str)
    }

    /// Returns the admission record, if the Kubernetes CA has signed it.
    pub fn open_record(&self, cas: &Trusted) -> Option<AdmissionRecord> {
        cas.open(&serde_json::from_str(self.signed_record()).ok()?)
    }

    /// Converts the Node for the model's decisions. `record` is the result of [`Self::open_record`].
    pub fn listed(&self, record: Option<AdmissionRecord>) -> ListedNode {
        let Metadata { name, uid, creation_timestamp, annotations, .. } = &self.metadata;
        ListedNode {
            name: name.clone(),
            uid: uid.clone(),
            created: creation_timestamp.clone(),
            record,
            unsigned_address: annotations.get(ADDRESS_ANNOTATION).and_then(|text| text.parse().ok()),
            claimed_address: self.claimed_address(),
            pod_subnet: self.spec.pod_subnet,
            provider_id: self.spec.provider_id.parse().ok(),
            is_ready: self.unreadiness().is_none(),
            report: annotations.get(SelfReport::ANNOTATION).and_then(|text| SelfReport::read(text, self.boot_id())),
        }
    }

    pub fn boot_id(&self) -> &str {
        &self.status.node_info.boot_id
    }

    /// Returns when the node stopped being Ready, or was created if it never was.
    pub fn unready_since(&self) -> Option<OffsetDateTime> {
        self.unreadiness()?;
        let ready = self.status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let time = ready.and_then(|it| it.changed.as_ref()).unwrap_or(&self.metadata.creation_timestamp);
        OffsetDateTime::parse(time, &Rfc3339).ok()
    }

    /// Returns why the node is not Ready, or `None` if it is Ready.
    pub fn unreadiness(&self) -> Option<&str> {
        match self.status.conditions.iter().find(|condition| condition.r#type == "Ready") {
            Some(ready) if ready.status == "True" => None,
            Some(not_ready) => Some(&not_ready.message),
            None => Some("kubelet has not reported yet"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    priority_class_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    image: String,
    state: Value,
}

impl Object for Pod {
    fn key(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }
}

impl Pod {
    pub fn is_node_critical(&self) -> bool {
        self.spec.priority_class_name == "system-node-critical"
    }

    /// Returns each container whose image the node failed to pull, with that image.
    pub fn missing_images(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_stuck = |container: &&ContainerStatus| {
            matches!(
                container.state["waiting"]["reason"].as_str(),
                Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull")
            )
        };
        let containers = self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        containers.filter(is_stuck).map(|container| (container.name.as_str(), container.awaited_image()))
    }
}

impl ContainerStatus {
    /// Returns the image that cannot be pulled. It may be a volume's image, which only kubelet's message names.
    fn awaited_image(&self) -> &str {
        let message = self.state["waiting"]["message"].as_str().unwrap_or_default();
        let named = message.split_once("image \"").and_then(|(_, rest)| Some(rest.split_once('"')?.0));
        named.filter(|named| !named.contains(&self.image)).unwrap_or(&self.image)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Metadata,
    pub data: BTreeMap<String, String>,
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_that_waits_for_a_volumes_image_reports_that_image() {
        let awaited = |image: &str| {
            let waiting =
                json!({ "reason": "ImagePullBackOff", "message": format!("Back-off pulling image \"{image}\"") });
            let status =
                json!({ "containerStatuses": [{ "name": "c", "image": "app:1", "state": { "waiting": waiting } }] });
            let pod: Pod = serde_json::from_value(json!({ "status": status })).unwrap();
            String::from_iter(pod.missing_images().map(|(_, image)| image))
        };
        assert_eq!([awaited("r.test/model:2"), awaited("docker.io/library/app:1")], ["r.test/model:2", "app:1"]);
    }
}
