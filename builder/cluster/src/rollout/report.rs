//! The report of a rollout: first what is planned for each node, and then what became of it.

use std::fmt;

use kimg_base::terminal::printable;
use kimg_model::values::name::Name;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// What one command does to one node. Its fields are added to the node's entry in the JSON report.
pub trait Change: Serialize + Send + Sync {
    /// Describes the work in progress, before a node's name: "upgrading".
    const ACTIVITY: &str;
    /// Tells the operator where things stand after a node has failed.
    const AFTER_FAILURE: &str;

    /// Returns the command's own word for an outcome.
    fn word(outcome: Outcome) -> &'static str;
    /// Describes the planned change in one line.
    fn summary(&self) -> String;
    /// Returns further lines about the planned change.
    fn details(&self) -> Vec<String> {
        Vec::new()
    }
    /// Returns the JSON fields of a node that is not changed.
    fn empty_fields() -> Value {
        json!({})
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The node's turn has not come.
    Planned,
    Changed,
    /// The node already has what the command brings.
    Unchanged,
    /// The command is not meant for this node.
    LeftAlone,
    /// The node is unreachable.
    Skipped,
    Failed,
}

/// Whether a node is changed. Before the rollout this is the plan, and afterwards what was done.
pub enum Plan<C> {
    Change(C),
    /// With the reason, where the outcome alone does not give it.
    Leave(Outcome, Option<String>),
}

pub struct Report<C> {
    pub rows: Vec<Row<C>>,
}

pub struct Row<C> {
    pub name: Name,
    pub outcome: Outcome,
    pub cause: Option<String>,
    /// Counts from 1. The nodes of one wave are changed at the same time.
    pub wave: Option<usize>,
    pub change: Option<C>,
}

impl<C> Report<C> {
    /// Records an outcome outside the node's turn.
    pub fn set(&mut self, name: &Name, outcome: Outcome, cause: &anyhow::Error) {
        for row in self.rows.iter_mut().filter(|row| row.name == *name) {
            (row.outcome, row.cause) = (outcome, Some(format!("{cause:#}")));
        }
    }

    pub fn names_with(&self, outcome: Outcome) -> impl Iterator<Item = &Name> {
        self.rows.iter().filter(move |row| row.outcome == outcome).map(|row| &row.name)
    }
}

/// A list with one object for each node.
impl<C: Change> Serialize for Report<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows.iter().map(|row| {
            let mut entry = row.change.as_ref().map_or_else(C::empty_fields, |change| json!(change));
            (entry["name"], entry["outcome"], entry["cause"]) =
                (json!(row.name), json!(C::word(row.outcome)), json!(row.cause));
            row.wave.inspect(|wave| entry["wave"] = json!(wave));
            entry
        }))
    }
}

impl<C: Change> fmt::Display for Report<C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.as_str().len()).max().unwrap_or(0);
        for Row { name, outcome, cause, wave, change } in &self.rows {
            let planned = change.as_ref().zip(*wave).filter(|_| *outcome == Outcome::Planned);
            let summary = planned.map(|(change, wave)| format!("wave {wave}: {}", change.summary()));
            let remark = printable(&cause.clone().or(summary).unwrap_or_default());
            writeln!(f, "{}", format!("{:width$}  {:10}  {remark}", name.as_str(), C::word(*outcome)).trim_end())?;
            for detail in planned.iter().flat_map(|(change, _)| change.details()) {
                writeln!(f, "{:width$}    {}", "", printable(&detail))?;
            }
        }
        Ok(())
    }
}
