//! Asks the control planes for this node's policy. It stays with one for as long as that one answers.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail};
use kimg_model::{
    api::{
        network_policy::{PolicyRequest, PolicyUpdate},
        routes::FetchPolicy,
    },
    decisions::plan::Plan,
    values::{
        peer::Peer,
        problem::{Code, Problem},
        roles::Role,
    },
};

use crate::{
    peers::{self, NotYet, Peers},
    system::machine::Machine,
};

pub struct Client {
    plan: Arc<Plan>,
    machine: Machine,
    peers: Peers,
    last_to_answer: Mutex<Option<Peer>>,
}

pub enum Reply {
    Unchanged,
    Changed(PolicyUpdate),
    /// The control planes run a release without NetworkPolicy.
    Unsupported,
}

impl Client {
    pub fn new(plan: Arc<Plan>, peers: Peers, machine: Machine) -> Self {
        Self { plan, machine, peers, last_to_answer: Mutex::default() }
    }

    /// Asks each control plane in turn. With `is_brief`, one that is slow or silent is passed over quickly.
    /// `has_rules` says whether this node enforces any policy now.
    pub fn ask(&self, request: &PolicyRequest, is_brief: bool, has_rules: bool) -> Result<Reply> {
        let last_to_answer = || self.last_to_answer.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all = peers::control_planes(&self.machine, &self.plan);
        let own = all.iter().position(|peer| peer.name == self.plan.name);
        all.rotate_left(own.unwrap_or_default());
        // The last one comes first, and again in its turn: a control plane ends each connection after a while.
        let (first, mut answers, mut are_old) = (last_to_answer().clone(), Vec::new(), Vec::new());
        let mut is_any_new = false;
        for peer in first.iter().chain(&all) {
            let call = if is_brief { Peers::call_briefly::<FetchPolicy> } else { Peers::call::<FetchPolicy> };
            match call(&self.peers, peer, request) {
                Ok(update) => {
                    *last_to_answer() = Some(peer.clone());
                    return Ok(update.map_or(Reply::Unchanged, Reply::Changed));
                }
                Err(error) => {
                    are_old.push(error.downcast_ref::<Problem>().is_some_and(|it| it.code == Code::NotAllowed));
                    is_any_new |= error.is::<NotYet>();
                    let answer = format!("{}: {error:#}", peer.name);
                    answers.retain(|earlier| *earlier != answer);
                    answers.push(answer);
                }
            }
        }
        // Rules are given up only if no newer control plane can come back. A control plane waits for its own source.
        let is_unsupported = are_old.contains(&true) && !is_any_new && !(has_rules && are_old.contains(&false));
        if is_unsupported && !self.plan.has(Role::ControlPlane) {
            return Ok(Reply::Unsupported);
        }
        bail!("no control plane says what NetworkPolicy allows ({})", answers.join("; "))
    }
}
