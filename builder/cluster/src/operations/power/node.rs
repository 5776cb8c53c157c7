//! Takes one node down, and waits for it.

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{terminal::printable, wait, warning};
use kimg_model::{
    api::{power::PowerRequest, routes},
    decisions::rollout::Disruption,
    formats::cluster_file::ClusterFile,
    values::name::Name,
};

use super::{
    change::{Goal, PowerChange},
    options::Options,
};
use crate::{
    client::{NodeReport, Survey, retry},
    kubernetes::drain::Drainer,
    rollout::{Plan, Rollout},
};

pub struct Switch<'a> {
    pub rollout: &'a Rollout<'a>,
    pub cluster: &'a ClusterFile,
    pub drainer: &'a Drainer<'a>,
    pub options: &'a Options,
}

impl Switch<'_> {
    pub fn carry_out(&self, name: &Name, change: &PowerChange) -> Result<Plan<PowerChange>> {
        let (client, node) = (self.rollout.client, self.rollout.nodes.iter().find(|node| node.report.name == *name));
        let before = &node.context("it is not in the plan")?.report;
        let request =
            PowerRequest { action: change.action, boot_id: change.boot_id.clone(), consent: self.options.consent };
        let send = || {
            self.wait_until_spare(name)?;
            retry::call(name, || client.node(&before.peer()).call::<routes::Power>(&request))
        };
        if change.drain {
            self.wait_until_spare(name)?;
            self.drainer.drain(name, &Survey::take(client, self.cluster).unreachable_names())?;
            // A drain can take long enough for another node to fail, so `send` checks again.
            send().map_err(|error| self.drainer.give_up(name, error))?;
        } else {
            send()?;
        }
        let after = self.wait_for_goal(before, change)?;
        match change.waits_until {
            Goal::Ready if change.drain => self.drainer.uncordon(name)?,
            Goal::Booted if !after.is_ready() => {
                warning!("{name} has booted; `kimg cluster status` shows how far it gets")
            }
            _ => {}
        }
        Ok(Plan::Change(change.clone()))
    }

    fn wait_until_spare(&self, name: &Name) -> Result<()> {
        if self.options.ends_cluster() || self.options.consent.force {
            return Ok(());
        }
        // A reboot may be what an etcd without quorum needs.
        self.rollout.wait_until_spare(name, Disruption { may_fix_etcd: true, ..Disruption::REBOOT })
    }

    fn wait_for_goal(&self, before: &NodeReport, change: &PowerChange) -> Result<NodeReport> {
        let goal = change.waits_until;
        let what = format!("{} to {}", before.name, if goal == Goal::Down { "go down" } else { "come back" });
        wait::until(&what, self.options.timeout, || {
            let now = NodeReport::ask(self.rollout.client, before.peer(), before.roles.clone());
            let boot_id = now.status.as_ref().and_then(|status| status.boot_id.as_ref());
            ensure!(boot_id != Some(&change.boot_id), "it is ending its pods and services");
            match goal {
                Goal::Booted | Goal::Ready if !now.reachable => bail!("it is restarting"),
                Goal::Ready if !now.is_serving() => bail!(printable(&format!("{} {}", now.stage(), now.trouble()))),
                _ => Ok(now),
            }
        })
    }
}
