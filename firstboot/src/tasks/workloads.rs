//! Reports the containers on this node that crash or cannot pull their image.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::identity,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use kimg_model::{
    decisions::plan::{
        Plan,
        trial::is_etcd_full,
        workloads::{Container, SYSTEM_NAMESPACE},
    },
    values::problem::Problem,
};

use crate::{
    containerd::{Containerd, Crash},
    diagnostics::redaction,
    kubernetes::{api::Event, kubelet, nodes::Nodes, objects::Pod},
    system::{
        machine::Machine,
        progress::Progress,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const QUOTED_LINES: usize = 3;
const QUOTED_CHARACTERS: usize = 400;
const BETWEEN_WATCHES: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Workloads {
    plan: Arc<Plan>,
    machine: Machine,
    progress: Progress,
    /// The namespace and name of each node-critical pod, as the API last listed them.
    node_critical: Arc<Mutex<BTreeSet<(String, String)>>>,
}

impl Workloads {
    /// Starts watching this node's pods. An unreachable API is ignored here, because the watch on Nodes reports it.
    pub fn watch(plan: Arc<Plan>, nodes: Arc<Nodes>, supervisor: &Supervisor) -> Self {
        let Supervisor { machine, progress, .. } = supervisor.clone();
        let workloads = Self { plan, machine, progress, node_critical: Arc::default() };
        let (watcher, selector) = (workloads.clone(), format!("spec.nodeName%3D{}", workloads.plan.name));
        supervisor.repeat(Task::Pods, Duration::ZERO, move |supervisor| {
            if nodes.view().own.is_some()
                && let Ok(api) = kubelet::api(&supervisor.machine, &watcher.plan)
            {
                let mut pods = BTreeMap::new();
                let note = |event: Event<Pod>| {
                    event.apply_to(&mut pods, identity);
                    watcher.note_pods(pods.values().collect());
                };
                api.watch("/api/v1/pods", &selector, note).ok();
            }
            Next::After(BETWEEN_WATCHES)
        });
        workloads
    }

    fn note_pods(&self, pods: Vec<&Pod>) {
        let critical = pods.iter().filter(|pod| pod.is_node_critical()).map(|pod| &pod.metadata);
        *self.node_critical.lock().unwrap_or_else(PoisonError::into_inner) =
            critical.map(|pod| (pod.namespace.clone(), pod.name.clone())).collect();
        let missing = pods.iter().flat_map(|pod| {
            let (namespace, pod_name) = (&pod.metadata.namespace, &pod.metadata.name);
            pod.missing_images().map(|(name, image)| self.container(namespace, pod_name, name).lacks_image(image))
        });
        self.report(Task::Pods, missing.collect());
    }

    /// Reports crashes of the containers made after `since`, in `kube-system` and in node-critical pods.
    pub fn report_crashes(&self, containerd: &Containerd, since: SystemTime) -> Result<()> {
        let is_watched = |namespace: &str, pod: &str| namespace == SYSTEM_NAMESPACE || self.is_critical(namespace, pod);
        let is_etcd_full = is_etcd_full(&self.progress.status());
        let problem = |Crash { namespace, pod, container, exit_code, log_tail }: &Crash| {
            // Readers see the status, and so do those who can read Events.
            let words = match redaction::is_system_container(namespace, pod, container) {
                true => quote(&redaction::redactor(&self.machine).clean(log_tail)),
                false => "only its log says why".to_owned(),
            };
            self.container(namespace, pod, container).crashed(*exit_code, &words, is_etcd_full)
        };
        self.report(Task::Crashes, containerd.crashes(since, is_watched)?.iter().map(problem).collect());
        Ok(())
    }

    fn container<'a>(&'a self, namespace: &'a str, pod: &'a str, name: &'a str) -> Container<'a> {
        Container { node: &self.plan.name, namespace, pod, name, is_node_critical: self.is_critical(namespace, pod) }
    }

    fn is_critical(&self, namespace: &str, pod: &str) -> bool {
        self.node_critical.lock().unwrap_or_else(PoisonError::into_inner).contains(&(namespace.into(), pod.into()))
    }

    /// Reports one problem for each subject, so that the replicas of a workload are reported once.
    fn report(&self, task: Task, mut problems: Vec<Problem>) {
        let mut subjects = BTreeSet::new();
        problems.retain(|problem| subjects.insert(problem.subject.clone()));
        self.progress.report_all(task, problems);
    }
}

/// Returns the end of a log on one line. klog's timestamps are removed, so that one fault reads the same each time.
pub fn quote(log: &str) -> String {
    let lines: Vec<_> = log
        .lines()
        .map(|line| line.split_once("] ").map_or(line, |(_, text)| text).trim())
        .filter(|line| !line.is_empty())
        .collect();
    // The last line is the most useful, so it comes first.
    lines
        .iter()
        .rev()
        .take(QUOTED_LINES)
        .map(|line| line.chars().take(QUOTED_CHARACTERS).collect::<String>())
        .collect::<Vec<_>>()
        .join(" | ")
}
