//! Formats the status as a table.

use kimg_base::{size::Size, terminal};
use kimg_model::{
    api::status::Space,
    values::{problem::Problem, roles::Role},
};

use super::summary::Summary;
use crate::client::NodeReport;

/// A heading, and how to get a node's cell. The last column, `PROBLEM`, is in every table.
type Column = (&'static str, fn(&NodeReport) -> Option<String>);

const NODE: Column = ("NODE", |node| Some(node.name.to_string()));
const STAGE: Column = ("STAGE", |node| Some(node.stage()));
const IMAGE: Column = ("IMAGE", |node| Some(node.status.as_ref()?.image.clone()));
const KUBERNETES: Column = ("KUBERNETES", |node| Some(node.status.as_ref()?.kubernetes?.to_string()));
const EXPIRES: Column =
    ("EXPIRES", |node| Some(node.status.as_ref()?.nearest_expiry.as_ref()?.moment().replace(' ', "T") + "Z"));

pub const USUAL: &[Column] = &[
    NODE,
    ("ADDRESS", |node| Some(node.address.to_string())),
    STAGE,
    ("ROLES", |node| Some(node.roles.to_string())),
    IMAGE,
    KUBERNETES,
    ("SETTINGS", |node| Some(node.status.as_ref()?.settings.as_ref()?.generation.to_string())),
    EXPIRES,
];

pub const LIVE: &[Column] = &[
    NODE,
    STAGE,
    IMAGE,
    KUBERNETES,
    ("ETCD", |node| node.status.as_ref().filter(|it| it.roles.has(Role::Etcd))?.etcd_version.clone()),
    ("KIMG", |node| node.status.as_ref()?.kimg_version.clone()),
    ("DISK", |node| in_use(node.status.as_ref()?.disk?)),
    ("MEMORY", |node| in_use(node.status.as_ref()?.memory?)),
    EXPIRES,
];

fn in_use(Space { size, available }: Space) -> Option<String> {
    let percent = size.saturating_sub(available).saturating_mul(100).checked_div(size)?;
    Some(format!("{percent}% of {}", Size(size)))
}

/// An error that several nodes share appears in their rows only as its code. Its text follows the table, as do the
/// errors of the whole cluster.
pub fn table(reports: &[NodeReport], summary: &Summary, columns: &[Column]) -> String {
    let below: Vec<_> = summary.errors.iter().filter(|finding| finding.nodes.len() != 1).collect();
    let describe = |error: &Problem| match below.iter().any(|finding| finding.problem == *error) {
        true => format!("[{}]", error.code),
        false => error.to_string(),
    };
    let row = |report: &NodeReport| {
        let cells = columns.iter().map(|(_, cell)| cell(report).unwrap_or_else(|| "-".to_owned()));
        cells.chain([report.trouble_as(describe)]).collect()
    };
    let heading = Vec::from_iter(columns.iter().map(|(title, _)| *title).chain(["PROBLEM"]));
    let errors: String = below.iter().map(|error| terminal::printable(&format!("error: {error}")) + "\n").collect();
    terminal::table(&heading, reports.iter().map(row)) + &errors
}
