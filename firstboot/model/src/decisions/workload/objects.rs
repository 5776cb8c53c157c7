//! The fields of Kubernetes objects that these decisions read.

use serde::Deserialize;
use time::{OffsetDateTime, serde::rfc3339};

use super::placement::{Labels, Placement, Selector, Taint};

pub const SYSTEM: &str = "kube-system";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub generation: i64,
    #[serde(with = "rfc3339::option")]
    pub creation_timestamp: Option<OffsetDateTime>,
    /// When the grace period ends.
    #[serde(with = "rfc3339::option")]
    pub deletion_timestamp: Option<OffsetDateTime>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    kind: String,
    controller: bool,
}

impl Metadata {
    /// Returns `NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether the object is in `kube-system` and has this label.
    pub fn is_system(&self, label: &str, value: &str) -> bool {
        self.namespace == SYSTEM && self.labels.get(label).is_some_and(|own| own == value)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub message: String,
    #[serde(with = "rfc3339::option")]
    pub last_transition_time: Option<OffsetDateTime>,
    #[serde(with = "rfc3339::option")]
    pub last_heartbeat_time: Option<OffsetDateTime>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub(super) taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

impl Node {
    /// Whether the pod's selectors and tolerations allow this node, regardless of readiness and cordon.
    pub fn suits(&self, pod: &Pod) -> bool {
        pod.spec.placement.allows(&self.metadata.name, &self.metadata.labels, &self.spec.taints)
    }

    /// Whether the scheduler could put the pod on this node now.
    pub fn can_take(&self, pod: &Pod) -> bool {
        self.is_ready() && !self.spec.unschedulable && self.suits(pod)
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn readiness(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.readiness().is_some_and(Condition::is_true)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub containers: Vec<Container>,
    #[serde(flatten)]
    pub(super) placement: Placement,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<std::net::IpAddr>,
    pub conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
    #[serde(rename = "lastState")]
    last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Reason>,
    running: Option<Running>,
    terminated: Option<Reason>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Reason {
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    #[serde(with = "rfc3339::option")]
    started_at: Option<OffsetDateTime>,
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Returns the name of the pod's node, which is empty until the pod is scheduled.
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// Returns the kind of the controller that owns the pod.
    pub fn controller(&self) -> Option<&str> {
        self.metadata.owner_references.iter().find(|owner| owner.controller).map(|owner| owner.kind.as_str())
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether the pod has neither finished nor been deleted.
    pub fn is_active(&self) -> bool {
        !self.has_finished() && self.metadata.deletion_timestamp.is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && self.condition("Ready").is_some_and(Condition::is_true)
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// Returns when the pod was created, started a container or changed a condition, whichever is latest.
    pub fn last_change(&self) -> Option<OffsetDateTime> {
        let starts = self.status.container_statuses.iter().map(|it| it.state.running.as_ref()?.started_at);
        let transitions = self.status.conditions.iter().map(|condition| condition.last_transition_time);
        starts.chain(transitions).chain([self.metadata.creation_timestamp]).max().flatten()
    }

    /// Returns why a container is waiting, unless that is part of a normal start. An exit alone is not a failure,
    /// because a reboot causes one too.
    pub fn failure(&self) -> Option<&str> {
        let waits = self.status.container_statuses.iter().filter_map(|container| container.state.waiting.as_ref());
        waits.map(|wait| wait.reason.as_str()).find(|why| !["", "ContainerCreating", "PodInitializing"].contains(why))
    }

    /// Returns the last line of the message with which a container last exited.
    pub fn last_words(&self) -> Option<&str> {
        let exits = self.status.container_statuses.iter().filter_map(|it| it.last_state.terminated.as_ref());
        exits.filter_map(|exit| exit.message.trim_end().lines().last()).next()
    }

    /// Describes why the pod is not ready, with its name and node.
    pub fn unreadiness(&self) -> String {
        let (name, node) = (self.name(), self.node());
        match (self.condition("PodScheduled"), self.failure()) {
            (Some(refusal), _) if node.is_empty() => {
                let why = refusal.message.split(" preemption:").next().unwrap_or_default();
                format!("{name} cannot be scheduled: {}", why.trim_end_matches('.'))
            }
            _ if node.is_empty() => format!("{name} is waiting for the scheduler"),
            (_, Some(failure)) => format!("{name} on {node} is in {failure}"),
            _ => format!("{name} on {node} is not ready"),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub metadata: Metadata,
    pub spec: DeploymentSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeploymentSpec {
    pub replicas: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub metadata: Metadata,
    pub spec: DaemonSetSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSetSpec {
    pub template: Pod,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DisruptionBudget {
    pub metadata: Metadata,
    pub spec: BudgetSpec,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    selector: Option<Selector>,
    pub unhealthy_pod_eviction_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub observed_generation: i64,
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
    pub expected_pods: i64,
    pub conditions: Vec<Condition>,
}

impl DisruptionBudget {
    /// Whether the budget applies to the pod. An empty selector matches the whole namespace, and a missing one nothing.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && self.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.metadata.labels))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: Metadata,
    pub spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub lease_duration_seconds: i32,
    #[serde(with = "rfc3339::option")]
    pub renew_time: Option<OffsetDateTime>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EndpointSlice {
    pub metadata: Metadata,
    endpoints: Option<Vec<Endpoint>>,
    ports: Option<Vec<Port>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    conditions: EndpointConditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct EndpointConditions {
    ready: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Port {
    port: Option<i32>,
}

impl EndpointSlice {
    pub fn has_port(&self, number: i32) -> bool {
        self.ports.iter().flatten().any(|port| port.port == Some(number))
    }

    pub fn has_ready_endpoint(&self) -> bool {
        self.endpoints.iter().flatten().any(|endpoint| endpoint.conditions.ready != Some(false))
    }
}
