//! Moves pods off a node: first DNS, one pod at a time, and then the rest with kubectl, which honours disruption budgets.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kimg_base::{note, program, wait};
use kimg_model::{
    decisions::workload::{
        Objects,
        dns::{self, Dns, Move},
        drain::{Blocker, Drain, OLD_DNS_BUDGET, Purpose},
        objects::{Node, Pod},
    },
    values::{name::Name, problem::Problem},
};

use super::{
    api::{Api, CALL, NODES},
    kubectl,
};
use crate::folder::Folder;

/// Kubernetes takes about 50 s to notice that a machine has died.
pub const NODE_DEATH: Duration = Duration::from_secs(75);
/// How long the pods of a disruption budget get to become ready.
const BUDGET_GRACE: Duration = Duration::from_secs(30);
/// How long kubectl runs before kimg looks at what is holding it up.
const SLICE: Duration = Duration::from_secs(15);
const SPREADING: Duration = Duration::from_secs(120);
/// If the scheduler puts a DNS pod back on the same node this often, further moves will not help.
const MOST_SPREADING_MOVES: usize = 3;

pub struct Drainer<'a> {
    folder: &'a Folder,
    /// An output folder with a kubectl.
    build: Option<PathBuf>,
    purpose: Purpose,
    limit: Duration,
    /// Lets one drain at a time move DNS pods, so that two drains never rely on each other's pod.
    dns_turn: Mutex<()>,
}

/// What draining some nodes would run into.
pub struct DrainForecast {
    pub blockers: Vec<Problem>,
    pub warnings: Vec<String>,
}

impl<'a> Drainer<'a> {
    pub fn new(folder: &'a Folder, build: Option<PathBuf>, purpose: Purpose, limit: Duration) -> Self {
        Self { folder, build, purpose, limit, dns_turn: Mutex::new(()) }
    }

    fn api(&self) -> Result<Api> {
        Api::connect(self.folder, CALL)
    }

    fn of<'b>(&self, node: &'b Name, objects: &'b Objects, api: &Api) -> Drain<'b> {
        Drain { objects, node: node.as_str(), purpose: self.purpose, now: api.connected_at }
    }

    /// Finds what would block the drain of any of these nodes. This changes nothing.
    pub fn check(&self, nodes: &[&Name]) -> Result<DrainForecast> {
        kubectl::command(self.folder, self.build.clone())?;
        let look = || {
            Api::with_retries(self.folder, |api| {
                let objects = Objects { pods: api.list("/api/v1/pods")?, ..with_budgets(api)? };
                let drains: Vec<_> = nodes.iter().map(|node| self.of(node, &objects, api)).collect();
                let mut blockers: Vec<_> = drains.iter().flat_map(Drain::blockers).collect();
                // A budget may lack a pod only because an interrupted run left a node cordoned, which this run undoes.
                if self.purpose != Purpose::Removal && objects.nodes.iter().any(|it| self.purpose.has_cordoned(it)) {
                    blockers.retain(|blocker| !blocker.is_transient);
                }
                let outage = |drain: &Drain| {
                    format!("DNS will be unavailable while {} restarts: no other node can run it", drain.node)
                };
                Ok((blockers, drains.iter().filter(|drain| drain.keeps_dns()).map(outage).collect()))
            })
        };
        let is_settled = |blockers: &[Blocker]| blockers.is_empty() || blockers.iter().any(|it| !it.is_transient);
        let mut last = look()?;
        if !is_settled(&last.0) {
            let settle = || {
                last = look()?;
                ensure!(is_settled(&last.0), "{}", last.0[0].problem.cause);
                Ok(())
            };
            wait::until("disruption budgets to allow a drain", BUDGET_GRACE.min(self.limit), settle).ok();
        }
        Ok(DrainForecast { blockers: last.0.into_iter().map(|blocker| blocker.problem).collect(), warnings: last.1 })
    }

    /// Cordons and drains the node. If that fails, the node is uncordoned again.
    ///
    /// DNS pods on the `unreachable` nodes are not relied on, since those nodes may be dead.
    pub fn drain(&self, node: &Name, unreachable: &[String]) -> Result<()> {
        Api::with_retries(self.folder, |api| {
            api.delete(&format!("/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/{OLD_DNS_BUDGET}"))?;
            let open = find(api, node)?.filter(|found| !found.spec.unschedulable);
            open.map_or(Ok(()), |found| self.cordon(api, node, Some(&found.status.node_info.boot_id)))
        })?;
        let started = Instant::now();
        let attempt = || {
            let keeps_dns = self.move_dns_off(node, if started.elapsed() < NODE_DEATH { unreachable } else { &[] })?;
            let slice = self.limit.saturating_sub(started.elapsed()).clamp(Duration::from_secs(1), SLICE);
            self.evict(node, keeps_dns, slice).map_err(|error| self.explain(node, &error))
        };
        wait::until(&format!("the drain of {node}"), self.limit, attempt).map_err(|error| self.give_up(node, error))
    }

    /// Moves one DNS pod. It succeeds once none is left to move, and returns whether DNS has to stay on the node.
    fn move_dns_off(&self, node: &Name, unreachable: &[String]) -> Result<bool> {
        let _turn = self.dns_turn.lock().unwrap_or_else(PoisonError::into_inner);
        let api = self.api()?;
        let objects = of_dns(&api)?;
        let dns = Dns::of(&objects);
        make(&api, dns.leave(node.as_str(), unreachable)).map(|()| dns.is_bound_to(node.as_str()))
    }

    fn evict(&self, node: &Name, keeps_dns: bool, limit: Duration) -> Result<()> {
        let mut kubectl = kubectl::command(self.folder, self.build.clone())?;
        kubectl.args(["drain", node.as_str(), "--ignore-daemonsets", "--delete-emptydir-data"]);
        kubectl.args([format!("--timeout={}s", limit.as_secs()), format!("--request-timeout={}s", CALL.as_secs())]);
        program::run(kubectl.args(keeps_dns.then(|| format!("--pod-selector={}", dns::OTHERS)))).map(drop)
    }

    /// Names the budget or the pod that holds up a drain, which kubectl does not.
    fn explain(&self, node: &Name, kubectl: &anyhow::Error) -> anyhow::Error {
        let delay_reasons = || -> Result<_> {
            let api = self.api()?;
            let mut objects = with_budgets(&api)?;
            objects.pods.retain(|pod| pod.node() != node.as_str());
            objects.pods.extend(api.list::<Pod>(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"))?);
            Ok(self.of(node, &objects, &api).delay_reasons())
        };
        match delay_reasons() {
            Ok(delay_reasons) if !delay_reasons.is_empty() => anyhow!("{}", delay_reasons.join(" ")),
            _ => anyhow!("{}", format!("{kubectl:#}").lines().last().unwrap_or_default()),
        }
    }

    fn cordon(&self, api: &Api, node: &Name, in_boot: Option<&str>) -> Result<()> {
        api.patch(&format!("{NODES}/{node}"), &self.purpose.cordon_patch(in_boot))
    }

    /// Uncordons the node, but only if kimg cordoned it.
    pub fn uncordon(&self, node: &Name) -> Result<()> {
        let is_own = |found: Node| found.metadata.annotations.contains_key(self.purpose.annotation());
        Api::with_retries(self.folder, |api| {
            if find(api, node)?.is_some_and(is_own) { self.cordon(api, node, None) } else { Ok(()) }
        })
        .with_context(|| format!("{node} may still be cordoned; run this again, or `kubectl uncordon {node}`"))
    }

    /// Uncordons a node that will not restart or leave after all, and returns `error`, which says why.
    pub fn give_up(&self, node: &Name, error: anyhow::Error) -> anyhow::Error {
        match self.uncordon(node) {
            Ok(()) => error,
            Err(second) => anyhow!("{error:#}. Then: {second:#}"),
        }
    }

    /// Moves the DNS pods apart again. Drains crowd them together, and Kubernetes moves no pod back.
    pub fn spread_dns(&self) -> Result<()> {
        let mut moves = 0;
        wait::until("DNS to be spread again", SPREADING, || {
            let api = self.api()?;
            let objects = of_dns(&api)?;
            let dns = Dns::of(&objects);
            let next = dns.spread();
            moves += usize::from(matches!(next, Move::Evict(_)));
            match next {
                Move::Wait(why) if dns.is_stuck() => bail!(wait::Final(anyhow!("DNS is short of a pod: {why}"))),
                _ if moves > MOST_SPREADING_MOVES => bail!(wait::Final(anyhow!("all DNS pods stay on one node"))),
                next => make(&api, next),
            }
        })
    }
}

fn find(api: &Api, node: &Name) -> Result<Option<Node>> {
    Ok(api.list(&format!("{NODES}?fieldSelector=metadata.name%3D{node}"))?.pop())
}

fn of_dns(api: &Api) -> Result<Objects> {
    let (nodes, deployments, pods) = (api.list(NODES)?, api.list(dns::DEPLOYMENTS)?, api.list(dns::PODS)?);
    Ok(Objects { nodes, deployments, pods, ..Objects::default() })
}

fn with_budgets(api: &Api) -> Result<Objects> {
    Ok(Objects { budgets: api.list("/apis/policy/v1/poddisruptionbudgets")?, ..of_dns(api)? })
}

/// Makes a move. It succeeds only if there was none left to make.
fn make(api: &Api, next: Move) -> Result<()> {
    match &next {
        Move::Done => return Ok(()),
        Move::Wait(why) => bail!("{why}"),
        Move::Delete(pod) => api.delete(&Move::path(pod))?,
        Move::Evict(pod) => {
            let (path, eviction) = Move::eviction(pod);
            api.post(&path, &eviction)?;
        }
    }
    note!("  {next}");
    bail!("{next}")
}
