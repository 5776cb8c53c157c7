//! What pods get only from the image's own kernel: AppArmor, user namespaces on a verified root, and cgroup v2.

use kimg_tests::{Lab, Run, assert_contains, eventually};
use serde_json::{Value, json};

use crate::upgrade::{
    images::EDGE,
    test_node::{Kind, TestNode},
};

#[test]
fn a_workers_pods_are_confined_follow_policies_and_end_in_order() {
    let mut node = TestNode::new(Kind::WorkerVm, &EDGE);
    node.start();
    let lab = &node.lab;
    lab.serve("web", "w1", 300);
    assert_contains(
        lab.kubectl("exec web -- cat /proc/1/attr/current").succeeds(),
        "cri-containerd.apparmor.d (enforce)",
    );

    run_on_the_vm(lab, "mapped", json!({ "hostUsers": false }), json!({}));
    let owner = "test $(awk '{print $2}' /proc/self/uid_map) -gt 0; stat -c %u /usr/bin/busybox";
    assert_eq!(lab.kubectl("exec mapped -- sh -ec").arg(owner).succeeds(), "0\n");

    a_policy_shuts_out_a_pod_of_the_same_node(lab);

    let volumes =
        json!({ "volumes": [{ "name": "var", "hostPath": { "path": "/var" } }], "terminationGracePeriodSeconds": 20 });
    let hook = json!({ "preStop": { "exec": { "command": ["sh", "-c", "echo ended >/host/hook; sync; kill 1"] } } });
    run_on_the_vm(
        lab,
        "hooked",
        volumes,
        json!({ "lifecycle": hook, "volumeMounts": [{ "name": "var", "mountPath": "/host" }] }),
    );
    node.sh("systemctl poweroff").outcome();
    eventually(180, || {
        let console = std::fs::read(node.lab.path("console")).unwrap();
        if String::from_utf8_lossy(&console).contains("Power down") {
            Ok(())
        } else {
            Err("the VM is still on".to_owned())
        }
    });
    node.cut_power();
    node.start();
    assert_eq!(eventually(120, || node.sh("cat /var/hook").attempt()), "ended\n");
    node.lab.serve("after", "w1", 300);
}

fn a_policy_shuts_out_a_pod_of_the_same_node(lab: &Lab) {
    let address = lab.pod_address("web");
    let fetch = || lab.kubectl(&format!("exec mapped -- timeout 5 wget -qO- http://{address}")).attempt();
    assert_eq!(eventually(60, fetch), "web\n");
    let spec = json!({ "podSelector": {}, "ingress": [{ "from": [{ "podSelector": { "matchLabels": { "friend": "yes" } } }] }] });
    lab.apply(&[
        json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "friends" }, "spec": spec }),
    ]);
    eventually(60, || fetch().map_or(Ok(()), |answer| Err(format!("it still answers {answer}"))));
    lab.kubectl("label pod mapped friend=yes").succeeds();
    assert_eq!(eventually(60, fetch), "web\n");
}

fn run_on_the_vm(lab: &Lab, name: &str, mut spec: Value, mut container: Value) {
    container["name"] = "main".into();
    container["image"] = "kimg.local/busybox:1".into();
    container["command"] = json!(["sh", "-c", "trap exit TERM; sleep 3600 & wait"]);
    (spec["nodeName"], spec["containers"]) = ("w1".into(), json!([container]));
    lab.run_pod(name, &spec, 180);
}
