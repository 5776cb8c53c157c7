//! What a rotation has done, and what is left for the operator.

use std::{collections::BTreeSet, fmt};

use anyhow::Result;
use kimg_base::{note, terminal::printable};
use kimg_model::{formats::pki::Phase, values::key_name::KeyName};
use serde::Serialize;
use serde_json::{Value, json};

use crate::operations::apply::ApplyReport;

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct RotationReport {
    pub(super) keys: BTreeSet<KeyName>,
    /// The report of `apply` for each phase of this run, with the phase's name.
    phases: Vec<Value>,
    #[serde(skip)]
    tables: String,
    /// Whether the old keys are dropped.
    #[serde(rename = "finished")]
    pub(super) is_finished: bool,
    pub(super) secrets_encrypted_again: usize,
    /// Each is `NAMESPACE/NAME`.
    pub(super) pods_to_restart: Vec<String>,
}

impl RotationReport {
    pub(super) fn new(keys: &BTreeSet<KeyName>) -> Self {
        Self { keys: keys.clone(), ..Self::default() }
    }

    pub(super) fn add_phase(&mut self, phase: Phase, rollout: &ApplyReport) -> Result<()> {
        let mut entry = serde_json::to_value(rollout)?;
        entry["phase"] = json!(phase);
        self.phases.push(entry);
        self.tables += &format!("phase {} of 3, {}:\n{rollout}", phase as u8, describe(phase));
        Ok(())
    }
}

impl fmt::Display for RotationReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.tables)?;
        if !self.pods_to_restart.is_empty() {
            writeln!(f, "restart these pods, which may have read the old CA or an old token only once:")?;
        }
        self.pods_to_restart.iter().try_for_each(|pod| writeln!(f, "  {}", printable(pod)))
    }
}

pub fn describe(phase: Phase) -> &'static str {
    match phase {
        Phase::Trust => "trusting the old and the new keys",
        Phase::Move => "moving to the new keys",
        Phase::Drop => "dropping the old keys",
    }
}

pub fn tell_what_to_replace(names: &BTreeSet<KeyName>) {
    note!(
        "no node trusts the old keys any more. Keep a new `kimg cluster export`, and replace every copy of the seeds"
    );
    let of_key = |name: &KeyName| match name {
        KeyName::KubernetesCa => {
            Some("every kubeconfig but the folder's has stopped working; write new ones with `kimg cluster kubeconfig`")
        }
        KeyName::OperatorCa => {
            Some("every credential folder has stopped working; write new ones with `kimg cluster credential`")
        }
        KeyName::ServiceAccountKey => Some("tokens that were copied out of the cluster have stopped working"),
        _ => None,
    };
    names.iter().filter_map(of_key).for_each(|advice| note!("{advice}"));
}
