//! Names a clock that differs from the control planes', and sets it if no time server does.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    api::routes,
    decisions::clock::{self, Offset, OwnClock, Verdict},
    values::{digest::Digest, peer::Peer},
};

use crate::{
    agent::Agent,
    peers::Peers,
    system::{
        random,
        supervisor::{Next, Supervisor},
        task::Task,
        wall_clock,
    },
};

/// How long a time server gets to set the clock first.
const WAIT_FOR_TIME_SERVER: Duration = Duration::from_secs(60);
const UNSETTLED: Duration = Duration::from_secs(15);
const SETTLED: Duration = Duration::from_mins(5);

/// Starts before the preflight checks, which wait for a clock that is far behind.
pub fn start(agent: Arc<Agent>) {
    // A container has its host's clock.
    if !agent.supervisor.machine.has_hardware {
        return;
    }
    let started = agent.supervisor.machine.clock.now();
    agent.supervisor.clone().repeat(
        Task::ClockSkew,
        Duration::ZERO,
        move |Supervisor { machine, progress, .. }| {
            let outcome = compare(&agent, machine.clock.since(started) > WAIT_FOR_TIME_SERVER);
            progress.check_as_warning(Task::ClockSkew, &outcome);
            Next::After(if matches!(outcome, Ok(true)) { SETTLED } else { UNSETTLED })
        },
    );
}

/// Returns whether the clock is known to be in step. A skew is the error.
fn compare(agent: &Agent, has_waited: bool) -> Result<bool> {
    let Supervisor { machine, progress, .. } = &agent.supervisor;
    let (peers, declared) = (Peers::for_signed_answers(&agent.config)?, &agent.config.cluster.control_planes);
    let is_synchronised = wall_clock::is_synchronised();
    let offset = |peer: &Peer| match agent.grant.holder.covers(&peer.name) {
        true => Some(Offset { name: peer.name.clone(), ahead: time::Duration::ZERO, is_synchronised }),
        // Only the second request is timed, since the first includes the handshake. Other tasks report a silent peer.
        false => measure(agent, &peers, peer).and_then(|_| measure(agent, &peers, peer)).ok(),
    };
    let offsets = Vec::from_iter(declared.iter().filter_map(offset));
    let own = OwnClock { is_synchronised, has_waited, age_of_seed: machine.clock.utc() - agent.config.issued };
    let has_heard_enough = offsets.len() * 2 > declared.len();
    match clock::judge(&own, offsets, declared.len()) {
        Verdict::InStep => Ok(has_heard_enough),
        Verdict::Skewed(problem) => Err(problem.into()),
        Verdict::Follow(Offset { name, ahead, .. }) => {
            wall_clock::step(ahead)?;
            progress.note(&format!("moved the clock by {:.1} s, to that of {name}", ahead.as_seconds_f64()));
            progress.warn("no time server answers, so the clock follows the control planes");
            Ok(false)
        }
    }
}

/// Returns the smallest offset that fits the answer, however long that took on its way.
fn measure(agent: &Agent, peers: &Peers, peer: &Peer) -> Result<Offset> {
    let (clock, nonce) = (&agent.supervisor.machine.clock, Digest(random::bytes()?));
    let before = clock.utc();
    let answer = peers.call_briefly::<routes::ReadClock>(peer, &nonce)?;
    let after = clock.utc().max(before);
    let reading = answer.open(nonce, &agent.config.trusted_operator_cas()).context("the answer is not signed")?;
    let ahead = reading.time - reading.time.clamp(before, after);
    Ok(Offset { name: peer.name.clone(), ahead, is_synchronised: reading.is_synchronised })
}
