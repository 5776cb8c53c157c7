//! The loop: look, ask, decide, act.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use kimg_model::{
    founding::{self, Attempt, Bootstrap, Charter, Log, Nonce, Record, Seat, Step, View, Wait},
    name::Host,
    node::Peer,
    problem::Problem,
};

use super::{
    DATA_FOLDER, Member, Settings,
    diagnosis::{self, Situation},
    draw_nonce,
    folder::Folder,
    gateway::Gateway,
    patience::Patience,
    service,
    survey::{Question, Survey},
};
use crate::progress::{Progress, as_problem};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Keeps an etcd that fails at once from taking the whole machine.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub struct Driver {
    settings: Settings,
    charter: Charter,
    ask: Question<Record>,
    gateway: Gateway,
    folder: Folder,
    member: Member,
    progress: Progress,

    view: View,
    /// Everyone who is asked: the declared nodes, and those that only etcd knows.
    peers: Vec<Peer>,
    records: Survey<Record>,
    peer_ports: Survey<()>,
    /// The peer that gave this round's roster.
    voter: Option<Host>,
    patience: Patience,
    /// When etcd was last started, unless it has since been stopped on purpose.
    started: Option<Instant>,
    /// Why etcd ended by itself, until it runs well again.
    crash: Option<Problem>,
    /// When this node last served or got further.
    advanced: Instant,
    has_served: bool,
}

impl Driver {
    pub fn new(
        settings: Settings,
        ask: Question<Record>,
        gateway: Gateway,
        nonce: Nonce,
        member: Member,
        progress: Progress,
    ) -> Self {
        let names = |peers: &[Peer]| peers.iter().map(|peer| peer.name.clone()).collect();
        let charter = Charter {
            me: settings.me.clone(),
            founders: names(&settings.founders),
            members: names(&settings.members),
            found: settings.found,
        };
        Self {
            settings,
            charter,
            ask,
            gateway,
            folder: Folder::new(DATA_FOLDER),
            member,
            progress,
            view: View::new(nonce),
            peers: Vec::new(),
            records: Survey::new(),
            peer_ports: Survey::new(),
            voter: None,
            patience: Patience::new(Instant::now()),
            started: None,
            crash: None,
            advanced: Instant::now(),
            has_served: false,
        }
    }

    pub fn run(mut self) -> ! {
        let (mut last_step, mut same_since) = (None, Instant::now());
        loop {
            let outcome = self.round();
            let step = outcome.as_ref().ok().cloned();
            if step != last_step {
                (last_step, same_since) = (step, Instant::now());
            }
            if let Err(error) = &outcome {
                self.progress.report("etcd", Some(as_problem("etcd", error)));
            }
            thread::sleep(match outcome {
                Ok(Step::Serve) | Err(_) => LONGEST_PAUSE,
                // The pause makes a wait at most 3% longer, and leaves a slow machine its CPU.
                Ok(Step::Wait(_)) => (same_since.elapsed() / 32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
                Ok(_) => Duration::ZERO,
            });
        }
    }

    /// Returns the step that was taken.
    fn round(&mut self) -> Result<Step> {
        self.gateway.refresh()?;
        // Files that cannot be read may still be the only copy of the data.
        self.look().inspect_err(|_| self.member.standing().record = Record::Damaged)?;
        self.publish();
        let roster_error = self.ask_peers().err();
        let memory = founding::remember(&self.charter, &self.view);
        if memory != self.view.memory {
            self.folder.remember(&memory)?;
            self.view.memory = memory;
        }
        self.view.has_asked = true;
        self.publish();

        let mut step = founding::decide(&self.charter, &self.view);
        self.member.standing().is_serving = step == Step::Serve;
        // etcd turns down changes while it elects a leader or has another under way. The next round sees what came of it.
        let refusal = self.act(&step)?.err();
        if refusal.is_some() {
            step = Step::Wait(if matches!(step, Step::Promote(_)) { Wait::CatchUp } else { Wait::Quorum });
        }
        self.keep_time(&step);
        self.report(&step, refusal.or(roster_error));
        Ok(step)
    }

    fn look(&mut self) -> Result<()> {
        let view = &mut self.view;
        let roster = self.gateway.roster(&service::LOOPBACK).ok();
        view.serving = roster.is_some();
        view.running = view.serving || service::is_running();
        let local = Host::Ip(self.settings.address);
        if let Some(seats) =
            roster.map(|roster| roster.seats).or_else(|| view.running.then(|| self.gateway.seats(&local).ok())?)
        {
            view.own_seats = seats;
        }
        view.attempt = self.folder.attempt()?;
        view.memory = self.folder.memory()?;
        view.log = self.folder.log(view.running)?;
        let received = self.folder.received();
        if received > view.received && matches!(view.attempt, Some(Attempt::Joining(_))) {
            (view.received, self.advanced) = (received, Instant::now());
        }
        Ok(())
    }

    /// Fails if peers say that they serve, yet none gives its roster.
    fn ask_peers(&mut self) -> Result<()> {
        let seats = self.view.own_seats.iter().chain(self.view.roster.iter().flat_map(|roster| &roster.seats));
        let declared = self.settings.members.iter().chain(&self.settings.founders).cloned();
        self.peers.clear();
        for peer in declared.chain(seats.filter_map(Seat::peer)) {
            let is_known = |known: &Peer| known.name == peer.name || known.address == peer.address;
            if !is_known(&self.settings.me) && !self.peers.iter().any(is_known) {
                self.peers.push(peer);
            }
        }
        // A node with data starts etcd whatever its peers say, so it need not wait to hear it.
        let view = &mut self.view;
        view.answers = self.records.round(&self.peers, &self.ask, !matches!(view.log, Log::Data(_)));

        let runs_etcd = |peer: &&Peer| match view.answer(&peer.name) {
            Record::Founding { .. } | Record::Joining { .. } => true,
            Record::Member { .. } => !view.memory.rivals.contains(&peer.name),
            _ => false,
        };
        let running: Vec<_> = self.peers.iter().filter(runs_etcd).cloned().collect();
        let gateway = self.gateway.clone();
        let knock: Question<()> = Arc::new(move |peer| gateway.seats(&peer.address).map(drop));
        self.peer_ports.round(&running, &knock, false);

        (view.roster, view.has_twin, self.voter) = (None, false, None);
        let mut outcome = Ok(());
        for peer in self.peers.iter().filter(|peer| !view.serving && view.answer(&peer.name).serves().is_some()) {
            match self.gateway.roster(&peer.address) {
                Ok(roster) => {
                    let me = &self.settings.me.address;
                    view.has_twin = !view.running
                        && roster.seats.iter().any(|seat| seat.address == *me)
                        && self.gateway.seats(me).is_ok();
                    (view.roster, self.voter) = (Some(roster), Some(peer.address.clone()));
                    return Ok(());
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn publish(&self) {
        let view = &self.view;
        let voters = view.own_seats.iter().filter(|seat| seat.has_started && !seat.is_learner).filter_map(Seat::peer);
        let mut standing = self.member.standing();
        standing.record = founding::publish(&self.charter, view);
        standing.is_serving &= view.serving;
        standing.voters = voters.filter(|peer| !view.memory.rivals.contains(&peer.name)).collect();
    }

    /// The outer error is this machine's. The inner one is the cluster's refusal.
    fn act(&mut self, step: &Step) -> Result<Result<()>> {
        let voter = || self.voter.as_ref().context("no etcd member serves");
        let note = |message: String| self.progress.note(&format!("etcd: {message}"));
        match step {
            Step::Adopt(plan) => {
                service::check_extra_args(&self.settings)?;
                self.folder.begin(&Attempt::Founding(plan.clone()))?;
                note(format!("founding a cluster of {}", diagnosis::list(plan.0.keys())));
            }
            Step::AddLearner => {
                service::check_extra_args(&self.settings)?;
                let ticket = match self.gateway.add_learner(voter()?, &self.settings.me.address) {
                    Ok(ticket) => ticket,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                self.folder.begin(&Attempt::Joining(ticket))?;
                note(format!("joining cluster {} as learner {}", ticket.cluster, ticket.member));
            }
            Step::Promote(learner) => return Ok(self.gateway.promote(voter()?, *learner)),
            Step::RemoveStale(seat) => {
                let outcome = self.gateway.remove(voter()?, *seat);
                return Ok(outcome.inspect(|()| note(format!("removed member {seat}, which was this node's"))));
            }
            Step::Evict(seat) => {
                let outcome = self.gateway.remove(voter()?, *seat);
                if outcome.is_ok() {
                    note(format!("removed learner {seat}, which made no progress"));
                    self.patience.note_eviction();
                }
                return Ok(outcome);
            }
            Step::Start(bootstrap) => self.start(bootstrap)?,
            Step::Stop => {
                service::stop()?;
                (self.started, self.crash) = (None, None);
            }
            Step::Finish => {
                if matches!(self.view.attempt, Some(Attempt::Joining(_)))
                    && let Err(refusal) = self.gateway.flush(&service::LOOPBACK)
                {
                    return Ok(Err(refusal));
                }
                self.folder.finish()?;
            }
            Step::SetAside => {
                let nonce = draw_nonce()?;
                service::stop()?;
                let place = self.folder.set_aside(self.view.log)?;
                note(format!("starting over; the files of the last attempt are in {}", place.display()));
                (self.view, self.started, self.crash) = (View::new(nonce), None, None);
            }
            Step::Serve | Step::Wait(_) => {}
        }
        Ok(Ok(()))
    }

    fn start(&mut self, bootstrap: &Bootstrap) -> Result<()> {
        if let Some(started) = self.started {
            thread::sleep(RESTART_PAUSE.saturating_sub(started.elapsed()));
            self.crash = Some(diagnosis::crash(&service::last_complaint()));
        }
        service::start(&self.settings, bootstrap)?;
        self.started = Some(Instant::now());
        Ok(())
    }

    fn keep_time(&mut self, step: &Step) {
        let now = Instant::now();
        let wait = if let Step::Wait(wait) = step { Some(wait) } else { None };
        let is_awaited = |peer: &&Peer| !matches!(wait, Some(Wait::Turn(seat)) if seat.address != peer.address);
        let answers = self.peers.iter().filter(is_awaited).filter_map(|peer| self.view.answers.get(&peer.name));
        self.view.overdue = self.patience.overdue(wait, answers, now);
        if matches!(
            step,
            Step::Serve | Step::Adopt(_) | Step::AddLearner | Step::Wait(Wait::Turn(_) | Wait::Stragglers)
        ) {
            self.advanced = now;
        }
        if *step == Step::Serve || self.started.is_some_and(|started| now - started > diagnosis::GRACE) {
            self.crash = None;
        }
    }

    fn report(&mut self, step: &Step, refusal: Option<anyhow::Error>) {
        let situation = Situation {
            charter: &self.charter,
            view: &self.view,
            peers: &self.peers,
            records: &self.records,
            peer_ports: &self.peer_ports,
            refusal,
            stalled_for: self.advanced.elapsed(),
        };
        self.has_served |= *step == Step::Serve;
        match step {
            Step::Serve => self.progress.report("etcd", situation.conflict()),
            Step::Wait(wait) => {
                // Later the boot has moved on, and waits for other things.
                if !self.has_served {
                    self.progress.waiting_for(&situation.awaited(wait));
                }
                self.progress.report("etcd", situation.problem(wait));
            }
            _ => {}
        }
        self.progress.report("etcd-peers", situation.peer_problem());
        self.progress.report("etcd-service", self.crash.clone());
    }
}
