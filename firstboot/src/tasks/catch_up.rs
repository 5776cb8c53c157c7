//! Fetches the cluster's current settings for a node that was off during `kimg cluster apply`, or was wiped since.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kimg_model::{
    api::{
        routes,
        settings::{AnyRevision, Revision},
    },
    decisions::plan::Plan,
    formats::pki::Signed,
};

use crate::{
    peers::{Peers, control_planes},
    state::settings::{self, NewSettings},
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pause after a successful check. Checks go on, because a running node may be unreachable during an apply.
const RECHECK: Duration = Duration::from_secs(300);

/// Starts the task. The boot does not wait for it, because the control planes may be waiting for this node.
pub fn start(plan: Arc<Plan>, peers: Peers, supervisor: &Supervisor) {
    supervisor.spawn(Task::NewerSettings, move |supervisor| {
        let Supervisor { machine, progress, .. } = supervisor;
        let started = machine.clock.now();
        supervisor.run_rounds(Duration::ZERO, &mut || {
            let answer = control_planes(machine, &plan).iter().find_map(|peer| {
                // A removed worker must not fetch settings: a control plane of kimg 0.1 would hand out its pool's newer
                // credential, which would let the worker rejoin.
                let is_removed = peers.call::<routes::CheckRemoval>(peer, &plan.name).ok()?;
                if is_removed { Some(None) } else { peers.call::<routes::FetchSettings>(peer, &()).ok() }
            });
            // Unreachable control planes are reported by the tasks that need them.
            let Some(published) = answer else {
                return Next::After((machine.clock.since(started) / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            };
            let outcome = published.map_or(Ok(()), |signed| adopt(&signed, &plan.config.operator_ca, supervisor));
            progress.check_as_warning(Task::NewerSettings, &outcome);
            Next::After(if outcome.is_ok() { RECHECK } else { LONGEST_PAUSE })
        });
    });
}

/// Keeps newer settings without a trial: the rest of the cluster runs on them, so reverting would not help.
fn adopt(signed: &Signed, operator_ca: &str, supervisor: &Supervisor) -> Result<()> {
    // The agent is restarting, and will ask again afterwards.
    let Ok(_locked) = settings::lock(supervisor) else { return Ok(()) };
    let kept = settings::kept(&supervisor.machine)?.1.generation;
    let is_later = |any: &AnyRevision| any.generation() > kept && !settings::is_on_trial(&supervisor.progress);
    let Some(any) = signed.open(operator_ca).filter(is_later) else { return Ok(()) };
    any.check_format()?;
    let revision: Revision = signed.open(operator_ca).context("the node cannot read the cluster's settings")?;
    let new = NewSettings::new(&supervisor.machine, revision)?;
    new.keep(supervisor)?;
    if new.changes_anything {
        supervisor.restart("the cluster has newer settings than the seed");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kimg_model::formats::pki::Identity;

    use super::*;
    use crate::{
        state::kept_seed,
        system::clock::Clock,
        testing::{self, TestNode},
    };

    #[test]
    fn only_later_settings_from_the_operator_are_kept_and_only_a_change_restarts() {
        let node = TestNode::new();
        kept_seed::store(&node.machine, &testing::seed_files(&testing::revision(2, "a"))).unwrap();
        let [operator, other] =
            ["operator", "other"].map(|name| Identity::new_authority(name, node.clock.utc()).unwrap());
        let publish = |generation, command, signer| {
            let signed = Signed::new(&testing::revision(generation, command), signer).unwrap();
            adopt(&signed, &operator.certificate, &node).unwrap();
            (settings::kept(&node.machine).unwrap().1.generation, node.is_restarting())
        };
        assert_eq!([publish(2, "b", &operator), publish(3, "b", &other)], [(2, false); 2]);
        assert_eq!(publish(3, "a", &operator), (3, false));
        assert_eq!(publish(4, "b", &operator), (4, true));
    }
}
