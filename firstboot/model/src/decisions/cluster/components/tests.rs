//! Tests of the checks on `components`.

use serde_json::{Value, json};

use super::*;
use crate::{
    decisions::cluster::tests::Example,
    values::roles::{Role, Roles},
};

fn messages(components: &Value) -> Vec<String> {
    let nodes = [11, 12]
        .map(|it| json!({ "name": format!("cp{it}"), "address": format!("10.0.0.{it}"), "roles": ["control-plane"] }));
    let cluster = serde_json::from_value(json!({ "name": "test", "vip": "10.0.0.10", "node": nodes })).unwrap();
    let components = serde_json::from_value(components.clone()).unwrap();
    let roles = Roles::from_iter([Role::Etcd, Role::ControlPlane]);
    Scope { cluster: Some(&cluster), kubernetes: None, roles: &roles }
        .faults(&components)
        .into_iter()
        .map(|fault| fault.message)
        .collect()
}

#[track_caller]
fn assert_refused(components: Value, remedy: &str) {
    let messages = messages(&components);
    assert!(
        matches!(&messages[..], [one] if one.split_once("; ").unwrap().1.contains(remedy)),
        "{components}: {messages:?}"
    );
}

#[test]
fn a_misspelt_kubelet_field_is_refused_with_the_nearest_name() {
    for (kubelet, remedy) in [
        (json!({ "maxPod": 200 }), "`maxPods`?"),
        (json!({ "maxpods": 200 }), "`maxPods`?"),
        (json!({ "max-pods": 200 }), "`maxPods`?"),
        (json!({ "KUBE_API_QPS": 9 }), "`kubeAPIQPS`?"),
        (json!({ "imageGCHighThreshold": 9 }), "`imageGCHighThresholdPercent`?"),
        (json!({ "evictonHard": { "memory.available": "1Gi" } }), "`evictionHard`?"),
        (json!({ "authentication": { "webhook": { "cacheTtl": "1m" } } }), "`authentication.webhook.cacheTTL`?"),
        (json!({ "memorySwap": { "swapBehaviour": "NoSwap" } }), "`memorySwap.swapBehavior`?"),
        (json!({ "swapBehavior": "NoSwap" }), "`memorySwap.swapBehavior`?"),
        (json!({ "reservedMemory": [{ "numaNode": 0 }, { "limit": {} }] }), "`reservedMemory.limits`?"),
        (json!({ "logging.verbosity": 2 }), "without quotes"),
        (json!({ "zzz": 2 }), "`KubeletConfiguration`"),
        (json!({ "node-labels": "a=b" }), "set `labels`"),
        (json!({ "cloudProvider": "external" }), "at the top of the cluster file"),
    ] {
        assert_refused(json!({ "kubelet": kubelet }), remedy);
    }
}

#[test]
fn a_setting_that_breaks_the_cluster_is_refused_with_an_alternative() {
    for (component, key, value, remedy) in [
        ("api-server", "anonymous-auth", json!(false), "`authentication-config`"),
        ("api-server", "--anonymous_auth", json!("False"), "`authentication-config`"),
        ("api-server", "anonymous-auth", json!([true, 0]), "`authentication-config`"),
        ("controller-manager", "controllers", json!("bootstrapsigner"), "start with `*`"),
        ("controller-manager", "controllers", json!("*,-daemonset"), "start with `*`"),
        ("api-server", "authorization-mode", json!("RBAC"), "Node,RBAC"),
        ("api-server", "secure-port", json!(443), "`endpoint`"),
        ("api-server", "bind-address", json!("127.0.0.1"), "firewall"),
        ("api-server", "advertise-address", json!("10.0.0.99"), "`address`"),
        ("api-server", "etcd-servers", json!("https://10.0.0.5:2379"), "role `etcd`"),
        ("api-server", "etcd-cafile", json!("/etc/ca.pem"), "kimg issues"),
        ("api-server", "tls-cert-file", json!("/etc/own.pem"), "`tls-sni-cert-key`"),
        ("api-server", "client-ca-file", json!("/etc/own.pem"), "`control-plane-files`"),
        ("api-server", "service-cluster-ip-range", json!("10.1.0.0/16"), "`service-subnet`"),
        ("api-server", "service-account-key-file", json!("/etc/old.pub"), "sa.pub"),
        ("api-server", "service-account-signing-key-file", json!("/etc/new.key"), "`service-account-key-file`"),
        ("api-server", "enable-admission-plugins", json!(["EventRateLimit", "AlwaysPullImages"]), "imagePullPolicy"),
        ("api-server", "runtime-config", json!("api/beta=false,coordination.k8s.io/v1=false"), "only"),
        ("controller-manager", "cluster-cidr", json!("10.1.0.0/16"), "`pod-subnet`"),
        ("controller-manager", "secure-port", json!(0), "`bind-address`"),
        ("scheduler", "leader-elect", json!(false), "lease"),
        ("scheduler", "kubeconfig", json!("/etc/own.conf"), "remove"),
        ("etcd", "peer-trusted-ca-file", json!("/etc/own.pem"), "kimg issues"),
        ("etcd", "peer-cert-allowed-cn", json!("etcd"), "remove"),
        ("kubelet", "address", json!("127.0.0.1"), "own address"),
        ("kubelet", "authentication", json!({ "x509": { "clientCAFile": "/etc/own.pem" } }), "cluster's CA"),
        ("kubelet", "staticPodPath", json!(""), "only for workers"),
        ("kubelet", "clusterDomain", json!("corp"), "`dns-domain`"),
        ("kubelet", "registerWithTaints", json!([{ "key": "a", "effect": "NoSchedule" }]), "`taints`"),
    ] {
        assert_refused(json!({ component: { key: value } }), remedy);
    }
}

#[test]
fn usual_settings_pass() {
    let mut kubelet: Value = serde_json::from_str(crate::asset!("templates/kubelet.json")).unwrap();
    let more = json!({
        "maxPods": 200, "evictionHard": { "memory.available": "1Gi" }, "featureGates": { "Any": true }, "port": 10251,
        "reservedMemory": [{ "numaNode": 0, "limits": { "hugepages-1Gi": "2Gi" } }], "clusterDNS": ["169.254.20.10"],
        "logging": { "options": { "json": { "infoBufferSize": "0" } } }, "clusterDomain": "cluster.local",
    });
    crate::values::json::merge_json(&mut kubelet, &more);
    let components = json!({
        "api-server": {
            "anonymous-auth": true, "authorization-mode": "Node,RBAC,Webhook", "secure-port": 6443, "profiling": false,
            "service-account-key-file": ["/etc/kubernetes/pki/sa.pub", "/etc/old.pub"], "runtime-config": "api/beta=false",
            "client-ca-file": "/etc/kubernetes/files/bundle.pem", "service-cluster-ip-range": "10.96.0.0/12",
        },
        "controller-manager": { "bind-address": "0.0.0.0", "allocate-node-cidrs": false },
        "etcd": { "listen-metrics-urls": "http://0.0.0.0:2381", "quota-backend-bytes": 1 },
        "kubelet": kubelet,
    });
    assert_eq!(messages(&components), [""; 0]);
}

#[test]
fn a_field_is_refused_for_kubelets_that_predate_it() {
    let components = json!({ "kubelet": { "maxPods": 1, "mergeDefaultEvictionSettings": true } });
    let (components, roles) = (serde_json::from_value(components).unwrap(), Roles::from_iter([Role::Worker]));
    let faults = |version: &str| {
        let scope = Scope { cluster: None, kubernetes: version.parse().ok(), roles: &roles };
        String::from_iter(scope.faults(&components).iter().map(Fault::to_string))
    };
    assert!(faults("1.32.3").ends_with("`mergeDefaultEvictionSettings`, and would ignore it; upgrade to 1.33 first"));
    assert_eq!(faults("1.33.0"), "");
}

#[test]
fn each_table_of_a_cluster_file_is_checked_once_and_for_its_own_nodes() {
    let mistakes =
        |settings| Vec::from_iter(Example::new(settings).cluster.mistakes().into_iter().map(|it| it.message));
    let pool = |components| json!({ "pool": [{ "name": "spot", "components": components }] });
    assert_eq!(mistakes(pool(json!({ "kubelet": { "staticPodPath": "" } }))), [""; 0]);
    assert!(mistakes(pool(json!({ "etcd": { "log-level": "warn" } })))[0].contains("run no etcd"));
    let mut both = pool(json!({ "kubelet": { "maxPod": 1 } }));
    both["components"] = json!({ "kubelet": { "podPidLimit": 1 } });
    assert!(matches!(&mistakes(both)[..], [top, own] if top.contains("podPidsLimit") && own.contains("maxPods")));
}

#[test]
fn a_file_that_breaks_the_cluster_is_refused() {
    let example = Example::new(json!({}));
    let passes = |flag: &str, text: &str| {
        let mut cluster = example.cluster.clone();
        let node = json!({ "name": "cp", "address": "cp", "roles": ["control-plane"],
                           "components": { "api-server": { flag: "/etc/kubernetes/files/own" } } });
        cluster.nodes.push(serde_json::from_value(node).unwrap());
        cluster.flag_file_fault(&[("own".parse().unwrap(), crate::values::secret::Secret::new(text))].into()).is_none()
    };
    let anonymous = |text: &str| passes("authentication-config", &format!("jwt: []\r\n{text}"));
    assert!(anonymous("") && anonymous("anonymous: {enabled: true}"));
    assert!(anonymous(flags::HEALTH_FOR_ANYONE.trim_matches('`')));
    assert!(!anonymous("anonymous: {enabled: false}") && !anonymous("anonymous: {}"));
    assert!(!anonymous("anonymous: {enabled: true, conditions: [{path: /healthz}, {path: /livez}]}"));
    assert!(passes("authorization-config", "authorizers: [{type: Webhook}, {type: Node}, {type: RBAC}]"));
    assert!(!passes("authorization-config", "authorizers: [{type: RBAC}]"));

    let keys = example.keys.clone();
    let (other, own) = (keys.etcd_ca.certificate, keys.control_plane.kubernetes_ca.certificate);
    assert!(!passes("client-ca-file", &other) && passes("client-ca-file", &(other + &own)));
}
