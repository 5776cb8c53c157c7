//! The order in which nodes are changed, and which of them are changed at the same time.

use std::num::NonZeroUsize;

use super::health::NodeHealth;
use crate::values::roles::Role;

/// Sorts nodes into the order of a rollout.
///
/// Nodes with only etcd come before the API servers that use it, and those come before workers. A node that is down
/// goes before the healthy ones of its kind, because changing it costs the cluster nothing and may fix it.
pub fn sort<T>(nodes: &mut [T], health: impl Fn(&T) -> &NodeHealth) {
    // While etcd is full, nothing else can recover until its members have a larger quota.
    let is_etcd_full = nodes.iter().map(&health).any(|node| node.is_server() && node.is_etcd_full);
    nodes.sort_by_key(|node| {
        let node = health(node);
        let comes_earlier = [
            node.is_server(),
            is_etcd_full && node.has(Role::Etcd),
            node.is_reachable && node.has(Role::Etcd) && node.etcd.is_none(),
            node.is_reachable && !node.is_serving,
            !node.has(Role::ControlPlane),
        ];
        comes_earlier.map(|is_earlier| !is_earlier)
    });
}

/// Returns the sort key for switching a whole cluster off. Each node outlasts those that need it to end their pods.
pub fn shutdown_turn(node: &NodeHealth) -> impl Ord + use<> {
    (node.has(Role::Etcd), !node.roles.runs_kubelet(), node.has(Role::ControlPlane))
}

/// Numbers the waves of a rollout from 1. Each server is a wave of its own, and workers go in batches.
pub struct Waves {
    batch: usize,
    current: usize,
    /// How many more workers fit into the current wave.
    room: usize,
}

impl Waves {
    /// Without a `batch` size, a tenth of the cluster's workers go at once.
    pub fn new<'a>(cluster: impl IntoIterator<Item = &'a NodeHealth>, batch: Option<NonZeroUsize>) -> Self {
        let workers = cluster.into_iter().filter(|node| !node.is_server()).count();
        Self { batch: batch.map_or((workers / 10).max(1), NonZeroUsize::get), current: 0, room: 0 }
    }

    /// Returns the wave of the next node that is to be changed.
    pub fn assign(&mut self, node: &NodeHealth) -> usize {
        if node.is_server() || self.room == 0 {
            self.current += 1;
            self.room = if node.is_server() { 1 } else { self.batch };
        }
        self.room -= 1;
        self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, role: Role) -> NodeHealth {
        let (name, roles) = (name.parse().unwrap(), [role].into_iter().collect());
        NodeHealth { name, roles, ..NodeHealth::servers(".", 3).remove(0) }
    }

    fn order(mut nodes: Vec<NodeHealth>) -> String {
        sort(&mut nodes, |node| node);
        Vec::from_iter(nodes.iter().map(|node| node.name.as_str())).join(" ")
    }

    #[test]
    fn etcd_goes_before_control_planes_and_workers_and_a_server_that_is_down_goes_first() {
        let with =
            |states| [vec![node("w1", Role::Worker)], NodeHealth::servers(states, 3), vec![node("e1", Role::Etcd)]];
        assert_eq!(order(with("...").concat()), "e1 cp1 cp2 cp3 w1");
        assert_eq!(order(with("xae").concat()), "cp3 cp2 e1 cp1 w1");
    }

    #[test]
    fn the_members_of_a_full_etcd_go_before_the_api_servers_that_it_keeps_down() {
        let api = NodeHealth { is_serving: false, ..node("api", Role::ControlPlane) };
        let member = |is_etcd_full| NodeHealth { is_etcd_full, ..node("e1", Role::Etcd) };
        assert_eq!(order(vec![member(false), api.clone()]), "api e1");
        assert_eq!(order(vec![api, member(true)]), "e1 api");
    }

    #[test]
    fn servers_go_one_at_a_time_and_workers_in_batches() {
        let waves = |workers, batch| {
            let nodes = [NodeHealth::servers("..", 2), vec![node("w", Role::Worker); workers]].concat();
            let mut waves = Waves::new(&nodes, NonZeroUsize::new(batch));
            Vec::from_iter(nodes.iter().map(|node| waves.assign(node)))
        };
        assert_eq!(waves(3, 2), [1, 2, 3, 3, 4]);
        assert_eq!(waves(3, 0), [1, 2, 3, 4, 5]);
        assert_eq!(waves(1000, 0).last(), Some(&12));
    }
}
