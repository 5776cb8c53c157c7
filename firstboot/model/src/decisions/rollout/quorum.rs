//! Whether the cluster can spare a server while it is changed.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

use super::health::NodeHealth;
use crate::values::{name::Name, roles::Role};

/// What a change does to a node.
#[derive(Clone, Copy, Debug)]
pub struct Disruption {
    pub restarts_etcd: bool,
    /// Whether it is acceptable to take the last ready API server down. Losing etcd's quorum never is.
    pub may_interrupt_api: bool,
    /// Whether the change may go to an etcd that has had no quorum since the start, because it may be the fix.
    pub may_fix_etcd: bool,
}

impl Disruption {
    pub const REBOOT: Self = Self { restarts_etcd: true, may_interrupt_api: false, may_fix_etcd: false };
}

/// Why a node cannot be changed now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "restarting etcd on {node} would take its quorum away: only {left} of {voters} voters would serve. Repair or \
         remove {} first",
        if down.is_empty() { "the members that the cluster file lacks".to_owned() } else { down.join(", ") }
    )]
    Quorum { node: Name, left: usize, voters: usize, down: Vec<String> },
    #[error("without {}, too few of etcd's {voters} voters are left for quorum", gone.join(", "))]
    LostQuorum { gone: Vec<String>, voters: usize },
    #[error("{0} has the only API server that is ready. Repair the other control planes first")]
    LastApiServer(Name),
}

/// The quorum rule, with what it remembers from the start of the rollout.
///
/// A cluster that is too small ever to spare a node passes if all its other servers work.
pub struct QuorumRule {
    /// Whether etcd was ever seen with quorum. If it loses quorum after that, the rollout stops.
    had_quorum: AtomicBool,
    /// The control planes that were reachable. Others may be new, and not booted yet.
    control_planes: BTreeSet<Name>,
}

impl QuorumRule {
    pub fn new(at_start: &[NodeHealth]) -> Self {
        let control_planes = at_start.iter().filter(|node| node.has(Role::ControlPlane) && node.is_reachable);
        Self {
            had_quorum: at_start.iter().any(|node| node.etcd.is_some()).into(),
            control_planes: control_planes.map(|node| node.name.clone()).collect(),
        }
    }

    /// Checks whether `name` can be changed, given the present health of all servers, its own included.
    pub fn check(&self, servers: &[NodeHealth], name: &Name, disruption: Disruption) -> Result<(), Obstacle> {
        let Some(own) = servers.iter().find(|node| node.name == *name) else { return Ok(()) };
        let reported = servers.iter().filter_map(|node| Some(node.etcd?.voters)).max();
        let had_quorum = self.had_quorum.fetch_or(reported.is_some(), Ordering::Relaxed);
        let others = || servers.iter().filter(|node| node.name != *name);
        if own.has(Role::Etcd) && disruption.restarts_etcd {
            let (up, down): (Vec<_>, Vec<_>) =
                others().filter(|node| node.has(Role::Etcd)).partition(|node| node.etcd.is_some());
            let voters = reported.unwrap_or(if disruption.may_fix_etcd && !had_quorum { 0 } else { down.len() + 1 });
            if up.len() < (voters / 2 + 1).min(voters.saturating_sub(1)) {
                let down = down.iter().map(|node| node.name.to_string()).collect();
                return Err(Obstacle::Quorum { node: name.clone(), left: up.len(), voters, down });
            }
        }
        let mut api_servers = others().filter(|node| self.control_planes.contains(&node.name)).peekable();
        let is_last = api_servers.peek().is_some() && !api_servers.any(|node| node.is_serving);
        if own.has(Role::ControlPlane) && own.is_serving && is_last && !disruption.may_interrupt_api {
            return Err(Obstacle::LastApiServer(name.clone()));
        }
        Ok(())
    }
}

/// Checks that the cluster can do without all of `leaving` at once. They will not come back, so no cluster is too small
/// for this rule.
pub fn check_can_lose<'a>(
    mut nodes: Vec<NodeHealth>,
    leaving: impl IntoIterator<Item = &'a Name>,
) -> Result<(), Obstacle> {
    let voters = nodes.iter().filter_map(|node| Some(node.etcd?.voters)).max();
    for name in leaving {
        let Some(own) = nodes.iter_mut().find(|node| node.name == *name) else { continue };
        let (was_voting, was_serving) =
            (own.etcd.take().is_some(), std::mem::take(&mut own.is_serving) && own.has(Role::ControlPlane));
        let (up, down): (Vec<_>, Vec<_>) =
            nodes.iter().filter(|node| node.has(Role::Etcd)).partition(|node| node.etcd.is_some());
        if let Some(voters) = voters.filter(|voters| was_voting && up.len() <= voters / 2) {
            return Err(Obstacle::LostQuorum { gone: down.iter().map(|node| node.name.to_string()).collect(), voters });
        }
        if was_serving && !nodes.iter().any(|node| node.has(Role::ControlPlane) && node.is_serving) {
            return Err(Obstacle::LastApiServer(name.clone()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const REBOOT: Disruption = Disruption::REBOOT;
    const RECKLESS: Disruption = Disruption { may_interrupt_api: true, may_fix_etcd: true, ..REBOOT };
    const KEEPS_ETCD: Disruption = Disruption { restarts_etcd: false, ..REBOOT };

    /// Checks `cp1`. The letters are those of [`NodeHealth::servers`].
    fn check(at_start: &str, now: &str, voters: usize, disruption: Disruption) -> Result<(), Obstacle> {
        let now = NodeHealth::servers(now, voters);
        QuorumRule::new(&NodeHealth::servers(at_start, voters)).check(&now, &now[0].name, disruption)
    }

    #[test]
    fn no_option_takes_quorum_away() {
        for (states, voters) in [("..e", 3), ("..x", 3), ("...xe", 5), (".", 3), ("e.x", 3), (".e", 2)] {
            for disruption in [REBOOT, RECKLESS] {
                assert!(matches!(check(states, states, voters, disruption), Err(Obstacle::Quorum { .. })), "{states}");
            }
        }
        for (states, voters) in [(".", 1), ("..", 2), ("...", 3), ("e..", 3), ("....e", 5), (".xx", 1)] {
            assert_eq!(check(states, states, voters, REBOOT), Ok(()), "{states}");
        }
        assert_eq!(check("..e", "..e", 3, KEEPS_ETCD), Ok(()));
    }

    #[test]
    fn an_etcd_that_was_down_may_be_changed_but_one_that_goes_down_stops_the_rollout() {
        let [down, up] = ["eee", "..."].map(|states| NodeHealth::servers(states, 3));
        let rule = QuorumRule::new(&down);
        assert_eq!([&down, &up, &down].map(|now| rule.check(now, &up[0].name, RECKLESS).is_ok()), [true, true, false]);
        assert!(check("eee", "eee", 3, REBOOT).is_err());
        assert!(check("...", "eee", 3, RECKLESS).unwrap_err().to_string().contains("remove cp2, cp3 first"));
        assert_eq!(check(".", "e", 1, REBOOT), Ok(()));
    }

    #[test]
    fn the_last_ready_api_server_of_several_is_kept() {
        let last = || Err(Obstacle::LastApiServer("cp1".parse().unwrap()));
        assert_eq!([check(".aa", ".aa", 3, REBOOT), check("..", ".x", 1, KEEPS_ETCD)], [last(), last()]);
        assert_eq!([check(".aa", ".aa", 3, RECKLESS), check("..a", "..a", 3, REBOOT)], [Ok(()), Ok(())]);
        // The second has never been reachable, as when it is about to be added.
        assert_eq!(check(".x", ".x", 1, REBOOT), Ok(()));
    }

    #[test]
    fn nodes_that_stay_down_count_together() {
        let can_lose = |states, names: &[&str]| {
            let names = Vec::from_iter(names.iter().map(|name| name.parse().unwrap()));
            check_can_lose(NodeHealth::servers(states, states.len()), &names).is_ok()
        };
        assert!(can_lose("...", &["cp1"]) && can_lose(".....", &["cp1", "cp2"]));
        assert!(!can_lose("...", &["cp1", "cp2"]) && !can_lose("....x", &["cp1", "cp2"]));
        assert!(
            !can_lose(".", &["cp1"])
                && !can_lose("..", &["cp1"])
                && !can_lose(".aa", &["cp1"])
                && can_lose("e..", &["cp1"])
        );
    }
}
