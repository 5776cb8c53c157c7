//! kubeadm's phases, which know what changes from one Kubernetes version to the next.

use std::process::Command;

use anyhow::Result;
use kimg_model::plan::Plan;

use crate::system::{command, files};

const CONFIG: &str = "/run/kimg/kubeadm.yaml";

pub fn phase(plan: &Plan, phase: &[&str]) -> Result<String> {
    command::run(&mut phase_command(plan, phase)?)
}

pub fn phase_command(plan: &Plan, phase: &[&str]) -> Result<Command> {
    files::write(CONFIG, plan.kubeadm_config(), files::PRIVATE)?;
    let mut kubeadm = Command::new("kubeadm");
    kubeadm.args(["init", "phase"]).args(phase).args(["--config", CONFIG]);
    Ok(kubeadm)
}
