//! Three control planes, one real worker, and a node on which simulated workers run.

use std::{fs, ops::RangeInclusive, process::Command};

use kimg_tests::{Lab, Run, clusters::three_control_planes, default_image, eventually};

pub const CONTROL_PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];
pub const REAL_WORKER: &str = "w1";
pub const SIMULATOR: &str = "w2";
pub const REAL_NODES: usize = 5;
const SIMULATOR_ADDRESS: &str = "10.77.0.22";
const SIMULATED_SUBNET: &str = "10.78.0.0/16";
/// A worker is a process with many threads, so without these a thousand could use up the host's process ids or memory.
const LIMITS: &str = "--property=TasksMax=26000 --property=MemoryMax=12G";
/// Counts what the control planes' agents send to the simulated workers.
const COUNT: &str =
    "table ip count { chain in { type filter hook input priority 0; iifname eth0 tcp sport 7440 counter; }; }";

pub struct Fleet(pub Lab);

/// Simulated workers send no heartbeats, and have no room for pods.
pub fn cluster_file(more: &str) -> String {
    let nodes = three_control_planes(2);
    format!(
        "pod-subnet = '10.128.0.0/13'\n{nodes}[[pool]]\nname = 'fleet'\n\
         [components.controller-manager]\nnode-monitor-grace-period = '2h'\n{more}"
    )
}

impl Fleet {
    pub fn start() -> Self {
        let lab = Lab::up_cluster(default_image(), &cluster_file(""), "--driver container");
        lab.assert_dns_and_services(120);
        let route = format!("route add {SIMULATED_SUBNET} via {SIMULATOR_ADDRESS}");
        lab.on_network("ip").args(route.split(' ')).succeeds();
        CONTROL_PLANES.iter().for_each(|node| drop(lab.sh(node, &format!("ip {route}")).succeeds()));
        // The node's own agent has the port on all addresses, so it is simulated too. Its balancer serves all workers.
        // Their files are in memory: a thousand workers that synced them to the host's disk would stall etcd.
        let prepare = format!(
            "systemctl stop kimg-firstboot; ip route add local {SIMULATED_SUBNET} dev lo; nft '{COUNT}'
            mount --types tmpfs workers /var/tmp
            systemd-run --property=Restart=on-success kimg-firstboot simulate-worker / {SIMULATOR_ADDRESS}"
        );
        lab.sh(SIMULATOR, &prepare).succeeds();
        let fleet = Self(lab);
        fs::copy(fleet.0.path(".kimg/seeds/fleet/user-data"), fleet.0.write(&bench_file("user-data"), "")).unwrap();
        fleet.0.write(&bench_file("simulate.sh"), include_str!("simulate.sh"));
        fleet
    }

    /// Starts workers, and waits until each says that it is ready.
    pub fn join(&self, numbers: RangeInclusive<usize>) {
        let (first, last) = (numbers.start(), numbers.end());
        let unit = format!("--unit=workers-{first} {LIMITS}");
        self.0.sh(SIMULATOR, &format!("systemd-run {unit} sh /var/bench/simulate.sh {first} {last}")).succeeds();
        for number in numbers {
            eventually(1200, || {
                let log = fs::read_to_string(self.0.path(&bench_file(&format!("{number}.log")))).unwrap_or_default();
                if log.contains("ready (after") { Ok(()) } else { Err(log) }
            });
        }
    }

    /// Waits until the real worker has routes to exactly this many simulated ones.
    pub fn wait_for_routes(&self, count: usize) {
        eventually(600, || {
            let routes = self.0.sh(REAL_WORKER, "ip route show dev kimg-vxlan").attempt()?;
            let found = routes.lines().count().saturating_sub(REAL_NODES - 1);
            if found == count { Ok(()) } else { Err(format!("{found} of {count} routes")) }
        });
    }

    /// Ends a worker that has joined alone, and deletes its Node.
    pub fn remove(&self, number: usize) {
        self.0.sh(SIMULATOR, &format!("systemctl stop workers-{number}")).succeeds();
        self.0.kubectl(&format!("delete node fleet-{number}")).succeeds();
    }

    /// Returns a `kimg cluster` command, with the limit on open files that most shells have.
    pub fn operator(&self, arguments: &str) -> Command {
        let (kimg, mut limited) = (self.0.kimg(&format!("cluster {arguments}")), Command::new("prlimit"));
        limited.arg("--nofile=1024:").arg(kimg.get_program()).args(kimg.get_args()).current_dir(self.0.path(""));
        limited.envs(kimg.get_envs().filter_map(|(name, value)| Some((name, value?))));
        limited
    }
}

fn bench_file(name: &str) -> String {
    format!(".kimg/lab/nodes/{SIMULATOR}/disk/var/bench/{name}")
}
