//! A worker's way in: it asks any control plane for its certificates.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use kimg_model::{
    join::{Certificates, Request},
    pki,
    problem::Problem,
    secret::Secret,
    status::Stage,
};
use time::OffsetDateTime;

use super::Boot;
use crate::{agent::client::Peers, kubernetes::kubelet};

/// A boot this close to the end of the certificates asks for new ones.
const RENEW_WITHIN: time::Duration = time::Duration::days(180);
/// Machines that are powered on together do not all answer at once.
const SILENCE_GRACE: Duration = Duration::from_secs(8);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);

impl Boot {
    /// A new key for kubelet, and the request to certify it.
    pub(super) fn join_request(&self) -> Result<(Secret, Request)> {
        let key = pki::new_key()?;
        let (name, address, kubernetes) =
            (self.plan.name.clone(), self.plan.address(), self.plan.image.kubernetes.version);
        let request = Request { name, address, kubernetes, public_key: pki::public_key(&key)? };
        Ok((key, request))
    }

    pub(super) fn join_as_worker(&self) {
        let progress = &self.progress;
        progress.enter(Stage::Join);
        let left = kubelet::certificates_expire(&self.plan).map(|end| end - OffsetDateTime::now_utc());
        if left.is_some_and(|left| left > RENEW_WITHIN) {
            return;
        }
        let (peers, (key, request)) = progress.retry("join", || Ok((Peers::new(&self.plan)?, self.join_request()?)));
        let started = Instant::now();
        let certificates = if left.is_some_and(time::Duration::is_positive) {
            // The old ones still work, so a failure must not keep the node out.
            self.ask_control_planes(&peers, &request, started).ok().flatten()
        } else {
            Some(progress.until("join", || self.ask_control_planes(&peers, &request, started)))
        };
        match certificates {
            Some(certificates) => progress.retry("keys", || kubelet::install_certificates(&key, &certificates)),
            None => progress.warn(
                "kubelet's certificates end within 180 days and were not renewed; boot the node with a fresh seed",
            ),
        }
    }

    fn ask_control_planes(&self, peers: &Peers, request: &Request, started: Instant) -> Result<Option<Certificates>> {
        let mut control_planes = self.plan.config.cluster.control_planes.clone();
        // Spreads a crowd of workers over the control planes.
        let first =
            usize::from(kimg_model::digest::Digest::of(request.name.as_str()).0[0]) % control_planes.len().max(1);
        control_planes.rotate_left(first);
        let (mut refusal, mut answers, mut any_answered) = (None, Vec::new(), false);
        for peer in &control_planes {
            match peers.join(peer, request).map_err(anyhow::Error::downcast::<Problem>) {
                Ok(certificates) => return Ok(Some(certificates)),
                Err(Ok(problem)) => refusal = Some(problem),
                Err(Err(error)) => {
                    any_answered |= error.is::<crate::agent::client::NotYet>();
                    answers.push(format!("{} at {}: {error}", peer.name, peer.address));
                }
            }
        }
        let answers = answers.join("; ");
        if let Some(problem) = refusal {
            Err(problem)?;
        }
        if !any_answered && started.elapsed() > SILENCE_GRACE {
            let remedy = format!("Power one on, and let nodes reach its port {}", kimg_model::ports::AGENT);
            Err(Problem::new("control-planes-unreachable", format!("no control plane answers ({answers})"), remedy))?;
        }
        self.progress.waiting_for(&format!("a control plane to admit this node ({answers})"));
        thread::sleep(BETWEEN_ROUNDS);
        Ok(None)
    }
}
