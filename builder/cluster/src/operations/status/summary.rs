//! Sums up the nodes' answers: each problem once, and whether the cluster works.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};
use kimg_model::values::{name::Name, problem::Problem};
use serde::Serialize;

use crate::client::NodeReport;

const MOST_NAMED: usize = 5;

pub struct Summary {
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub problem: Problem,
    /// The nodes that have the problem. It is empty for a problem of the whole cluster.
    pub nodes: Vec<Name>,
}

impl Summary {
    pub fn of(reports: &[NodeReport], of_the_cluster: Vec<Problem>) -> Self {
        let mut findings: Vec<Finding> = Vec::new();
        for report in reports {
            for problem in &report.problems {
                match findings.iter_mut().find(|finding| finding.problem == *problem) {
                    Some(known) if known.nodes.contains(&report.name) => {}
                    Some(known) => known.nodes.push(report.name.clone()),
                    None => findings.push(Finding { problem: problem.clone(), nodes: vec![report.name.clone()] }),
                }
            }
        }
        findings.extend(of_the_cluster.into_iter().map(|problem| Finding { problem, nodes: Vec::new() }));
        let (errors, warnings) = findings.into_iter().partition(|finding| finding.problem.is_error());
        Self { errors, warnings }
    }

    pub fn verdict(&self, reports: &[NodeReport]) -> Result<()> {
        let unhealthy = reports.iter().filter(|report| !report.is_healthy()).count();
        ensure!(unhealthy == 0, "{unhealthy} of {} nodes are not ready or have a problem", reports.len());
        let codes: Vec<_> = self.errors.iter().map(|finding| finding.problem.code.to_string()).collect();
        ensure!(codes.is_empty(), "the nodes are ready, but the cluster has a problem: {}", codes.join(", "));
        Ok(())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&after_nodes(&self.nodes, &self.problem))
    }
}

/// Returns the nodes' warnings that have no code, each once.
pub fn notes(reports: &[NodeReport]) -> Vec<String> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for report in reports {
        let own = report.status.iter().flat_map(|status| &status.warnings);
        own.for_each(|note| nodes.entry(note).or_default().push(report.name.clone()));
    }
    nodes.into_iter().map(|(note, nodes)| after_nodes(&nodes, note)).collect()
}

fn after_nodes(nodes: &[Name], text: impl fmt::Display) -> String {
    match nodes.len() {
        0 => text.to_string(),
        1..=MOST_NAMED => format!("{}: {text}", Vec::from_iter(nodes.iter().map(Name::as_str)).join(", ")),
        count => format!("{} and {} more: {text}", nodes[0], count - 1),
    }
}

#[cfg(test)]
mod tests {

    use serde_json::json;

    use super::*;
    use crate::{
        client::answered,
        operations::status::table::{USUAL, table},
    };

    fn problem(code: &str) -> Problem {
        Problem::new(code.into(), format!("the cause of {code}"), "Fix it")
    }

    #[test]
    fn warnings_are_apart_from_errors_and_fail_nothing() {
        let reports = [answered("spot-1", json!({ "problems": [problem("etcd-nearly-full").into_warning()] }))];
        let summary = Summary::of(&reports, vec![problem("dns-not-spread").into_warning()]);
        assert!(summary.verdict(&reports).is_ok() && summary.errors.is_empty());
        assert!(!table(&reports, &summary, USUAL).contains("etcd-nearly-full"));
        let first = json!(summary.warnings[0]);
        assert_eq!((&first["code"], &first["nodes"]), (&json!("etcd-nearly-full"), &json!(["spot-1"])));

        let summary = Summary::of(&reports, vec![problem("dns-unavailable")]);
        assert!(summary.verdict(&reports).unwrap_err().to_string().ends_with("has a problem: dns-unavailable"));
        assert!(table(&reports, &summary, USUAL).contains("\nerror: [dns-unavailable] the cause"));
    }

    #[test]
    fn an_error_that_nodes_share_is_spelt_out_once() {
        let reports = [
            answered("spot-1", json!({ "problems": [problem("etcd-full"), problem("disk-full")] })),
            answered("spot-2", json!({ "problems": [problem("etcd-full")] })),
            answered("spot-3", json!({})),
        ];
        let summary = Summary::of(&reports, Vec::new());
        let table = table(&reports, &summary, USUAL);
        let lines: Vec<_> = table.lines().collect();
        assert!(lines[1].ends_with("  [etcd-full] [disk-full] the cause of disk-full. Fix it."), "{table}");
        assert!(lines[2].ends_with("  [etcd-full]"), "{table}");
        assert_eq!(lines[4..], ["error: spot-1, spot-2: [etcd-full] the cause of etcd-full. Fix it."]);
        assert!(summary.verdict(&reports).unwrap_err().to_string().starts_with("2 of 3 nodes"));
    }

    #[test]
    fn a_note_is_shown_once_with_its_nodes() {
        let reports = ["spot-1", "spot-2"].map(|name| answered(name, json!({ "warnings": ["`packages` is ignored"] })));
        assert_eq!(notes(&reports), ["spot-1, spot-2: `packages` is ignored"]);
    }
}
