//! Keeps the agent's view of the cluster's Nodes up to date.
//!
//! A control plane watches all Nodes. A worker watches only its own, and asks a control plane how the others change.

mod mesh_follower;
mod records;
mod roster;

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use kimg_model::{
    decisions::plan::Plan,
    formats::pki::failure_cause,
    values::{
        problem::{Code, Problem},
        roles::Role,
    },
};

use self::roster::{News, Roster};
use crate::{
    agent::Agent,
    kubernetes::{api::NODES, kubelet, mesh_source::MeshSource},
    peers::Peers,
    system::{
        random,
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// Making a view takes time for every Node. A pause of this many times as long gathers the changes of a busy cluster.
const PAUSE_FACTOR: u32 = 8;
/// A view may seem slow only because the machine stalled, and workers are served the old one during the pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn start(plan: Arc<Plan>, peers: Peers, agent: Arc<Agent>, boot_id: String) {
    let (supervisor, (sender, news)) = (agent.supervisor.clone(), mpsc::channel());
    let selector = if plan.has(Role::ControlPlane) {
        let id = u64::from_ne_bytes(supervisor.progress.retry(Task::NodeWatch, random::bytes));
        agent.mesh_source.get_or_init(|| MeshSource::new(id));
        String::new()
    } else {
        mesh_follower::start(plan.clone(), peers, agent.nodes.clone(), sender.clone(), &supervisor);
        format!("metadata.name%3D{}", plan.name)
    };
    watch(plan.clone(), selector, sender, &supervisor);

    let mut roster = Roster::new(plan, boot_id);
    supervisor.repeat(Task::NodeView, Duration::ZERO, move |Supervisor { machine, .. }| {
        let Ok(first) = news.recv() else { return Next::Done };
        [first].into_iter().chain(news.try_iter()).for_each(|news| roster.take(news));
        let (started, view) = (machine.clock.now(), roster.view());
        agent.mesh_source.get().inspect(|source| source.publish(view.mesh.clone(), roster.is_current));
        agent.nodes.publish(view);
        agent.nodes.set_watching(roster.is_watching);
        Next::After(LONGEST_PAUSE.min(machine.clock.since(started) * PAUSE_FACTOR))
    });
}

fn watch(plan: Arc<Plan>, selector: String, sender: mpsc::Sender<News>, supervisor: &Supervisor) {
    supervisor.spawn(Task::NodeWatch, move |Supervisor { machine, progress, .. }| {
        progress.until::<()>(Task::NodeWatch, || {
            let end = |has_failed| sender.send(News::WatchEnded { has_failed }).ok();
            // The client is made for each watch, because its certificate gets renewed.
            let watched =
                kubelet::api(machine, &plan).inspect_err(|_| _ = end(true))?.watch(NODES, &selector, |event| {
                    progress.report(Task::NodeWatch, None);
                    sender.send(News::Watched(Box::new(event))).ok();
                });
            end(watched.is_err());
            watched.map(|()| None).map_err(|error| {
                let cause = format!("no API server answers this node: {}", failure_cause(&*error));
                Problem::new(Code::ApiUnreachable, cause, "Look at the control planes with `kimg cluster status`")
                    .into()
            })
        });
    });
}
