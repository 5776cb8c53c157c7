//! A real Prometheus, with the configuration and the alert rules of a reader's folder.

use std::fs::{self, File};

use kimg_tests::{
    Background, Lab, Run, assert_contains,
    clusters::{ALL_ROLES, ETCDCTL, node},
    containing, default_image, eventually,
};
use serde_json::Value;

const PROMETHEUS: &str = "127.0.0.1:9090";

fn query(lab: &Lab, expression: &str) -> Result<Vec<Value>, String> {
    let mut curl = lab.on_network("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*", "--data-urlencode", &format!("query={expression}")]);
    let answer: Value =
        serde_json::from_str(&curl.arg(format!("http://{PROMETHEUS}/api/v1/query")).attempt()?).unwrap();
    Ok(answer["data"]["result"].as_array().unwrap().clone())
}

/// Waits until the expression has exactly these results, each written `JOB@NODE`.
#[track_caller]
fn assert_series(lab: &Lab, expression: &str, wanted: &str) {
    eventually(120, || {
        let name = |series: Value| format!("{}@{}", series["metric"]["job"], series["metric"]["node"]).replace('"', "");
        let mut found = Vec::from_iter(query(lab, expression)?.into_iter().map(name));
        found.sort();
        if found.join(" ") == wanted { Ok(()) } else { Err(format!("{expression}: {found:?}")) }
    });
}

#[test]
fn prometheus_scrapes_every_target_and_an_alert_fires_for_a_full_etcd() {
    let nodes = node("cp1", 11, ALL_ROLES) + &node("w1", 21, "'worker'");
    let settings = "snapshots.every = '20s'\n[components.etcd]\nquota-backend-bytes = 25165824";
    let lab = Lab::up_cluster(default_image(), &format!("name = 'test'\n{settings}\n{nodes}"), "--driver container");
    lab.delegate("prometheus", "reader");
    assert_contains(
        lab.on_network("promtool").args(["check", "config", "prometheus.kimg/prometheus.yml"]).succeeds(),
        "12 rules found",
    );
    let config = fs::read_to_string(lab.path("prometheus.kimg/prometheus.yml")).unwrap();
    lab.write("prometheus.kimg/prometheus.yml", config.replace("30s", "5s"));
    let mut prometheus = lab.on_network("prometheus");
    prometheus.args(["--config.file=prometheus.kimg/prometheus.yml", "--storage.tsdb.path=series"]);
    prometheus
        .arg(format!("--web.listen-address={PROMETHEUS}"))
        .stderr(File::create(lab.path("prometheus.log")).unwrap());
    let _running = Background::start(&mut prometheus);

    assert_series(
        &lab,
        "up == 1",
        "etcd@cp1 kimg@cp1 kimg@w1 kube-apiserver@cp1 kube-controller-manager@cp1 kube-scheduler@cp1",
    );
    assert_series(&lab, "up == 0", "");
    assert_series(&lab, "etcd_server_has_leader == 1", "etcd@cp1");
    assert_series(&lab, "kimg_stage{stage='ready'} == 1", "kimg@cp1 kimg@w1");
    assert_series(&lab, "kimg_snapshot_age_seconds < 60", "kimg@cp1");
    every_metric_of_the_rules_exists(&lab);
    assert_series(&lab, "ALERTS{alertstate='firing'}", "");
    let anonymous = lab
        .on_network("curl")
        .args(["--silent", "--insecure", "--noproxy", "*", "https://10.77.0.11:7442/v1/metrics/kimg"])
        .outcome();
    assert!(anonymous.is_tls_refusal(), "{anonymous:?}");

    a_problem_is_a_condition_and_an_event(&lab);
    let fill =
        format!("for key in $(seq 100); do head -c 700000 /dev/zero | tr '\\0' x | {ETCDCTL} put filler-$key; done");
    assert_contains(lab.sh("cp1", &fill).fails(), "database space exceeded");
    assert_series(&lab, "ALERTS{alertname='KimgEtcdFull', alertstate='firing'}", "kimg@cp1");
}

/// promtool cannot tell a misspelt metric, whose alert would never fire.
fn every_metric_of_the_rules_exists(lab: &Lab) {
    let rules = fs::read_to_string(lab.path("prometheus.kimg/alerts.yml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for metric in words.filter(|word| word.starts_with("kimg_") && *word != "kimg_problem") {
        assert!(!query(lab, metric).unwrap().is_empty(), "{metric}");
    }
}

fn a_problem_is_a_condition_and_an_event(lab: &Lab) {
    let condition = |wanted| {
        let mut get = lab.kubectl("get node cp1");
        get.arg(r#"--output=jsonpath={.status.conditions[?(@.type=="KimgWarning")]}"#);
        eventually(120, || containing(get.attempt()?, wanted))
    };
    lab.sh("cp1", "rm -r /var/lib/kimg/snapshots/drafts; touch /var/lib/kimg/snapshots/drafts").succeeds();
    assert_contains(condition("snapshot-failed"), r#""status":"True""#);
    eventually(30, || {
        containing(lab.kubectl("get events --all-namespaces").attempt()?, "the scheduled snapshot failed")
    });
    lab.sh("cp1", "rm /var/lib/kimg/snapshots/drafts").succeeds();
    condition(r#""status":"False""#);
}
