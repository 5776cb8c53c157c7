//! Three control planes and a worker go to the next Kubernetes while clients keep working.

use std::time::SystemTime;

use kimg_tests::{
    Lab, Run, Writer, assert_contains,
    clusters::{ALL_ROLES, VIP, node},
    containing,
    disk::shell,
    eventually,
};
use serde_json::{Value, json};

use super::{
    harness::{assert_runs, outcomes, upgrade},
    images::{Build, CORE, CORE_OLD},
    raw_client::manifest_of,
};

const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];
const LONGEST_GAP: f64 = 10.0;

#[test]
fn from_1_33_to_1_34_no_write_is_lost_and_no_client_waits_ten_seconds() {
    let (old, new) = (&*CORE_OLD, &*CORE);
    let servers: String = (1..=3).map(|number| node(&format!("cp{number}"), 10 + number, ALL_ROLES)).collect();
    let cluster = format!("name = 'test'\nvip = '{VIP}'\n{servers}{}", node("w1", 21, "'worker'"));
    let lab = Lab::up_cluster(&old.out, &cluster, "--driver container");
    lab.write("workload.yaml", include_str!("workload.yaml"));
    lab.kubectl("apply --filename workload.yaml").succeeds();
    for node in NODES {
        eventually(180, || lab.sh(node, "grep '^[0-9]' /var/log/calls").attempt());
    }
    let (writer, started) = (Writer::start(&lab), SystemTime::now());
    unsafe_updates_are_refused_and_a_dry_run_changes_nothing(&lab, new);
    a_disruption_budget_blocks_only_its_own_node(&lab, new);
    let report = upgrade(&lab, &[new], "").succeeds();
    assert_eq!(outcomes(&report), "cp2=upgraded cp3=upgraded w1=upgraded cp1=up-to-date");
    let snapshot = serde_json::from_str::<Value>(&report).unwrap()["snapshot"].take();
    shell(&lab.path(""), &format!("grep --quiet --text /secrets/default/write-1 {snapshot}"));
    NODES.iter().for_each(|node| assert_runs(&lab, node, new));
    lab.assert_ready(&NODES);
    lab.assert_voters(&NODES[..3]);
    assert_kube_proxies(&lab, ["1.34.3"; 4]);
    assert_eq!(lab.kubectl("get poddisruptionbudgets --all-namespaces --output=name").succeeds().lines().count(), 1);
    let (gap, writes) = (writer.longest_gap_since(started), writer.assert_none_is_lost());
    eprintln!("{writes} writes were acknowledged and kept; the longest gap was {gap:.1?}");
    assert!(gap.as_secs_f64() < LONGEST_GAP);
    NODES.iter().for_each(|node| assert_calls_went_on(&lab, node));
    assert_refused(&lab, "/release/kubernetes", json!("1.33.4"), "cannot go back from Kubernetes 1.34.3");
}

fn unsafe_updates_are_refused_and_a_dry_run_changes_nothing(lab: &Lab, new: &Build) {
    assert_refused(lab, "/release/kubernetes", json!("1.35.0"), "upgrade-breaks-kubernetes");
    assert_refused(lab, "/release/etcd", json!("3.4.0"), "upgrade-breaks-etcd");
    assert_refused(
        lab,
        "/release/containers",
        json!([]),
        "kimg.local/busybox:1, which the Deployment default/web uses",
    );
    assert_refused(lab, "/parts/5/size", json!(2_u64 << 30), "update-too-large");
    assert_refused(lab, "/parts/0/size", json!(1), "update-damaged");
    let plan = upgrade(lab, &[new], "--dry-run").succeeds();
    assert_eq!(outcomes(&plan), "cp1=planned cp2=planned cp3=planned w1=planned");
    assert!(
        !lab.kubectl("get nodes").succeeds().contains("SchedulingDisabled") && !lab.path(".kimg/snapshots").exists()
    );
}

fn a_disruption_budget_blocks_only_its_own_node(lab: &Lab, new: &Build) {
    let pod = json!({ "nodeSelector": { "kubernetes.io/hostname": "cp2" }, "terminationGracePeriodSeconds": 1 });
    let patch = json!({ "spec": { "replicas": 1, "template": { "spec": pod } } });
    lab.kubectl("create deployment pinned --replicas=0 --image=kimg.local/busybox:1 -- httpd -f").succeeds();
    lab.kubectl(&format!("patch deployment pinned --patch={patch}")).succeeds();
    lab.kubectl("create poddisruptionbudget pinned --selector=app=pinned --min-available=1").succeeds();
    lab.kubectl("rollout status deployment/pinned --timeout=120s").succeeds();
    let refused = upgrade(lab, &[new], "").outcome();
    assert_contains(refused.stdout, "cp2: the disruption budget default/pinned");
    assert_contains(outcomes(&upgrade(lab, &[new], "--nodes cp1").succeeds()), "cp1=upgraded");
    assert_kube_proxies(lab, ["1.34.3", "1.33.4", "1.33.4", "1.33.4"]);
    lab.kubectl("delete deployment,poddisruptionbudget pinned").succeeds();
}

/// Asserts that an update is refused with `reason` if its manifest has `value` at `pointer`. The update has no parts.
fn assert_refused(lab: &Lab, pointer: &str, value: Value, reason: &str) {
    let mut manifest: Value = serde_json::from_str(&manifest_of(&CORE.update)).unwrap();
    manifest["release"]["id"] = format!("sha256:{:064}", 0).into();
    manifest["volumes"] = json!([]);
    *manifest.pointer_mut(pointer).unwrap() = value;
    lab.write("update.json", manifest.to_string());
    shell(&lab.path(""), "tar --create --file changed.update update.json");
    assert_contains(lab.kimg("cluster upgrade changed.update").fails(), reason);
}

/// Waits until each node's running kube-proxy reports its expected version.
fn assert_kube_proxies(lab: &Lab, versions: [&str; 4]) {
    for (node, version) in NODES.into_iter().zip(versions) {
        eventually(60, || {
            containing(lab.sh(node, "curl -sS http://127.0.0.1:10249/metrics | grep build_info").attempt()?, version)
        });
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn longest_gap(lines: &str, end: Option<f64>) -> f64 {
    let times: Vec<f64> = lines.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).chain(end).collect();
    assert!(times.len() > 2, "hardly anything succeeded: {lines}");
    times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
}

/// Asserts that calls from the node had no long gap in either boot, counted from the first call that succeeded.
fn assert_calls_went_on(lab: &Lab, node: &str) {
    let (log, end) = eventually(60, || {
        let (end, log) = (now(), lab.sh(node, "cat /var/log/calls").attempt()?);
        if log.split("started\n").last().unwrap().lines().count() > 2 { Ok((log, end)) } else { Err(log) }
    });
    let boots: Vec<_> = log.split("started\n").skip(1).collect();
    assert!(boots.len() == 2 && boots[0].ends_with("stopped\n"), "{node}: {log}");
    let gaps = [longest_gap(boots[0], None), longest_gap(boots[1], Some(end))];
    eprintln!("the longest gaps between calls from {node}, before and after its restart, were {gaps:.0?} s");
    assert!(gaps.iter().all(|gap| *gap < LONGEST_GAP), "{log}");
}
