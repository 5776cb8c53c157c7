//! The table of all routes on the agent's port. The agent serves it, and `kimg` and other agents call it.

use std::path::PathBuf;

use super::{
    endpoint::{Access, Endpoint, Method, Stream},
    etcd::{Comparison, Defragment, MemberReport, MemberStatus},
    exclusions::Exclusions,
    founding::FoundingRecord,
    join::{self, Certificates, Revocations},
    manifests::{ApplyNow, ManifestObjects, ManifestStatus},
    network_policy::{PolicyRequest, PolicyUpdate},
    nodes::{Baked, KnownNode},
    outline::SettingsOutline,
    recovery::{EtcdInventory, Removal, Tombstones},
    settings::Offer,
    status::NodeStatus,
    update::{ImageNames, TrialRequest, UpdateStatus},
};
use crate::{
    formats::{
        pki::{Grant, Signed},
        snapshot::SnapshotName,
    },
    values::{
        etcd_ids::ClusterId,
        name::Name,
        problem::{Code, Problem},
    },
};

/// Makes each row a variant of [`Route`], and a type of the same name that implements [`Endpoint`].
macro_rules! routes {
    ($($(#[$doc:meta])* $name:ident: $method:ident $path:literal by $access:ident, $request:ty => $response:ty;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Route {
            $($name,)*
        }

        pub const TABLE: &[Row] =
            &[$(Row { route: Route::$name, method: Method::$method, path: $path, access: Access::$access },)*];

        $(
            $(#[$doc])*
            pub struct $name;

            impl Endpoint for $name {
                type Request = $request;
                type Response = $response;
                const METHOD: Method = Method::$method;
                const PATH: &str = $path;
            }
        )*
    };
}

/// One route in [`TABLE`], with who may call it.
pub struct Row {
    pub route: Route,
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
}

routes! {
    Status: Get "/v1/status" by Operator, () => NodeStatus;
    /// The Kubernetes Nodes that the agent last saw.
    ListNodes: Get "/v1/nodes" by Operator, () => Vec<KnownNode>;
    ListBaked: Get "/v1/baked" by Operator, () => Baked;

    GetUpdate: Get "/v1/update" by Operator, () => UpdateStatus;
    /// The request is the signed manifest on one line, followed by the update file.
    StageUpdate: Put "/v1/update" by Operator, Stream => ();
    BeginTrial: Post "/v1/update/trial" by Operator, TrialRequest => ();
    /// Copies these container images for the staged update, which does not bake them.
    KeepImages: Post "/v1/update/kept-images" by Operator, ImageNames => ();
    /// Deletes the container images that were kept from earlier images, except these.
    ReleaseImages: Post "/v1/update/released-images" by Operator, ImageNames => ();

    ListManifests: Get "/v1/manifests" by Operator, () => ManifestObjects;
    GetManifestStatus: Get "/v1/manifests/status" by Operator, () => ManifestStatus;
    /// Returns once the pass has begun.
    ApplyManifests: Post "/v1/manifests/apply" by Operator, ApplyNow => ();

    GetSettings: Get "/v1/settings" by Operator, () => SettingsOutline;
    OfferSettings: Post "/v1/settings" by Operator, Offer => ();
    /// Stores a signed revision in the cluster, for nodes that are off.
    PublishSettings: Post "/v1/published-settings" by Operator, Signed => ();
    FetchSettings: Get "/v1/published-settings" by Nodes, () => Option<Signed>;

    GetFoundingRecord: Get "/v1/founding" by EtcdNodes, () => FoundingRecord;
    /// The request says whether the caller has ever been part of a running cluster.
    ReportHistory: Post "/v1/founding/history" by Nodes, bool => ();
    Join: Post "/v1/join" by Workers, join::Request => Certificates;
    /// Returns what NetworkPolicy allows the caller's pods, or `None` if the caller has that version already.
    FetchPolicy: Post "/v1/network-policy" by Nodes, PolicyRequest => Option<PolicyUpdate>;

    /// Returns all revocations, the new ones included.
    Revoke: Post "/v1/revocations" by Operator, Revocations => Revocations;
    Exclude: Post "/v1/exclusions" by Operator, Exclusions => ();
    ListExclusions: Get "/v1/exclusions" by Operator, () => Exclusions;
    Remove: Post "/v1/removal" by Operator, Removal => ();
    RaiseTombstones: Post "/v1/removal/tombstones" by Operator, Tombstones => ();
    /// Tells the named node that it was removed. A node with another name refuses.
    Leave: Post "/v1/removal/leave" by Operator, Name => ();
    /// Returns whether the caller has been removed under this name.
    CheckRemoval: Post "/v1/removal/check" by Nodes, Name => bool;

    GetEtcd: Get "/v1/etcd" by Operator, () => MemberReport;
    CompareEtcd: Post "/v1/etcd/compare" by Operator, () => Comparison;
    DefragmentEtcd: Post "/v1/etcd/defrag" by Operator, Defragment => MemberStatus;
    DisarmEtcd: Post "/v1/etcd/disarm" by Operator, () => ();
    /// Returns where the node has moved its old data, if it had any.
    RepairEtcd: Post "/v1/etcd/repair" by Operator, () => Option<PathBuf>;

    TakeSnapshot: Get "/v1/snapshot" by Operator, () => Stream;
    FetchSnapshot: Get "/v1/snapshots/" by Operator, SnapshotName => Stream;
    GetEtcdInventory: Get "/v1/holdings" by Operator, () => EtcdInventory;
    /// This route and the next two return the id that the restored cluster will have.
    PrepareSnapshot: Post "/v1/restore/snapshot" by Operator, Stream => ClusterId;
    PrepareOwnData: Post "/v1/restore/own-data" by Operator, () => ClusterId;
    PrepareEmpty: Post "/v1/restore/empty" by Operator, () => ClusterId;
    SwitchToRestored: Post "/v1/restore/order" by Operator, ClusterId => ();
    RestartKubernetes: Post "/v1/restore/restart" by Operator, () => ();
}

/// Returns the route for a request, if the caller may use it. The body is not needed, so a node reads no body from a
/// caller that it refuses.
pub fn authorise(caller: &Grant, method: &str, path: &str) -> Result<Route, Problem> {
    let is_path = |known: &str| if known.ends_with('/') { path.starts_with(known) } else { path == known };
    let found =
        TABLE.iter().find(|row| row.method.as_str() == method && is_path(row.path) && row.access.allows(caller));
    found.map(|row| row.route).ok_or_else(|| {
        let remedy = "Use the cluster folder's own credential, and a kimg no newer than the node's";
        Problem::new(Code::NotAllowed, format!("{} may not {method} {path}", caller.holder.name()), remedy)
    })
}

impl Route {
    /// Whether the request body is a [`Stream`].
    pub fn streams(self) -> bool {
        matches!(self, Self::StageUpdate | Self::PrepareSnapshot)
    }
}

#[cfg(test)]
mod tests {
    use time::OffsetDateTime;

    use super::{Route as R, *};
    use crate::decisions::cluster::tests::Example;

    #[test]
    fn every_kind_of_caller_reaches_only_the_routes_that_it_needs() {
        let example = Example::new(serde_json::json!({}));
        let of_any_node = [R::FetchSettings, R::ReportHistory, R::FetchPolicy, R::CheckRemoval];
        let of_nodes = [&of_any_node[..], &[R::GetFoundingRecord, R::Join]].concat();
        let of_operator = Vec::from_iter(TABLE.iter().map(|row| row.route).filter(|route| !of_nodes.contains(route)));
        let callers = [
            (Grant::operator(1, OffsetDateTime::now_utc()), of_operator),
            (example.grant("w1"), [&of_any_node[..], &[R::Join]].concat()),
            (example.grant("spot"), [&of_any_node[..], &[R::Join]].concat()),
            (example.grant("cp1"), of_any_node.to_vec()),
            (example.grant("e1"), [&of_any_node[..], &[R::GetFoundingRecord]].concat()),
        ];
        for (caller, allowed) in callers {
            for Row { route, method, path, .. } in TABLE {
                let expected = if allowed.contains(route) { Ok(*route) } else { Err(Code::NotAllowed) };
                let found = authorise(&caller, method.as_str(), path).map_err(|refusal| refusal.code);
                assert_eq!(found, expected, "{}: {method} {path}", caller.holder.name());
                assert!(authorise(&caller, "DELETE", path).is_err() && authorise(&caller, "GET", "/v1").is_err());
            }
        }
    }
}
