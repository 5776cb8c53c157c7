//! One timed start of a cluster. Nodes write marks to /var/bench, which the host reads without slowing them down.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use kimg_tests::{
    Lab, Run,
    clusters::{ALL_ROLES, node},
};

use crate::stock::Stock;

const TIMEOUT_SECONDS: Duration = Duration::from_secs(600);
const OBSERVED: &str =
    "#cloud-config\nbootcmd: ['[ ! -e /var/bench/observe.sh ] || systemd-run sh /var/bench/observe.sh']\n";

pub struct Race<'a> {
    pub lab: Lab,
    stock: Option<&'a Stock>,
}

impl<'a> Race<'a> {
    /// Declares the nodes `cp1`... and `w1`..., switched off.
    pub fn new(image: &Path, stock: Option<&'a Stock>, control_planes: usize, workers: usize) -> Self {
        let servers = (1..=control_planes).map(|number| (format!("cp{number}"), 10 + number as u8, ALL_ROLES));
        let nodes: Vec<_> = servers.chain((1..=workers).map(|n| (format!("w{n}"), 20 + n as u8, "'worker'"))).collect();
        let declared: String = nodes.iter().map(|(name, host, roles)| node(name, *host, roles)).collect();
        let race = Self { lab: Lab::empty(), stock };
        race.lab.write("observed.yaml", OBSERVED);
        let cluster = format!("name = 'bench'\nuser-data = 'observed.yaml'\n{declared}");
        race.lab.declare(image, &cluster, "--driver container --no-start");
        for (name, host, _) in &nodes {
            fs::create_dir_all(race.marks(name)).unwrap();
            stock.inspect(|stock| stock.equip(&race.marks(name), name, *host));
        }
        fs::write(race.marks("cp1").join("observe.sh"), include_str!("observe.sh")).unwrap();
        race.lab.write("stock/user-data", format!("{}, 'sh /var/bench/stock.sh']\n", OBSERVED.trim_end_matches("]\n")));
        race
    }

    pub fn marks(&self, node: &str) -> PathBuf {
        self.lab.path(&format!(".kimg/lab/nodes/{node}/disk/var/bench"))
    }

    /// Powers all nodes on together, and returns the time at which it did.
    pub fn start(&self, nodes: &[&str]) -> SystemTime {
        let started = SystemTime::now();
        self.lab.kimg("start").args(nodes).args(self.stock.map(|_| "--seed=stock")).succeeds();
        if self.stock.is_some() {
            // etcd takes one new member at a time, so control planes go in turn. Workers wait only for the first.
            let (servers, workers): (Vec<&str>, Vec<&str>) = nodes.iter().partition(|name| name.starts_with("cp"));
            let release = |node: &&str| fs::write(self.marks(node).join("go"), "").unwrap();
            for server in &servers {
                release(server);
                self.wait_for(&self.marks(server).join("joined"));
                workers.iter().for_each(release);
            }
            workers.iter().for_each(release);
        }
        started
    }

    /// Returns the seconds from `started` until the API showed a node as Ready, or until `resolved`.
    pub fn until(&self, mark: &str, started: SystemTime) -> f64 {
        self.wait_for(&self.marks("cp1").join(mark)).duration_since(started).unwrap().as_secs_f64()
    }

    pub fn until_all(&self, nodes: &[&str], started: SystemTime) -> f64 {
        nodes.iter().map(|node| self.until(node, started)).fold(0.0, f64::max)
    }

    pub fn show_agent(&self, node: &str) {
        if self.stock.is_none() {
            let script = "kimg-firstboot status --timeline || true; wc -c /usr/bin/kimg-firstboot
                grep VmHWM /proc/$(systemctl show --value --property=MainPID kimg-firstboot)/status";
            eprint!("{}", self.lab.sh(node, script).succeeds());
        }
    }

    fn wait_for(&self, mark: &Path) -> SystemTime {
        let started = SystemTime::now();
        loop {
            if let Ok(time) = mark.metadata().and_then(|it| it.modified()) {
                return time;
            }
            let log = || fs::read_to_string(mark.with_file_name("../log/cloud-init-output.log")).unwrap_or_default();
            let has_failed = mark.with_file_name("failed").exists() || started.elapsed().unwrap() > TIMEOUT_SECONDS;
            assert!(!has_failed, "there is no {}:\n{}", mark.display(), log());
            thread::sleep(Duration::from_millis(20));
        }
    }
}
