//! Asks the API about DNS, kube-proxy and the controllers, which no single node can judge.

use std::{collections::BTreeSet, thread, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    api::{routes, status::WorkloadHealth},
    decisions::workload::{Objects, health::ClusterHealth},
    values::{
        problem::{Code, Problem},
        roles::Role,
    },
};
use time::OffsetDateTime;

use crate::{
    client::{Client, NodeReport},
    folder::Folder,
    kubernetes::api::Api,
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before an error is confirmed. The lists are read at different times, and a pod may be being replaced.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub struct ApiView {
    objects: Objects,
    now: OffsetDateTime,
}

impl ApiView {
    pub fn read(folder: &Folder) -> Result<Self> {
        let api = Api::connect(folder, TIMEOUT)?;
        Ok(Self { objects: Objects::for_health(&api)?, now: api.connected_at })
    }

    pub fn has_ready_dns_pod(&self) -> bool {
        self.objects.has_ready_dns_pod()
    }

    pub fn problems(&self, reports: &[NodeReport], wants_kube_proxy: bool) -> Vec<Problem> {
        ClusterHealth { objects: &self.objects, unhealthy: &unhealthy(reports), wants_kube_proxy, now: self.now }
            .problems()
    }
}

/// Has a control plane read the API, for a delegate.
pub fn ask_control_plane(client: &Client, reports: &[NodeReport]) -> Result<WorkloadHealth> {
    let serving = reports.iter().find(|report| report.roles.has(Role::ControlPlane) && report.is_serving());
    client.node(&serving.context("no control plane serves")?.peer()).call::<routes::CheckWorkloads>(&unhealthy(reports))
}

fn unhealthy(reports: &[NodeReport]) -> BTreeSet<String> {
    reports.iter().filter(|report| !report.is_healthy()).map(|report| report.name.to_string()).collect()
}

/// Makes a failing DNS pod a warning if another one serves. The node that reports it cannot see the others.
pub fn excuse_spare_dns_pods(has_ready_dns_pod: bool, reports: &mut [NodeReport]) {
    for problem in reports.iter_mut().flat_map(|report| &mut report.problems) {
        if has_ready_dns_pod && problem.subject.as_ref().is_some_and(|it| it.starts_with("kube-system/coredns/")) {
            *problem = problem.clone().into_warning();
        }
    }
}

/// Returns the cluster's own problems. An error that alone would fail the status is checked a second time.
pub fn confirmed(
    first: Result<Vec<Problem>>,
    look_again: impl FnOnce() -> Result<Vec<Problem>>,
    reports: &[NodeReport],
) -> Vec<Problem> {
    let are_nodes_healthy = reports.iter().all(NodeReport::is_healthy);
    match first {
        Ok(problems) if are_nodes_healthy && problems.iter().any(Problem::is_error) => {
            thread::sleep(SECOND_LOOK);
            look_again().unwrap_or(problems)
        }
        Ok(problems) => problems,
        // The nodes' own errors explain best why the API is down.
        Err(_) if !are_nodes_healthy => Vec::new(),
        Err(error) => {
            let cause = format!("DNS, kube-proxy and the controllers were not checked: {error:#}");
            let remedy = "The nodes reach the API; let this machine reach it too, on TCP 6443";
            vec![Problem::new(Code::ApiNotChecked, cause, remedy).into_warning()]
        }
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;
    use crate::client::answered;

    #[test]
    fn a_dns_pod_that_crashes_is_a_warning_while_another_serves() {
        let is_healthy = |other_is_ready: &str, workload: &str| {
            let owners = json!([{ "kind": "ReplicaSet", "controller": true }]);
            let metadata =
                json!({ "namespace": "kube-system", "labels": { "k8s-app": "kube-dns" }, "ownerReferences": owners });
            let pod = json!({ "metadata": metadata, "status": { "conditions": [{ "type": "Ready", "status": other_is_ready }] } });
            let objects = Objects { pods: vec![serde_json::from_value(pod).unwrap()], ..Objects::default() };
            let crash = Problem::new(Code::ContainerCrashing, "it exited", "")
                .about(format!("kube-system/{workload}/{workload}"));
            let mut reports = [answered("spot-1", json!({ "problems": [crash] }))];
            excuse_spare_dns_pods(objects.has_ready_dns_pod(), &mut reports);
            reports[0].is_healthy()
        };
        assert_eq!(
            [is_healthy("True", "coredns"), is_healthy("False", "coredns"), is_healthy("True", "kube-proxy")],
            [true, false, false]
        );
    }
}
