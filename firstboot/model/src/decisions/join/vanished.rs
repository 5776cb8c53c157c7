//! Decides when the Node of a pool's worker is deleted because its machine is gone, which frees its pod subnet.

use ipnet::Ipv4Net;
use time::Duration;

use crate::values::networks::NODE_PREFIX;

/// Deleting a Node lets its StatefulSets' pods start elsewhere, which is safe only if the machine is really off.
const USUAL_WAIT: Duration = Duration::days(7);
const WAIT_WHEN_SCARCE: Duration = Duration::HOUR;

/// Returns the Nodes to delete. `silent` has each pool's Node that is not Ready, with the time since its kubelet's last
/// sign of life. `nodes` is the number of all Nodes.
pub fn to_delete<T>(mut silent: Vec<(T, Duration)>, nodes: usize, pod_subnet: Ipv4Net) -> Vec<T> {
    let room = 1usize << NODE_PREFIX.saturating_sub(pod_subnet.prefix_len());
    // A tenth of the subnets is kept free for new machines.
    let surplus = (nodes + room.div_ceil(10)).saturating_sub(room);
    silent.sort_by_key(|(_, silence)| -*silence);
    let is_due = |(rank, (_, silence)): &(usize, (T, Duration))| {
        *silence >= if *rank < surplus { WAIT_WHEN_SCARCE } else { USUAL_WAIT }
    };
    silent.into_iter().enumerate().filter(is_due).map(|(_, (node, _))| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_goes_after_a_week_and_the_oldest_after_an_hour_when_subnets_are_scarce() {
        let deleted = |nodes| {
            let silent = [("minutes", 59), ("hours", 120), ("week", 7 * 1440), ("days", 6 * 1440)];
            let silent = silent.map(|(name, minutes)| (name, Duration::minutes(minutes)));
            to_delete(silent.into(), nodes, "10.244.0.0/16".parse().unwrap()).join(" ")
        };
        assert_eq!([230, 232, 300].map(deleted), ["week", "week days", "week days hours"]);
    }
}
