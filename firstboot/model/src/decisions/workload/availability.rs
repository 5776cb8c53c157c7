//! Decides whether an image's baked objects are available, and on which nodes a test may run its pods.

use serde_json::Value;

use super::{objects::Node, placement::Taint};

const MAX_PROBED_NODES: usize = 4;
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Returns why an object is not available, as a phrase that follows the object's name, or `None` if it is available.
pub fn unavailability(object: &Value) -> Option<String> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let number = |value: &Value| value.as_i64().unwrap_or_default();
    let conditions = || status["conditions"].as_array().into_iter().flatten();
    let condition = |kind: &str, state: &str| conditions().find(|it| it["type"] == kind && it["status"] == state);
    let with_reason = |fault: &str, condition: Option<&Value>| match condition.and_then(|it| it["message"].as_str()) {
        Some(message) => format!("{fault} ({message})"),
        None => fault.to_owned(),
    };
    let pods = |wanted: &Value, counts: &[&str]| {
        if number(&status["observedGeneration"]) < number(&object["metadata"]["generation"]) {
            return Some("is waiting for its controller".to_owned());
        }
        let (wanted, fit) = (number(wanted), counts.iter().map(|count| number(&status[count])).min()?);
        let fault = format!("has {fit} of {wanted} pods available");
        (fit < wanted).then(|| with_reason(&fault, condition("ReplicaFailure", "True")))
    };
    let must_be = |kind: &str, fault: &str| {
        condition(kind, "True")
            .is_none()
            .then(|| with_reason(fault, condition(kind, "False").or(condition("Failed", "True"))))
    };
    // With `OnDelete` or a partition, old pods are kept on purpose.
    let strategy = &spec["updateStrategy"];
    let updates_all = strategy["type"] != "OnDelete" && number(&strategy["rollingUpdate"]["partition"]) == 0;
    let counted = if updates_all { 2 } else { 1 };
    let group = object["apiVersion"].as_str().unwrap_or_default().split_once('/').map_or("", |(group, _)| group);
    match (group, object["kind"].as_str()?) {
        ("apps", "Deployment") => pods(&spec["replicas"], &["availableReplicas", "updatedReplicas"]).or_else(|| {
            // An old pod still counts as available while its replacement is failing.
            (number(&status["replicas"]) > number(&status["updatedReplicas"]))
                .then(|| "is still rolling out".to_owned())
        }),
        ("apps", "StatefulSet") => pods(&spec["replicas"], &["availableReplicas", "updatedReplicas"][..counted]),
        ("apps", "DaemonSet") => {
            pods(&status["desiredNumberScheduled"], &["numberAvailable", "updatedNumberScheduled"][..counted])
        }
        ("apps", "ReplicaSet") | ("", "ReplicationController") => pods(&spec["replicas"], &["availableReplicas"]),
        ("batch", "Job") if spec["suspend"] != true => must_be("Complete", "is not complete"),
        ("", "Pod") if status["phase"] != "Succeeded" => must_be("Ready", "is not ready"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => must_be("Established", "is not established"),
        ("apiregistration.k8s.io", "APIService") => must_be("Available", "is not available"),
        ("", "Pod") => None,
        _ => condition("Ready", "False")
            .or(condition("Available", "False"))
            .map(|it| with_reason("is not ready", Some(it))),
    }
}

/// Whether this is a Service that waits for a load balancer. It still works inside the cluster.
pub fn lacks_address(object: &Value) -> bool {
    object["kind"] == "Service"
        && object["spec"]["type"] == "LoadBalancer"
        && object["status"]["loadBalancer"]["ingress"][0].is_null()
}

/// Returns the URL query that selects a workload's pods.
pub fn pod_selector(object: &Value) -> Option<String> {
    if object["kind"] == "Pod" {
        return Some(format!("fieldSelector=metadata.name%3D{}", object["metadata"]["name"].as_str()?));
    }
    let labels = object["spec"]["template"]["metadata"]["labels"].as_object()?;
    let pairs = labels.iter().filter_map(|(label, value)| Some(format!("{label}%3D{}", value.as_str()?)));
    Some(format!("labelSelector={}", Vec::from_iter(pairs).join(",")))
}

/// Returns a few schedulable Nodes, including a control plane and a worker if possible.
pub fn nodes_to_probe(nodes: &[Node]) -> Vec<String> {
    // A Node that has just become Ready keeps its `not-ready` taint for a moment.
    let evicts = |taint: &Taint| taint.effect == "NoExecute" && !taint.key.starts_with("node.kubernetes.io/");
    let takes_pods = |node: &&Node| node.is_ready() && !node.spec.unschedulable && !node.spec.taints.iter().any(evicts);
    let (control_planes, workers): (Vec<_>, Vec<_>) =
        nodes.iter().filter(takes_pods).partition(|node| node.metadata.labels.contains_key(CONTROL_PLANE));
    let ordered = control_planes.iter().take(1).chain(&workers).chain(control_planes.iter().skip(1));
    ordered.take(MAX_PROBED_NODES).map(|node| node.name().to_owned()).collect()
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;

    fn fault(api_version: &str, kind: &str, spec: Value, status: Value) -> Option<String> {
        let metadata = json!({ "name": "web", "generation": 1 });
        unavailability(
            &json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status }),
        )
    }

    #[test]
    fn a_workload_is_available_once_all_of_its_newest_pods_are() {
        let deployment = |all, updated, available| {
            let status = json!({ "observedGeneration": 1, "replicas": all, "updatedReplicas": updated, "availableReplicas": available });
            fault("apps/v1", "Deployment", json!({ "replicas": 1 }), status)
        };
        assert_eq!(deployment(1, 1, 1), None);
        assert_eq!(deployment(1, 1, 0).unwrap(), "has 0 of 1 pods available");
        assert_eq!(deployment(2, 1, 1).unwrap(), "is still rolling out");
        assert_eq!(fault("apps/v1", "DaemonSet", json!({}), json!({})).unwrap(), "is waiting for its controller");

        let old_pod = json!({ "observedGeneration": 1, "desiredNumberScheduled": 1, "numberAvailable": 1 });
        assert!(fault("apps/v1", "DaemonSet", json!({}), old_pod.clone()).is_some());
        assert_eq!(fault("apps/v1", "DaemonSet", json!({ "updateStrategy": { "type": "OnDelete" } }), old_pod), None);
    }

    #[test]
    fn other_kinds_are_judged_by_their_conditions() {
        let with = |kind, state| json!({ "conditions": [{ "type": kind, "status": state, "message": "why" }] });
        assert_eq!(fault("batch/v1", "Job", json!({}), with("Failed", "True")).unwrap(), "is not complete (why)");
        assert_eq!(fault("batch/v1", "Job", json!({}), with("Complete", "True")), None);
        assert_eq!(fault("example.com/v1", "Job", json!({}), json!({})), None);
        assert_eq!(fault("example.com/v1", "Issuer", json!({}), with("Ready", "False")).unwrap(), "is not ready (why)");
        assert_eq!(fault("v1", "ConfigMap", Value::Null, Value::Null), None);
    }

    #[test]
    fn a_large_cluster_is_probed_on_a_few_nodes_of_both_kinds_that_take_pods() {
        let node = |name: &str| {
            let labels = if name.starts_with("cp") { json!({ CONTROL_PLANE: "" }) } else { json!({}) };
            let status =
                json!({ "conditions": [{ "type": "Ready", "status": if name == "w1" { "False" } else { "True" } }] });
            let node = json!({ "metadata": { "name": name, "labels": labels }, "spec": { "unschedulable": name == "w2" }, "status": status });
            serde_json::from_value::<Node>(node).unwrap()
        };
        let nodes = ["cp1", "cp2", "cp3", "w1", "w2", "w3", "w4", "w5", "w6"].map(node);
        assert_eq!(nodes_to_probe(&nodes), ["cp1", "w3", "w4", "w5"]);
        assert_eq!(nodes_to_probe(&nodes[..4]), ["cp1", "cp2", "cp3"]);
    }
}
