//! Refuses control-plane and etcd flags that would break the cluster.

use std::path::Path;

use super::scope::Fault;
use crate::{
    formats::{
        cluster_file::ClusterFile,
        node::{Components, Flags},
    },
    values::{paths, ports, roles::Role},
};

const PKI: &str = "/etc/kubernetes/pki";
const REMOVE: &str = "remove it";
const USE_A_CA_BUNDLE: &str = "use a file from `control-plane-files` that contains both the cluster's CA and yours";
pub(super) const HEALTH_FOR_ANYONE: &str =
    "`anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}]}`";

/// The harm that a flag would do and what to do instead, or `None` if the flag is fine.
type Objection = Option<(&'static str, String)>;

type Check = fn(&Flag, Option<&ClusterFile>) -> Objection;

fn unless(is_fine: bool, harm: &'static str, remedy: impl Into<String>) -> Objection {
    (!is_fine).then(|| (harm, remedy.into()))
}

/// One flag, with `_` in its name replaced by `-`.
struct Flag<'a> {
    name: String,
    /// The last value, which is the one that applies unless the flag takes a list.
    value: &'a str,
    all: &'a Flags,
}

impl Flag<'_> {
    fn is_off(&self) -> bool {
        Flags::is_off(self.value)
    }

    fn lists(&self, item: &str) -> bool {
        self.all.list(&self.name).any(|listed| listed == item)
    }

    fn is_in_pki(&self, file: &str) -> bool {
        Path::new(self.value) == Path::new(PKI).join(file)
    }

    /// Whether the value is the cluster's CA or one of `control-plane-files`, whose contents are checked separately.
    fn may_contain_the_ca(&self) -> bool {
        self.is_in_pki("ca.crt") || Path::new(self.value).starts_with(paths::FILES)
    }
}

pub fn faults(components: &Components, cluster: Option<&ClusterFile>) -> Vec<Fault> {
    let fault = |component: &str, key: &str, (harm, remedy)| Fault {
        keys: vec![component.to_owned(), key.to_owned()],
        message: format!("this `{key}` {harm}; {remedy}"),
    };
    let checks: [(_, Check); 3] =
        [("api-server", api_server), ("controller-manager", controller_manager), ("scheduler", scheduler)];
    let mut faults = Vec::new();
    for ((component, check), all) in checks.into_iter().zip(components.of_control_plane()) {
        for (key, values) in &all.0 {
            let flag = Flag { name: key.replace('_', "-"), value: values.last(), all };
            faults.extend(check(&flag, cluster).map(|objection| fault(component, key, objection)));
        }
    }
    faults.extend(components.etcd.0.iter().filter_map(|(key, value)| Some(fault("etcd", key, etcd(key, value)?))));
    faults
}

fn api_server(flag: &Flag, cluster: Option<&ClusterFile>) -> Objection {
    let value = flag.value;
    match &*flag.name {
        "anonymous-auth" => unless(
            !flag.is_off(),
            "fails the health checks of the load balancers, the VIP and kubelet, which takes the API down",
            format!("set `authentication-config` to a file from `control-plane-files` that has {HEALTH_FOR_ANYONE}"),
        ),
        "authorization-mode" => unless(
            flag.lists("Node") && flag.lists("RBAC"),
            "lacks `Node` or `RBAC`, which authorize kubelets and the control plane",
            "keep both, as in \"Node,RBAC,Webhook\"",
        ),
        "secure-port" => unless(
            value.parse() == Ok(ports::API_SERVER),
            "makes the API server unreachable for the nodes, which connect to port 6443",
            "for another port, put a load balancer in front and name it in `endpoint`",
        ),
        "bind-address" => unless(
            ["0.0.0.0", "::"].contains(&value),
            "stops the API server from listening on all of loopback, the node's address and the VIP",
            "remove it, and use a firewall to restrict access",
        ),
        "advertise-address" => unless(
            cluster?.vip.is_some_and(|vip| value.parse() == Ok(vip)),
            "makes pods connect to an address that is not the control plane's own",
            "set the node's `address`, or `vip`",
        ),
        "service-cluster-ip-range" => service_subnet(flag, cluster),
        "etcd-servers" => unless(
            value == format!("https://127.0.0.1:{}", ports::ETCD_BALANCER),
            "disconnects the API server from the etcd that kimg manages",
            "give the role `etcd` to the nodes that should run etcd",
        ),
        "etcd-cafile" => own_etcd_file(value, paths::ETCD_CA),
        "etcd-certfile" => own_etcd_file(value, paths::ETCD_CERTIFICATE),
        "etcd-keyfile" => own_etcd_file(value, paths::ETCD_KEY),
        "tls-cert-file" | "tls-private-key-file" => unless(
            flag.is_in_pki("apiserver.crt") || flag.is_in_pki("apiserver.key"),
            "replaces the certificate that nodes and pods trust",
            "add names with `api-names`, or serve a certificate of your own with `tls-sni-cert-key`",
        ),
        "client-ca-file" => {
            unless(flag.may_contain_the_ca(), "shuts out every node and administrator", USE_A_CA_BUNDLE)
        }
        "kubelet-certificate-authority" => unless(
            flag.may_contain_the_ca() || value.is_empty(),
            "makes the API server distrust every kubelet",
            USE_A_CA_BUNDLE,
        ),
        "kubelet-client-certificate" | "kubelet-client-key" => unless(
            flag.is_in_pki("apiserver-kubelet-client.crt") || flag.is_in_pki("apiserver-kubelet-client.key"),
            "replaces the certificate that kubelets accept for logs and exec",
            REMOVE,
        ),
        "service-account-key-file" => unless(
            ["pub", "key"].iter().any(|half| flag.lists(&format!("{PKI}/sa.{half}")))
                || flag.all.get("service-account-signing-key-file").is_some(),
            "invalidates every pod's token",
            format!("keep the cluster's key in a list, as in [\"{PKI}/sa.pub\", \"{value}\"]"),
        ),
        "service-account-signing-key-file" => unless(
            flag.is_in_pki("sa.key") || flag.all.get("service-account-key-file").is_some(),
            "signs tokens that the API server then refuses",
            format!("also set `service-account-key-file` to [\"{PKI}/sa.pub\", \"{value}\"]"),
        ),
        "allow-privileged" => {
            unless(!flag.is_off(), "prevents kube-proxy from running", "use Pod Security admission in your namespaces")
        }
        "enable-admission-plugins" if flag.lists("AlwaysPullImages") => unless(
            false,
            "makes nodes pull kube-proxy and CoreDNS, whose baked images are in no registry",
            "remove `AlwaysPullImages`, and require `imagePullPolicy` in your namespaces with an admission policy",
        ),
        "enable-admission-plugins" => unless(!flag.lists("AlwaysDeny"), "refuses every write", "remove `AlwaysDeny`"),
        "disable-admission-plugins" => unless(
            !flag.lists("ServiceAccount"),
            "leaves kube-proxy and CoreDNS without tokens",
            "remove `ServiceAccount`, and set `automountServiceAccountToken: false` on your own pods",
        ),
        "runtime-config" => {
            let is_off = |api: &&str| flag.lists(&format!("{api}=false"));
            let needed = ["api/all", "api/ga", "v1", "api/v1", "apps/v1", "discovery.k8s.io/v1"];
            let more =
                ["admissionregistration", "authentication", "authorization", "coordination", "rbac.authorization"];
            unless(
                !needed.iter().any(is_off) && !more.iter().any(|group| is_off(&&*format!("{group}.k8s.io/v1"))),
                "switches off an API that nodes need",
                "switch off only `api/alpha`, `api/beta` or individual groups that you do not use",
            )
        }
        "encryption-provider-config" => unless(
            !value.is_empty(),
            "leaves the API server unable to read the Secrets that it has encrypted",
            "name a file that also contains the key from /etc/kubernetes/pki/encryption.json",
        ),
        "endpoint-reconciler-type" => unless(
            value != "none",
            "leaves the Service `kubernetes` without endpoints, so pods cannot reach the API",
            REMOVE,
        ),
        _ => None,
    }
}

fn controller_manager(flag: &Flag, cluster: Option<&ClusterFile>) -> Objection {
    match &*flag.name {
        "cluster-cidr" => unless(
            flag.value.parse() == Ok(cluster?.pod_subnet),
            "gives nodes subnets that are not routed",
            "set `pod-subnet` at the top of the file",
        ),
        "service-cluster-ip-range" => service_subnet(flag, cluster),
        "root-ca-file" => unless(flag.may_contain_the_ca(), "makes pods distrust the API server", USE_A_CA_BUNDLE),
        "controllers" => {
            let needed = [
                ["daemonset", "daemonset-controller"],
                ["deployment", "deployment-controller"],
                ["endpointslice", "endpointslice-controller"],
                ["replicaset", "replicaset-controller"],
                ["root-ca-cert-publisher", "root-ca-certificate-publisher-controller"],
                ["serviceaccount", "serviceaccount-controller"],
            ];
            let is_on = |names: &[&str; 2]| {
                !names.iter().any(|name| flag.lists(&format!("-{name}")))
                    && names.iter().chain(&["*"]).any(|name| flag.lists(name))
            };
            unless(
                needed.iter().all(is_on),
                "switches off controllers that DNS and kube-proxy need",
                "start with `*`, and switch off individual controllers, as in \"*,-cronjob\"",
            )
        }
        "use-service-account-credentials" => {
            unless(!flag.is_off(), "leaves the controllers without permissions", REMOVE)
        }
        _ => controller(flag, cluster, "controller-manager", ports::CONTROLLER_MANAGER, &["/healthz"]),
    }
}

fn scheduler(flag: &Flag, cluster: Option<&ClusterFile>) -> Objection {
    controller(flag, cluster, "scheduler", ports::SCHEDULER, &["/livez", "/readyz"])
}

/// Checks the flags that the controller manager and the scheduler have in common.
fn controller(flag: &Flag, cluster: Option<&ClusterFile>, name: &str, port: u16, probes: &[&str]) -> Objection {
    const PROBES: &str = "fails kubelet's probes, so kubelet would keep restarting the component";
    match &*flag.name {
        "kubeconfig" | "master" => unless(
            flag.value == format!("/etc/kubernetes/{name}.conf"),
            "disconnects the component from its own node's API server",
            REMOVE,
        ),
        "secure-port" => {
            unless(flag.value.parse() == Ok(port), PROBES, "remove it; use `bind-address` to restrict access")
        }
        "authorization-always-allow-paths" => unless(
            probes.iter().all(|path| flag.lists(path)) || flag.lists("/*"),
            PROBES,
            format!("keep {} in it", probes.join(" and ")),
        ),
        "leader-elect" => unless(
            !flag.is_off() || cluster?.nodes_with(Role::ControlPlane).count() == 1,
            "makes the component active on every control plane at once, so the copies conflict",
            "remove it, or lengthen `leader-elect-lease-duration` if leases are lost",
        ),
        _ => None,
    }
}

fn service_subnet(flag: &Flag, cluster: Option<&ClusterFile>) -> Objection {
    unless(
        flag.value.parse() == Ok(cluster?.service_subnet),
        "gives Services addresses that do not match the cluster's DNS settings and certificates",
        "set `service-subnet` at the top of the file",
    )
}

fn own_etcd_file(value: &str, own: &str) -> Objection {
    unless(
        value == own,
        "replaces a file with which etcd and its clients authenticate each other",
        "remove it; kimg issues and renews these files",
    )
}

/// Checks an etcd flag. The flags that founding depends on are checked by `founding::flag_fault`, on nodes too.
fn etcd(name: &str, value: &str) -> Objection {
    match name.strip_prefix("peer-").unwrap_or(name) {
        "trusted-ca-file" => own_etcd_file(value, paths::ETCD_CA),
        "cert-file" | "client-cert-file" => own_etcd_file(value, paths::ETCD_CERTIFICATE),
        "key-file" | "client-key-file" => own_etcd_file(value, paths::ETCD_KEY),
        "cert-allowed-cn" | "cert-allowed-hostname" | "client-cert-allowed-hostname" => unless(
            value.is_empty(),
            "shuts out other members and control planes, whose certificates each have their own name",
            "remove it; only members and control planes get a certificate from etcd's CA",
        ),
        "proxy" => {
            unless(value == "off", "makes etcd a proxy instead of a member", "remove the role `etcd` from the node")
        }
        _ => None,
    }
}
