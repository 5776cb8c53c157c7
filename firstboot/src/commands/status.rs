//! `kimg-firstboot status`: prints the status that the agent last wrote.

use anyhow::{Context, Result};
use kimg_model::api::status::NodeStatus;

use crate::{
    state::paths::STATUS_FILE,
    system::{files, progress::label},
};

/// Prints the status. Returns whether the node is ready and has no error.
pub fn print(as_json: bool) -> Result<bool> {
    let status: NodeStatus = files::read_json(STATUS_FILE)?.context("kimg-firstboot has not run in this boot")?;
    if as_json {
        println!("{}", serde_json::to_string_pretty(&status)?);
    } else {
        print!("{}", describe(&status));
    }
    Ok(status.is_healthy())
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
