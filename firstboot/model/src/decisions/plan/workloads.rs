//! Turns a pod's failure into a problem. It is an error only if the node needs that pod, and otherwise a warning.

use crate::values::{
    name::Name,
    problem::{Code, Problem},
};

pub const SYSTEM_NAMESPACE: &str = "kube-system";
const ADD_ONS: [&str; 2] = ["kube-proxy", "coredns"];
/// The lower-case phrases that a controller logs when it exits because it cannot renew its lease.
const LEASE_LOST: [&str; 2] = ["leaderelection lost", "database space exceeded"];

/// A container of a pod on this node.
pub struct Container<'a> {
    pub node: &'a Name,
    pub namespace: &'a str,
    pub pod: &'a str,
    pub name: &'a str,
    /// Whether the pod has the priority class `system-node-critical`, as network plugins do.
    pub is_node_critical: bool,
}

impl Container<'_> {
    /// Returns the problem for a crash. `log_tail` is the end of the container's log.
    pub fn crashed(&self, exit_code: i32, log_tail: &str, is_etcd_full: bool) -> Problem {
        let Self { namespace, pod, name, .. } = self;
        let cause = format!("{name} exited with status {exit_code} in the pod {namespace}/{pod}: {log_tail}");
        let is_controller = self.is_control_plane() && *name != CONTROL_PLANE[0];
        if is_controller && LEASE_LOST.iter().any(|words| log_tail.to_lowercase().contains(words)) {
            let remedy = "It restarts automatically; check etcd and the API server";
            let problem = Problem::new(Code::LeaseLost, cause, remedy).about(self.subject());
            return if is_etcd_full { problem.into_warning() } else { problem };
        }
        self.with_severity(Problem::new(
            Code::ContainerCrashing,
            cause,
            format!("Check its settings, and read `kimg cluster logs {} {namespace}/{pod}`", self.node),
        ))
    }

    pub fn lacks_image(&self, image: &str) -> Problem {
        let cause = format!("the pod {}/{} cannot pull {image}", self.namespace, self.pod);
        let remedy = "Add the image to `[containers]` in the recipe and use `imagePullPolicy: IfNotPresent`, or make its registry reachable";
        self.with_severity(Problem::new(Code::ImageNotBaked, cause, remedy))
    }

    fn with_severity(&self, problem: Problem) -> Problem {
        let is_add_on = self.namespace == SYSTEM_NAMESPACE && ADD_ONS.contains(&self.workload());
        let problem = problem.about(self.subject());
        if self.is_control_plane() || is_add_on || self.is_node_critical { problem } else { problem.into_warning() }
    }

    fn is_control_plane(&self) -> bool {
        self.namespace == SYSTEM_NAMESPACE
            && CONTROL_PLANE.contains(&self.name)
            && self.pod == format!("{}-{}", self.name, self.node)
    }

    /// Returns the problem's subject. It stays the same when the pod is replaced, so a trial recognises an old problem.
    fn subject(&self) -> String {
        let owner = if self.is_control_plane() { self.name } else { self.workload() };
        format!("{}/{owner}/{}", self.namespace, self.name)
    }

    /// Returns the pod's name without the suffixes that a Deployment, DaemonSet or Job generates.
    fn workload(&self) -> &str {
        let is_generated = |ending: &str| ending.chars().all(|letter| "bcdfghjklmnpqrstvwxz2456789".contains(letter));
        [5..=5, 6..=10].iter().fold(self.pod, |name, lengths| match name.rsplit_once('-') {
            Some((rest, ending)) if lengths.contains(&ending.len()) && is_generated(ending) => rest,
            _ => name,
        })
    }
}

/// Whether the problem is about the API server, the controller manager or the scheduler.
pub fn is_about_control_plane(problem: &Problem) -> bool {
    let subjects = CONTROL_PLANE.map(|name| Some(format!("{SYSTEM_NAMESPACE}/{name}/{name}")));
    problem.is_error() && subjects.contains(&problem.subject)
}

/// Returns the problem for a crash of `NAMESPACE/POD/CONTAINER` on the node `cp1`.
#[cfg(test)]
pub(crate) fn crash(path: &str, log_tail: &str, is_etcd_full: bool) -> Problem {
    let [namespace, pod, name] = path.split('/').collect::<Vec<_>>().try_into().unwrap();
    let node = &"cp1".parse().unwrap();
    Container { node, namespace, pod, name, is_node_critical: false }.crashed(1, log_tail, is_etcd_full)
}

/// The container names of the control plane's static pods.
pub const CONTROL_PLANE: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_a_pod_that_the_node_needs_makes_an_error() {
        for (path, subject, is_error) in [
            ("kube-system/kube-scheduler-cp1/kube-scheduler", "kube-system/kube-scheduler/kube-scheduler", true),
            ("kube-system/kube-proxy-x7k2p/kube-proxy", "kube-system/kube-proxy/kube-proxy", true),
            ("kube-system/coredns-66bc5c9577-x7k2p/coredns", "kube-system/coredns/coredns", true),
            ("kube-system/second-5d4b9c7f6-x7k2p/kube-scheduler", "kube-system/second/kube-scheduler", false),
            ("kube-system/metrics-server/server", "kube-system/metrics-server/server", false),
            ("shop/coredns-66bc5c9577-x7k2p/coredns", "shop/coredns/coredns", false),
        ] {
            let problem = crash(path, "panic", false);
            assert_eq!((problem.subject.as_deref(), problem.is_error()), (Some(subject), is_error), "{path}");
        }
        let node = &"w1".parse().unwrap();
        let pod = |is_node_critical| Container { node, namespace: "net", pod: "cni", name: "cni", is_node_critical };
        assert!(!pod(false).lacks_image("typo").is_error() && pod(true).lacks_image("typo").is_error());
    }

    #[test]
    fn a_full_etcd_explains_a_lost_lease_and_no_other_crash() {
        let scheduler = |words, is_full| crash("kube-system/kube-scheduler-cp1/kube-scheduler", words, is_full);
        assert!(!scheduler("\"Leaderelection lost\"", true).is_error());
        assert!(scheduler("\"Leaderelection lost\"", false).is_error());
        assert!(is_about_control_plane(&scheduler("unknown flag: --typo", true)));
    }
}
