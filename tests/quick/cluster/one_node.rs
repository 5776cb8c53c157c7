//! One container node, from the default image.

use std::{collections::BTreeSet, fs, process::Command};

use kimg_tests::{Lab, Run, assert_contains, default_image, eventually};

use super::day_two;

const IDENTITY: &str = "cat /etc/machine-id; cat /var/lib/kimg/ssh/*.pub | sha256sum";
const CLUSTER_UID: &str = "get namespace kube-system --output=jsonpath={.metadata.uid}";

#[test]
fn a_node_serves_pods_from_its_baked_images_and_leaves_nothing_behind() {
    let lab = Lab::up(default_image(), "--driver container");
    assert_contains(lab.kubectl("get nodes cp1 --no-headers").succeeds(), " Ready ");
    the_node_is_offline_read_only_and_forwards_packets(&lab);
    lab.assert_dns_and_services(120);
    crate::seed::accounts_and_commands::assert_listens_only_on_listed_ports(&lab, "cp1");
    // The nft in the official kube-proxy image crashes on a named set that was made by the node's own nft.
    let named_sets = "nft list ruleset | awk '/^table/ { table = $3 } /^\\t(set|map) / { print table }' | sort -u";
    assert_eq!(lab.sh("cp1", named_sets).succeeds(), "kube-proxy\n");
    assert_layers_stay_in_place(&lab);
    assert_services_outlive_kube_proxy(&lab);
    day_two::roles_allow_only_their_own_commands(&lab);
    day_two::logs_support_and_etcd_answer_while_the_api_is_stopped(&lab);
    a_restart_keeps_the_identity_the_cluster_and_the_images(&lab);
    a_wipe_gives_a_new_identity(&lab);
    freeze_a_container(&lab);
    assert_down_removes_everything(&lab);
}

fn the_node_is_offline_read_only_and_forwards_packets(lab: &Lab) {
    assert_eq!(lab.sh("cp1", "ip route show default").succeeds(), "");
    assert_eq!(lab.on_network("ip").args(["route", "show", "default"]).succeeds(), "");
    assert_contains(lab.sh("cp1", "touch /usr/x").fails(), "Read-only file system");
    assert_eq!(lab.sh("cp1", "exit 7").outcome().code, Some(7));
    assert_eq!(
        lab.sh("cp1", "cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables").succeeds(),
        "1\n1\n"
    );
}

fn a_restart_keeps_the_identity_the_cluster_and_the_images(lab: &Lab) {
    let (identity, uid) = (lab.sh("cp1", IDENTITY).succeeds(), lab.kubectl(CLUSTER_UID).succeeds());
    assert_contains(lab.kimg("logs cp1").succeeds(), "registered 7 of 7 baked images");
    freeze_a_container(lab);
    lab.kimg("stop cp1").succeeds();
    assert_contains(lab.sh("cp1", "true").fails(), "switched off");
    lab.kimg("start cp1 --wait").succeeds();
    assert_contains(lab.kimg("logs cp1").succeeds(), "registered 0 of 7 baked images");
    assert_eq!(lab.sh("cp1", IDENTITY).succeeds(), identity);
    assert_contains(lab.kimg("cluster logs cp1 --previous-boot").succeeds(), "registered 7 of 7 baked images");
    assert_eq!(lab.kubectl(CLUSTER_UID).succeeds(), uid);
    // The shutdown has ended the pod `web`, which has no controller.
    lab.serve("next", "cp1", 120);
    lab.assert_reaches("next", "next", 120);
}

fn a_wipe_gives_a_new_identity(lab: &Lab) {
    let identity = lab.sh("cp1", IDENTITY).succeeds();
    freeze_a_container(lab);
    lab.kimg("start cp1 --wipe").succeeds();
    eventually(60, || lab.sh("cp1", "systemctl is-active kimg-ssh-host-keys").attempt());
    let other = lab.sh("cp1", IDENTITY).succeeds();
    assert!(identity.lines().zip(other.lines()).all(|(first, second)| first != second), "{identity}{other}");
}

/// Pauses one container. Under cgroup v1 no signal reaches it then, and its node must still be able to stop.
fn freeze_a_container(lab: &Lab) {
    let pause = "export CONTAINERD_NAMESPACE=k8s.io; ctr tasks pause $(ctr tasks list --quiet | head -n 1)";
    eventually(60, || lab.sh("cp1", pause).attempt());
}

/// Deletes kube-proxy's pod. Its replacement finds the old rules in place, and must recognise them.
fn assert_services_outlive_kube_proxy(lab: &Lab) {
    lab.kubectl("delete pod --namespace=kube-system --selector=k8s-app=kube-proxy").succeeds();
    let has_synced =
        "curl -sS http://127.0.0.1:10249/metrics | grep 'sync_proxy_rules_duration_seconds_count.*IPv4.* [1-9]'";
    eventually(60, || lab.sh("cp1", has_synced).attempt());
    lab.assert_reaches("web", "web", 20);
}

fn assert_layers_stay_in_place(lab: &Lab) {
    // This counts what the running containers have written, too.
    let written =
        lab.sh("cp1", "du --summarize --one-file-system --block-size=1 /var/lib/containerd/ | cut -f1").succeeds();
    assert!(written.trim().parse::<u64>().unwrap() < 5_000_000, "{written}");
    let images = lab.sh("cp1", "ctr --namespace k8s.io images list | tail -n +2").succeeds();
    assert_contains(&images, "kimg.local/busybox:1");
    assert!(images.lines().all(|image| image.contains("io.cri-containerd.pinned=pinned")), "{images}");
    let lower = "grep -o ' /run/containerd/.*lowerdir=[^,]*' /proc/mounts | sed 's/.*=//' | tr : ' ' | xargs realpath";
    let layers = lab.sh("cp1", lower).succeeds();
    assert!(layers.lines().count() >= 7, "{layers}");
    assert!(layers.lines().all(|layer| layer.starts_with("/usr/lib/kimg/containers/layers/")), "{layers}");
}

fn assert_down_removes_everything(lab: &Lab) {
    let namespace = lab.on_network("readlink").arg("/proc/self/ns/net").succeeds();
    let record: serde_json::Value =
        serde_json::from_slice(&fs::read(lab.path(".kimg/lab/runc/cp1/state.json")).unwrap()).unwrap();
    let cgroups: Vec<_> =
        record["cgroup_paths"].as_object().unwrap().values().map(|path| path.as_str().unwrap()).collect();
    let cgroups_left = || cgroups.iter().filter(|path| fs::exists(path).unwrap()).count();
    let host = |script: &str| Command::new("sh").args(["-c", script]).outcome().stdout;
    let namespaces = || host("readlink /proc/[0-9]*/ns/net");
    let folder = lab.path(".kimg").display().to_string();
    assert!(cgroups_left() > 0 && namespaces().contains(&namespace) && host("losetup --list").contains(&folder));

    lab.kimg("down").succeeds();
    assert_eq!(cgroups_left(), 0, "{cgroups:?}");
    assert!(!namespaces().contains(&namespace));
    assert!(!host("cat /proc/[0-9]*/mountinfo /proc/[0-9]*/cmdline").contains(&folder));
    eventually(
        10,
        || if host("losetup --list").contains(&folder) { Err("a loop device is left".into()) } else { Ok(()) },
    );
    assert!(!lab.path(".kimg").exists());
}

/// Kills firstboot a little later on each run, so that every stage is interrupted. Prints the stage of each kill.
const KILL_UNTIL_READY: &str = r#"
    systemctl stop kimg-firstboot
    touch /run/go
    for life in $(seq 0.02 0.02 0.6) $(seq 0.7 0.1 8); do
        timeout --signal=KILL "$life" kimg-firstboot run >/dev/null 2>&1 &
        # The last stage can be shorter than a life, so it gets a kill of its own.
        while test ! -e /run/cut && kill -0 $! 2>/dev/null; do
            if grep -qs '^  "stage": "kubelet"' /run/kimg/status.json; then kill -KILL -$! || true; touch /run/cut; fi
            sleep 0.01
        done
        wait $! || true
        kimg-firstboot status | sed -n 's/^stage *//p'
        kubectl get namespace kube-system --request-timeout=1s --output='jsonpath=uid {.metadata.uid}{"\n"}' 2>/dev/null || true
        if kimg-firstboot status >/dev/null; then break; fi
    done
    systemctl start kimg-firstboot
"#;

#[test]
fn killing_firstboot_at_any_step_ends_in_the_same_cluster() {
    let lab = Lab::empty();
    lab.write("hold.yaml", "#cloud-config\nbootcmd: ['touch /run/held; until test -e /run/go; do sleep 0.1; done']\n");
    let cluster = "name = 'one'\nuser-data = 'hold.yaml'\n\
        [[node]]\nname = 'cp1'\naddress = '10.77.0.11'\nroles = ['etcd', 'control-plane', 'worker']\n";
    lab.declare(default_image(), cluster, "--driver container --no-start");
    lab.kimg("start cp1").succeeds();
    eventually(60, || lab.sh("cp1", "test -e /run/held").attempt());

    let printed = lab.sh("cp1", KILL_UNTIL_READY).succeeds();
    let (uids, stages): (BTreeSet<_>, BTreeSet<_>) = printed.lines().partition(|line| line.starts_with("uid "));
    for stage in ["images", "control-plane", "kubelet", "ready"] {
        assert!(stages.contains(stage), "no kill fell in {stage}: {stages:?}");
    }
    lab.kimg("start cp1 --wait").succeeds();
    assert_eq!(Vec::from_iter(uids), [format!("uid {}", lab.kubectl(CLUSTER_UID).succeeds())]);
    lab.assert_dns_and_services(120);
    eventually(20, || lab.kimg("cluster status").attempt());
}
