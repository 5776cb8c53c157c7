//! `kimg-firstboot simulate-worker`: one of the many workers of a benchmark.

use std::{net::Ipv4Addr, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};

use super::run::supervise;
use crate::{
    boot,
    system::{
        machine::{Machine, is_container},
        supervisor,
        systemd::Systemd,
    },
};

/// Says yes to everything, and does nothing.
struct NoSystemd;

impl Systemd for NoSystemd {
    fn systemctl(&self, _: &[&str]) -> Result<String> {
        Ok(String::new())
    }

    fn last_log_lines(&self, _: &str, _: usize) -> Result<String> {
        Ok(String::new())
    }
}

/// `root` has the worker's seed, at the path that a container node has it, and gets all its files.
pub fn run(root: PathBuf, address: Ipv4Addr) -> Result<()> {
    ensure!(is_container(), "workers are simulated only on a lab's container node");
    let (image, supervisor) = supervise(Machine { root, systemd: Arc::new(NoSystemd), ..Machine::this_one() })?;
    boot::simulated::run(image, address, &supervisor)?;
    supervisor::idle()
}
