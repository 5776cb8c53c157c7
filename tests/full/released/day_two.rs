//! Roles and rotation, on a cluster that the release has made.

use kimg_tests::{
    Lab, Run, assert_contains,
    clusters::{ALL_ROLES, node},
    eventually, released,
};

#[test]
fn the_releases_node_refuses_roles_and_gets_new_keys_only_once_it_cannot_come_back() {
    let (image, update, lab) = (released::image(), released::current_update(), Lab::empty());
    lab.write("cluster.toml", format!("name = 'test'\n{}", node("cp1", 11, ALL_ROLES)));
    released::kimg_in(&lab, "up --cluster cluster.toml --driver container --no-start").arg(image).succeeds();
    // The release's lab gives a container no boot files for its first slot.
    lab.kimg("start cp1 --wait").succeeds();
    lab.kubectl("create secret generic kept --from-literal=word=open-sesame").succeeds();
    let status_as = |role: &str| lab.kimg_with(&format!("{role}.kimg"), "cluster status").attempt();
    for role in ["reader", "backup", "operator"] {
        lab.delegate(role, role);
        assert_contains(status_as(role).unwrap_err(), "unreachable");
        lab.kimg_with(&format!("{role}.kimg"), "cluster backup etcd.db").fails();
    }
    lab.kimg("cluster credential operator --revoke").succeeds();
    assert_contains(lab.kimg("cluster rotate all").fails(), "cp1 runs kimg 0.1");

    lab.kimg("cluster upgrade").arg(update).succeeds();
    eventually(120, || status_as("reader"));
    assert_contains(status_as("operator").unwrap_err(), "credential-revoked");
    assert_contains(lab.kimg("cluster rotate all").fails(), "add --erase-old-slots");
    lab.kimg("cluster rotate all --erase-old-slots").succeeds();
    assert_contains(lab.kimg("cluster upgrade").arg(released::update()).fails(), "the cluster's keys were replaced");
    lab.kimg("cluster reboot cp1").succeeds();
    assert_eq!(lab.kubectl("get secret kept --output=jsonpath={.data.word}").succeeds(), "b3Blbi1zZXNhbWU=");
    eventually(120, || lab.kimg("cluster status").attempt());
}
