//! Asks containerd which of the cluster's own containers have crashed. This works while the API is down.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Seek, SeekFrom},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use prost::Message;

use super::grpc::Containerd;

pub(super) const RUNTIME: &str = "runtime.v1.RuntimeService";
const RUNNING: i32 = 1;
const EXITED: i32 = 2;
const SANDBOX_READY: i32 = 0;
const LOG_TAIL_BYTES: u64 = 4096;

pub struct Crash {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub exit_code: i32,
    /// Why the container could not start, or else the end of its log.
    pub log_tail: String,
}

impl Containerd {
    /// Returns the containers made after `since` whose latest run failed. `is_watched` gets a namespace and a pod.
    pub fn crashes(&self, since: SystemTime, is_watched: impl Fn(&str, &str) -> bool) -> Result<Vec<Crash>> {
        let since = i64::try_from(since.duration_since(UNIX_EPOCH)?.as_nanos())?;
        let mut runs = self.containers()?;
        runs.retain(|run| run.created_at > since && is_watched(run.label("pod.namespace"), run.label("pod.name")));
        runs.sort_by_key(|container| container.created_at);
        // Sorting by name puts kube-apiserver before the containers that crash because it is down.
        let names =
            |run: &Container| ["container.name", "pod.name", "pod.namespace"].map(|key| run.label(key).to_owned());
        let latest: BTreeMap<_, _> = runs.iter().map(|run| (names(run), run)).collect();
        // A pod that was evicted, or has ended, keeps its containers but not its sandbox.
        let sandboxes = self.call::<SandboxList>(&format!("{RUNTIME}/ListPodSandbox"), &())?.items;
        let is_live = |id: &str| sandboxes.iter().any(|sandbox| sandbox.id == id && sandbox.state == SANDBOX_READY);
        let mut crashes = Vec::new();
        for ([container, pod, namespace], run) in
            latest.into_iter().filter(|(_, run)| run.state == EXITED && is_live(&run.sandbox))
        {
            let reply: Option<StatusReply> = self.try_call(&format!("{RUNTIME}/ContainerStatus"), &run.id)?;
            if let Some(status) = reply.and_then(|reply| reply.status).filter(|status| status.exit_code != 0) {
                let log_tail = if status.message.is_empty() {
                    read_log_tail(&status.log_path).unwrap_or_default()
                } else {
                    status.message
                };
                crashes.push(Crash { namespace, pod, container, exit_code: status.exit_code, log_tail });
            }
        }
        Ok(crashes)
    }

    pub(super) fn remove_stopped_containers(&self, ids: &BTreeSet<&str>) -> Result<()> {
        let mut stopped =
            self.containers()?.into_iter().filter(|run| run.state != RUNNING && ids.contains(run.id.as_str()));
        stopped.try_for_each(|run| self.call(&format!("{RUNTIME}/RemoveContainer"), &run.id))
    }

    pub(super) fn containers(&self) -> Result<Vec<Container>> {
        Ok(self.call::<ContainerList>(&format!("{RUNTIME}/ListContainers"), &())?.containers)
    }
}

fn read_log_tail(path: &str) -> Result<String> {
    let mut log = fs_err::File::open(path)?;
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut tail = Vec::new();
    log.read_to_end(&mut tail)?;
    // Each line is `TIME STREAM FLAG TEXT`.
    Ok(String::from_utf8_lossy(&tail)
        .lines()
        .filter_map(|line| line.splitn(4, ' ').nth(3))
        .collect::<Vec<_>>()
        .join("\n"))
}

#[derive(Message)]
struct ContainerList {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<Container>,
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    sandbox: String,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(int64, tag = "7")]
    created_at: i64,
    #[prost(btree_map = "string, string", tag = "8")]
    labels: BTreeMap<String, String>,
}

impl Container {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(&format!("io.kubernetes.{name}")).map_or("", String::as_str)
    }
}

#[derive(Message)]
struct SandboxList {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "3")]
    state: i32,
}

#[derive(Message)]
struct StatusReply {
    #[prost(message, optional, tag = "1")]
    status: Option<Status>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "7")]
    exit_code: i32,
    #[prost(string, tag = "11")]
    message: String,
    #[prost(string, tag = "15")]
    log_path: String,
}
