//! The cluster's objects, and helpers that the decisions about them share.

use serde::de::DeserializeOwned;
use time::OffsetDateTime;

use super::objects::{DaemonSet, Deployment, DisruptionBudget, EndpointSlice, Lease, Node, Pod};

/// The objects read from the API at one moment. Each decision documents which lists it needs.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
    pub deployments: Vec<Deployment>,
    pub daemon_sets: Vec<DaemonSet>,
    pub budgets: Vec<DisruptionBudget>,
    pub leases: Vec<Lease>,
    pub endpoint_slices: Vec<EndpointSlice>,
}

/// A client of the Kubernetes API.
pub trait Lister {
    type Error;

    fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, Self::Error>;
}

impl Objects {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.metadata.name == name)
    }
}

/// Returns the seconds from `moment` to `now`. A missing moment counts as infinitely long ago.
pub fn seconds_since(moment: Option<OffsetDateTime>, now: OffsetDateTime) -> i64 {
    moment.map_or(i64::MAX, |moment| (now - moment).whole_seconds())
}

/// Joins the first few names, and says how many more there are.
pub fn short_list(names: &[impl AsRef<str>]) -> String {
    const MAX_NAMED: usize = 5;
    let named = Vec::from_iter(names.iter().take(MAX_NAMED).map(AsRef::as_ref)).join(", ");
    match names.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
