//! Upgrades one node. Each step first looks at the node and does only what is left, so a second run resumes the first.

use std::{sync::mpsc::Sender, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use kimg_base::{note, report, wait};
use kimg_model::{
    api::{
        routes,
        update::{Phase, TrialRequest},
    },
    decisions::{
        rollout::{Disruption, Obstacle},
        upgrade::{NodeUpgrade, quorum_refusal},
    },
    formats::cluster_file::ClusterFile,
    values::problem::{Code, Problem},
};

use super::{change::ImageChange, staging::Stager};
use crate::{
    client::{Agent, NodeReport, Survey},
    kubernetes::drain::Drainer,
    rollout::{Outcome, Plan, Rollout},
};

/// How long a reboot may take. The firmware of a large server needs many minutes.
const REBOOT: Duration = Duration::from_secs(900);
/// The least time that a node gets to be ready after its trial.
const SETTLING: Duration = Duration::from_secs(120);

pub struct Upgrader<'a> {
    pub rollout: &'a Rollout<'a>,
    pub cluster: &'a ClusterFile,
    pub drainer: &'a Drainer<'a>,
    pub stager: &'a Stager<'a>,
    pub trial_timeout: Duration,
    /// Whether the upgrade must go on although the API is unreachable.
    pub no_drain: bool,
    /// Receives what went wrong without failing a node.
    pub warnings: Sender<String>,
}

impl Upgrader<'_> {
    pub fn upgrade(&self, step: &NodeUpgrade) -> Result<Plan<ImageChange>> {
        let is_server = step.roles.is_server();
        let slots = match self.agent(step).ask::<routes::GetUpdate>() {
            Err(error) if !is_server => return Ok(Plan::Leave(Outcome::Skipped, Some(format!("{error:#}")))),
            slots => slots?,
        };
        let is_due = step.is_due(&slots);
        // A worker may have been unreachable when the others were staged.
        self.stager.stage(step, &slots)?;
        if is_due && step.roles.runs_kubelet() && !step.from.is_of_first_release() {
            let keep = || self.agent(step).call::<routes::KeepImages>(&step.kept_images);
            report::step(&format!("keeping the container images that {} uses", step.name), keep)?;
        }
        if step.is_live {
            self.switch_workloads(step, is_due)?;
        } else {
            self.reboot_on_trial(step, is_due)?;
        }
        note!("{}: runs {}", step.name, step.to.label());
        Ok(Plan::Change(ImageChange(step.clone())))
    }

    fn reboot_on_trial(&self, step: &NodeUpgrade, is_due: bool) -> Result<()> {
        if is_due {
            self.wait_until_spare(step)?;
            if step.drain {
                self.drainer.drain(&step.name, &Survey::take(self.rollout.client, self.cluster).unreachable_names())?;
                // A drain can take long enough for another node to fail.
                self.wait_until_spare(step).map_err(|error| self.drainer.give_up(&step.name, error))?;
            }
            let seconds = self.trial_timeout.as_secs().try_into()?;
            let request = TrialRequest { image: step.to.id, seconds, is_one_way: step.one_way };
            self.agent(step).call::<routes::BeginTrial>(&request)?;
        }
        let rollback = self.wait_for_trial(step)?;
        let back_in_service = self.wait_until_ready(step).and_then(|()| self.uncordon(step));
        if let Some(reason) = rollback {
            let (cause, old) = (format!("it gave up {}: {reason}", step.to.label()), step.from.label());
            let remedy =
                back_in_service.map_or_else(|error| format!("Then: {error:#}"), |()| format!("It runs {old} again"));
            bail!(Problem::new(Code::UpdateRolledBack, cause, remedy));
        }
        back_in_service
    }

    fn agent(&self, step: &NodeUpgrade) -> Agent<'_> {
        self.rollout.client.node(&step.peer())
    }

    /// The agent restarts with the new workloads, and everything else on the node keeps running.
    fn switch_workloads(&self, step: &NodeUpgrade, is_due: bool) -> Result<()> {
        if is_due {
            self.agent(step).call::<routes::SwitchWorkloads>(&step.to.id)?;
        }
        wait::until(&format!("{} to run the new workloads", step.name), SETTLING, || {
            let slots = self.agent(step).ask::<routes::GetUpdate>()?;
            ensure!(!step.is_due(&slots), describe(&self.report(step)));
            Ok(())
        })?;
        self.wait_until_ready(step).and_then(|()| self.uncordon(step))
    }

    fn wait_until_spare(&self, step: &NodeUpgrade) -> Result<()> {
        let outcome = self.rollout.wait_until_spare(&step.name, Disruption::REBOOT);
        outcome
            .map_err(|error| error.downcast::<Obstacle>().map_or_else(|other| other, |it| quorum_refusal(&it).into()))
    }

    /// Waits until the node has kept the update or rolled it back. In the second case it returns the reason.
    fn wait_for_trial(&self, step: &NodeUpgrade) -> Result<Option<String>> {
        let (what, limit) = (format!("{} to try the update", step.name), REBOOT + self.trial_timeout + REBOOT);
        wait::polling(Duration::from_secs(1), &what, limit, || {
            let slots = self.agent(step).ask::<routes::GetUpdate>().map_err(|_| anyhow!("restarting"))?;
            match slots.phase {
                Phase::Restarting { .. } => bail!("restarting"),
                Phase::OnTrial => bail!("on trial: {}", describe(&self.report(step))),
                _ if slots.running.id == step.to.id => Ok(None),
                Phase::RolledBack { reason, .. } => Ok(Some(reason)),
                Phase::Settled => Ok(Some("it has no record of the trial".to_owned())),
            }
        })
    }

    fn report(&self, step: &NodeUpgrade) -> NodeReport {
        NodeReport::ask(self.rollout.client, step.peer(), step.roles.clone())
    }

    fn wait_until_ready(&self, step: &NodeUpgrade) -> Result<()> {
        wait::until(&format!("{} to be ready", step.name), self.trial_timeout.max(SETTLING), || {
            let report = self.report(step);
            ensure!(report.is_ready(), describe(&report));
            Ok(())
        })
    }

    /// An earlier run may have cordoned the node, so this is done with `--no-drain` too.
    fn uncordon(&self, step: &NodeUpgrade) -> Result<()> {
        match step.roles.runs_kubelet().then(|| self.drainer.uncordon(&step.name)) {
            Some(Err(error)) if self.no_drain => self.warnings.send(format!("{error:#}"))?,
            Some(outcome) => outcome?,
            None => {}
        }
        Ok(())
    }
}

fn describe(report: &NodeReport) -> String {
    format!("{} {}", report.stage(), report.trouble()).trim_end().to_owned()
}
