//! A node for unit tests: a temporary root folder, a fake systemd and a fake clock.

use std::{
    collections::BTreeSet,
    ops::Deref,
    sync::{Arc, LazyLock, Mutex, MutexGuard, mpsc},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use kimg_model::{
    api::{settings::Revision, status::NodeStatus},
    cloud_init::seed::SeedFiles,
    decisions::{
        cluster::IssuedCredentials,
        plan::{Interface, Plan},
    },
    formats::{cluster_file::ClusterFile, node::NodeConfig, pki::ClusterKeys},
    values::digest::Digest,
};
use serde_json::json;
use tempfile::TempDir;
use time::OffsetDateTime;

use crate::system::{
    children::Children, clock::Clock, files, machine::Machine, progress::Progress, supervisor::Supervisor,
    systemd::Systemd,
};

/// A clock that moves only when something sleeps.
pub struct FakeClock {
    start: (Instant, OffsetDateTime),
    slept: Mutex<Duration>,
}

impl FakeClock {
    pub fn new() -> Self {
        Self { start: (Instant::now(), OffsetDateTime::now_utc()), slept: Mutex::default() }
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Instant {
        self.start.0 + *self.slept.lock().unwrap()
    }

    fn utc(&self) -> OffsetDateTime {
        self.start.1 + *self.slept.lock().unwrap()
    }

    fn sleep(&self, duration: Duration) {
        *self.slept.lock().unwrap() += duration;
    }
}

#[derive(Default)]
pub struct FakeSystemd(Mutex<Units>);

#[derive(Default)]
pub struct Units {
    pub active: BTreeSet<String>,
    /// The id of every unit's main process.
    pub main_process: u32,
    /// Makes every start, stop, restart and reload fail.
    pub is_broken: bool,
    pub log: String,
    actions: Vec<String>,
}

impl FakeSystemd {
    pub fn units(&self) -> MutexGuard<'_, Units> {
        self.0.lock().unwrap()
    }

    /// Returns what was done since the last call, such as `restart kubelet, stop etcd`.
    pub fn actions(&self) -> String {
        std::mem::take(&mut self.units().actions).join(", ")
    }
}

impl Systemd for FakeSystemd {
    fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        let mut state = self.units();
        match *arguments {
            ["is-active", unit] => ensure!(state.active.contains(unit), "inactive"),
            ["show", "--value", "--property=ActiveState", ref units @ ..] => {
                return Ok(units
                    .iter()
                    .map(|it| if state.active.contains(*it) { "active\n" } else { "failed\n" })
                    .collect());
            }
            ["show", "--value", "--property=MainPID", ref units @ ..] => {
                return Ok(format!("{}\n", state.main_process).repeat(units.len()));
            }
            [verb @ ("start" | "stop" | "restart" | "reload-or-restart"), unit] => {
                ensure!(!state.is_broken, "systemctl {verb} failed");
                let is_new = state.active.insert(unit.to_owned());
                state.active.retain(|active| verb != "stop" || active != unit);
                if verb != "start" || is_new {
                    state.actions.push(format!("{verb} {}", unit.trim_end_matches(".service")));
                }
            }
            _ => panic!("the fake systemd does not know {arguments:?}"),
        }
        Ok(String::new())
    }

    fn last_log_lines(&self, _: &str, _: usize) -> Result<String> {
        Ok(self.units().log.clone())
    }
}

/// A node in a temporary folder. It dereferences to its supervisor.
pub struct TestNode {
    pub clock: Arc<FakeClock>,
    pub systemd: Arc<FakeSystemd>,
    pub children: &'static Children,
    supervisor: Supervisor,
    exits: mpsc::Receiver<()>,
    root: Arc<TempDir>,
}

impl TestNode {
    pub fn new() -> Self {
        Self::start(Arc::new(TempDir::new().unwrap()), Arc::new(FakeClock::new()), Arc::default())
    }

    /// Returns the same node after a restart of its agent.
    pub fn restarted(&self) -> Self {
        Self::start(self.root.clone(), self.clock.clone(), self.systemd.clone())
    }

    fn start(root: Arc<TempDir>, clock: Arc<FakeClock>, systemd: Arc<FakeSystemd>) -> Self {
        let machine =
            Machine { root: root.path().into(), has_hardware: true, systemd: systemd.clone(), clock: clock.clone() };
        let progress = Progress::new(NodeStatus::default(), machine.path("/status.json"), clock.clone());
        let (children, (exit, exits)) = (&*Box::leak(Box::new(Children::new())), mpsc::channel());
        let supervisor = Supervisor::new(machine, progress, children, Arc::new(move || _ = exit.send(())));
        Self { clock, systemd, children, supervisor, exits, root }
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        files::write(self.machine.path(path), content, files::PRIVATE).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs_err::read_to_string(self.machine.path(path)).unwrap()
    }

    /// Returns the codes of the node's problems, separated by spaces.
    pub fn problems(&self) -> String {
        Vec::from_iter(self.progress.status().problems.iter().map(|problem| problem.code.to_string())).join(" ")
    }

    pub fn exits_within(&self, timeout: Duration) -> bool {
        self.exits.recv_timeout(timeout).is_ok()
    }
}

impl Deref for TestNode {
    type Target = Supervisor;

    fn deref(&self) -> &Supervisor {
        &self.supervisor
    }
}

/// Waits for another thread to make `condition` true.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(10), "the condition did not come true");
        std::thread::yield_now();
    }
}

/// Returns the settings of `cp1` or `w1`, the two nodes of an example cluster.
pub fn config(name: &str) -> NodeConfig {
    static CONFIGS: LazyLock<Vec<NodeConfig>> = LazyLock::new(|| {
        let cp1 = json!({"name": "cp1", "address": "10.0.0.1", "roles": ["etcd", "control-plane"]});
        let w1 = json!({"name": "w1", "address": "10.0.0.2", "roles": ["worker"]});
        let cluster: ClusterFile = serde_json::from_value(json!({"name": "c", "node": [cp1, w1]})).unwrap();
        let now = OffsetDateTime::now_utc().truncate_to_second();
        let keys = ClusterKeys::generate(now).unwrap();
        let credentials = IssuedCredentials::none(&cluster).renewed(&cluster, Digest::of([]), &keys, now).unwrap();
        cluster.nodes_and_pools().map(|node| credentials.node_config(&cluster, &node, &keys).unwrap()).collect()
    });
    CONFIGS.iter().find(|config| config.grant().unwrap().holder.name() == name).unwrap().clone()
}

pub fn plan(name: &str) -> Plan {
    let kubernetes = json!({
        "version": "1.34.3", "network": "builtin", "image-repository": "kimg.local",
        "pause-image": "kimg.local/pause:3.10.1", "etcd-version": "3.5.30", "coredns-version": "1.8.4",
    });
    let image = json!({
        "format": 1, "name": "test", "id": Digest::of(""), "kimg-version": "0", "architecture": "amd64",
        "kubernetes": kubernetes, "containers": [],
    });
    let (config, grant) = (config(name), config(name).grant().unwrap());
    let address = format!("{}/24", grant.holder.address().unwrap()).parse().unwrap();
    let (interface, image) = (Interface { name: "eth0".to_owned(), address }, serde_json::from_value(image).unwrap());
    Plan {
        name: name.parse().unwrap(),
        interface,
        grant,
        config,
        image,
        instance: None,
        in_container: false,
        is_slow: false,
    }
}

/// Returns the settings of `w1` in a generation, with a `runcmd`.
pub fn revision(generation: u64, command: &str) -> Revision {
    let cloud_config = serde_json::from_value(json!({ "runcmd": [command] })).unwrap();
    Revision { drops_other_entries: true, ..Revision::new(cloud_config, NodeConfig { generation, ..config("w1") }) }
}

pub fn seed_files(revision: &Revision) -> SeedFiles {
    SeedFiles { user_data: revision.user_data().unwrap().into_bytes(), ..SeedFiles::default() }
}
