//! `kimg cluster reboot`, `shutdown` and `reset`.

use kimg_tests::{Lab, Run, assert_contains, clusters::three_control_planes, default_image, eventually};
use serde_json::json;

const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];

fn boot_id(lab: &Lab, node: &str) -> String {
    lab.status(node)["status"]["boot-id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_whole(lab: &Lab) {
    lab.assert_ready(&NODES);
    lab.assert_voters(&NODES[..3]);
    assert_eq!(lab.kubectl("get configmap kept --output=name").succeeds(), "configmap/kept\n");
    eventually(180, || lab.kimg("cluster status").attempt());
}

#[test]
fn nodes_reboot_reset_and_switch_off_without_losing_the_cluster() {
    let lab = Lab::up_cluster(default_image(), &three_control_planes(1), "--driver container");
    lab.kubectl("create configmap kept").succeeds();
    let before = NODES.map(|node| boot_id(&lab, node));
    assert_contains(lab.kimg("cluster shutdown cp1 cp2").fails(), "nothing was changed");
    assert_contains(lab.kimg("cluster reset cp2").fails(), "erases everything");
    assert_contains(lab.kimg("cluster reboot --all --dry-run").succeeds(), "wave 4: reboot, with a drain");
    assert_eq!(NODES.map(|node| boot_id(&lab, node)), before);

    a_budget_blocks_the_drain(&lab);
    lab.delegate("ben", "operator");
    lab.kimg_with("ben.kimg", "cluster reboot cp3 w1").succeeds();
    let is_new = NODES.iter().zip(before).map(|(node, old)| boot_id(&lab, node) != old);
    assert_eq!(Vec::from_iter(is_new), [false, false, true, true]);
    assert_contains(lab.kimg("cluster logs w1 --previous-boot").succeeds(), "ben has asked for a reboot");
    assert_whole(&lab);

    lab.sh("cp2", "touch /var/lib/mine").succeeds();
    lab.kimg("cluster reset cp2 --yes").succeeds();
    lab.sh("cp2", "test ! -e /var/lib/mine").succeeds();
    assert_whole(&lab);

    lab.kimg("cluster shutdown --all").succeeds();
    for node in NODES {
        eventually(120, || {
            lab.sh(node, "true").attempt().err().filter(|why| why.contains("switched off")).ok_or("it is on".into())
        });
    }
    // The worker and a minority come first, and must wait for the rest.
    lab.kimg("start w1 cp3").succeeds();
    lab.problem("cp3", "etcd-no-quorum", 120);
    lab.kimg("start cp1 cp2").succeeds();
    assert_whole(&lab);
}

fn a_budget_blocks_the_drain(lab: &Lab) {
    lab.kubectl("create deployment web --image=kimg.local/busybox:1 -- httpd -f").succeeds();
    let grace = json!({ "spec": { "template": { "spec": { "terminationGracePeriodSeconds": 0 } } } });
    lab.kubectl("patch deployment web --patch").arg(grace.to_string()).succeeds();
    lab.kubectl("rollout status deployment web --timeout=120s").succeeds();
    lab.kubectl("create poddisruptionbudget web --selector=app=web --min-available=1").succeeds();
    eventually(30, || {
        lab.kimg("cluster reboot w1 --dry-run")
            .attempt()
            .err()
            .filter(|why| why.contains("would be blocked"))
            .ok_or("it may".into())
    });
    lab.kubectl("delete poddisruptionbudget web").succeeds();
}
