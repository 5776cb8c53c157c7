//! One node takes a good update, loses power in the middle of the next, and rolls a broken one back.

use std::{
    fs::File,
    io::{Cursor, Read},
};

use kimg_tests::{Background, Run, assert_contains, clusters::ETCDCTL, eventually};
use serde_json::json;

use super::{
    harness::{assert_runs, outcomes, upgrade},
    images::{Build, EDGE, EDGE_BROKEN, EDGE_PATCHED},
    raw_client::RawClient,
    test_node::{ADDRESS, Kind, TestNode},
};

const MIB: u64 = 1 << 20;

fn goes_through_every_kind_of_update(kind: Kind, trial: &str, reason: &str) {
    let (first, good, broken) = (&*EDGE, &*EDGE_PATCHED, &*EDGE_BROKEN);
    let mut node = TestNode::new(kind, first);
    let name = node.name;
    node.start();
    let (store, fetch) = match kind {
        Kind::WorkerVm => ("echo unbroken >/var/kept; sync /var/kept".to_owned(), "cat /var/kept".to_owned()),
        _ => (format!("{ETCDCTL} put /test/kept unbroken"), format!("{ETCDCTL} get /test/kept")),
    };
    eventually(120, || node.sh(&store).attempt());
    let assert_intact = |node: &TestNode, build: &Build, slot: &str, pod: &str| {
        assert_runs(&node.lab, name, build);
        assert_eq!(RawClient::new(&node.lab, ADDRESS).update_status()["slot"], slot);
        let seen =
            eventually(120, || node.sh(&format!("{fetch}; findmnt --noheadings --output=options /etc")).attempt());
        assert!(seen.contains("unbroken") && seen.contains(&build.id), "{seen}");
        if !matches!(kind, Kind::EtcdVm) {
            node.lab.serve(pod, name, 900);
            // The pod has no controller, and would block the next drain.
            node.lab.kubectl(&format!("delete pod {pod}")).succeeds();
        }
        eprintln!("{name} is intact in slot {slot}, {pod}");
    };

    let port = RawClient::new(&node.lab, ADDRESS);
    let refusal = |body: &mut dyn Read| port.upload(Some("operator"), body.take(MIB));
    assert_contains(refusal(&mut File::open(&good.update).unwrap()), "it has no signature");
    assert_contains(refusal(&mut port.signed(&good.update, "foreign")), "no valid certificate from this cluster");
    let mut altered = Vec::new();
    port.signed(&good.update, "operator").take(MIB).read_to_end(&mut altered).unwrap();
    let place = altered.windows(8).position(|word| word == b"panic=10").unwrap();
    altered[place] = b'P';
    assert_contains(refusal(&mut Cursor::new(altered)), "`bios.cfg` does not match its digest");
    assert_contains(port.request_trial_and_status(Some("operator"), &good.id).concat(), "update-not-staged");
    assert_intact(&node, first, "a", "after-the-refusals");

    let has_users_pod = matches!(kind, Kind::Container);
    if has_users_pod {
        run_a_pod_whose_image_is_missing(&node);
    }
    let report = upgrade(&node.lab, &[good], &format!("--nodes {name} --trial-timeout 40m")).succeeds();
    assert_contains(outcomes(&report), &format!("{name}=upgraded"));
    node.sh("tree --version").succeeds();
    if has_users_pod {
        node.sh("journalctl --boot --output=cat | sed '/^keeping /q' | grep 'warning: .image-not-baked'").succeeds();
        node.lab.kubectl("delete daemonset by-hand").succeeds();
    }
    assert_intact(&node, good, "b", "after-the-update");

    // 120 MiB is well past the boot files, even allowing for data that is still in the network's buffers.
    let mut upload =
        Background(port.begin_upload(Some("operator"), port.signed(&broken.update, "operator").take(120 * MIB)));
    assert!(upload.0.try_wait().unwrap().is_none(), "the upload has ended");
    let last_output = node.sh(&format!("journalctl --boot -o cat -t kimg | grep -F {}", broken.label)).succeeds();
    assert_eq!(last_output, format!("writing {} to slot a\n", broken.label));
    node.cut_power();
    drop(upload);
    node.start();
    assert!(RawClient::new(&node.lab, ADDRESS).update_status()["staged"].is_null());
    assert_intact(&node, good, "b", "after-the-power-cut");

    let failure = upgrade(&node.lab, &[broken], &format!("--nodes {name} --trial-timeout {trial}")).outcome();
    assert_eq!(failure.code, Some(1), "{failure:?}");
    kimg_tests::assert_contains_all(&failure.stdout, &["update-rolled-back", "the node was not healthy after", reason]);
    node.start();
    assert_contains(node.lab.status(name)["status"]["warnings"].to_string(), "was rolled back");
    assert_intact(&node, good, "b", "after-the-rollback");
}

/// Runs a pod and deletes its image, so that a user's pod fails to pull during the next trial.
fn run_a_pod_whose_image_is_missing(node: &TestNode) {
    node.sh("ctr --namespace=k8s.io images tag kimg.local/busybox:1 kimg.local/by-hand:1").succeeds();
    let labels = json!({"app": "by-hand"});
    let container = json!({"name": "sleep", "image": "kimg.local/by-hand:1", "command": ["sleep", "1000"]});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "by-hand"},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    });
    node.lab.kubectl("create -f").arg(node.lab.write("by-hand.json", set.to_string())).succeeds();
    node.lab.kubectl("rollout status daemonset/by-hand --timeout=120s").succeeds();
    node.sh("ctr --namespace=k8s.io images remove kimg.local/by-hand:1").succeeds();
}

#[test]
fn on_a_container() {
    goes_through_every_kind_of_update(Kind::Container, "30s", "kubelet");
}

#[test]
fn on_an_etcd_vm_under_bios() {
    goes_through_every_kind_of_update(Kind::EtcdVm, "30s", "etcd");
}

#[test]
fn on_a_worker_vm_under_uefi() {
    goes_through_every_kind_of_update(Kind::WorkerVm, "3m", "kubelet");
}
