//! The scored items of the CIS Kubernetes Benchmark 1.12 that need more than kubeadm's defaults, on a booted node.

use kimg_tests::{
    Lab, Run, assert_contains, assert_lacks,
    clusters::{ALL_ROLES, node},
    containing, default_image, eventually,
};
use serde_json::Value;

/// Each item with a program, and a flag that its running process must have.
const FLAGS: [(&str, &str, &str); 8] = [
    ("1.2.15", "kube-apiserver", "--profiling=false"),
    ("1.2.16", "kube-apiserver", "--audit-log-path=/var/log/kubernetes/audit.log"),
    ("1.2.17", "kube-apiserver", "--audit-log-maxage=30"),
    ("1.2.18", "kube-apiserver", "--audit-log-maxbackup=10"),
    ("1.2.19", "kube-apiserver", "--audit-log-maxsize=100"),
    ("1.2.30", "kube-apiserver", "--service-account-extend-token-expiration=false"),
    ("1.3.2", "kube-controller-manager", "--profiling=false"),
    ("1.4.1", "kube-scheduler", "--profiling=false"),
];
/// Each item with a file, and its mode and owner. etcd is a unit, whose flags take the place of a pod's file.
const FILES: [(&str, &str, &str); 4] = [
    ("1.1.7", "/run/kimg/etcd.flags", "600 root:root"),
    ("1.1.8", "/run/kimg/etcd.flags", "600 root:root"),
    ("1.1.12", "/var/lib/etcd", "700 etcd:etcd"),
    ("4.1.1", "$(systemctl show --value --property=FragmentPath kubelet)", "600 root:root"),
];

fn failed_items(lab: &Lab) -> String {
    let processes =
        lab.sh("cp1", "for process in /proc/[0-9]*; do tr '\\0' ' ' <$process/cmdline || true; echo; done").succeeds();
    let has_flag = |program: &str, flag: &str| {
        processes.lines().any(|line| line.starts_with(program) && line.split(' ').any(|word| word == flag))
    };
    let stat = |file: &str| lab.sh("cp1", &format!("stat --format='%a %U:%G' {file}")).succeeds();
    let kubelet = eventually(60, || lab.kubectl("get --raw /api/v1/nodes/cp1/proxy/configz").attempt());
    let rotates = serde_json::from_str::<Value>(&kubelet).unwrap()["kubeletconfig"]["rotateCertificates"] == true;

    let of_flags = FLAGS.iter().filter(|(_, program, flag)| !has_flag(program, flag)).map(|it| it.0);
    let of_files = FILES.iter().filter(|(_, file, wanted)| stat(file).trim() != *wanted).map(|it| it.0);
    Vec::from_iter(of_files.chain(of_flags).chain((!rotates).then_some("4.2.10"))).join(" ")
}

#[test]
fn the_profile_meets_every_item_and_the_default_meets_the_harmless_ones() {
    let cluster = |settings: &str| format!("name = 'test'\n{settings}\n{}", node("cp1", 11, ALL_ROLES));
    let lab = Lab::up_cluster(default_image(), &cluster(""), "--driver container");
    eventually(60, || lab.kimg("cluster status").attempt());
    assert_eq!(failed_items(&lab), "1.2.16 1.2.17 1.2.18 1.2.19 1.2.30 4.2.10");
    assert_eq!(
        lab.sh("cp1", "stat --format=%U /proc/$(systemctl show --value --property=MainPID etcd)").succeeds(),
        "etcd\n"
    );

    lab.write("cluster.toml", cluster("profile = 'cis'"));
    lab.kimg("cluster apply cluster.toml").succeeds();
    assert_eq!(failed_items(&lab), "");
    lab.assert_dns_and_services(120);

    lab.kubectl("create secret generic audited --from-literal=word=open-sesame").succeeds();
    let log = eventually(30, || {
        containing(lab.sh("cp1", "cat /var/log/kubernetes/audit.log").attempt()?, r#""name":"audited""#)
    });
    assert_contains(&log, "kubernetes-admin");
    assert_lacks(&log, "b3Blbi1zZXNhbWU");
    the_audit_log_is_rotated(&lab);
    eventually(60, || lab.kimg("cluster status").attempt());
}

/// The API server looks at the file's size when it opens it.
fn the_audit_log_is_rotated(lab: &Lab) {
    lab.sh("cp1", "truncate --size=100M /var/log/kubernetes/audit.log").succeeds();
    lab.kimg("cluster reboot cp1").succeeds();
    eventually(60, || {
        lab.sh("cp1", "cd /var/log/kubernetes; ls audit-*.log; test $(stat --format=%s audit.log) -lt 50000000")
            .attempt()
    });
}
