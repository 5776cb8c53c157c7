//! Gets the updates onto the nodes' disks. Bytes leave this machine only if no node can supply them.

use std::{
    fmt,
    io::{Cursor, Read},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use kimg_base::{parallel, report, size::Size, update::Update, warning};
use kimg_model::{
    api::{
        routes,
        transfer::{self, TransferRequest},
        update::UpdateStatus,
    },
    decisions::upgrade::{NodeUpgrade, Survey},
    formats::update::{Order, SignedManifest},
    values::{
        digest::Digest,
        name::Name,
        peer::Peer,
        problem::{Code, Problem},
        roles::Role,
    },
};
use reqwest::blocking::Body;
use serde::Serialize;

use crate::client::{Agent, Client, retry};

/// How many servers, and how many workers, a node is given to fetch from.
const SOURCES_OF_A_KIND: usize = 3;
/// The fewest nodes that are staged at once. A large cluster does a tenth at a time.
const SMALLEST_BATCH: usize = 4;

/// What a node has received, in bytes as they travelled.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Traffic {
    name: Name,
    from_operator: u64,
    from_nodes: u64,
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, from_operator, from_nodes } = self;
        write!(
            f,
            "{name} has the update: {} from this machine, {} from other nodes",
            Size(*from_operator),
            Size(*from_nodes)
        )
    }
}

pub enum Staged {
    Now(Traffic),
    Already,
    /// Only a worker may be.
    Unreachable(anyhow::Error),
}

pub struct Stager<'a> {
    client: &'a Client,
    updates: Vec<(&'a Update, SignedManifest)>,
    /// The nodes that have an update, oldest first.
    sources: Mutex<Vec<Source>>,
    /// Held while bytes leave this machine, so that the other nodes wait and then fetch them.
    link: Mutex<()>,
}

struct Source {
    update: Digest,
    peer: Peer,
    is_server: bool,
}

impl<'a> Stager<'a> {
    pub fn new(client: &'a Client, updates: &'a [Update], survey: &Survey) -> Result<Self> {
        let sign = |update: &'a Update| Ok((update, SignedManifest::new(update.text.clone(), client.identity())?));
        let sources = survey.nodes.iter().filter_map(|node| {
            let peer = Peer { name: node.name.clone(), address: node.address.clone() };
            Some(Source { update: node.slots.as_ref().ok()?.shares?, peer, is_server: node.is_server() })
        });
        let updates = updates.iter().map(sign).collect::<Result<_>>()?;
        Ok(Self { client, updates, sources: Mutex::new(sources.collect()), link: Mutex::default() })
    }

    /// Stages a control plane, then the other servers, then the workers. It stops after a batch in which a node fails.
    pub fn stage_all<'s>(&self, steps: &'s [NodeUpgrade]) -> Vec<(&'s NodeUpgrade, Result<Staged>)> {
        let (mut servers, workers): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.roles.is_server());
        servers.sort_by_key(|step| !step.roles.has(Role::ControlPlane));
        let (first, others) = servers.split_at(servers.len().min(1));
        let mut outcomes = Vec::new();
        for batch in [first, others].into_iter().chain(workers.chunks(SMALLEST_BATCH.max(workers.len() / 10))) {
            outcomes.extend(parallel::each(batch, |step| (*step, self.ask_and_stage(step))));
            if outcomes.iter().any(|(_, outcome)| outcome.is_err()) {
                break;
            }
        }
        outcomes
    }

    fn ask_and_stage(&self, step: &NodeUpgrade) -> Result<Staged> {
        match self.client.node(&step.peer()).ask::<routes::GetUpdate>() {
            Err(error) if !step.roles.is_server() => Ok(Staged::Unreachable(error)),
            slots => self.stage(step, &slots?),
        }
    }

    /// Returns once the node has checked all of the update on its disk.
    pub fn stage(&self, step: &NodeUpgrade, slots: &UpdateStatus) -> Result<Staged> {
        let found = self.updates.iter().find(|(update, _)| update.manifest.release.id == step.to.id);
        let (update, signed) = found.context("the plan names an update that was not given")?;
        if !step.needs_staging(slots, signed.digest()) {
            return Ok(Staged::Already);
        }
        let mut traffic = Traffic { name: step.name.clone(), from_operator: 0, from_nodes: 0 };
        let agent = self.client.node(&step.peer());
        report::step(&format!("sending {} to {}", step.to.label(), step.name), || {
            if step.from.is_of_first_release() || update.manifest.volumes.is_empty() {
                send_whole(&agent, update, signed).map(|size| traffic.from_operator = size)
            } else {
                self.send_lacking(&agent, step, (update, signed), &mut traffic)
            }
        })
        .context("it did not take the update, and keeps running its old image")?;
        Ok(Staged::Now(traffic))
    }

    fn send_lacking(
        &self,
        agent: &Agent,
        step: &NodeUpgrade,
        (update, signed): (&Update, &SignedManifest),
        traffic: &mut Traffic,
    ) -> Result<()> {
        let order = Order { update: signed.digest(), node: step.name.clone() }.sign(self.client.identity())?;
        let mut begin = |sources| {
            let request = TransferRequest { update: signed.clone(), order: order.clone(), sources };
            let progress = retry::call(&step.name, || agent.call::<routes::BeginTransfer>(&request))?;
            progress.refusals.iter().for_each(|refusal| warning!("{}: {refusal}", step.name));
            traffic.from_nodes += progress.fetched_bytes;
            anyhow::Ok(progress.wanted)
        };
        let asked = self.sources_for(step, signed.digest());
        let mut wanted = begin(asked.clone())?;
        let _link = (!wanted.is_empty()).then(|| lock(&self.link));
        let mut further = self.sources_for(step, signed.digest());
        further.retain(|source| !asked.contains(source));
        if !wanted.is_empty() && !further.is_empty() {
            wanted = begin(further)?;
        }
        while !wanted.is_empty() {
            let packed = transfer::pack(&update.answer(&wanted)?)?;
            wanted = agent.upload::<routes::SendRanges>(|| Ok(packed.clone().into()))?.wanted;
            traffic.from_operator += packed.len() as u64;
        }
        lock(&self.sources).push(Source {
            update: signed.digest(),
            peer: step.peer(),
            is_server: step.roles.is_server(),
        });
        Ok(())
    }

    /// Returns servers first, since a worker is the less trusted and the more likely to be busy.
    fn sources_for(&self, step: &NodeUpgrade, update: Digest) -> Vec<Peer> {
        let sources = lock(&self.sources);
        let latest = |is_server| {
            let fits = |it: &&Source| it.update == update && it.is_server == is_server && it.peer.name != step.name;
            let mut peers =
                Vec::from_iter(sources.iter().rev().filter(fits).take(SOURCES_OF_A_KIND).map(|it| it.peer.clone()));
            // Each node asks them in an order of its own, which spreads the load.
            peers.sort_by_key(|peer| Digest::of(format!("{} {}", peer.name, step.name)));
            peers
        };
        [latest(true), latest(false)].concat()
    }
}

/// Refuses a delta that cannot work, before any node has given up its idle slot for it.
pub fn check_deltas(updates: &[Update], survey: &Survey, steps: &[NodeUpgrade]) -> Vec<Problem> {
    let check = |update: &Update| {
        let (base, to) = (update.base()?, &update.manifest.release);
        let own = Vec::from_iter(steps.iter().filter(|step| step.to.id == to.id));
        let is_source = |slots: &UpdateStatus| slots.shares == Some(Digest::of(&update.text));
        let has_way = survey.nodes.iter().any(|node| node.slots.as_ref().is_ok_and(is_source))
            || own.iter().any(|step| step.from.label() == base)
            || own.iter().all(|step| step.from.id == to.id);
        let cause = match own.iter().find(|step| step.from.is_of_first_release()) {
            Some(step) => format!("{} runs kimg 0.1, which takes no delta", step.name),
            None if !has_way => format!("the delta leads from {base} to {}, and no node runs {base}", to.label()),
            None => return None,
        };
        Some(Problem::new(Code::UpgradeMistaken, cause, "Give the whole update"))
    };
    updates.iter().filter_map(check).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the size of the update.
fn send_whole(agent: &Agent, update: &Update, signed: &SignedManifest) -> Result<u64> {
    let (path, line) = (update.whole()?, serde_json::to_string(signed)? + "\n");
    let size = fs_err::metadata(&path)?.len();
    let open =
        || Ok(Body::sized(Cursor::new(line.clone()).chain(fs_err::File::open(&path)?), line.len() as u64 + size));
    agent.upload::<routes::StageUpdate>(open).map(|()| size)
}
