//! Keeps new settings only once the node is healthy with them, and otherwise reverts them. The node decides this by
//! itself, so the operator may disconnect.

use std::{
    net::{IpAddr, Ipv4Addr, TcpStream},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Result;
use kimg_model::{
    api::{
        settings::{Reverted, SettingsStatus},
        status::NodeStatus,
    },
    cloud_init::seed::Seed,
    decisions::plan::{Plan, trial, workloads},
};
use time::OffsetDateTime;

use crate::{
    host::{wireguard, write_files},
    kubernetes::kubelet,
    state::{
        admitted,
        settings::{self, NewSettings, TrialRecord},
    },
    system::{
        machine::Machine,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const INTERVAL: Duration = Duration::from_millis(500);

/// Contains the plan once the boot has made it.
pub type PlanSlot = Arc<OnceLock<Arc<Plan>>>;

/// Returns the seed to run on: the one on trial if there is one, and otherwise `kept`.
pub fn resume(kept: Seed, plan: &PlanSlot, supervisor: &Supervisor) -> Seed {
    let Some((seed, mut trial)) = Trial::load(&kept, supervisor) else { return kept };
    let plan = plan.clone();
    supervisor.repeat(Task::Settings, Duration::ZERO, move |supervisor| {
        trial.round(supervisor, &|status| match plan.get() {
            Some(plan) => missing(&supervisor.machine, plan, trial::is_etcd_full(status)),
            None => Some("the node has no plan".to_owned()),
        })
    });
    seed
}

struct Trial {
    settings: NewSettings,
    judge: trial::SettingsTrial,
    started: Instant,
    deadline: OffsetDateTime,
}

impl Trial {
    /// Loads the trial record, and shows it in the status. Returns the seed on trial, if there is one.
    fn load(kept: &Seed, Supervisor { machine, progress, .. }: &Supervisor) -> Option<(Seed, Self)> {
        let config = kept.kimg.as_ref()?;
        let (mut shown, mut running) = (SettingsStatus::from_config(config), None);
        match TrialRecord::load(machine).ok().flatten() {
            Some(TrialRecord::Running { files, generation, until }) if generation >= config.generation => {
                if let Ok(seed) = Seed::parse(&files) {
                    shown.on_trial = Some(generation);
                    let judge =
                        trial::SettingsTrial::of(&config.components, &seed.kimg.as_ref().unwrap_or(config).components);
                    let settings = NewSettings { files, generation, changes_anything: true };
                    running = Some((seed, Self { settings, judge, started: machine.clock.now(), deadline: until }));
                }
            }
            Some(TrialRecord::Reverted(reverted)) if reverted.generation > config.generation => {
                progress.warn(&format!(
                    "the settings of generation {} were reverted: {}",
                    reverted.generation, reverted.cause
                ));
                shown.reverted = Some(reverted);
            }
            _ => {}
        }
        progress.update(|status| status.settings = Some(shown));
        running
    }

    fn round(&mut self, supervisor: &Supervisor, missing: &dyn Fn(&NodeStatus) -> Option<String>) -> Next {
        let (status, clock) = (supervisor.progress.status(), &supervisor.machine.clock);
        let missing = missing(&status);
        let Some(verdict) = self.judge.look(&status, missing, clock.since(self.started), clock.utc() > self.deadline)
        else {
            return Next::After(INTERVAL);
        };
        supervisor.progress.retry(Task::Settings, || self.conclude(verdict.clone(), supervisor));
        Next::Done
    }

    /// Keeps or reverts the settings, unless a newer offer has replaced them or the agent is restarting.
    fn conclude(&self, verdict: Result<(), String>, supervisor: &Supervisor) -> Result<()> {
        let (Ok(_locked), machine) = (settings::lock(supervisor), &supervisor.machine) else { return Ok(()) };
        if !matches!(TrialRecord::load(machine)?, Some(TrialRecord::Running { until, .. }) if until == self.deadline) {
            return Ok(());
        }
        let Err(cause) = verdict else {
            write_files::tell_of_failed_units(machine, &supervisor.progress)?;
            return self.settings.keep(supervisor);
        };
        TrialRecord::Reverted(Reverted { generation: self.settings.generation, cause }).save(machine)?;
        supervisor.restart("going back to the settings from before");
        Ok(())
    }
}

/// Returns what does not work yet, even if the status says "ready": a Node is slow to show that a component is down.
fn missing(machine: &Machine, plan: &Plan, is_etcd_full: bool) -> Option<String> {
    let listens = |port: u16| {
        let addresses = [IpAddr::V4(Ipv4Addr::LOCALHOST), plan.address()];
        addresses.iter().any(|address| TcpStream::connect_timeout(&(*address, port).into(), INTERVAL).is_ok())
    };
    let mut ports = plan.component_ports();
    // A full etcd refuses writes, so the controllers may be down without a lease, and the Node cannot get labels.
    ports.retain(|(component, _)| !is_etcd_full || !workloads::CONTROL_PLANE[1..].contains(component));
    if let Some((component, port)) = ports.into_iter().find(|(_, port)| !listens(*port)) {
        return Some(format!("{component} does not listen on port {port}"));
    }
    if !plan.grant.roles.runs_kubelet() {
        return None;
    }
    if !kubelet::runs_as_planned(machine, plan) {
        return Some("kubelet has not been started with the new settings".to_owned());
    }
    if !is_etcd_full && wireguard::state().is_some() != plan.config.pod_encryption {
        return Some("the pod network does not follow `pod-encryption` yet".to_owned());
    }
    (!is_etcd_full && !admitted::as_planned(machine, plan))
        .then(|| "no control plane has given the node its labels and taints".to_owned())
}

#[cfg(test)]
mod tests {
    use kimg_model::{
        api::status::Stage,
        values::problem::{Code, Problem},
    };

    use super::*;
    use crate::{
        state::kept_seed,
        system::clock::Clock,
        testing::{self, TestNode},
    };

    fn offer(node: &TestNode, generation: u64, seconds: u32) {
        NewSettings::new(&node.machine, testing::revision(generation, "new"))
            .unwrap()
            .put_on_trial(seconds, node)
            .unwrap();
    }

    fn load(node: &TestNode) -> Option<(Seed, Trial)> {
        Trial::load(&kept_seed::load(&node.machine).unwrap().unwrap(), node)
    }

    /// Returns a ready node that keeps generation 1, and has just restarted to try generation 2 for a minute.
    fn on_trial() -> (TestNode, Trial) {
        let node = TestNode::new();
        kept_seed::store(&node.machine, &testing::seed_files(&testing::revision(1, "old"))).unwrap();
        offer(&node, 2, 60);
        let node = node.restarted();
        let (seed, trial) = load(&node).unwrap();
        assert_eq!(seed.kimg.unwrap().generation, 2);
        node.progress.enter(Stage::Ready);
        (node, trial)
    }

    /// Returns how many seconds the trial took, and the generation that is kept afterwards.
    fn finish(node: &TestNode, mut trial: Trial, missing: Option<&str>) -> (u64, u64) {
        let started = node.clock.now();
        node.run_rounds(Duration::ZERO, &mut || trial.round(node, &|_| missing.map(str::to_owned)));
        (node.clock.since(started).as_secs(), settings::kept(&node.machine).unwrap().1.generation)
    }

    #[test]
    fn settings_are_kept_once_the_node_has_stayed_healthy() {
        let (node, trial) = on_trial();
        assert_eq!(finish(&node, trial, None), (3, 2));
        assert!(!node.is_restarting() && !settings::is_on_trial(&node.progress));
        assert!(load(&node.restarted()).is_none());
    }

    #[test]
    fn a_crash_or_the_deadline_reverts_them_and_the_next_agent_says_why() {
        for (crashes, seconds, cause) in [(true, 10, "bad flag"), (false, 60, "no kubelet")] {
            let (node, trial) = on_trial();
            node.progress
                .report(Task::KubeletHealth, crashes.then(|| Problem::new(Code::KubeletCrashing, "bad flag", "How")));
            assert_eq!(finish(&node, trial, Some("no kubelet")), (seconds, 1));
            assert!(node.is_restarting());
            let node = node.restarted();
            assert!(load(&node).is_none());
            let reverted = node.progress.status().settings.unwrap().reverted.unwrap();
            assert!(reverted.generation == 2 && reverted.cause.contains(cause), "{reverted:?}");
        }
    }

    #[test]
    fn a_trial_that_a_later_offer_has_replaced_decides_nothing() {
        let (node, trial) = on_trial();
        offer(&node, 3, 90);
        assert_eq!(finish(&node, trial, None), (3, 1));
        assert_eq!(load(&node.restarted()).unwrap().1.settings.generation, 3);
    }
}
