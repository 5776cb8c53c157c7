//! Reads from the report of `kimg cluster upgrade --json` what the nodes have received.

use std::{path::Path, process::Stdio};

use serde_json::Value;

use crate::{command::Run, lab::Lab};

#[derive(Debug)]
pub struct Received {
    pub node: String,
    pub from_operator: u64,
    pub from_nodes: u64,
}

impl Received {
    pub fn all_in(report: &str) -> Vec<Self> {
        let report: Value = serde_json::from_str(report).expect("a report");
        let read = |entry: &Value| {
            let [from_operator, from_nodes] =
                ["from-operator", "from-nodes"].map(|key| entry[key].as_u64().expect(key));
            Self { node: entry["name"].as_str().expect("a name").to_owned(), from_operator, from_nodes }
        };
        report["transfers"].as_array().expect("transfers").iter().map(read).collect()
    }

    pub fn total(&self) -> u64 {
        self.from_operator + self.from_nodes
    }
}

impl Lab {
    /// Runs an upgrade, which must succeed, and shows its progress.
    #[track_caller]
    pub fn upgrade(&self, update: &Path, options: &str) -> Vec<Received> {
        let mut command = self.kimg(&format!("cluster upgrade --json --no-snapshot {options}"));
        Received::all_in(&command.arg(update).stderr(Stdio::inherit()).succeeds())
    }
}
