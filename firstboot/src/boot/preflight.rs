//! Runs the preflight checks on this machine, and blocks the boot until they pass.

use std::{path::Path, thread, time::Duration};

use fs_err as fs;
use kimg_model::{
    cloud_init::seed::Platform,
    decisions::preflight,
    formats::node::NodeConfig,
    values::{
        problem::Problem,
        roles::{Role, Roles},
    },
};

use crate::{
    state::admitted,
    system::{
        clock,
        supervisor::Supervisor,
        systemd::{self, Systemctl, Systemd},
        task::Task,
    },
    tasks::disk_watch,
};

const INTERVAL: Duration = Duration::from_secs(2);

/// Reports all failing checks at once, and returns when none is left.
pub fn check(
    roles: &Roles,
    config: &NodeConfig,
    platform: Platform,
    Supervisor { machine, progress, .. }: &Supervisor,
) {
    if let Some(warning) = thread::available_parallelism().ok().and_then(|count| preflight::cpus(roles, count.get())) {
        progress.warn(&warning);
    }
    let vip =
        config.cluster.vip.filter(|_| roles.has(Role::ControlPlane)).and_then(|vip| preflight::vip(vip, platform));
    // A node that has already run with its VIP goes on.
    let vip = vip.map(|problem| if admitted::ever(machine) { problem.into_warning() } else { problem });
    clock::poll(&*machine.clock, INTERVAL, || {
        let sockets = listening_sockets();
        let problems = [
            (Task::Memory, memory().and_then(|bytes| preflight::memory(roles, bytes))),
            (Task::Disk, disk_watch::full_disk()),
            (Task::VipPlatform, vip.clone()),
            (Task::Clock, preflight::clock(machine.clock.utc(), config.issued)),
            (Task::Ports, preflight::ports(roles, |port| listener(port, &sockets))),
        ];
        let passed = !problems.iter().any(|(_, problem)| problem.as_ref().is_some_and(Problem::is_error));
        problems.into_iter().for_each(|(task, problem)| progress.report(task, problem));
        passed.then_some(())
    });
}

/// Returns the memory size, or the cgroup's limit (v2 or v1) if that is lower: a container sees its host's memory.
fn memory() -> Option<u64> {
    let number_after = |path: &str, label: &str| {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let sizes = [
        number_after("/proc/meminfo", "MemTotal:").map(|kib| kib << 10),
        number_after("/sys/fs/cgroup/memory.max", ""),
        number_after("/sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit"),
    ];
    sizes.into_iter().flatten().min()
}

/// Returns each listening TCP port, with its socket's inode.
fn listening_sockets() -> Vec<(u16, String)> {
    const LISTENING: &str = "0A";
    let socket = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] => {
            Some((u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?, inode.to_owned()))
        }
        _ => None,
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(socket).collect()
}

/// Returns the name of the program that listens on `port`. For a socket unit, that is systemd.
fn listener(port: u16, sockets: &[(u16, String)]) -> Option<String> {
    let (_, inode) = sockets.iter().find(|(found, _)| *found == port)?;
    let link = format!("socket:[{inode}]");
    let has_it_open = |process: &Path| {
        let mut open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == Path::new(&link)))
    };
    let process =
        fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path()).find(|process| has_it_open(process))?;
    let name = fs::read_to_string(process.join("comm")).ok()?.trim().to_owned();
    // A kubelet outside our unit has the port: report it as a conflict.
    Some(if name == "kubelet" && !Systemctl.is_active(systemd::KUBELET) { "another kubelet".to_owned() } else { name })
}
