//! `cloud-provider = "external"`, with a stand-in that follows the node controllers of `k8s.io/cloud-provider`.

use std::fs;

use kimg_tests::{
    Lab, Run, assert_contains, assert_lacks,
    clusters::{ALL_ROLES, node},
    default_image, eventually,
};
use serde_json::{Value, json};

const SETTINGS: &str = "
    name = 'test'
    cloud-provider = 'external'
    user-data = 'provider.yaml'
    [components.kubelet-flags]
    image-credential-provider-bin-dir = '/usr/bin'
    image-credential-provider-config = '/etc/provider.yaml'
";
const TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

struct Instance {
    /// The name by which the cloud finds a Node that has no provider id.
    name: &'static str,
    id: &'static str,
    address: &'static str,
}

const CONTROL_PLANE: Instance = Instance { name: "cp1", id: "aws:///eu-west-1a/i-000000c1", address: "10.77.0.11" };
const WORKER: Instance = Instance { name: "i-000000a1", id: "aws:///eu-west-1a/i-000000a1", address: "10.77.0.253" };
const WORKERS_NODE: &str = "i-000000a1.spot";

fn get(lab: &Lab, what: &str) -> Value {
    serde_json::from_str(&eventually(120, || lab.kubectl(&format!("get {what} --output=json")).attempt())).unwrap()
}

fn is_uninitialized(node: &Value) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == TAINT)
}

/// Runs one round of both controllers: one sets up a Node that has the taint, and the other deletes a Node that is
/// not Ready if its instance does not exist.
fn run_controllers(lab: &Lab, cloud: &[Instance]) {
    for node in get(lab, "nodes")["items"].as_array().unwrap() {
        let (name, id) = (node["metadata"]["name"].as_str().unwrap(), node["spec"]["providerID"].as_str());
        let instance = cloud.iter().find(|instance| id.map_or(instance.name == name, |id| instance.id == id));
        let conditions = node["status"]["conditions"].as_array();
        let is_ready = conditions.into_iter().flatten().any(|it| it["type"] == "Ready" && it["status"] == "True");
        match instance {
            Some(instance) if is_uninitialized(node) => {
                // The controller refuses a Node whose kubelet gives an address that the instance lacks.
                let given = &node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"];
                assert_eq!(given, instance.address, "{node:#}");
                let labels = json!({ "topology.kubernetes.io/zone": "eu-west-1a" });
                let patch = json!({ "metadata": { "labels": labels }, "spec": { "providerID": instance.id } });
                lab.kubectl(&format!("patch node {name} --patch {patch}")).succeeds();
                lab.kubectl(&format!("taint node {name} {TAINT}-")).succeeds();
            }
            None if !is_ready => drop(lab.kubectl(&format!("delete node {name}")).succeeds()),
            _ => {}
        }
    }
}

/// Starts one of the pool's machines with what a platform would tell it.
fn launch(lab: &Lab, machine: &str, hostname: &str, id: &str) {
    lab.write("seed/user-data", fs::read(lab.path(".kimg/seeds/spot/user-data")).unwrap());
    lab.write("seed/meta-data", format!("instance-id: {machine}\nlocal-hostname: {hostname}\nprovider-id: {id}\n"));
    lab.kimg(&format!("start {machine} --wipe --seed seed")).succeeds();
}

#[test]
fn it_initialises_a_pools_worker_and_deletes_a_vanished_one() {
    let lab = Lab::empty();
    lab.write("provider.yaml", include_str!("credential-provider.yaml"));
    let cluster = format!("{SETTINGS}{}[[pool]]\nname = 'spot'\n", node("cp1", 11, ALL_ROLES));
    lab.declare(default_image(), &cluster, "--driver container --workers 2 --no-start");
    lab.write("shared.toml", cluster + "components.kubelet.providerID = 'hcloud://1'");
    assert_contains(lab.kimg("cluster init shared.toml --dir other").fails(), "a provider id of its own");
    lab.kimg("start cp1").succeeds();
    launch(&lab, "spot-1", "ip-10-77-0-253", WORKER.id);
    lab.assert_ready(&["cp1", WORKERS_NODE]);
    let worker = || get(&lab, &format!("node {WORKERS_NODE}"));
    assert!(is_uninitialized(&get(&lab, "node cp1")) && is_uninitialized(&worker()));
    assert_eq!(worker()["spec"]["providerID"], WORKER.id);
    assert_contains(
        lab.sh("spot-1", "tr '\\0' ' ' </proc/$(pidof kubelet)/cmdline").succeeds(),
        "provider-bin-dir=/usr/bin",
    );

    lab.kubectl("wait -n kube-system --for=condition=Available deployment/coredns --timeout=120s").succeeds();
    a_kubelet_cannot_give_itself_an_id(&lab);
    run_controllers(&lab, &[CONTROL_PLANE, WORKER]);
    lab.serve("near", "cp1", 120);
    lab.serve("far", WORKERS_NODE, 120);
    lab.assert_reaches("near", "far", 120);

    launch(&lab, "spot-2", "spot-2", &CONTROL_PLANE.id.replace("eu-west-1a", ""));
    assert_contains(lab.problem("spot-2", "provider-id-taken", 60).to_string(), "the Node cp1 already has");
    lab.kimg("stop spot-2 --force").succeeds();
    launch(&lab, "spot-2", "web-7", "gce://shop/europe-west1-b/web-7");
    lab.problem("spot-2", "instance-misnamed", 60);
    lab.kimg("stop spot-2 --force").succeeds();

    // A node that starts again is admitted again, and must not get the taint back.
    for machine in ["cp1", "spot-1"] {
        lab.sh(machine, "systemctl restart kimg-firstboot; cloud-init status --wait").succeeds();
    }
    assert!(!is_uninitialized(&get(&lab, "node cp1")) && !is_uninitialized(&worker()));

    let subnet = worker()["spec"]["podCIDR"].as_str().unwrap().to_owned();
    lab.kimg("stop spot-1 --force").succeeds();
    eventually(180, || {
        run_controllers(&lab, &[CONTROL_PLANE]);
        let routes = lab.sh("cp1", "ip route").attempt()?;
        if routes.contains(&subnet) { Err(routes) } else { Ok(()) }
    });
    assert_lacks(lab.kubectl("get nodes").succeeds(), WORKERS_NODE);
}

fn a_kubelet_cannot_give_itself_an_id(lab: &Lab) {
    let patch = json!({ "spec": { "providerID": "aws:///eu-west-1a/i-000000ff" } });
    let as_kubelet = format!("patch node cp1 --as=system:node:cp1 --as-group=system:nodes --patch {patch}");
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "spot-9" }, "spec": patch["spec"] });
    lab.write("node.json", node.to_string());
    for request in [&as_kubelet, "create --as=system:node:spot-9 --as-group=system:nodes --filename node.json"] {
        assert_contains(lab.kubectl(request).fails(), "only a control plane or a cloud controller");
    }
}
