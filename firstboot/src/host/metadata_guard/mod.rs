//! Blocks pods from reaching the servers that provide the seed, because user-data contains the cluster's keys.

mod generation;
mod pods_cgroup;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    path::Path,
    sync::{Mutex, Once, PoisonError},
    time::Duration,
};

use anyhow::Result;
use kimg_model::{
    cloud_init::seed::{Platform, Seed},
    formats::image::PodNetwork,
    values::{digest::Digest, ports, template::fill},
};

use self::pods_cgroup::PodsCgroup;
use super::{stamp::Lifetime, write_files};
use crate::{
    source,
    state::paths::{ALLOW_ALL_PODS, ALLOW_HOST_NETWORK},
    system::{
        files,
        network::load_rules,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const RULES: &str = include_str!("../../../../images/templates/metadata-guard.nft");
const RELAY_RULES: &str = include_str!("../../../../images/templates/metadata-relay.nft");
const NO_RULES: &str = "table inet kimg-metadata\ndelete table inet kimg-metadata\n";
const KUBELET_DROP_IN_TEXT: &str = include_str!("../../../../images/templates/metadata-guard-kubelet.conf");
const KUBELET_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/kimg-metadata-guard.conf";

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LOOKUP_INTERVAL: Duration = Duration::from_secs(30);

static GUARD: Mutex<Guard> = Mutex::new(Guard { denied: &[], relayed: None, servers: BTreeSet::new(), loaded: None });

struct Guard {
    /// The addresses to block at the pods' sockets.
    denied: &'static [&'static str],
    /// The service that pods reach through the agent's relay.
    relayed: Option<SocketAddr>,
    servers: BTreeSet<SocketAddr>,
    loaded: Option<Loaded>,
}

/// The state after the rules were last loaded. If any of it changes, they must be loaded again.
#[derive(PartialEq)]
struct Loaded {
    rules: String,
    cgroup: Option<PodsCgroup>,
    generation: u32,
}

/// Loads the rules, and starts tasks that reload them whenever they may have been removed.
pub fn apply(seed: &Seed, network: PodNetwork, supervisor: &Supervisor) -> Result<()> {
    files::write(KUBELET_DROP_IN, KUBELET_DROP_IN_TEXT, files::PUBLIC)?;
    [ALLOW_ALL_PODS, ALLOW_HOST_NETWORK].into_iter().try_for_each(|path| write_files::withdraw(path, seed))?;
    let find_servers = {
        let (served_from, machine) = (seed.served_from.clone(), supervisor.machine.clone());
        move || {
            let servers =
                source::seed_servers(&machine).unwrap_or_default().into_iter().chain(served_from.clone()).collect();
            with_guard(|guard| guard.servers = servers);
            Ok(())
        }
    };
    find_servers()?;
    let service = seed.kimg.as_ref().and_then(|config| source::relayed_service(config, &supervisor.machine));
    let relayed = service.and_then(|(_, url)| source::addresses(&url).into_iter().find(SocketAddr::is_ipv4));
    // Another CNI may bypass the rules that lead to the relay, so its pods stay blocked at their sockets.
    let denied = metadata_only_addresses(seed.platform, relayed.is_some() && network == PodNetwork::Builtin);
    with_guard(|guard| (guard.denied, guard.relayed) = (denied, relayed));
    with_guard(Guard::enforce)?;
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        repeat(supervisor, CHECK_INTERVAL, || with_guard(Guard::enforce));
        // A separate loop, so that a slow name server never delays reloading the rules.
        repeat(supervisor, LOOKUP_INTERVAL, find_servers);
    });
    // kubelet's unit waits for this stamp.
    Lifetime::Boot.once("metadata-guard", Digest::of(RULES), || Ok(()))
}

fn with_guard<T>(act: impl FnOnce(&mut Guard) -> T) -> T {
    act(&mut GUARD.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Runs a step at an interval, and logs each new failure once.
fn repeat(supervisor: &Supervisor, interval: Duration, step: impl Fn() -> Result<()> + Send + 'static) {
    let mut last_failure = None;
    supervisor.repeat(Task::MetadataGuard, interval, move |_| {
        let failure = step().err().map(|error| format!("{error:#}"));
        if let Some(new) = failure.as_ref().filter(|_| failure != last_failure) {
            eprintln!("cannot block pods from the metadata service: {new}");
        }
        last_failure = failure;
        Next::After(interval)
    });
}

impl Guard {
    fn enforce(&mut self) -> Result<()> {
        let allows_all = Path::new(ALLOW_ALL_PODS).exists();
        let allows_host_network = allows_all || Path::new(ALLOW_HOST_NETWORK).exists();
        let cgroup = PodsCgroup::ensure()?;
        if let Some(cgroup) = &cgroup {
            cgroup.deny(&if allows_host_network { String::new() } else { self.denied.join(" ") })?;
        }
        let cgroup = cgroup.filter(|_| !allows_host_network);
        let rules = if allows_all { NO_RULES.to_owned() } else { self.rules(cgroup.as_ref()) };
        let now = Loaded { rules, cgroup, generation: generation::current()? };
        if self.loaded.as_ref() != Some(&now) {
            load_rules(&now.rules)?;
            // Add one instead of reading the counter again, so that a flush right after the load is noticed.
            self.loaded = Some(Loaded { generation: now.generation.wrapping_add(1), ..now });
        }
        Ok(())
    }

    fn rules(&self, pods: Option<&PodsCgroup>) -> String {
        let reject = |server: &SocketAddr| {
            let address = server.ip().to_canonical();
            let family = if address.is_ipv4() { "ip" } else { "ip6" };
            format!("{family} daddr {address} tcp dport {} reject with tcp reset", server.port())
        };
        let jumps = |chain: &str| {
            let sockets = pods.into_iter().flat_map(PodsCgroup::socket_matches);
            Vec::from_iter(sockets.map(|socket| format!("{socket} goto {chain}"))).join("; ")
        };
        let rejections = Vec::from_iter(self.servers.iter().map(reject)).join("; ");
        let relay = self.relayed.map(|service| {
            fill(
                RELAY_RULES,
                &[
                    ("ADDRESS", &service.ip()),
                    ("PORT", &service.port()),
                    ("RELAY_PORT", &ports::METADATA_RELAY),
                    ("PODS_SOCKETS", &jumps("relay")),
                ],
            )
        });
        fill(RULES, &[("SEED_SERVERS", &rejections), ("PODS_SOCKETS", &jumps("servers"))]) + &relay.unwrap_or_default()
    }
}

/// Returns the addresses to block on all ports. GCE's also serves DNS, and a seed URL's host may serve anything.
fn metadata_only_addresses(platform: Platform, is_relayed: bool) -> &'static [&'static str] {
    const ADDRESSES: [&str; 3] = ["169.254.169.254", "fd00:ec2::254", "fe80::a9fe:a9fe"];
    match platform {
        Platform::Gce | Platform::NoCloud | Platform::Vmware => &[],
        _ if is_relayed => &ADDRESSES[1..],
        Platform::OpenStack | Platform::Ec2 | Platform::Hetzner | Platform::Azure => &ADDRESSES,
    }
}
