//! Records that a control plane has admitted this node, and with which labels, taints, certificate lifetime and CA.

use anyhow::Result;
use fs_err as fs;
use kimg_model::{decisions::plan::Plan, values::digest::Digest};

use super::paths::ADMITTED;
use crate::system::{files, machine::Machine};

fn terms(plan: &Plan) -> String {
    let terms = (plan.grant.node_labels(), plan.grant.node_taints(), plan.config.cluster.certificate_lifetime);
    // The CA counts only after a rotation, so that an upgrade from kimg 0.1 keeps its record.
    let ca = if plan.config.key_version().is_first() { "" } else { &plan.config.kubernetes_ca };
    let cloud = plan
        .config
        .cloud_provider
        .map(|it| it.to_string())
        .into_iter()
        .chain(plan.provider_id().map(|it| it.to_string()));
    Digest::of(serde_json::json!(terms).to_string() + ca + &String::from_iter(cloud)).to_string()
}

pub fn record(machine: &Machine, plan: &Plan) -> Result<()> {
    files::write(machine.path(ADMITTED), terms(plan), files::PUBLIC).map(drop)
}

/// Makes a worker ask a control plane to admit it again.
pub fn forget(machine: &Machine) -> Result<()> {
    Ok(files::if_present(fs::remove_file(machine.path(ADMITTED))).map(drop)?)
}

pub fn ever(machine: &Machine) -> bool {
    machine.path(ADMITTED).exists()
}

/// Returns whether the node was last admitted with the plan's labels, taints, certificate lifetime and CA.
pub fn as_planned(machine: &Machine, plan: &Plan) -> bool {
    fs::read_to_string(machine.path(ADMITTED)).is_ok_and(|recorded| recorded == terms(plan))
}
