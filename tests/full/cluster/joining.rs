//! Which nodes may join a running cluster, and what a refused node reports.

use std::fs;

use kimg_tests::{
    Lab, Run, assert_contains,
    clusters::{ALL_ROLES, node},
    containing, default_image, eventually, kubernetes_1_32_image,
};

fn one_node_and_a_pool(settings: &str) -> String {
    format!(
        "name = 'test'\n{settings}\n{}[[pool]]\nname = 'spot'\nlabels = {{ tier = 'spot' }}\n",
        node("cp1", 11, ALL_ROLES)
    )
}

/// Copies the pool's current user-data into a seed folder of this name.
fn keep_seed(lab: &Lab, name: &str) {
    lab.write(&format!("{name}/user-data"), fs::read(lab.path(".kimg/seeds/spot/user-data")).unwrap());
}

#[test]
fn expired_and_revoked_credentials_are_refused_until_a_new_seed_arrives() {
    let lab = Lab::up_cluster(
        default_image(),
        &one_node_and_a_pool("join-lifetime = '1s'"),
        "--driver container --workers 3 --no-start",
    );
    let keys = fs::read(lab.path(".kimg/keys.json")).unwrap();
    lab.kimg("start cp1 --wait").succeeds();
    lab.kimg("start spot-1").succeeds();
    assert_contains(lab.problem("spot-1", "join-credential-expired", 60).to_string(), "kimg cluster init");

    lab.declare(default_image(), &one_node_and_a_pool(""), "--no-start");
    assert_eq!(fs::read(lab.path(".kimg/keys.json")).unwrap(), keys);
    // The node is still on, and takes the new seed by itself.
    lab.kimg("start spot-1 --wait").succeeds();
    assert_contains(lab.kubectl("get nodes --selector=tier=spot").succeeds(), "spot-1");
    assert_eq!(lab.status("spot-1")["status"]["stage"], "ready");
    a_revoked_credential_is_refused_and_a_new_seed_is_accepted(&lab);
    a_clone_cannot_take_a_nodes_name(&lab);
    a_deleted_node_loses_its_route(&lab);
    a_worker_refuses_a_control_planes_seed(&lab);
}

fn a_revoked_credential_is_refused_and_a_new_seed_is_accepted(lab: &Lab) {
    keep_seed(lab, "leaked");
    lab.kimg("cluster revoke spot").succeeds();
    lab.kimg("start spot-2 --seed leaked").succeeds();
    lab.problem("spot-2", "join-credential-revoked", 60);
    lab.kimg("start spot-2 --wait").succeeds();
}

fn a_clone_cannot_take_a_nodes_name(lab: &Lab) {
    keep_seed(lab, "clone");
    lab.write("clone/meta-data", "instance-id: clone\nlocal-hostname: spot-1\n");
    lab.kimg("start spot-3 --seed clone").succeeds();
    assert_contains(lab.problem("spot-3", "name-taken", 60).to_string(), "10.77.0.253");
    lab.assert_ready(&["cp1", "spot-1", "spot-2"]);
    lab.assert_pod_traffic("spot-1", "spot-2");
}

fn a_deleted_node_loses_its_route(lab: &Lab) {
    let subnet = lab.pod_subnet("spot-2");
    assert_contains(lab.sh("cp1", "ip route").succeeds(), &subnet);
    lab.kimg("stop spot-2 --force").succeeds();
    lab.kubectl("delete node spot-2").succeeds();
    lab.assert_route("cp1", &subnet, false);
}

fn a_worker_refuses_a_control_planes_seed(lab: &Lab) {
    // The node's kubelet still has its certificates, so it registers again as the worker that it was.
    lab.kimg("start spot-2 --seed .kimg/seeds/cp1").succeeds();
    lab.problem("spot-2", "seed-of-another-node", 60);
    eventually(30, || containing(lab.kubectl("get nodes --selector=tier=spot").attempt()?, "spot-2"));
}

#[test]
fn an_image_too_new_for_the_cluster_is_named() {
    let (older, newer) = (kubernetes_1_32_image(), default_image());
    let lab = Lab::up_cluster(older, &one_node_and_a_pool(""), "--driver container --workers 1 --no-start");
    lab.kimg("start cp1 --wait").succeeds();
    lab.kimg("start spot-1 --image").arg(newer).succeeds();
    assert_contains(
        lab.problem("spot-1", "image-too-new", 60).to_string(),
        "1.34.3 is too new for the cluster, which runs 1.32.3",
    );
}

#[test]
fn an_image_too_old_for_the_cluster_is_named() {
    let older = kubernetes_1_32_image();
    let cluster = one_node_and_a_pool("") + &node("cp2", 12, "'control-plane'");
    let lab = Lab::up_cluster(default_image(), &cluster, "--driver container --workers 1 --no-start");
    lab.kimg("start cp1 --wait").succeeds();
    lab.kimg("start cp2 --image").arg(older).succeeds();
    assert_contains(
        lab.problem("cp2", "image-too-old", 60).to_string(),
        "1.32.3 is too old for the cluster, which runs 1.34.3",
    );
    // A kubelet may be more versions behind the cluster than an API server may.
    lab.kimg("start spot-1 --wait --image").arg(older).succeeds();
    lab.assert_ready(&["cp1", "spot-1"]);
}
