//! Three control planes and two workers, powered on together.

use std::fs;

use kimg_tests::{
    Lab, Run,
    clusters::{VIP, three_control_planes},
    default_image, eventually,
};
use serde_json::json;

use crate::security::running_cluster::{
    a_revoked_worker_is_shut_out, assert_a_worker_cannot_act_as_another_node, assert_secrets_are_protected,
};

/// Drops packets whose source is not a node's address, as a cloud's network does.
const DROP_FOREIGN_SOURCES: &str = "nft 'table ip cloud { chain foreign { type filter hook prerouting priority raw; \
    iifname eth0 ip saddr != 10.77.0.0/24 drop; }; }'";

#[test]
fn five_nodes_form_one_secure_cluster() {
    let cluster = three_control_planes(2)
        + "labels = { 'node-restriction.kubernetes.io/rack' = 'b' }\ntaints = ['spot=yes:PreferNoSchedule']\n";
    let lab = Lab::up_cluster(default_image(), &cluster, "--driver container");
    let nodes = ["cp1", "cp2", "cp3", "w1", "w2"];
    lab.assert_ready(&nodes);
    lab.assert_voters(&nodes[..3]);
    for node in nodes {
        lab.sh(node, DROP_FOREIGN_SOURCES).succeeds();
    }
    lab.assert_pod_traffic("w1", "w2");
    assert_eq!(
        lab.sh("cp1", "curl -sS --max-time 10 $(kubectl get service on-w1 --output=jsonpath={.spec.clusterIP})")
            .succeeds(),
        "on-w1\n"
    );
    nodes_have_their_declared_labels_taints_and_addresses(&lab);
    the_vip_answers_and_status_shows_five_ready_nodes(&lab);
    the_vips_holder_corrects_its_neighbours_unasked(&lab);
    let token = lab.kubectl("create token default").succeeds();
    // This is `{"alg":"RS256",` in base64.
    assert!(token.starts_with("eyJhbGciOiJSUzI1NiIs"), "{}", &token[..20]);
    let user_data = fs::metadata(lab.path(".kimg/seeds/cp1/user-data")).unwrap();
    assert!(user_data.len() < 16 << 10);
    assert_secrets_are_protected(&lab);
    assert_a_worker_cannot_act_as_another_node(&lab);
    lab.assert_tunnel_accepts_only_nodes("w1");
    lab.assert_slow_callers_block_nobody("w1");
    super::day_two::a_revoked_credential_is_refused_and_the_nodes_log_who_did_what(&lab);
    a_revoked_worker_is_shut_out(&lab);
}

fn nodes_have_their_declared_labels_taints_and_addresses(lab: &Lab) {
    let node = |name| lab.node_object(name);
    assert_eq!(node("w2")["metadata"]["labels"]["node-restriction.kubernetes.io/rack"], "b");
    assert_eq!(node("w2")["spec"]["taints"], json!([{ "key": "spot", "value": "yes", "effect": "PreferNoSchedule" }]));
    assert_eq!(
        node("cp2")["spec"]["taints"],
        json!([{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }])
    );
    assert_eq!(node("w1")["status"]["addresses"][0], json!({ "type": "InternalIP", "address": "10.77.0.21" }));
}

fn the_vip_answers_and_status_shows_five_ready_nodes(lab: &Lab) {
    let mut through_vip = lab.on_network(default_image().join("kubectl").to_str().unwrap());
    through_vip.args(["--kubeconfig=.kimg/kubeconfig", &format!("--server=https://{VIP}:6443"), "get", "nodes"]);
    eventually(20, || through_vip.attempt());
    let table = eventually(30, || lab.kimg("cluster status").attempt());
    assert_eq!(table.lines().filter(|row| row.contains(" ready ") && row.contains("default@")).count(), 5, "{table}");
}

fn the_vips_holder_corrects_its_neighbours_unasked(lab: &Lab) {
    let wrong_card = "02:00:00:00:00:99";
    let ip = |arguments: String| lab.on_network("ip").args(arguments.split(' ')).succeeds();
    ip(format!("neighbour replace {VIP} lladdr {wrong_card} nud stale dev lab"));
    eventually(20, || {
        let entry = ip(format!("neighbour show {VIP}"));
        if entry.contains("lladdr") && !entry.contains(wrong_card) { Ok(()) } else { Err(entry) }
    });
}
