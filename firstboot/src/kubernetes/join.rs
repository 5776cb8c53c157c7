//! Asks a control plane to admit this node, and to sign kubelet's certificates.

use anyhow::Result;
use kimg_model::{
    api::{join::Request, routes},
    decisions::plan::Plan,
    formats::pki,
    values::{problem::Problem, secret::Secret},
};

use super::kubelet;
use crate::{
    peers::{self, NotYet, Peers},
    state::admitted,
    system::machine::Machine,
};

/// Why no control plane admitted the node, when none refused it either.
#[derive(Default)]
pub struct NoAnswer {
    /// What happened with each control plane.
    pub answers: Vec<String>,
    pub is_any_reachable: bool,
}

/// Returns a new key for kubelet, and the request to certify it.
pub fn new_request(plan: &Plan) -> Result<(Secret, Request)> {
    let key = pki::new_key()?;
    let (name, address, kubernetes) = (plan.name.clone(), plan.address(), plan.image.kubernetes.version);
    let (public_key, provider_id) = (pki::public_key(&key)?, plan.provider_id());
    let request = Request { name, address, kubernetes, public_key, provider_id, renews: None };
    Ok((key, request))
}

/// Asks each control plane in turn, and installs the first certificates that arrive. A refusal is the outer error.
pub fn ask_control_planes(machine: &Machine, plan: &Plan, client: &Peers) -> Result<Result<(), NoAnswer>> {
    let (key, mut request) = new_request(plan)?;
    if let Some(renewal) = kubelet::identity(machine).and_then(|old| request.clone().renewing(&old).ok()) {
        request = renewal;
    }
    let (mut refusal, mut no_answer) = (None, NoAnswer::default());
    for peer in &peers::control_planes(machine, plan) {
        match client.call::<routes::Join>(peer, &request).map_err(anyhow::Error::downcast::<Problem>) {
            Ok(certificates) => {
                kubelet::install_certificates(machine, &key, &certificates)?;
                return admitted::record(machine, plan).map(Ok);
            }
            Err(Ok(problem)) => refusal = Some(problem),
            Err(Err(error)) => {
                no_answer.is_any_reachable |= error.is::<NotYet>();
                no_answer.answers.push(format!("{} at {}: {error}", peer.name, peer.address));
            }
        }
    }
    refusal.map_or(Ok(Err(no_answer)), |problem| Err(problem.into()))
}
