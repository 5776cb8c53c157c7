//! NetworkPolicy on a real cluster of two nodes. `tests/quick/security/network_policy` covers the rules in depth.

use std::{process::Command, thread, time::Instant};

use kimg_tests::{
    Background, Lab, Run, assert_contains, assert_lacks,
    clusters::{ALL_ROLES, node},
    containing, default_image, eventually,
};
use serde_json::{Value, json};

const CNI_CONFIG: &str = "/etc/cni/net.d/10-kimg.conflist";
const CP1: &str = "10.77.0.11";
const CLIENTS: [&str; 4] = ["friend-near", "friend-far", "stranger-near", "stranger-far"];
/// Of the two ports that a jailed pod tries first, its policy allows only the second.
const FORBIDDEN: u16 = 9001;
const ALLOWED: u16 = 9002;

#[test]
fn policies_hold_from_the_first_packet_and_through_restarts() {
    let cluster = format!("name = 'test'\n{}{}", node("cp1", 11, ALL_ROLES), node("w1", 21, "'worker'"));
    let lab = Lab::up_cluster(default_image(), &cluster, "--driver container");
    let edited = chain_a_plugin(&lab);
    let steps = [
        ("no policy", without_policies_nothing_is_filtered as fn(&Lab)),
        ("first packets", a_new_pod_is_never_open),
        ("ingress", ingress_follows_policies_and_labels),
        ("a worker's rights", a_worker_learns_only_its_own_policy),
        ("an older nft", an_older_nft_reads_the_rules),
        ("failures", failures_are_reported_and_open_nothing),
        ("a reboot", a_reboot_opens_nothing),
        ("older control planes", a_worker_of_older_control_planes_starts_pods),
        ("removal", the_rules_go_with_the_last_policy),
    ];
    let started = Instant::now();
    for (name, step) in steps {
        eprintln!("{name}, after {} s", started.elapsed().as_secs());
        step(&lab);
    }
    assert_eq!(lab.sh("w1", &format!("cat {CNI_CONFIG}")).succeeds(), edited);
    assert_eq!(lab.kubectl("exec server -- cat /proc/sys/net/ipv4/ip_default_ttl").succeeds(), "77\n");
    eventually(60, || lab.kimg("cluster status").attempt());
}

/// Edits the CNI configuration of `w1` as Istio's installer does: it appends a plugin, and writes the JSON anew.
fn chain_a_plugin(lab: &Lab) -> String {
    let mut config: Value = serde_json::from_str(&lab.sh("w1", &format!("cat {CNI_CONFIG}")).succeeds()).unwrap();
    let plugin = json!({ "type": "tuning", "sysctl": { "net.ipv4.ip_default_ttl": "77" } });
    config["plugins"].as_array_mut().unwrap().push(plugin);
    lab.sh("w1", &format!("printf %s \"$0\" >/etc/cni/draft; mv /etc/cni/draft {CNI_CONFIG}"))
        .arg(config.to_string())
        .succeeds();
    config.to_string()
}

/// Returns a pod that serves `ok` on the port `http`. Its label `role` is the first word of its name.
fn pod(name: &str, node: &str) -> Value {
    let script = "mkdir -p /tmp/www; echo ok >/tmp/www/index.html; exec httpd -f -h /tmp/www";
    let ports = json!([{ "name": "http", "containerPort": 80 }]);
    let container =
        json!({ "name": "main", "image": "kimg.local/busybox:1", "command": ["sh", "-c", script], "ports": ports });
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": { "name": name, "labels": { "role": name.split('-').next() } },
        "spec": { "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container] },
    })
}

fn policy(role: &str, mut spec: Value) -> Value {
    spec["podSelector"] = json!({ "matchLabels": { "role": role } });
    json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": role }, "spec": spec })
}

fn wait_for_pods(lab: &Lab) {
    lab.kubectl("wait --for=condition=Ready pods --all --timeout=120s").succeeds();
}

/// Waits until exactly these clients and nodes reach the server, both at its address and through its Service.
#[track_caller]
fn assert_reached_by(lab: &Lab, allowed: &str) {
    eventually(90, || {
        let service = lab.kubectl("get service server --output=jsonpath={.spec.clusterIP}").attempt()?;
        let targets = format!("{} {service}", lab.pod_address("server"));
        let script = |get| format!("for target in {targets}; do {get} http://$target/ || echo no & done; wait");
        let from_pods = CLIENTS.map(|client| {
            let mut command = lab.kubectl(&format!("exec {client} -- sh -c"));
            command.arg(script("timeout 2 wget -qO-"));
            (client, command)
        });
        let from_nodes = ["w1", "cp1"].map(|node| (node, lab.sh(node, &script("curl --silent --max-time 2"))));
        let tries = from_pods.into_iter().chain(from_nodes);
        let tries =
            Vec::from_iter(tries.map(|(name, mut command)| (name, thread::spawn(move || command.outcome().stdout))));
        let answers = Vec::from_iter(tries.into_iter().map(|(name, attempt)| (name, attempt.join().unwrap())));
        let expected = |name| if allowed.split(' ').any(|it| it == name) { "ok\nok\n" } else { "no\nno\n" };
        answers.iter().all(|(name, answer)| answer == expected(*name)).then_some(()).ok_or(format!("{answers:?}"))
    });
}

fn assert_reached_by_all(lab: &Lab) {
    assert_reached_by(lab, &format!("{} w1 cp1", CLIENTS.join(" ")));
}

fn without_policies_nothing_is_filtered(lab: &Lab) {
    eventually(60, || lab.kubectl("get serviceaccount default").attempt());
    let names = CLIENTS.into_iter().chain(["server", "gone"]);
    lab.apply(&Vec::from_iter(names.map(|name| pod(name, if name.ends_with("far") { "cp1" } else { "w1" }))));
    lab.kubectl("expose pod server").succeeds();
    wait_for_pods(lab);
    assert_reached_by_all(lab);
    assert_lacks(lab.sh("w1", "nft list tables").succeeds(), "kimg-policy");
}

/// Returns how many watches on the pods of all namespaces are open.
fn pod_watches(lab: &Lab) -> u32 {
    let metrics = lab.kubectl("get --raw /metrics").succeeds();
    let parts = ["apiserver_longrunning_requests{", "resource=\"pods\"", "scope=\"cluster\"", "verb=\"WATCH\""];
    let line = metrics.lines().find(|line| parts.iter().all(|part| line.contains(part))).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// Returns a pod on `w1` whose first act, in an init container, is to try both ports of `cp1`.
fn jailed(name: &str) -> Value {
    let script = format!("nc -w 1 {CP1} {FORBIDDEN} & nc -w 1 {CP1} {ALLOWED}; wait");
    let mut pod = pod(name, "w1");
    pod["spec"]["initContainers"] =
        json!([{ "name": "first", "image": "kimg.local/busybox:1", "command": ["sh", "-c", script] }]);
    pod
}

/// Waits until this many jailed pods have reached the allowed port, and asserts that nothing came to the other.
#[track_caller]
fn assert_jailed_starts(lab: &Lab, count: u32) {
    let counted = eventually(120, || {
        containing(lab.sh("cp1", "nft list table ip probe").attempt()?, &format!("{ALLOWED} counter packets {count} "))
    });
    assert_contains(counted, &format!("{FORBIDDEN} counter packets 0 "));
}

fn a_new_pod_is_never_open(lab: &Lab) {
    let counters = [FORBIDDEN, ALLOWED].map(|port| format!("tcp dport {port} counter;")).concat();
    lab.sh("cp1", "nft \"$0\"")
        .arg(format!("table ip probe {{ chain heard {{ type filter hook input priority raw; {counters} }}; }}"))
        .succeeds();
    let watches = pod_watches(lab);

    // The cluster's first policy arrives together with its pod.
    let block = json!({ "cidr": "10.77.0.0/24", "except": ["10.77.0.21/32"] });
    let egress = json!([{ "to": [{ "ipBlock": block }], "ports": [{ "port": ALLOWED }] }]);
    lab.apply(&[
        policy("jailed", json!({ "policyTypes": ["Ingress", "Egress"], "egress": egress })),
        jailed("jailed-first"),
    ]);
    assert_jailed_starts(lab, 1);
    assert_eq!(pod_watches(lab), watches + 1, "only the control plane watches pods, and only once there is a policy");

    // The next pod gets the address of an open pod that has just ended, and of whose connection the kernel still knows.
    let reused = lab.pod_address("gone");
    lab.kubectl(&format!("exec gone -- wget -qO- http://{}/", lab.pod_address("friend-far"))).succeeds();
    let tracked = || {
        lab.sh("w1", "cat /proc/net/nf_conntrack")
            .succeeds()
            .lines()
            .any(|it| it.contains(&format!("src={reused} ")) && it.contains("dport=80 "))
    };
    lab.kubectl("delete pod gone").succeeds();
    eventually(60, || lab.sh("w1", &format!("test ! -e /run/cni/networks/kimg/{reused}")).attempt());
    assert!(tracked());
    let (subnet, host) = reused.rsplit_once('.').unwrap();
    let before = format!("{subnet}.{}", host.parse::<u8>().unwrap() - 1);
    lab.sh("w1", &format!("printf {before} >/run/cni/networks/kimg/last_reserved_ip.0")).succeeds();
    lab.apply(&[jailed("jailed-heir")]);
    assert_jailed_starts(lab, 2);
    wait_for_pods(lab);
    assert_eq!((lab.pod_address("jailed-heir"), tracked()), (reused.clone(), false));
}

fn ingress_follows_policies_and_labels(lab: &Lab) {
    let allow = |from: Value| {
        lab.apply(&[policy("server", json!({ "ingress": [{ "from": from, "ports": [{ "port": "http" }] }] }))])
    };
    let friends = json!({ "matchExpressions": [{ "key": "role", "operator": "In", "values": ["friend"] }] });
    allow(json!([{ "ipBlock": { "cidr": format!("{CP1}/32") } }]));
    assert_reached_by(lab, "w1 cp1");
    allow(json!([{ "podSelector": friends, "namespaceSelector": { "matchLabels": { "trusted": "yes" } } }]));
    assert_reached_by(lab, "w1");
    lab.kubectl("label namespace default trusted=yes").succeeds();
    assert_reached_by(lab, "w1 friend-near friend-far");
    lab.kubectl("label pod stranger-far role=friend --overwrite").succeeds();
    lab.kubectl("label pod friend-far role-").succeeds();
    assert_reached_by(lab, "w1 friend-near stranger-far");
}

fn a_worker_learns_only_its_own_policy(lab: &Lab) {
    let as_kubelet = "kubectl --kubeconfig=/etc/kubernetes/kubelet.conf get pod friend-far";
    assert_contains(lab.sh("w1", as_kubelet).fails(), "Forbidden");
    lab.save_credential("w1", "w1");
    let ask = |node| lab.ask_agent("w1", "network-policy", Some(json!({ "node": node })));
    assert_contains(ask("w1"), "default/server/");
    assert_lacks(ask("w1"), "-far");
    assert_contains(ask("cp1"), "the credential is not for cp1");
}

/// Has the node's nft load the rules into an empty namespace, and the host's read them. On Debian 12 the host's is
/// 1.0.6, as in the official kube-proxy image.
fn an_older_nft_reads_the_rules(lab: &Lab) {
    let holder = format!("sleep 600.{}", std::process::id());
    let script = format!("exec unshare --net sh -ec 'nft --file /run/kimg/network-policy.nft; exec {holder}'");
    let _holder = Background::start(&mut lab.sh("w1", &script));
    let process = eventually(30, || Command::new("pgrep").args(["--exact", "--full", &holder]).attempt());
    let listed =
        Command::new("nsenter").args(["--net", "--target", process.trim(), "nft", "list", "ruleset"]).succeeds();
    assert_contains(listed, "chain from-pods");
}

fn failures_are_reported_and_open_nothing(lab: &Lab) {
    let filtering =
        |value| lab.sh("w1", &format!("echo {value} >/proc/sys/net/bridge/bridge-nf-call-iptables")).succeeds();
    filtering(0);
    assert_contains(lab.problem("w1", "policy-not-enforced", 30).to_string(), "bridge-nf-call-iptables");
    filtering(1);

    // Neither agent runs, and then only the worker's, which has nobody to ask and finds its rules deleted.
    lab.sh("cp1", "systemctl stop kimg-firstboot").succeeds();
    lab.sh("w1", "systemctl stop kimg-firstboot").succeeds();
    lab.apply(&[jailed("jailed-late")]);
    assert_reached_by(lab, "w1 friend-near stranger-far");
    lab.sh("w1", "nft delete table ip kimg-policy; systemctl start kimg-firstboot").succeeds();
    assert_reached_by(lab, "w1 friend-near stranger-far");
    assert_contains(lab.problem("w1", "policy-not-enforced", 90).to_string(), "starts no new pod");
    eventually(60, || {
        containing(lab.kubectl("events --for=pod/jailed-late").attempt()?, "waits until its NetworkPolicy")
    });
    assert_jailed_starts(lab, 2);
    lab.sh("cp1", "systemctl start kimg-firstboot").succeeds();
    assert_jailed_starts(lab, 3);

    lab.sh("w1", "nft delete table ip kimg-policy").succeeds();
    assert_reached_by(lab, "w1 friend-near stranger-far");
}

fn a_reboot_opens_nothing(lab: &Lab) {
    wait_for_pods(lab);
    lab.kimg("stop w1 --force").succeeds();
    lab.kimg("start w1 --wait").succeeds();
    assert_jailed_starts(lab, 6);
    assert_reached_by(lab, "w1 friend-near stranger-far");
}

/// Puts a stand-in for the agent of kimg 0.1 on `cp1`. It refuses the route as that release refuses any unknown one.
fn a_worker_of_older_control_planes_starts_pods(lab: &Lab) {
    let refusal = json!({ "code": "not-allowed", "cause": "w1 may not POST", "remedy": "Use a newer kimg" });
    let config = format!(
        "listen agent\n mode http\n timeout client 30s\n bind :7440 ssl crt /run/own.pem
         http-request return status 403 content-type application/json string '{refusal}'\n"
    );
    lab.save_credential("cp1", "cp1");
    let script =
        "printf %s \"$0\" >/run/old.cfg; systemctl stop kimg-firstboot; systemd-run --unit=old haproxy -f /run/old.cfg";
    lab.sh("cp1", script).arg(config).succeeds();
    assert_eq!(lab.problem("w1", "policy-not-enforced", 20)["severity"], "warning");
    lab.apply(&[pod("meanwhile", "w1")]);
    wait_for_pods(lab);
    assert_reached_by_all(lab);

    lab.sh("cp1", "systemctl stop old; systemctl start kimg-firstboot").succeeds();
    assert_reached_by(lab, "w1 friend-near stranger-far");
}

fn the_rules_go_with_the_last_policy(lab: &Lab) {
    lab.kubectl("delete networkpolicies --all").succeeds();
    assert_reached_by_all(lab);
    for node in ["cp1", "w1"] {
        assert_lacks(lab.sh(node, "nft list tables").succeeds(), "kimg-policy");
    }
}
