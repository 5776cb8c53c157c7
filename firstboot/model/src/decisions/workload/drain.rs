//! Predicts what would block a drain, by the rules of `kubectl drain` and of the eviction API.

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{
    cluster::{Objects, seconds_since, short_list},
    dns::{Dns, is_dns},
    objects::{DisruptionBudget, Node, Pod},
};
use crate::values::problem::{Code, Problem};

/// The disruption budget that an interrupted upgrade by kimg 0.1 leaves in `kube-system`. A drain deletes it.
pub const OLD_DNS_BUDGET: &str = "kimg-upgrade-dns";
/// How long after its grace period a pod counts as stuck.
const OVERDUE_SECONDS: i64 = 60;

/// Why kimg drains a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Upgrade,
    Removal,
    /// A reboot, a shutdown or a reset.
    Restart,
}

impl Purpose {
    /// Returns the annotation that marks a cordon as kimg's. kimg undoes only its own cordons.
    pub const fn annotation(self) -> &'static str {
        match self {
            Self::Upgrade => "kimg.local/cordoned-for-upgrade",
            Self::Removal => "kimg.local/cordoned-for-removal",
            Self::Restart => "kimg.local/cordoned-for-restart",
        }
    }

    pub fn command(self) -> &'static str {
        match self {
            Self::Upgrade => "`kimg cluster upgrade`",
            Self::Removal => "`kimg cluster remove`",
            Self::Restart => "`kimg cluster reboot`, `shutdown` or `reset`",
        }
    }

    /// Returns the merge patch that sets or lifts a cordon, in one write with its annotation. The annotation names the
    /// boot in which the node was cordoned.
    pub fn cordon_patch(self, in_boot: Option<&str>) -> Value {
        let annotations = json!({ self.annotation(): in_boot });
        json!({ "metadata": { "annotations": annotations }, "spec": { "unschedulable": in_boot.is_some() } })
    }

    pub fn has_cordoned(self, node: &Node) -> bool {
        node.spec.unschedulable && node.metadata.annotations.contains_key(self.annotation())
    }
}

/// Something that would stop a drain from finishing.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub problem: Problem,
    /// Whether it may clear without help, as when a pod is about to become ready.
    pub is_transient: bool,
}

/// The drain of one node. It needs the Nodes, all pods and disruption budgets, and the DNS Deployments.
pub struct Drain<'a> {
    pub objects: &'a Objects,
    pub node: &'a str,
    pub purpose: Purpose,
    pub now: OffsetDateTime,
}

impl Drain<'_> {
    /// Whether the node keeps its DNS pods during the drain, because no other node could run them.
    pub fn keeps_dns(&self) -> bool {
        Dns::of(self.objects).is_bound_to(self.node)
    }

    /// Returns the pods that the drain must evict.
    pub fn pods(&self) -> Vec<&Pod> {
        let keeps_dns = self.keeps_dns();
        let stays = |pod: &Pod| {
            pod.metadata.annotations.contains_key("kubernetes.io/config.mirror")
                || (pod.controller() == Some("DaemonSet") && !pod.has_finished())
                || (keeps_dns && is_dns(pod))
        };
        self.objects.pods.iter().filter(|pod| pod.node() == self.node && !stays(pod)).collect()
    }

    pub fn blockers(&self) -> Vec<Blocker> {
        let pods = self.pods();
        let mut blockers: Vec<_> = pods.iter().filter_map(|pod| self.of_pod(pod)).collect();
        blockers.extend(self.budgets().filter_map(|budget| self.of_budget(budget, &pods)));
        if self.purpose == Purpose::Removal && self.keeps_dns() {
            let remedy = "Bring another node back, or uncordon it, or remove its taint";
            blockers.push(self.blocker("kube-system/coredns", "no other node can run DNS".to_owned(), remedy));
        }
        blockers
    }

    fn blocker(&self, subject: &str, cause: String, remedy: impl Into<String>) -> Blocker {
        let problem = Problem::new(Code::DrainBlocked, format!("{}: {cause}", self.node), remedy).about(subject);
        Blocker { problem, is_transient: false }
    }

    fn budgets(&self) -> impl Iterator<Item = &DisruptionBudget> {
        self.objects.budgets.iter().filter(|budget| budget.metadata.key() != format!("kube-system/{OLD_DNS_BUDGET}"))
    }

    fn of_pod(&self, pod: &Pod) -> Option<Blocker> {
        let (key, metadata) = (pod.metadata.key(), &pod.metadata);
        if metadata.deletion_timestamp.is_some() {
            let overdue = seconds_since(metadata.deletion_timestamp, self.now);
            let (why, remedy) = match metadata.finalizers.as_slice() {
                [] => (String::new(), "See `kubectl describe pod`, and the node's `journalctl -u kubelet`"),
                all => (
                    format!(", and waits for {}", short_list(all)),
                    "Fix the controller that owns the finalizer, or remove the finalizer",
                ),
            };
            let cause = format!("the pod {key} should have terminated {overdue} s ago{why}");
            return (overdue > OVERDUE_SECONDS).then(|| self.blocker(&key, cause, remedy));
        }
        if pod.controller().is_none() && !pod.has_finished() {
            let cause = format!("the pod {key} has no controller, so nothing would start it again");
            let remedy = format!("Delete it with `kubectl delete pod -n {} {}`", metadata.namespace, metadata.name);
            return Some(self.blocker(&key, cause, remedy));
        }
        let budgets: Vec<_> = self.budgets().filter(|it| it.covers(pod)).map(|it| &it.metadata.name).collect();
        (is_budgeted(pod) && budgets.len() > 1).then(|| {
            let cause = format!("the pod {key} has more than one disruption budget: {}", short_list(&budgets));
            self.blocker(
                &key,
                cause,
                "Kubernetes cannot evict such a pod; narrow the budgets' selectors, or delete all but one",
            )
        })
    }

    fn of_budget(&self, budget: &DisruptionBudget, leaving: &[&Pod]) -> Option<Blocker> {
        let (key, status) = (budget.metadata.key(), &budget.status);
        let spares_unready = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (status.current_healthy >= status.desired_healthy && status.desired_healthy > 0);
        let is_guarded = |pod: &&Pod| is_budgeted(pod) && budget.covers(pod) && (pod.is_ready() || !spares_unready);
        let guarded: Vec<_> = leaving.iter().copied().filter(is_guarded).collect();
        let names = short_list(&Vec::from_iter(guarded.iter().map(|pod| pod.name())));
        let blocker = |why: String, remedy, is_transient| {
            let cause = format!("the disruption budget {key} keeps {names} from leaving: {why}");
            (!guarded.is_empty()).then(|| Blocker { is_transient, ..self.blocker(&key, cause, remedy) })
        };
        if status.observed_generation < budget.metadata.generation {
            return blocker("Kubernetes has not counted its pods yet".to_owned(), "See `kimg cluster status`", true);
        }
        let (healthy, needed, all) = (status.current_healthy, status.desired_healthy, status.expected_pods);
        if status.disruptions_allowed <= 0 {
            let failure = status.conditions.iter().find(|it| !it.is_true() && !it.message.is_empty());
            return match failure {
                Some(failure) => blocker(failure.message.clone(), "Correct the budget, or delete it", true),
                None if needed >= all => {
                    let why = format!("it allows no disruption, since it needs {needed} of {all} pods");
                    blocker(why, "Add a replica, or loosen or delete the budget", false)
                }
                // The drain itself replaces a DNS pod whose node is down.
                None if guarded.iter().all(|pod| is_dns(pod)) && Dns::of(self.objects).replace_stranded().is_some() => {
                    None
                }
                None => {
                    let why =
                        format!("it allows no disruption now, since it needs {needed} pods and {healthy} are ready");
                    blocker(why, "Fix its pods that are not ready, or loosen the budget", true)
                }
            };
        }
        // An evicted pod must be ready elsewhere before the budget allows more. Nodes that kimg cordoned will be
        // uncordoned.
        let is_open = |node: &Node| {
            !node.spec.unschedulable || [Purpose::Upgrade, Purpose::Restart].iter().any(|it| it.has_cordoned(node))
        };
        let takes = |node: &Node, pod| node.name() != self.node && node.is_ready() && is_open(node) && node.suits(pod);
        let unplaceable = guarded.iter().filter(|pod| !self.objects.nodes.iter().any(|node| takes(node, pod))).count();
        let why =
            format!("it allows evicting {} at a time, and no other node can run them", status.disruptions_allowed);
        blocker(why, "Give them another node, or loosen the budget", false)
            .filter(|_| unplaceable as i64 > status.disruptions_allowed)
    }

    /// Explains why a running drain has not finished, as far as the objects show.
    pub fn delay_reasons(&self) -> Vec<String> {
        let mut delay_reasons: Vec<_> = self.blockers().iter().map(|blocker| blocker.problem.to_string()).collect();
        let ending = self.pods().into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_some());
        let ending: Vec<_> = ending.map(|pod| pod.metadata.key()).collect();
        if !ending.is_empty() {
            delay_reasons.push(format!("still shutting down: {}", short_list(&ending)));
        }
        delay_reasons
    }
}

/// Whether disruption budgets apply to this pod. The API evicts other pods without checking them.
fn is_budgeted(pod: &Pod) -> bool {
    pod.is_active() && pod.status.phase != "Pending"
}
