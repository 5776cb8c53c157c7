//! Rotations of single keys, with nodes that are off, replaced, or booted from old seeds.

use std::{fs, process::Command};

use kimg_tests::{
    Lab, Run, assert_contains,
    clusters::{ALL_ROLES, node},
    containing, default_image, eventually,
};

#[test]
fn a_rotation_reaches_only_pinned_nodes_and_leaves_none_behind() {
    let nodes = [node("cp1", 11, ALL_ROLES), node("cp2", 12, "'control-plane'"), node("gone", 21, "'worker'")].concat();
    let lab = Lab::up_cluster(
        default_image(),
        &format!("name = 'test'\n{nodes}[[pool]]\nname = 'spot'\n"),
        "--driver container --workers 1",
    );
    eventually(60, || lab.kimg("cluster status").attempt());
    for seed in ["cp2", "spot"] {
        lab.write(
            &format!("old-{seed}/user-data"),
            fs::read(lab.path(&format!(".kimg/seeds/{seed}/user-data"))).unwrap(),
        );
    }
    let copy = "mkdir stale; cp .kimg/keys.json .kimg/state.json stale";
    Command::new("sh").args(["-ec", copy]).current_dir(lab.path("")).succeeds();
    let keys = || fs::read(lab.path(".kimg/keys.json")).unwrap();
    let before = keys();
    assert_contains(lab.kimg("cluster rotate all --dry-run").succeeds(), "change the etcd CA");
    a_machine_with_the_seed_and_another_key_gets_nothing(&lab);
    lab.kimg("stop gone --force").succeeds();
    assert_contains(lab.kimg("cluster rotate secrets-key --timeout 5s").fails(), "add --shut-out gone");
    assert!(keys() == before);

    lab.kimg("cluster rotate secrets-key --shut-out gone --keep-old").succeeds();
    for other in ["", "all"] {
        assert_contains(
            lab.kimg(&format!("cluster rotate {other}")).fails(),
            "first run `kimg cluster rotate secrets-key`",
        );
    }
    lab.kimg("cluster rotate secrets-key --shut-out gone").succeeds();
    a_control_plane_with_the_old_key_does_not_start(&lab);
    lab.kimg("cluster backup later.db").succeeds();
    for data in ["later.db", "--empty"] {
        let refusal = lab.kimg_with("stale", &format!("cluster restore {data} --yes")).fails();
        assert_contains(refusal, "a rotation that this folder does not know");
    }

    fs::copy(lab.path(".kimg/kubeconfig"), lab.path("mine")).unwrap();
    lab.kimg("cluster rotate kubernetes-ca").succeeds();
    lab.kubectl("--kubeconfig=mine get nodes").fails();
    assert_contains(lab.kimg("cluster kubeconfig --out mine").outcome().stderr, "is now test-lab\n");
    lab.kubectl("--kubeconfig=mine get nodes").succeeds();
    // The operator CA is the same, so a worker's old seed still joins, and then fetches what to trust.
    lab.kimg("start spot-1 --wipe --seed old-spot").succeeds();
    eventually(90, || containing(lab.status("spot-1")["status"]["settings"].to_string(), r#""key-version":6"#));
    lab.assert_ready(&["cp1", "cp2", "spot-1"]);
    lab.assert_pod_traffic("cp1", "spot-1");
    eventually(120, || lab.kimg("cluster status").attempt());
}

fn a_machine_with_the_seed_and_another_key_gets_nothing(lab: &Lab) {
    lab.sh("cp2", "rm /var/lib/kimg/node.key; systemctl restart kimg-firstboot").succeeds();
    let own = eventually(60, || lab.sh("cp2", "kimg-firstboot status").attempt());
    assert_contains(lab.kimg("cluster status").outcome().stderr, "run `kimg cluster pin cp2`");
    for keys in ["", "all"] {
        assert_contains(lab.kimg(&format!("cluster rotate {keys}")).fails(), "run `kimg cluster pin cp2`");
    }
    assert_contains(own, lab.kimg("cluster pin cp2").succeeds().split_whitespace().last().unwrap());
}

fn a_control_plane_with_the_old_key_does_not_start(lab: &Lab) {
    lab.kimg("start cp2 --wipe --seed old-cp2").succeeds();
    lab.problem("cp2", "keys-outdated", 60);
    lab.sh("cp2", "systemctl is-active kubelet").attempt().unwrap_err();
    lab.kimg("cluster apply").succeeds();
    lab.sh("cp2", "kubectl get secrets --all-namespaces --server=https://127.0.0.1:6443").succeeds();
}
