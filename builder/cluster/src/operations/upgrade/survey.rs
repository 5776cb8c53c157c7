//! Gathers the facts that an upgrade is planned from: the nodes' slots, and what the API says.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kimg_base::{oci::Reference, parallel};
use kimg_model::{
    api::routes,
    decisions::{
        manifests::IMAGE_MANAGER,
        upgrade::{ImageUse, Node, Registration, Survey},
        workload::drain::Purpose,
    },
    values::roles::Role,
};
use serde_json::Value;

use crate::{
    folder::Folder,
    kubernetes::api::{Api, NODES},
    rollout::{self, Rollout},
};

/// The kinds of object that name container images, and where the API lists them.
const IMAGE_USERS: [(&str, &str); 5] = [
    ("Deployment", "/apis/apps/v1/deployments"),
    ("StatefulSet", "/apis/apps/v1/statefulsets"),
    ("DaemonSet", "/apis/apps/v1/daemonsets"),
    ("CronJob", "/apis/batch/v1/cronjobs"),
    ("Pod", "/api/v1/pods"),
];

pub fn take(folder: &Folder, rollout: &Rollout) -> Result<Survey> {
    let mut nodes = parallel::map(&rollout.nodes, |rollout::Node { report, health }| {
        let ask = |_| rollout.client.node(&report.peer()).ask::<routes::GetUpdate>().map_err(|it| format!("{it:#}"));
        let slots = report.answer().and_then(ask);
        Ok(Node { health: health.clone(), address: report.address.clone(), slots, registration: None })
    })?;
    if !nodes.iter().any(|node| node.has(Role::ControlPlane) && node.slots.is_ok()) {
        return Ok(Survey { nodes, image_uses: Err("no control plane answers".to_owned()) });
    }
    let objects: Vec<Value> = match Api::with_retries(folder, |api| api.list(NODES)) {
        Ok(objects) => objects,
        Err(error) => return Ok(Survey { nodes, image_uses: Err(format!("{error:#}")) }),
    };
    for node in &mut nodes {
        node.registration = objects.iter().find(|it| it["metadata"]["name"] == node.name.as_str()).map(registration);
    }
    check_admitted(&nodes, &objects)?;
    Ok(Survey { nodes, image_uses: image_uses(folder).map_err(|error| format!("{error:#}")) })
}

pub fn image_uses(folder: &Folder) -> Result<Vec<ImageUse>> {
    Api::with_retries(folder, |api| {
        let mut uses = Vec::new();
        for (kind, path) in IMAGE_USERS {
            uses.extend(api.list(path)?.iter().flat_map(|object| uses_by(kind, object)));
        }
        Ok(uses)
    })
}

/// Refuses to leave kimg 0.1 while a Node exists that its kubelet has recreated and no control plane has admitted.
/// That release routes pod traffic to such a Node, and later ones do not.
fn check_admitted(nodes: &[Node], objects: &[Value]) -> Result<()> {
    let is_old = |node: &&Node| node.slots.as_ref().is_ok_and(|slots| slots.running.kimg_version.is_none());
    let old = BTreeSet::from_iter(nodes.iter().filter(is_old).map(|node| node.name.as_str()));
    let unadmitted = objects.iter().filter(|it| it["metadata"]["annotations"].get("kimg.local/declared").is_none());
    let names = Vec::from_iter(unadmitted.map(|it| text(&it["metadata"]["name"])).filter(|name| old.contains(name)));
    ensure!(
        names.is_empty(),
        "nothing was changed, because these Nodes were recreated and never admitted, and would lose their pod routes: \
         {}. Run `kimg cluster apply` to give them a credential that can join, or remove them",
        names.join(", ")
    );
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn registration(node: &Value) -> Registration {
    Registration {
        kubelet: text(&node["status"]["nodeInfo"]["kubeletVersion"])
            .split(['-', '+'])
            .next()
            .and_then(|it| it.parse().ok()),
        is_ready: items(&node["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True"),
        is_cordoned_by_upgrade: node["metadata"]["annotations"].get(Purpose::Upgrade.annotation()).is_some(),
    }
}

/// Leaves out objects that have ended or are being deleted, and the control plane's static pods, which the update replaces.
fn uses_by(kind: &str, object: &Value) -> Vec<ImageUse> {
    let metadata = &object["metadata"];
    let is_control_plane = metadata["annotations"].get("kubernetes.io/config.mirror").is_some()
        && metadata["labels"]["tier"] == "control-plane";
    let has_ended = matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed");
    if is_control_plane || has_ended || metadata["deletionTimestamp"].is_string() {
        return Vec::new();
    }
    let templates = ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec"];
    let pod = templates.into_iter().find_map(|path| object.pointer(path)).unwrap_or(&object["spec"]);
    let user = format!("the {kind} {}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let containers = items(&pod["initContainers"]).chain(items(&pod["containers"])).map(|it| &it["image"]);
    let images = containers.chain(items(&pod["volumes"]).map(|volume| &volume["image"]["reference"]));
    let node = pod["nodeName"].as_str().map(String::from);
    let is_managed = items(&metadata["ownerReferences"]).any(|owner| owner["controller"] == true)
        || items(&metadata["managedFields"]).any(|entry| entry["manager"] == IMAGE_MANAGER);
    let used =
        |image: Reference| ImageUse { image: image.lookup_name(), user: user.clone(), node: node.clone(), is_managed };
    images.filter_map(|image| image.as_str()?.parse().ok()).map(used).collect()
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;

    #[test]
    fn pods_and_their_templates_use_images_by_their_full_names() {
        let spec = json!({ "initContainers": [{ "image": "init" }], "containers": [{ "image": "reg.test/app:1" }] });
        let used = |object: Value| uses_by("Pod", &object).into_iter().map(|it| it.image).collect::<Vec<_>>();
        let template = json!({ "spec": { "template": { "spec": spec } } });
        for object in [json!({ "spec": spec }), json!({ "spec": { "jobTemplate": template } }), template] {
            assert_eq!(used(object), ["docker.io/library/init:latest", "reg.test/app:1"]);
        }
        let metadata =
            json!({ "annotations": { "kubernetes.io/config.mirror": "" }, "labels": { "tier": "control-plane" } });
        assert!(used(json!({ "metadata": metadata, "spec": spec })).is_empty());
        assert!(used(json!({ "status": { "phase": "Succeeded" }, "spec": spec })).is_empty());
    }
}
