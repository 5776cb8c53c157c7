//! Judges the trial of an update: one boot of the new slot, which is kept only if the node becomes healthy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::plan::workloads::SYSTEM_NAMESPACE;
use crate::{
    api::{
        status::{NodeStatus, Stage},
        update::TrialRequest,
    },
    values::problem::{Code, Problem},
};

/// Problems of the seed, the disks or the cluster, which no update can cause.
const NOT_THE_UPDATES_FAULT: &[Code] = &[
    Code::SeedNotFollowed,
    Code::SeedOfAnotherNode,
    Code::SeedExposed,
    Code::DataUnderMount,
    Code::NodeNotRouted,
    Code::PodSubnetFull,
    Code::PodTrafficPlain,
    Code::RemovalNotEnforced,
    Code::EtcdFull,
    Code::VipTaken,
];

/// The errors that kimg 0.1 also reports or cannot have, or that a reboot clears. After an update from 0.1, any other error
/// may have existed before without being reported.
const RULED_OUT_BY_FIRST_RELEASE: &[Code] = &[
    Code::ApiServerUnready,
    Code::ApiUnreachable,
    Code::ContainerCrashing,
    Code::EtcdConflict,
    Code::EtcdExited,
    Code::EtcdNoQuorum,
    Code::EtcdPeerUnreachable,
    Code::EtcdUnresponsive,
    Code::ImageNotBaked,
    Code::KubeletCrashing,
    Code::ManifestRefused,
    Code::NodeNotReady,
    Code::PolicyNotEnforced,
    Code::ServiceDown,
    Code::StepFailed,
];

/// The request for a trial, with the problems that the node had before the update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialConditions {
    #[serde(flatten)]
    pub request: TrialRequest,
    /// The codes of the problems that the node had before. kimg 0.1 writes and reads only this list, not `faults`.
    pub tolerated: BTreeSet<Code>,
    /// The errors that the node had before. The new image is not blamed for them.
    #[serde(default)]
    faults: Option<BTreeSet<Fault>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Fault {
    code: Code,
    subject: Option<String>,
}

impl Fault {
    fn of(problem: &Problem) -> Self {
        Self { code: problem.code.clone(), subject: problem.subject.clone() }
    }
}

impl TrialConditions {
    pub fn new(request: TrialRequest, before: &NodeStatus) -> Self {
        let tolerated = before.problems.iter().map(|problem| problem.code.clone()).collect();
        Self { request, tolerated, faults: Some(before.errors().map(Fault::of).collect()) }
    }

    /// Returns the reason why the node is not healthy yet, or `None` if it is.
    pub fn objection(&self, status: Option<&NodeStatus>) -> Option<String> {
        let Some(status) = status else { return Some("kimg-firstboot did not start".to_owned()) };
        let quote = |problem: &Problem| format!("[{}] {}", problem.code, problem.cause);
        if let Some(new) = status.errors().find(|problem| self.blames_the_update(problem)) {
            return Some(quote(new));
        }
        let wait = status.waiting_for.as_ref().map(|what| format!(", waiting for {what}")).unwrap_or_default();
        let clue = status.errors().next().map(|problem| format!(": {}", quote(problem))).unwrap_or_default();
        (status.stage != Stage::Ready).then(|| format!("it got as far as the stage {}{wait}{clue}", status.stage))
    }

    fn blames_the_update(&self, problem: &Problem) -> bool {
        let may_be_old = match &self.faults {
            Some(faults) => faults.contains(&Fault::of(problem)),
            None => self.may_have_been_there_under_first_release(problem),
        };
        !may_be_old && !NOT_THE_UPDATES_FAULT.contains(&problem.code)
    }

    fn may_have_been_there_under_first_release(&self, problem: &Problem) -> bool {
        let namespace = problem.subject.as_deref().and_then(|subject| subject.split('/').next());
        // kimg 0.1 reported a lost lease as a crash, and looked for crashes only in `kube-system`.
        let code = if problem.code == Code::LeaseLost { &Code::ContainerCrashing } else { &problem.code };
        self.tolerated.contains(code)
            || !RULED_OUT_BY_FIRST_RELEASE.contains(code)
            || *code == Code::ContainerCrashing && namespace != Some(SYSTEM_NAMESPACE)
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;
    use crate::{decisions::plan::workloads::crash, values::digest::Digest};

    fn request() -> TrialRequest {
        TrialRequest { image: Digest::of(""), seconds: 60, is_one_way: false }
    }

    fn ready_with(problems: &[Problem]) -> NodeStatus {
        NodeStatus { stage: Stage::Ready, problems: problems.to_vec(), ..NodeStatus::default() }
    }

    fn problem(code: &str) -> Problem {
        Problem::new(code.into(), "why", "Fix it")
    }

    fn crashed(path: &str) -> Problem {
        crash(path, "panic", false)
    }

    #[test]
    fn a_node_is_healthy_when_it_is_ready_and_has_no_new_error() {
        let conditions = TrialConditions::new(request(), &ready_with(&[problem("manifest-refused")]));
        let objection = |new| conditions.objection(Some(&ready_with(&[problem("manifest-refused"), new])));
        assert_eq!(objection(problem("disk-full")).unwrap(), "[disk-full] why");
        assert_eq!(objection(problem("seed-not-followed")), None);
        assert_eq!(objection(problem("image-not-baked").into_warning()), None);
        let early = NodeStatus { stage: Stage::Kubelet, ..NodeStatus::default() };
        assert_eq!(conditions.objection(Some(&early)).unwrap(), "it got as far as the stage kubelet");
        assert!(conditions.objection(None).is_some());
    }

    #[test]
    fn an_old_error_is_tolerated_only_for_the_same_subject() {
        let before =
            [crashed("kube-system/coredns-66bc5c9577-x7k2p/coredns"), problem("step-failed").about("snapshots")];
        let stored = serde_json::to_value(TrialConditions::new(request(), &ready_with(&before))).unwrap();
        assert_eq!(stored["tolerated"], json!(["container-crashing", "step-failed"]));
        let conditions: TrialConditions = serde_json::from_value(stored).unwrap();
        let is_kept = |after| conditions.objection(Some(&ready_with(&[after]))).is_none();
        assert!(is_kept(crashed("kube-system/coredns-66bc5c9577-b9w4z/coredns")));
        assert!(is_kept(problem("step-failed").about("snapshots")));
        assert!(!is_kept(crashed("kube-system/kube-scheduler-cp1/kube-scheduler")));
        assert!(!is_kept(problem("step-failed").about("pod network")));
    }

    #[test]
    fn a_fault_that_the_first_release_had_or_could_not_see_fails_no_trial() {
        let is_kept = |codes: &[&str], after| {
            let stored = json!({ "image": Digest::of(""), "seconds": 60, "is-one-way": false, "tolerated": codes });
            serde_json::from_value::<TrialConditions>(stored).unwrap().objection(Some(&ready_with(&[after]))).is_none()
        };
        let dns = || crashed("kube-system/coredns-66bc5c9577-x7k2p/coredns");
        assert!(is_kept(&["container-crashing"], dns()) && !is_kept(&[], dns()));
        assert!(is_kept(&[], problem("container-crashing").about("kube-flannel/flannel/flannel")));
        assert!(is_kept(&[], problem("vip-not-held")) && is_kept(&[], problem("etcd-corrupt")));
        assert!(!is_kept(&[], problem("service-down")));
    }
}
