//! Reports the node's services that are not running.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::Result;
use kimg_model::{
    decisions::plan::Plan,
    values::{
        problem::{Code, Problem},
        roles::Role,
    },
};

use crate::system::{supervisor::Supervisor, systemd, task::Task};

pub struct Services {
    units: Vec<&'static str>,
    down_before: Vec<&'static str>,
    /// The units' main processes, if all were running at the last check. While these live, `systemctl` is not run: it
    /// would take as much CPU as all else that an idle agent does.
    running: Option<Vec<Process>>,
}

/// An open file in a process's folder. It cannot be read once the process is gone, even if another has got its id.
struct Process(File);

impl Process {
    fn open(id: u32) -> Option<Self> {
        File::open(format!("/proc/{id}/comm")).ok().map(Self)
    }

    fn is_alive(&self) -> bool {
        self.0.read_at(&mut [0], 0).is_ok()
    }
}

impl Services {
    pub fn of(plan: &Plan) -> Self {
        let mut units = vec![systemd::BALANCER, systemd::CONTAINERD, systemd::SNAPSHOTTER, systemd::KUBELET];
        units.extend(plan.config.cluster.vip.filter(|_| plan.has(Role::ControlPlane)).map(|_| systemd::VIP));
        Self { units, down_before: Vec::new(), running: None }
    }

    /// Reports the units that are down at two checks in a row, so that a restart is not reported.
    pub fn check(&mut self, Supervisor { machine, progress, .. }: &Supervisor) -> Result<()> {
        if self.running.as_ref().is_some_and(|processes| processes.iter().all(Process::is_alive)) {
            return Ok(());
        }
        // In this order, a process that is still alive later is the one that systemd has seen running.
        let processes = Option::from_iter(machine.systemd.main_processes(&self.units)?.into_iter().map(Process::open));
        let down = machine.systemd.not_running(&self.units)?;
        let problem = |unit: &&str| {
            let remedy = format!("See `journalctl -u {unit}`; if it was stopped, start it or reboot the node");
            Problem::new(Code::ServiceDown, format!("{unit} is not running"), remedy).about(*unit)
        };
        let still_down = down.iter().filter(|unit| self.down_before.contains(unit));
        progress.report_all(Task::Services, still_down.map(problem).collect());
        (self.running, self.down_before) = (processes.filter(|_| down.is_empty()), down);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::testing::{self, TestNode};

    fn check(services: &mut Services, node: &TestNode, kubelet_runs: bool) -> String {
        let active = services.units.iter().filter(|unit| kubelet_runs || **unit != systemd::KUBELET);
        node.systemd.units().active = active.map(|unit| (*unit).to_owned()).collect();
        services.check(node).unwrap();
        node.problems()
    }

    #[test]
    fn a_service_is_reported_only_while_it_stays_down() {
        let (node, mut services) = (TestNode::new(), Services::of(&testing::plan("w1")));
        let shown = [false, true, false, false, true].map(|kubelet_runs| check(&mut services, &node, kubelet_runs));
        assert_eq!(shown, ["", "", "", "service-down", ""]);
    }

    #[test]
    fn systemd_is_asked_until_all_services_run_and_then_only_once_a_process_has_ended() {
        let (node, mut services) = (TestNode::new(), Services::of(&testing::plan("w1")));
        let mut process = Command::new("sleep").arg("60").spawn().unwrap();
        node.systemd.units().main_process = process.id();
        let shown = [false, false, true, false, false].map(|kubelet_runs| check(&mut services, &node, kubelet_runs));
        process.kill().unwrap();
        process.wait().unwrap();
        assert_eq!(shown, ["", "service-down", "", "", ""]);
        assert_eq!([(); 2].map(|()| check(&mut services, &node, false)), ["", "service-down"]);
    }
}
