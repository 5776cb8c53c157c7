//! Asks the control planes which delegates were revoked while this node was off or out of reach.

use std::{sync::Arc, time::Duration};

use kimg_model::{api::routes, decisions::plan::Plan};

use crate::{
    agent::Agent,
    peers::{Peers, control_planes},
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub fn start(plan: Arc<Plan>, peers: Peers, agent: Arc<Agent>) {
    agent.supervisor.clone().spawn(Task::RevokedDelegates, move |supervisor| {
        let Supervisor { machine, progress, .. } = supervisor;
        let mut pause = SHORTEST_PAUSE;
        supervisor.run_rounds(Duration::ZERO, &mut || {
            // All are asked, because one may have been off too. Other tasks report those that do not answer.
            let others = control_planes(machine, &plan).into_iter().filter(|peer| peer.name != plan.name);
            let mut lists = others.filter_map(|peer| peers.call::<routes::ListRevokedDelegates>(&peer, &()).ok());
            let outcome = lists.try_for_each(|more| agent.revoked_delegates.add(machine, &more));
            progress.check_as_warning(Task::RevokedDelegates, &outcome);
            pause = (pause * 2).min(LONGEST_PAUSE);
            Next::After(pause)
        });
    });
}
