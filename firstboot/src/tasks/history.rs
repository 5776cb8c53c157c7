//! Tells the etcd nodes whether this node has run in the cluster, so that wiped ones do not found a new one.

use std::{sync::Arc, time::Duration};

use kimg_model::{api::routes, decisions::plan::Plan, formats::pki::Holder, values::roles::Role};

use crate::{
    kubernetes::nodes::Nodes,
    peers::Peers,
    state::admitted,
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

/// Both pauses are much shorter than the time that an empty etcd node waits for reports.
const AFTER_FAILURE: Duration = Duration::from_millis(250);
const AFTER_ANSWER: Duration = Duration::from_secs(2);

/// Starts a task for each founder. A worker reports only while it has no API, so a healthy cluster gets no requests
/// from workers. A control plane always reports, because its API server keeps running when etcd is gone.
pub fn start(plan: &Plan, peers: &Peers, nodes: &Arc<Nodes>, supervisor: &Supervisor) {
    for founder in plan.config.cluster.etcd_founders.clone() {
        let (peers, nodes, always) = (peers.clone(), nodes.clone(), plan.has(Role::ControlPlane));
        let mut reporter = Reporter::new(&plan.grant.holder);
        supervisor.repeat(Task::History, Duration::ZERO, move |Supervisor { machine, .. }| {
            if !always && nodes.is_watching() {
                nodes.wait_while_watching();
                // Most often the next watch is open by then.
                return Next::After(AFTER_FAILURE);
            }
            reporter.round(admitted::ever(machine), &|has_run| {
                peers.call::<routes::ReportHistory>(&founder, &has_run).is_ok()
            })
        });
    }
}

/// That a node is new only shortens a founder's wait. If a crowd of joining workers repeated it, they would slow each other.
struct Reporter {
    founder_awaits_newcomer: bool,
}

impl Reporter {
    fn new(holder: &Holder) -> Self {
        // A founder cannot count the members of a pool.
        Self { founder_awaits_newcomer: !matches!(holder, Holder::Pool { .. }) }
    }

    /// `report` returns whether the founder has answered.
    fn round(&mut self, has_run: bool, report: &dyn Fn(bool) -> bool) -> Next {
        if (has_run || self.founder_awaits_newcomer) && !report(has_run) {
            return Next::After(AFTER_FAILURE);
        }
        self.founder_awaits_newcomer = false;
        Next::After(AFTER_ANSWER)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::testing;

    /// Returns in which rounds the node called. The founder does not answer in the first, and the node has run from the fourth.
    fn calls(holder: &Holder) -> [bool; 5] {
        let mut reporter = Reporter::new(holder);
        std::array::from_fn(|round| {
            let has_called = Cell::new(false);
            reporter.round(round >= 3, &|_| {
                has_called.set(true);
                round > 0
            });
            has_called.get()
        })
    }

    #[test]
    fn a_new_node_reports_until_it_is_heard_and_one_that_has_run_never_stops() {
        assert_eq!(calls(&testing::plan("w1").grant.holder), [true, true, false, true, true]);
    }

    #[test]
    fn a_member_of_a_pool_reports_only_once_it_has_run() {
        assert_eq!(calls(&Holder::Pool { name: "pool".parse().unwrap() }), [false, false, false, true, true]);
    }
}
