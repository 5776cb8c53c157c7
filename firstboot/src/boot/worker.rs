//! A worker's way in: it asks any control plane for its certificates.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use kimg_model::{digest::Digest, join::Request, pki, ports, problem::Problem, secret::Secret, status::Stage};
use time::OffsetDateTime;

use super::Boot;
use crate::{
    agent::client::{NotYet, Peers},
    kubernetes::kubelet,
    progress::as_problem,
};

/// A node this close to the end of its certificates asks for new ones.
const RENEW_WITHIN: time::Duration = time::Duration::days(180);
/// Machines that are powered on together do not all answer at once.
const SILENCE_GRACE: Duration = Duration::from_secs(8);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
const RECHECK: Duration = Duration::from_secs(60);

/// Why no control plane admitted the node, when none refused it either.
#[derive(Default)]
struct Silence {
    answers: Vec<String>,
    is_anyone_there: bool,
}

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
        self.progress.enter(Stage::Join);
        if !self.has_certificates_for(time::Duration::ZERO) {
            let (peers, started) = (self.progress.retry("join", || Peers::new(&self.plan)), Instant::now());
            self.progress.until("join", || {
                let outcome = self.try_to_join(&peers)?;
                outcome.map(Some).or_else(|silence| self.wait_out(&silence, started).map(|()| None))
            });
        }
        let boot = self.clone();
        thread::spawn(move || boot.stay_admitted());
    }

    fn has_certificates_for(&self, span: time::Duration) -> bool {
        kubelet::certificates_expire(&self.plan).is_some_and(|end| end - OffsetDateTime::now_utc() > span)
    }

    /// Asks again when the certificates grow old, or when the Node was deleted and kubelet made a bare one.
    fn stay_admitted(&self) {
        let nodes = &self.routes.nodes;
        let mut view = nodes.view();
        loop {
            view = nodes.next_view(&view, RECHECK);
            let is_bare = view.nodes.get(self.plan.name.as_str()).is_some_and(|own| !own.was_admitted);
            if is_bare || !self.has_certificates_for(RENEW_WITHIN) {
                let outcome = Peers::new(&self.plan).and_then(|peers| self.try_to_join(&peers));
                self.progress.report("join", outcome.err().map(|error| as_problem("join", &error)));
                thread::sleep(RECHECK);
            }
        }
    }

    /// A refusal is an error. Otherwise the node has its certificates, or knows what each control plane said.
    fn try_to_join(&self, peers: &Peers) -> Result<Result<(), Silence>> {
        let (key, request) = self.join_request()?;
        let mut control_planes = self.plan.config.cluster.control_planes.clone();
        // Spreads a crowd of workers over the control planes.
        let first = usize::from(Digest::of(request.name.as_str()).0[0]) % control_planes.len().max(1);
        control_planes.rotate_left(first);
        let (mut refusal, mut silence) = (None, Silence::default());
        for peer in &control_planes {
            match peers.join(peer, &request).map_err(anyhow::Error::downcast::<Problem>) {
                Ok(certificates) => return kubelet::install_certificates(&key, &certificates).map(Ok),
                Err(Ok(problem)) => refusal = Some(problem),
                Err(Err(error)) => {
                    silence.is_anyone_there |= error.is::<NotYet>();
                    silence.answers.push(format!("{} at {}: {error}", peer.name, peer.address));
                }
            }
        }
        refusal.map_or(Ok(Err(silence)), |problem| Err(problem.into()))
    }

    fn wait_out(&self, silence: &Silence, started: Instant) -> Result<()> {
        let answers = silence.answers.join("; ");
        if !silence.is_anyone_there && started.elapsed() > SILENCE_GRACE {
            let remedy = format!("Power one on, and let nodes reach its port {}", ports::AGENT);
            Err(Problem::new("control-planes-unreachable", format!("no control plane answers ({answers})"), remedy))?;
        }
        self.progress.waiting_for(&format!("a control plane to admit this node ({answers})"));
        thread::sleep(BETWEEN_ROUNDS);
        Ok(())
    }
}
