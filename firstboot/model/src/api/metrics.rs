//! What a node tells Prometheus.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{
    etcd::Usage,
    status::{NodeStatus, Stage},
};
use crate::{
    formats::snapshot::{Schedule, SnapshotName},
    values::{peer::Peer, ports, roles::Role},
};

/// A program whose metrics the agent serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricsSource {
    Agent,
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl MetricsSource {
    pub const ALL: [Self; 5] = [Self::Agent, Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// Returns the role of the nodes that run it, or `None` if all do.
    pub fn role(self) -> Option<Role> {
        match self {
            Self::Agent => None,
            Self::Etcd => Some(Role::Etcd),
            _ => Some(Role::ControlPlane),
        }
    }
}

/// The name is the end of the route's path, and the job in Prometheus.
impl fmt::Display for MetricsSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Agent => "kimg",
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        })
    }
}

impl FromStr for MetricsSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|it| it.to_string() == text).ok_or_else(|| "it has no such metrics".to_owned())
    }
}

/// One node, as Prometheus' configuration and its discovery both write it.
#[derive(Serialize, Deserialize)]
pub struct ScrapeTarget {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

impl ScrapeTarget {
    pub fn of(node: &Peer) -> Self {
        let labels = [("node".to_owned(), node.name.to_string())].into();
        Self { targets: [node.address.with_port(ports::METRICS)], labels }
    }
}

/// The facts behind the agent's own metrics.
pub struct NodeMetrics {
    pub status: NodeStatus,
    pub etcd: Option<EtcdMetrics>,
    /// When the credential of whoever asks expires, if it is a delegate's.
    pub caller_expires: Option<OffsetDateTime>,
    pub now: OffsetDateTime,
}

pub struct EtcdMetrics {
    pub has_quorum: bool,
    /// `None` while etcd does not answer.
    pub usage: Option<Usage>,
    pub schedule: Schedule,
    pub newest_snapshot: Option<SnapshotName>,
}

/// Prometheus' text format. Every metric is a gauge.
#[derive(Default)]
struct Exposition {
    text: String,
    name: &'static str,
}

impl Exposition {
    fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.text += &format!("# HELP kimg_{name} {help}\n# TYPE kimg_{name} gauge\n");
        self.name = name;
        self
    }

    /// Adds a sample to the last gauge, unless its value is unknown.
    fn sample(&mut self, labels: &[(&str, &str)], value: Option<i64>) -> &mut Self {
        let quoted = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels = Vec::from_iter(labels.iter().map(|(key, text)| format!("{key}=\"{}\"", quoted(text)))).join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        self.text.extend(value.map(|value| format!("kimg_{}{labels} {value}\n", self.name)));
        self
    }

    fn single(&mut self, name: &'static str, help: &str, value: Option<u64>) {
        self.gauge(name, help).sample(&[], value.and_then(|value| value.try_into().ok()));
    }
}

impl NodeMetrics {
    pub fn exposition(&self) -> String {
        let (status, out) = (&self.status, &mut Exposition::default());
        let (roles, kubernetes) = (status.roles.to_string(), status.kubernetes.map(|it| it.to_string()));
        let labels = [
            ("image", &*status.image),
            ("kubernetes", kubernetes.as_deref().unwrap_or_default()),
            ("roles", &roles),
            ("version", status.kimg_version.as_deref().unwrap_or_default()),
        ];
        out.gauge("node_info", "What the node runs.").sample(&labels, Some(1));
        out.gauge("stage", "1 for the stage of its boot that the node is at.");
        for stage in Stage::ALL {
            out.sample(&[("stage", &stage.to_string())], Some((stage == status.stage).into()));
        }
        out.gauge("problem", "How many problems the node has with this code and subject.");
        let mut problems = BTreeMap::new();
        for problem in &status.problems {
            let severity = if problem.is_error() { "error" } else { "warning" };
            *problems.entry((problem.code.to_string(), severity, problem.subject.as_deref())).or_default() += 1;
        }
        for ((code, severity, subject), count) in problems {
            let labels = [("code", &*code), ("severity", severity), ("subject", subject.unwrap_or_default())];
            out.sample(&labels, Some(count));
        }
        out.gauge("certificate_expiry_timestamp_seconds", "When the first of the node's certificates expires.");
        if let Some(expiry) = &status.nearest_expiry {
            out.sample(&[("certificate", &expiry.certificate)], Some(expiry.at.unix_timestamp()));
        }
        out.gauge("credential_expiry_timestamp_seconds", "When the credential of this scrape expires.")
            .sample(&[], self.caller_expires.map(OffsetDateTime::unix_timestamp));
        let generation = status.settings.as_ref().map(|settings| settings.generation);
        out.single("settings_generation", "The generation of the node's settings.", generation);
        let (disk, memory) = (status.disk, status.memory);
        out.single("disk_size_bytes", "The size of the state partition.", disk.map(|it| it.size));
        out.single("disk_available_bytes", "The room on the state partition.", disk.map(|it| it.available));
        out.single("memory_size_bytes", "The machine's memory.", memory.map(|it| it.size));
        out.single("memory_available_bytes", "The memory that programs can still take.", memory.map(|it| it.available));
        self.etcd.iter().for_each(|etcd| self.add_etcd(etcd, out));
        std::mem::take(&mut out.text)
    }

    fn add_etcd(&self, etcd: &EtcdMetrics, out: &mut Exposition) {
        let EtcdMetrics { has_quorum, usage, schedule, newest_snapshot } = etcd;
        out.single("etcd_has_quorum", "1 if the node's etcd is a voter with quorum.", Some((*has_quorum).into()));
        out.single("etcd_size_bytes", "The size of etcd's database.", usage.map(|it| it.size));
        out.single(
            "etcd_size_in_use_bytes",
            "The part of the database that holds data.",
            usage.map(|it| it.size_in_use),
        );
        out.single("etcd_quota_bytes", "The size at which etcd refuses writes.", usage.and_then(|it| it.quota));
        let interval = (schedule.keep > 0).then(|| schedule.every.0.unsigned_abs().as_secs());
        out.single("snapshot_interval_seconds", "The time between scheduled snapshots.", interval);
        out.gauge("snapshot_age_seconds", "The age of the node's newest snapshot in each place.");
        for (place, newest) in [("node", *newest_snapshot), ("s3", self.status.newest_in_s3)] {
            out.sample(&[("place", place)], newest.map(|name| (self.now - name.taken).whole_seconds()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::problem::{Code, Problem};

    #[test]
    fn each_series_appears_once_and_a_subject_stays_text() {
        let odd = Problem::new(Code::MountFailed, "why", "Fix it").about("a\"\\\nb");
        let status = NodeStatus { stage: Stage::Etcd, problems: vec![odd.clone(), odd], ..NodeStatus::default() };
        let newest: SnapshotName = "20270101T000000Z-c1.db".parse().unwrap();
        let etcd = EtcdMetrics {
            has_quorum: false,
            usage: None,
            schedule: Schedule::default(),
            newest_snapshot: Some(newest),
        };
        let now = newest.taken + time::Duration::MINUTE;
        let text = NodeMetrics { status, etcd: Some(etcd), caller_expires: None, now }.exposition();
        for expected in [
            r#"kimg_problem{code="mount-failed",severity="error",subject="a\"\\\nb"} 2"#,
            r#"kimg_stage{stage="etcd"} 1"#,
            r#"kimg_stage{stage="ready"} 0"#,
            r#"kimg_snapshot_age_seconds{place="node"} 60"#,
            "kimg_etcd_has_quorum 0",
        ] {
            assert_eq!(text.lines().filter(|line| *line == expected).count(), 1, "{expected} in {text}");
        }
        assert!(!text.contains("\nkimg_etcd_size_bytes") && !text.contains("s3"));
    }
}
