//! Finds cluster-wide problems that no single node's agent can see.

use std::collections::BTreeSet;

use time::OffsetDateTime;

use super::{
    cluster::{Lister, Objects, seconds_since, short_list},
    dns,
    dns::{Dns, Move},
    drain::Purpose,
    objects::{Metadata, Node, Pod},
};
use crate::values::{
    cloud::UNINITIALIZED_TAINT,
    problem::{Code, Problem},
};

/// How long a pod without a failure may spend on one step of starting. An emulated machine needs most of this.
const START_SECONDS: i64 = 180;
/// How long after a lease expires another candidate may take to acquire it.
const ELECTION_SECONDS: i64 = 15;
/// How long after a kubelet's report its pods' status may be stale, because the kubelet may have just restarted.
const REPORT_SECONDS: i64 = 10;
/// The DaemonSets of pod networks that can replace kube-proxy.
const OTHER_PROXIES: [&str; 5] = ["cilium", "calico-node", "kube-router", "antrea-agent", "ovnkube-node"];
const ELECTED: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

impl Objects {
    /// Reads what [`ClusterHealth`] needs.
    pub fn for_health<L: Lister>(api: &L) -> Result<Self, L::Error> {
        let pods = |selector| api.list(&format!("/api/v1/namespaces/kube-system/pods?labelSelector={selector}"));
        Ok(Self {
            nodes: api.list("/api/v1/nodes")?,
            pods: [pods("k8s-app+in+(kube-dns,kube-proxy)")?, pods("tier%3Dcontrol-plane")?].concat(),
            deployments: api.list(dns::DEPLOYMENTS)?,
            daemon_sets: api.list("/apis/apps/v1/daemonsets")?,
            leases: api.list("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")?,
            endpoint_slices: api.list("/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices")?,
            budgets: Vec::new(),
        })
    }

    pub fn has_ready_dns_pod(&self) -> bool {
        self.pods.iter().any(|pod| dns::is_dns(pod) && pod.is_ready())
    }
}

/// A health check of the cluster, from [`Objects::for_health`].
pub struct ClusterHealth<'a> {
    pub objects: &'a Objects,
    /// The nodes that are already known to be down or to have an error. No further problem is reported for them.
    pub unhealthy: &'a BTreeSet<String>,
    /// Whether the cluster file leaves kube-proxy in.
    pub wants_kube_proxy: bool,
    /// The current time by the API server's clock.
    pub now: OffsetDateTime,
}

impl ClusterHealth<'_> {
    pub fn problems(&self) -> Vec<Problem> {
        let leaders = ELECTED.into_iter().filter_map(|component| self.leader(component));
        let nodes = self
            .objects
            .nodes
            .iter()
            .flat_map(|node| self.conditions(node).into_iter().chain(cordon(node)).chain(self.uninitialized(node)));
        leaders.chain(self.dns()).chain(self.kube_proxy().filter(|_| self.wants_kube_proxy)).chain(nodes).collect()
    }

    fn is_young(&self, metadata: &Metadata) -> bool {
        seconds_since(metadata.creation_timestamp, self.now) < START_SECONDS
    }

    /// Whether the node has just become Ready. Its shutdown has ended its pods, and their controllers need a moment.
    fn is_just_back(&self, node: &Node) -> bool {
        node.readiness()
            .is_some_and(|it| it.is_true() && seconds_since(it.last_transition_time, self.now) < START_SECONDS)
    }

    fn is_starting(&self, pod: &Pod) -> bool {
        let has_a_place = match self.objects.node(pod.node()) {
            Some(node) => node.is_ready(),
            None => self.objects.nodes.iter().any(|node| node.can_take(pod)),
        };
        has_a_place && pod.failure().is_none() && seconds_since(pod.last_change(), self.now) < START_SECONDS
    }

    fn leader(&self, component: &str) -> Option<Problem> {
        let is_own = |pod: &&Pod| pod.metadata.is_system("component", component);
        let pods: Vec<_> = self.objects.pods.iter().filter(is_own).collect();
        if pods.iter().any(|pod| pod.is_ready() && may_use_no_default_lease(pod)) {
            return None;
        }
        let (cause, is_starting) = match self.objects.leases.iter().find(|lease| lease.metadata.name == component) {
            None => {
                let is_new = self.objects.nodes.iter().all(|node| self.is_young(&node.metadata));
                (format!("no {component} has been elected"), is_new && pods.iter().all(|it| it.failure().is_none()))
            }
            Some(lease) => {
                let age = seconds_since(lease.spec.renew_time, self.now);
                let term = i64::from(lease.spec.lease_duration_seconds) + ELECTION_SECONDS;
                if age <= term {
                    return None;
                }
                // A candidate that has just started waits a full lease duration, however old the lease is.
                let is_candidate = |pod: &&Pod| {
                    let report = self.objects.node(pod.node()).and_then(|it| it.readiness()?.last_heartbeat_time);
                    self.is_starting(pod) && (!pod.is_ready() || seconds_since(pod.last_change(), self.now) <= term)
                        || pod.failure().is_none() && seconds_since(report, self.now) <= REPORT_SECONDS
                };
                (format!("no {component} has renewed its lease for {age} s"), pods.iter().any(is_candidate))
            }
        };
        let remedy = "Check etcd first, and then the component's logs under /var/log/pods on the control planes";
        Some(downgrade_if_starting(is_starting, Problem::new(Code::NoLeader, cause, remedy).about(component)))
    }

    fn dns(&self) -> Option<Problem> {
        let dns = Dns::of(self.objects);
        let mut slices = self.objects.endpoint_slices.iter();
        let is_served = slices.any(|slice| {
            (slice.metadata.is_system("kubernetes.io/service-name", "kube-dns") || slice.has_port(53))
                && slice.has_ready_endpoint()
        });
        if is_served {
            let is_lasting = dns.pods.iter().all(|pod| seconds_since(pod.last_change(), self.now) >= START_SECONDS);
            let remedy = "See `kubectl describe deployment coredns -n kube-system`";
            let warning = match dns.spread() {
                Move::Done => return None,
                Move::Evict(_) => {
                    format!("all DNS pods are on {}, though another node could take one", dns.pods[0].node())
                }
                Move::Delete(_) | Move::Wait(_) => format!("DNS has too few ready pods: {}", dns.shortage_reason()),
            };
            return is_lasting.then(|| Problem::new(Code::DnsDegraded, warning, remedy).into_warning());
        }
        let (why, is_starting) = match dns.pods.iter().filter(|pod| pod.is_ready()).map(|pod| pod.last_change()).min() {
            _ if dns.wanted == 0 => ("the Deployment coredns is gone or has no replicas".to_owned(), false),
            Some(since) => (
                "the Service kube-dns is gone or has no ready endpoints".to_owned(),
                seconds_since(since, self.now) <= REPORT_SECONDS,
            ),
            None if dns.pods.is_empty() => {
                let is_new = self.objects.deployments.iter().any(|it| self.is_young(&it.metadata));
                (dns.shortage_reason(), is_new || self.objects.nodes.iter().any(|node| self.is_just_back(node)))
            }
            None => (dns.shortage_reason(), dns.pods.iter().any(|pod| self.is_starting(pod))),
        };
        let remedy = "See `kubectl describe deployment,service,pods -n kube-system -l k8s-app=kube-dns`";
        let problem = Problem::new(Code::DnsUnavailable, format!("no DNS pod answers: {why}"), remedy);
        Some(downgrade_if_starting(is_starting, problem.about("kube-dns")))
    }

    fn kube_proxy(&self) -> Option<Problem> {
        let is_proxy = |metadata: &Metadata| metadata.is_system("k8s-app", "kube-proxy");
        let own = self.objects.daemon_sets.iter().find(|set| is_proxy(&set.metadata));
        let has_other = self.objects.daemon_sets.iter().any(|set| OTHER_PROXIES.contains(&set.metadata.name.as_str()));
        let pods: Vec<_> = self.objects.pods.iter().filter(|it| is_proxy(&it.metadata) && !it.has_finished()).collect();
        // Returns why a node has no ready kube-proxy pod, and whether one is starting.
        let lack = |node: &Node| {
            let set = own.filter(|set| node.suits(&set.spec.template));
            let nothing = format!("{} has no kube-proxy pod", node.name());
            match pods
                .iter()
                .filter(|pod| pod.node() == node.name())
                .max_by_key(|pod| (pod.is_ready(), pod.is_active()))
            {
                Some(pod) if pod.is_ready() => None,
                Some(pod) if pod.is_active() => Some((pod.unreadiness(), self.is_starting(pod))),
                _ if set.is_none() => (!has_other).then_some((nothing, false)),
                Some(ending) => {
                    Some((nothing, seconds_since(ending.metadata.deletion_timestamp, self.now) < START_SECONDS))
                }
                None => {
                    let is_new = self.is_young(&node.metadata) || set.is_some_and(|it| self.is_young(&it.metadata));
                    Some((nothing, is_new || self.is_just_back(node)))
                }
            }
        };
        let nodes = self.objects.nodes.iter().filter(|node| node.is_ready() && !self.unhealthy.contains(node.name()));
        let (starting, failing): (Vec<_>, Vec<_>) = nodes.filter_map(lack).partition(|(_, is_starting)| *is_starting);
        let is_starting = failing.is_empty();
        let reasons: Vec<_> = (if is_starting { starting } else { failing }).into_iter().map(|(why, _)| why).collect();
        let cause = format!("Services need kube-proxy on every node: {}", short_list(&reasons));
        let remedy = "See `kubectl describe daemonset,pods -n kube-system -l k8s-app=kube-proxy`";
        let problem = Problem::new(Code::KubeProxyMissing, cause, remedy).about("kube-proxy");
        (!reasons.is_empty()).then(|| downgrade_if_starting(is_starting, problem))
    }

    fn uninitialized(&self, node: &Node) -> Option<Problem> {
        let name = node.spec.taints.iter().any(|taint| taint.key == UNINITIALIZED_TAINT).then(|| node.name())?;
        let cause = format!("no cloud controller has set up the Node {name}, which takes no pods until then");
        let remedy = "Run your cloud's controller manager, and read its log; or remove `cloud-provider`";
        let problem = Problem::new(Code::NodeUninitialized, cause, remedy).about(name);
        Some(downgrade_if_starting(self.is_young(&node.metadata), problem))
    }

    fn conditions(&self, node: &Node) -> Vec<Problem> {
        let name = node.name();
        if self.unhealthy.contains(name) {
            return Vec::new();
        }
        if !node.is_ready() {
            let why = node.readiness().map_or("kubelet has not reported yet", |it| it.message.trim_end_matches('.'));
            let cause = format!("the Node {name} is not Ready: {why}");
            let remedy = "See its `journalctl -u kubelet`; if the machine is gone for good, run `kimg cluster remove`";
            return vec![Problem::new(Code::NodeNotReady, cause, remedy).about(name)];
        }
        let pressures = node.status.conditions.iter().filter(|it| it.is_true() && it.r#type.ends_with("Pressure"));
        let warning = |pressure: &str| {
            let cause = format!("{name} has {pressure}, so it evicts pods and takes few new ones");
            Problem::new(Code::NodeUnderPressure, cause, "Free up resources on the node, or give it more")
                .about(name)
                .into_warning()
        };
        pressures.map(|pressure| warning(&pressure.r#type)).collect()
    }
}

/// Whether the pod's flags may disable leader election or give its lease another name.
fn may_use_no_default_lease(pod: &Pod) -> bool {
    let mut flags = pod.spec.containers.iter().flat_map(|container| &container.command);
    flags.any(|flag| {
        ["--leader-elect=false", "--leader-elect-resource-", "--config="].iter().any(|it| flag.starts_with(it))
    })
}

fn cordon(node: &Node) -> Option<Problem> {
    let purpose = [Purpose::Upgrade, Purpose::Removal, Purpose::Restart]
        .into_iter()
        .find(|purpose| purpose.has_cordoned(node))?;
    let (name, command) = (node.name(), purpose.command());
    let remedy = format!("If that command is no longer running, run it again, or run `kubectl uncordon {name}`");
    let cause = format!("{command} has cordoned {name}, which takes no new pods");
    Some(Problem::new(Code::NodeCordoned, cause, remedy).about(name).into_warning())
}

/// Downgrades the problem to a `still-starting` warning if the component is starting normally.
fn downgrade_if_starting(is_starting: bool, problem: Problem) -> Problem {
    let Some(subject) = problem.subject.as_ref().filter(|_| is_starting) else { return problem };
    let cause = format!("{subject} is still starting: {}", problem.cause);
    Problem::new(Code::StillStarting, cause, "Ask again in a moment").about(subject).into_warning()
}
