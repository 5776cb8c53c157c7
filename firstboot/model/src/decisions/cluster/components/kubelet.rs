//! Checks the fields of a `KubeletConfiguration`, because kubelet only logs an unknown field and then ignores it.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::{
    fields::{self, Field, MAX_FAULTS, normalized, short_path},
    scope::{Fault, Scope},
};
use crate::{
    formats::node::{FlagValues, Flags},
    values::{paths, ports, releases::Kubernetes, roles::Role, version::Minor},
};

const FIELDS: &str = include_str!("kubelet-fields.txt");
const AS_FLAG: &str = "move it to `components.kubelet-flags`";

/// The kubelet flags that have no field of the same name, each with what to do instead.
const FLAGS: [(&str, &str); 22] = [
    ("node-labels", "set `labels`"),
    ("node-ip", "set the node's `address`"),
    ("hostname-override", "set the node's `name`"),
    ("v", "set `logging.verbosity`"),
    ("anonymous-auth", "set `authentication.anonymous.enabled`"),
    ("authentication-token-webhook", "set `authentication.webhook.enabled`"),
    ("pod-manifest-path", "write static pods to /etc/kubernetes/manifests"),
    ("pod-max-pids", "set `podPidsLimit`"),
    ("reserved-cpus", "set `reservedSystemCPUs`"),
    ("event-qps", "set `eventRecordQPS`"),
    ("registry-qps", "set `registryPullQPS`"),
    ("rotate-server-certificates", "remove it, since kimg renews the certificates"),
    ("kubeconfig", "remove it, since kimg joins the node"),
    ("bootstrap-kubeconfig", "remove it, since kimg joins the node"),
    ("cert-dir", "remove it, since kimg issues the certificates"),
    ("pod-infra-container-image", "remove it, since the pause image is baked"),
    ("root-dir", "mount a disk at /var/lib/kubelet, with `mounts` in `user-data`"),
    ("config-dir", AS_FLAG),
    ("cloud-provider", "set `cloud-provider` at the top of the cluster file"),
    ("config", "set the fields under `components.kubelet`"),
    ("image-credential-provider-config", AS_FLAG),
    ("image-credential-provider-bin-dir", AS_FLAG),
];

/// The path of every known field, and the first minor version of Kubernetes that has each.
static KNOWN: LazyLock<(Vec<&str>, Vec<u32>)> = LazyLock::new(|| {
    let fields = FIELDS.lines().filter(|line| !line.starts_with('#'));
    let fields = fields.map(|line| line.split_once(' ').unwrap_or((line, "")));
    fields.map(|(path, since)| (path, since.parse().unwrap_or(0))).unzip()
});

pub fn faults(kubelet: &Map<String, Value>, scope: &Scope) -> Vec<Fault> {
    let fault = |Field { keys, value, index }| {
        let (path, since) = (keys.join("."), index.map(|index| KNOWN.1[index]));
        let message = match (since, scope.kubernetes) {
            // A Kubernetes version newer than the list may have added this field.
            (None, Some(version))
                if Kubernetes::known(Minor::of(version)).is_none() && !is_near_a_known_name(&keys) =>
            {
                return None;
            }
            (None, _) => unknown_field_message(&keys),
            (Some(since), Some(version)) if since > version.minor => {
                format!("kubelet {version} has no field `{path}`, and would ignore it; upgrade to 1.{since} first")
            }
            _ => objection(&path, value, scope).map(|(harm, remedy)| format!("this `{path}` {harm}; {remedy}"))?,
        };
        Some(Fault { keys: ["kubelet"].into_iter().chain(keys).map(str::to_owned).collect(), message })
    };
    fields::walk(&KNOWN.0, kubelet, &[]).into_iter().filter_map(fault).take(MAX_FAULTS).collect()
}

/// Checks `kubelet-flags`. A flag would override the field of its name, and so escape the checks of that field.
pub fn flag_faults(flags: &Flags) -> Vec<Fault> {
    let fault = |(flag, values): (&String, &FlagValues)| {
        let is_same = |other: &str| normalized(other) == normalized(flag);
        let remedy = FLAGS.iter().find(|(known, remedy)| is_same(known) && *remedy != AS_FLAG).map(|(_, it)| it);
        let message = match (remedy, KNOWN.0.iter().find(|field| is_same(field))) {
            (Some(remedy), _) => format!("`{flag}` cannot be given as a flag; {remedy}"),
            (_, Some(field)) => format!("`{flag}` has a field; set `{field}` under `components.kubelet`"),
            _ if values.iter().all(Flags::is_one_word) => return None,
            _ => format!("`{flag}` would not reach kubelet unchanged; use no spaces, quotes, backslashes or `$`"),
        };
        Some(Fault { keys: vec!["kubelet-flags".to_owned(), flag.clone()], message })
    };
    flags.0.iter().filter_map(fault).take(MAX_FAULTS).collect()
}

fn is_near_a_known_name(keys: &[&str]) -> bool {
    let given = normalized(&short_path(keys));
    let mut names = KNOWN.0.iter().copied().chain(FLAGS.map(|(flag, _)| flag));
    names.any(|known| strsim::damerau_levenshtein(&given, &normalized(known)) <= 2)
}

fn unknown_field_message(keys: &[&str]) -> String {
    let path = short_path(keys);
    if let Some((flag, remedy)) = FLAGS.iter().find(|(flag, _)| normalized(flag) == normalized(&path)) {
        return format!("kubelet takes `{flag}` only on its command line, and would ignore it here; {remedy}");
    }
    let hint = fields::hint(&KNOWN.0, keys, "KubeletConfiguration");
    format!("kubelet has no field `{path}`, and would ignore it; {hint}")
}

/// Returns the harm that a field would do and what to do instead, or `None` if the field is fine.
fn objection(path: &str, value: &Value, scope: &Scope) -> Option<(&'static str, &'static str)> {
    const NO_LOGS: &str = "cuts the API server off from kubelet, and so from logs, exec and metrics";
    const UNWATCHED: &str = "hides kubelet's health from the node's agent";
    const CERTIFICATES: &str = "remove it, since kimg signs and renews kubelet's certificates with the cluster's CA";
    let must_be = |own: Value, harm, remedy| (*value != own).then_some((harm, remedy));
    let address = value.as_str().and_then(|text| text.parse::<std::net::IpAddr>().ok());
    match path {
        "apiVersion" => {
            must_be(json!("kubelet.config.k8s.io/v1beta1"), "is not the one that kubelet expects", "remove it")
        }
        "kind" => must_be(json!("KubeletConfiguration"), "is not the one that kubelet expects", "remove it"),
        "enableServer" => must_be(json!(true), NO_LOGS, "remove it, since kubelet answers only authorized clients"),
        "address" => address?.is_loopback().then_some((NO_LOGS, "remove it, or give each node its own address")),
        "authentication.x509.clientCAFile" => must_be(json!(paths::CA), NO_LOGS, CERTIFICATES),
        "tlsCertFile" | "tlsPrivateKeyFile" => must_be(json!(paths::KUBELET_SERVING), NO_LOGS, CERTIFICATES),
        "serverTLSBootstrap" => must_be(json!(false), "asks for certificates that nobody approves", CERTIFICATES),
        "healthzPort" => {
            must_be(json!(ports::KUBELET_HEALTH), UNWATCHED, "remove it, since the port is open only on loopback")
        }
        "healthzBindAddress" => address
            .filter(|address| !address.is_unspecified() && *value != "127.0.0.1")
            .map(|_| (UNWATCHED, "remove it, or use \"0.0.0.0\"")),
        "containerRuntimeEndpoint" => {
            let socket = value.as_str()?.trim_start_matches("unix://").trim_start_matches("/var");
            (socket != paths::CONTAINERD_SOCKET)
                .then_some(("disconnects kubelet from the containerd that has the baked images", "remove it"))
        }
        "cgroupDriver" => must_be(json!("systemd"), "differs from containerd's, so no pod would start", "remove it"),
        "staticPodPath" if scope.roles.has(Role::ControlPlane) => must_be(
            json!("/etc/kubernetes/manifests"),
            "stops kubelet from running the control plane's pods",
            "write static pods to /etc/kubernetes/manifests, or set it only for workers",
        ),
        "runOnce" => must_be(json!(false), "makes kubelet exit", "remove it"),
        "clusterDomain" => (value.as_str()?.trim_end_matches('.') != scope.cluster?.dns_domain.as_str())
            .then_some(("is not the domain that the cluster's DNS serves", "set `dns-domain` at the top of the file")),
        "podCIDR" => must_be(json!(""), "would be ignored in a cluster", "set `pod-subnet` at the top of the file"),
        "registerWithTaints" => {
            must_be(json!([]), "would be ignored, since a control plane creates the Node", "set `taints`")
        }
        _ => None,
    }
}
