//! `kimg-firstboot status`: prints the status that the agent last wrote.

use anyhow::{Context, Result};
use kimg_model::api::status::{NodeStatus, StageStart};

use crate::{
    state::paths::STATUS_FILE,
    system::{files, progress::label},
};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    json: bool,
    /// Show only where the time of this boot went
    #[arg(long, conflicts_with = "json")]
    timeline: bool,
}

/// Prints the status. Returns whether the node is ready and has no error.
pub fn print(options: &Options) -> Result<bool> {
    let status: NodeStatus = files::read_json(STATUS_FILE)?.context("kimg-firstboot has not run in this boot")?;
    match options {
        Options { json: true, .. } => println!("{}", serde_json::to_string_pretty(&status)?),
        Options { timeline: true, .. } => print!("{}", timeline(&status)),
        _ => print!("{}", describe(&status)),
    }
    Ok(status.is_healthy())
}

/// Returns a table of the stages, with how long each took and its share of the time until the last one began.
fn timeline(status: &NodeStatus) -> String {
    let (mut table, stages) = (format!("{:>9}{:>10}{:>7}  STAGE\n", "BEGAN", "TOOK", "SHARE"), &status.timeline);
    let total = stages.last().map_or(0.0, |last| last.seconds).max(f64::EPSILON);
    for (position, StageStart { stage, seconds }) in stages.iter().enumerate() {
        let took = stages.get(position + 1).map(|next| next.seconds - seconds);
        let took = took.map(|took| format!("{took:.2} s{:>6.0}%", 100.0 * took / total)).unwrap_or_default();
        table += &format!("{seconds:>7.2} s{took:>17}  {stage}\n");
    }
    table + &status.waiting_for.as_ref().map(|what| format!("waits for {what}\n")).unwrap_or_default()
}

fn describe(status: &NodeStatus) -> String {
    let mut rows = Vec::new();
    rows.extend(status.name.iter().map(|name| ("name", name.to_string())));
    rows.extend(status.address.iter().map(|address| ("address", address.to_string())));
    rows.extend([
        ("roles", status.roles.to_string()),
        ("image", status.image.clone()),
        ("stage", status.stage.to_string()),
    ]);
    rows.extend(status.settings.iter().map(|settings| ("settings", format!("generation {}", settings.generation))));
    rows.extend(status.node_key.iter().map(|key| ("node key", key.to_string())));
    rows.extend(status.nearest_expiry.iter().map(|expiry| ("expiry", expiry.to_string())));
    rows.extend(status.waiting_for.iter().map(|what| ("waits for", what.clone())));
    rows.extend(status.problems.iter().map(|problem| (label(problem), problem.to_string())));
    rows.extend(status.warnings.iter().map(|warning| ("warning", warning.clone())));
    rows.extend(status.timeline.iter().map(|start| ("timeline", format!("{:6.1} s  {}", start.seconds, start.stage))));
    rows.iter().map(|(label, value)| format!("{label:<10}{value}\n")).collect()
}

#[cfg(test)]
mod tests {
    use kimg_model::api::status::Stage;

    use super::*;

    #[test]
    fn the_timeline_gives_each_stage_its_time_and_share() {
        let stages = [(Stage::Seed, 0.0), (Stage::Etcd, 1.0), (Stage::Ready, 4.0)];
        let stages = stages.map(|(stage, seconds)| StageStart { stage, seconds }).into();
        let table = timeline(&NodeStatus { timeline: stages, ..NodeStatus::default() });
        let rows = Vec::from_iter(table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
        assert_eq!(rows, ["0.00 s 1.00 s 25% seed", "1.00 s 3.00 s 75% etcd", "4.00 s ready"]);
    }
}
