//! A thousand simulated workers on three real control planes, against a quarter as many.

#![expect(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod cost;
mod fleet;

use std::{
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use kimg_tests::{
    Run, Writer,
    bench::{is_chosen, seconds},
    build::Project,
};
use serde_json::{Value, json};

use self::fleet::{Fleet, REAL_NODES, REAL_WORKER};

/// Idling and each change are measured over this time, so that they can be compared.
const WINDOW: Duration = Duration::from_secs(30);
const NEXT_RECIPE: &str =
    concat!(include_str!("../../../recipes/default.toml"), "[[files]]\nfrom = 'motd'\nto = '/etc/motd'\n");

fn main() {
    let project = Project::warm();
    project.write("recipe.toml", NEXT_RECIPE);
    project.write("motd", "next");
    project.kimg("build recipe.toml --format update --out next").succeeds();
    let update = project.path("next/default.update");
    for workers in [250, 1000].into_iter().filter(|workers| is_chosen(&workers.to_string())) {
        let fleet = Fleet::start();
        cost::show("joining at once", &fleet, workers, || join_under_a_writer(&fleet, workers));
        // Each worker's first checks come sooner than its later ones.
        thread::sleep(WINDOW * 2);
        cost::show("idling", &fleet, workers, || within_window(|| {}));
        cost::show("one node coming and going", &fleet, workers, || within_window(|| come_and_go(&fleet, workers)));
        cost::show("a policy and pods elsewhere", &fleet, workers, || within_window(|| change_other_pods(&fleet)));
        fleet.0.kubectl("delete pods --all --force").succeeds();
        cost::show("status", &fleet, workers, || assert_all_ready(&fleet, workers));
        cost::show("the plan of an upgrade", &fleet, workers, || plan_upgrade(&fleet, &update, workers));
        apply(&fleet, workers);
    }
}

fn join_under_a_writer(fleet: &Fleet, workers: usize) {
    let (writer, started) = (Writer::start(&fleet.0), SystemTime::now());
    let (mut slowest, mut failures) = (0.0, 0);
    thread::scope(|scope| {
        let joining = scope.spawn(|| fleet.join(1..=workers));
        while !joining.is_finished() {
            let failure = |error: String| eprintln!("{error}");
            let ask = || failures += usize::from(fleet.operator("etcd status").attempt().map_err(failure).is_err());
            slowest = seconds(ask).max(slowest);
            thread::sleep(Duration::from_secs(5));
        }
    });
    fleet.wait_for_routes(workers);
    let (gap, writes) = (writer.longest_gap_since(started), writer.assert_none_is_lost());
    println!(
        "{workers} workers, while they joined: {writes} writes, at most {gap:.1?} apart; `etcd status` took at most \
         {slowest:.1} s, and failed {failures} times"
    );
}

fn within_window(work: impl FnOnce()) {
    thread::sleep(WINDOW.saturating_sub(Duration::from_secs_f64(seconds(work))));
}

fn come_and_go(fleet: &Fleet, workers: usize) {
    let one = workers + 1;
    let coming = seconds(|| {
        fleet.join(one..=one);
        fleet.wait_for_routes(one);
    });
    let going = seconds(|| {
        fleet.remove(one);
        fleet.wait_for_routes(workers);
    });
    println!("{workers} workers, one more: routed after {coming:.1} s, and its route gone after {going:.1} s");
}

fn change_other_pods(fleet: &Fleet) {
    let spec = json!({ "podSelector": {}, "ingress": [{ "from": [{ "podSelector": {} }] }] });
    let policy = json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "own" }, "spec": spec });
    fleet.0.apply(&[policy]);
    ["one", "two", "three"].iter().for_each(|pod| fleet.0.serve(pod, REAL_WORKER, 60));
}

fn assert_all_ready(fleet: &Fleet, workers: usize) {
    let outcome = fleet.operator("status --json").outcome();
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
    let nodes = report["nodes"].as_array().unwrap();
    let unready = Vec::from_iter(nodes.iter().filter(|node| node["status"]["stage"] != "ready"));
    assert!(unready.is_empty(), "{} are not ready, such as {}", unready.len(), unready[0]);
    // Simulated workers run no pods.
    let errors = Vec::from_iter(report["errors"].as_array().unwrap().iter().map(|error| &error["code"]));
    assert_eq!((nodes.len(), errors), (workers + REAL_NODES, vec![&json!("kube-proxy-missing")]));
}

fn plan_upgrade(fleet: &Fleet, update: &Path, workers: usize) {
    let plan = fleet.operator("upgrade --dry-run").arg(update).succeeds();
    assert!(plan.lines().filter(|line| line.starts_with("fleet-")).count() >= workers, "{plan}");
}

/// Every worker restarts its agent, and tries the setting.
fn apply(fleet: &Fleet, workers: usize) {
    fleet.0.write("cluster.toml", fleet::cluster_file("[components.kubelet]\nmaxPods = 100\n"));
    let mut apply = fleet.operator(&format!("apply cluster.toml --batch {}", workers / 10));
    println!("{workers} workers, apply in ten batches: {:.1} s", seconds(|| drop(apply.succeeds())));
}
