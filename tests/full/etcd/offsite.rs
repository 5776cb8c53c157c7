//! Snapshots in S3.

use std::{collections::BTreeSet, fs};

use kimg_tests::{
    Lab, Run, assert_contains, assert_lacks,
    clusters::{ETCDCTL, three_control_planes},
    default_image, eventually,
};
use serde_json::Value;

use super::seaweedfs::{self, ACCESS_KEY, ENDPOINT, SECRET_KEY};

const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];

fn in_s3(lab: &Lab, node: &str) -> Vec<Value> {
    let listed: Value = serde_json::from_str(&lab.kimg("cluster snapshots --json").succeeds()).unwrap();
    listed["snapshots"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["place"] == "s3" && it["node"] == node)
        .cloned()
        .collect()
}

/// Waits until the node has uploaded `count` snapshots that are not in the store now.
fn wait_for_uploads(lab: &Lab, node: &str, count: usize) {
    let names = || in_s3(lab, node).into_iter().map(|it| it["name"].to_string());
    let mut seen = BTreeSet::from_iter(names());
    let wanted = seen.len() + count;
    eventually(180, || {
        seen.extend(names());
        if seen.len() >= wanted { Ok(()) } else { Err(format!("{seen:?}")) }
    });
}

fn apply_with_secret(lab: &Lab, secret: &str) -> Result<String, String> {
    let s3 = format!("endpoint = '{ENDPOINT}', bucket = 'backups', prefix = 'etcd', credentials = 'login', keep = 2");
    lab.write(
        "cluster.toml",
        format!("snapshots = {{ every = '15s', keep = 2, s3 = {{ {s3} }} }}\n{}", three_control_planes(1)),
    );
    lab.write(
        "login",
        format!("[default]\r\naws_access_key_id = {ACCESS_KEY}\r\naws_secret_access_key = {secret}\r\n"),
    );
    lab.kimg("cluster apply cluster.toml").attempt()
}

#[test]
fn a_cluster_whose_machines_are_all_wiped_comes_back_from_s3_and_the_folder() {
    let lab = Lab::up_cluster(default_image(), &three_control_planes(1), "--driver container");
    let server = seaweedfs::start(&lab);
    assert_contains(apply_with_secret(&lab, "a-wrong-secret").unwrap_err(), "403 SignatureDoesNotMatch");
    apply_with_secret(&lab, SECRET_KEY).unwrap();
    lab.kubectl("create secret generic password --from-literal=word=open-sesame").succeeds();
    // With these, a snapshot takes two parts.
    lab.sh(
        "cp1",
        &format!("for key in $(seq 20); do head -c 1000000 /dev/zero | tr '\\0' x | {ETCDCTL} put filler-$key; done"),
    )
    .succeeds();
    wait_for_uploads(&lab, "cp2", 3);
    eventually(30, || if in_s3(&lab, "cp2").len() == 2 { Ok(()) } else { Err("retention keeps more".into()) });
    only_the_folder_can_read_a_snapshot(&lab);

    drop(server);
    let failure = lab.problem("cp2", "snapshot-upload-failed", 60).to_string();
    assert_lacks(failure + &lab.kimg("cluster logs cp2").succeeds(), "X-Amz");
    let _server = seaweedfs::start(&lab);
    wait_for_uploads(&lab, "cp2", 1);

    lab.kimg("stop cp1 cp2 cp3 w1 --force").succeeds();
    fs::remove_file(lab.path("login")).unwrap();
    let last = in_s3(&lab, "cp2").pop().unwrap();
    assert!(last["size"].as_u64().unwrap() > 20_000_000, "{last}");
    lab.kimg("start cp1 cp2 cp3 w1 --wipe").succeeds();
    NODES[..3].iter().for_each(|node| drop(lab.problem(node, "etcd-no-cluster", 60)));
    lab.kimg("cluster restore --yes").arg(last["name"].as_str().unwrap()).succeeds();
    assert_eq!(lab.kubectl("get secret password --output=jsonpath={.data.word}").succeeds(), "b3Blbi1zZXNhbWU=");
    lab.assert_ready(&NODES);
    lab.assert_voters(&NODES[..3]);

    wait_for_uploads(&lab, "cp2", 3);
    assert_eq!(in_s3(&lab, "cp2")[0], last);
    seaweedfs::curl(&lab, "/other").succeeds();
    lab.sh("cp2", "mkdir -p /var/lib/etcd/before-restore/20260102T030405Z").succeeds();
    assert_contains(lab.kimg("cluster reset cp2 --dry-run --no-drain").fails(), "give --erase-old-data");
    lab.kimg("cluster reset cp2 --dry-run --no-drain --erase-old-data").succeeds();
    eventually(120, || lab.kimg("cluster status").attempt());
}

fn only_the_folder_can_read_a_snapshot(lab: &Lab) {
    let listing = seaweedfs::curl(lab, "?list-type=2").succeeds();
    let key = listing
        .split("<Key>")
        .filter_map(|rest| rest.split('<').next())
        .filter(|key| key.ends_with(".age"))
        .last()
        .unwrap();
    let object = seaweedfs::curl(lab, &format!("/{key}")).succeeds();
    assert!(
        key.starts_with("etcd/test-") && object.starts_with("age-encryption.org/") && !object.contains("/registry/"),
        "{key}"
    );
    let seed = |node| fs::read_to_string(lab.path(&format!(".kimg/seeds/{node}/user-data"))).unwrap();
    assert!(
        seed("cp1").contains(SECRET_KEY) && !seed("w1").contains(SECRET_KEY) && !seed("cp1").contains("AGE-SECRET-KEY")
    );

    let before = in_s3(lab, "cp1").pop().unwrap();
    lab.kimg("cluster backup fetched.db --stored").arg(before["name"].as_str().unwrap()).succeeds();
    lab.kimg("cluster rotate snapshot-key").succeeds();
}
