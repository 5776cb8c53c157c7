//! systemd, behind a trait that tests replace, and the names of the units that the agent controls.

use std::process::Command;

use anyhow::Result;

use super::command::run;

pub const BALANCER: &str = "kimg-balancer.service";
pub const CONTAINERD: &str = "containerd.service";
pub const ETCD: &str = "etcd.service";
pub const KUBELET: &str = "kubelet.service";
pub const SNAPSHOTTER: &str = "kimg-snapshotter.service";
pub const TRIAL: &str = "kimg-trial.service";
pub const VIP: &str = "kimg-vip.service";

pub trait Systemd: Send + Sync {
    /// Runs `systemctl` with these arguments, and returns its output.
    fn systemctl(&self, arguments: &[&str]) -> Result<String>;

    /// Returns the last lines that a unit logged during this boot.
    fn last_log_lines(&self, unit: &str, count: usize) -> Result<String>;

    fn start(&self, unit: &str) -> Result<()> {
        self.systemctl(&["start", unit]).map(drop)
    }

    fn stop(&self, unit: &str) -> Result<()> {
        self.systemctl(&["stop", unit]).map(drop)
    }

    fn restart(&self, unit: &str) -> Result<()> {
        self.systemctl(&["restart", unit]).map(drop)
    }

    fn restart_if_running(&self, unit: &str) -> Result<()> {
        self.systemctl(&["try-restart", unit]).map(drop)
    }

    /// Starts a stopped unit, or makes a running one reload its configuration.
    fn reload_or_start(&self, unit: &str) -> Result<()> {
        self.systemctl(&["reload-or-restart", unit]).map(drop)
    }

    fn is_active(&self, unit: &str) -> bool {
        self.systemctl(&["is-active", unit]).is_ok()
    }

    /// Returns the value of one property for each of the units, with blank lines between them.
    fn show(&self, property: &str, units: &[&str]) -> Result<String> {
        self.systemctl(&[&["show", "--value", &format!("--property={property}")], units].concat())
    }

    /// Returns the units that are not running. A unit that is reloading counts as running.
    fn not_running(&self, units: &[&'static str]) -> Result<Vec<&'static str>> {
        let states = self.show("ActiveState", units)?;
        let states = units.iter().zip(states.split_whitespace());
        Ok(states.filter(|(_, state)| !["active", "reloading"].contains(state)).map(|(unit, _)| *unit).collect())
    }

    /// Returns the id of each unit's main process, or 0 for a unit that has none.
    fn main_processes(&self, units: &[&str]) -> Result<Vec<u32>> {
        self.show("MainPID", units)?.split_whitespace().map(|id| Ok(id.parse()?)).collect()
    }

    /// Returns whether systemd has restarted the unit by itself since it was last started.
    fn has_crashed(&self, unit: &str) -> Result<bool> {
        Ok(self.show("NRestarts", &[unit])?.trim() != "0")
    }
}

/// The systemd of the machine that this process runs on.
pub struct Systemctl;

impl Systemd for Systemctl {
    fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        run(Command::new("systemctl").args(arguments))
    }

    fn last_log_lines(&self, unit: &str, count: usize) -> Result<String> {
        run(Command::new("journalctl").args(["--boot", "--output=cat", "--unit", unit]).arg(format!("--lines={count}")))
    }
}

/// Has systemd run a command in a second, so that the response to a request is sent before the machine goes down.
pub fn run_after_response(command: &[&str]) -> Result<()> {
    run(Command::new("systemd-run").args(["--on-active=1", "--timer-property=AccuracySec=100ms"]).args(command))
        .map(drop)
}
