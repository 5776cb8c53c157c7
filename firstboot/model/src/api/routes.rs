//! The table of all routes on the agent's port. The agent serves it, and `kimg` and other agents call it.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    clock::SignedReading,
    endpoint::{Access, Endpoint, Method, Stream},
    etcd::{Comparison, Defragment, MemberReport, MemberStatus},
    exclusions::Exclusions,
    founding::FoundingRecord,
    join::{self, Certificates, Revocations},
    login::KubernetesLogin,
    logs::{LogPage, LogRequest},
    manifests::{ApplyNow, ManifestObjects, ManifestStatus},
    mesh::{MeshRequest, MeshUpdate},
    metrics::{MetricsSource, ScrapeTarget},
    network_policy::{PolicyRequest, PolicyUpdate},
    nodes::{Baked, KnownNode},
    outline::SettingsOutline,
    power::{Consent, PowerRequest, ResetOutlook},
    recovery::{EtcdInventory, Removal, Tombstones},
    rotation::{RotationOutlook, StoredSecret},
    settings::Offer,
    status::{NodeStatus, WorkloadHealth},
    transfer::{RangeRequest, TransferProgress, TransferRequest},
    update::{ImageNames, TrialRequest, UpdateStatus},
};
use crate::{
    formats::{
        pki::{Grant, Holder, RevokedDelegates, Signed},
        snapshot::SnapshotName,
    },
    values::{
        digest::Digest,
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
    Status: Get "/v1/status" by Reader, () => NodeStatus;
    /// The Kubernetes Nodes that the agent last saw.
    ListNodes: Get "/v1/nodes" by Reader, () => Vec<KnownNode>;
    ListBaked: Get "/v1/baked" by Reader, () => Baked;
    /// The request names the nodes that are known to be unhealthy.
    CheckWorkloads: Post "/v1/workloads" by Reader, BTreeSet<String> => WorkloadHealth;
    ReadLog: Post "/v1/logs" by Reader, LogRequest => LogPage;
    /// Returns a gzipped tar file.
    FetchSupport: Get "/v1/support" by Reader, () => Stream;
    FetchMetrics: Get "/v1/metrics/" by Reader, MetricsSource => Stream;
    /// Lists the workers in the format of Prometheus' `http_sd_configs`.
    ListScrapeTargets: Get "/v1/scrape-targets" by Reader, () => Vec<ScrapeTarget>;
    /// Returns just before the machine goes down.
    Power: Post "/v1/power" by Operator, PowerRequest => ();
    /// Fails if a reset would lose more than the request accepts.
    CheckReset: Post "/v1/power/reset-check" by Operator, Consent => ResetOutlook;
    /// Certifies the request's public key as a Kubernetes administrator, for a short time.
    LogIn: Post "/v1/kubernetes-login" by Operator, String => KubernetesLogin;
    RevokeDelegates: Post "/v1/revoked-delegates" by Owner, RevokedDelegates => ();
    ListRevokedDelegates: Get "/v1/revoked-delegates" by Nodes, () => RevokedDelegates;
    /// The request is a random value.
    ReadClock: Post "/v1/clock" by Nodes, Digest => SignedReading;

    GetUpdate: Get "/v1/update" by Reader, () => UpdateStatus;
    /// The request is the signed manifest on one line, followed by the update file.
    StageUpdate: Put "/v1/update" by Operator, Stream => ();
    /// Returns once the node has taken all that it can from its own disk and from other nodes.
    BeginTransfer: Post "/v1/update/transfer" by Operator, TransferRequest => TransferProgress;
    /// The request is the packed answer to what the node last wanted.
    SendRanges: Put "/v1/update/transfer" by Operator, Stream => TransferProgress;
    /// Returns a packed answer.
    FetchRanges: Post "/v1/update/ranges" by Nodes, RangeRequest => Stream;
    /// Makes the node run the staged workloads of this image. Its agent restarts.
    SwitchWorkloads: Post "/v1/update/workloads" by Operator, Digest => ();
    BeginTrial: Post "/v1/update/trial" by Operator, TrialRequest => ();
    /// Keeps these container images, and all pulled ones, when the node moves to the staged update.
    KeepImages: Post "/v1/update/kept-images" by Operator, ImageNames => ();
    /// Deletes the container images that were kept from earlier images, except these.
    ReleaseImages: Post "/v1/update/released-images" by Operator, ImageNames => ();

    ListManifests: Get "/v1/manifests" by Operator, () => ManifestObjects;
    GetManifestStatus: Get "/v1/manifests/status" by Reader, () => ManifestStatus;
    /// Returns once the pass has begun.
    ApplyManifests: Post "/v1/manifests/apply" by Operator, ApplyNow => ();

    GetSettings: Get "/v1/settings" by Owner, () => SettingsOutline;
    OfferSettings: Post "/v1/settings" by Owner, Offer => ();
    /// Stores a signed revision in the cluster, for nodes that are off.
    PublishSettings: Post "/v1/published-settings" by Owner, Signed => ();
    FetchSettings: Get "/v1/published-settings" by Nodes, () => Option<Signed>;

    GetRotationOutlook: Get "/v1/rotation" by Owner, () => RotationOutlook;
    EraseIdleSlot: Post "/v1/rotation/erase-idle-slot" by Owner, () => ();
    /// Returns the next few after the key in the request, and none at the end.
    ListSecrets: Post "/v1/rotation/secrets" by Owner, Option<String> => Vec<StoredSecret>;
    /// Writes each Secret, unless it has changed since its `mod_revision`.
    ReplaceSecrets: Put "/v1/rotation/secrets" by Owner, Vec<StoredSecret> => ();
    GetFoundingRecord: Get "/v1/founding" by EtcdNodes, () => FoundingRecord;
    /// The request says whether the caller has ever been part of a running cluster.
    ReportHistory: Post "/v1/founding/history" by Nodes, bool => ();
    Join: Post "/v1/join" by Workers, join::Request => Certificates;
    /// Returns what NetworkPolicy allows the caller's pods, or `None` if the caller has that version already.
    FetchPolicy: Post "/v1/network-policy" by Nodes, PolicyRequest => Option<PolicyUpdate>;
    FetchMesh: Post "/v1/mesh" by Workers, MeshRequest => MeshUpdate;

    /// Returns all revocations, the new ones included.
    Revoke: Post "/v1/revocations" by Owner, Revocations => Revocations;
    Exclude: Post "/v1/exclusions" by Owner, Exclusions => ();
    ListExclusions: Get "/v1/exclusions" by Owner, () => Exclusions;
    Remove: Post "/v1/removal" by Owner, Removal => ();
    RaiseTombstones: Post "/v1/removal/tombstones" by Owner, Tombstones => ();
    /// Tells the named node that it was removed. A node with another name refuses.
    Leave: Post "/v1/removal/leave" by Owner, Name => ();
    /// Returns whether the caller has been removed under this name.
    CheckRemoval: Post "/v1/removal/check" by Nodes, Name => bool;

    GetEtcd: Get "/v1/etcd" by Reader, () => MemberReport;
    CompareEtcd: Post "/v1/etcd/compare" by Operator, () => Comparison;
    DefragmentEtcd: Post "/v1/etcd/defrag" by Operator, Defragment => MemberStatus;
    DisarmEtcd: Post "/v1/etcd/disarm" by Operator, () => ();
    /// Returns where the node has moved its old data, if it had any.
    RepairEtcd: Post "/v1/etcd/repair" by Operator, () => Option<PathBuf>;

    TakeSnapshot: Get "/v1/snapshot" by Backup, () => Stream;
    FetchSnapshot: Get "/v1/snapshots/" by Backup, SnapshotName => Stream;
    GetEtcdInventory: Get "/v1/holdings" by Reader, () => EtcdInventory;
    /// This route and the next two return the id that the restored cluster will have.
    PrepareSnapshot: Post "/v1/restore/snapshot" by Owner, Stream => ClusterId;
    PrepareOwnData: Post "/v1/restore/own-data" by Owner, () => ClusterId;
    PrepareEmpty: Post "/v1/restore/empty" by Owner, () => ClusterId;
    SwitchToRestored: Post "/v1/restore/order" by Owner, ClusterId => ();
    RestartKubernetes: Post "/v1/restore/restart" by Owner, () => ();
}

/// Returns the route for a request, if the caller may use it. The body is not needed, so a node reads no body from a
/// caller that it refuses.
pub fn authorise(caller: &Grant, method: &str, path: &str) -> Result<Route, Problem> {
    let is_path = |known: &str| if known.ends_with('/') { path.starts_with(known) } else { path == known };
    let found =
        TABLE.iter().find(|row| row.method.as_str() == method && is_path(row.path) && row.access.allows(caller));
    found.map(|row| row.route).ok_or_else(|| {
        let is_known = TABLE.iter().any(|row| row.method.as_str() == method && is_path(row.path));
        let remedy = match &caller.holder {
            Holder::Delegate { role, .. } if is_known => format!("That needs more than the role `{role}`"),
            _ => "Use the cluster folder's own credential, and a kimg no newer than the node's".to_owned(),
        };
        Problem::new(Code::NotAllowed, format!("{} may not {method} {path}", caller.holder.name()), remedy)
    })
}

impl Route {
    /// Whether the request body is a [`Stream`].
    pub fn streams(self) -> bool {
        matches!(self, Self::StageUpdate | Self::SendRanges | Self::PrepareSnapshot)
    }

    /// Whether the route is also served on the port that pods may reach.
    pub fn is_for_prometheus(self) -> bool {
        matches!(self, Self::FetchMetrics | Self::ListScrapeTargets)
    }

    /// Whether the route is called over and over, and either changes nothing or continues an earlier call.
    pub fn is_polled(self) -> bool {
        matches!(self, Self::LogIn | Self::SendRanges)
            || TABLE.iter().any(|row| row.route == self && row.access == Access::Reader)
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
        let of_any_node = [
            R::FetchSettings,
            R::ReportHistory,
            R::FetchPolicy,
            R::CheckRemoval,
            R::ListRevokedDelegates,
            R::FetchRanges,
            R::ReadClock,
        ];
        let of_nodes = [&of_any_node[..], &[R::GetFoundingRecord, R::Join, R::FetchMesh]].concat();
        let of_operator = Vec::from_iter(TABLE.iter().map(|row| row.route).filter(|route| !of_nodes.contains(route)));
        let reader = [
            R::Status,
            R::ListNodes,
            R::ListBaked,
            R::CheckWorkloads,
            R::ReadLog,
            R::FetchSupport,
            R::FetchMetrics,
            R::ListScrapeTargets,
            R::GetUpdate,
            R::GetManifestStatus,
            R::GetEtcd,
            R::GetEtcdInventory,
        ];
        let backup = [&reader[..], &[R::TakeSnapshot, R::FetchSnapshot]].concat();
        let changes = [
            R::Power,
            R::CheckReset,
            R::LogIn,
            R::StageUpdate,
            R::BeginTransfer,
            R::SendRanges,
            R::SwitchWorkloads,
            R::BeginTrial,
            R::KeepImages,
            R::ReleaseImages,
            R::ListManifests,
            R::ApplyManifests,
            R::CompareEtcd,
            R::DefragmentEtcd,
            R::DisarmEtcd,
            R::RepairEtcd,
        ];
        let delegate = |role: &str| Grant {
            holder: Holder::Delegate { name: "kimg-operator".parse().unwrap(), role: role.parse().unwrap(), serial: 1 },
            ..Grant::operator(1, OffsetDateTime::now_utc())
        };
        let callers = [
            (delegate("reader"), reader.to_vec()),
            (delegate("backup"), backup.clone()),
            (delegate("operator"), [&backup[..], &changes].concat()),
            (Grant::operator(1, OffsetDateTime::now_utc()), of_operator),
            (example.grant("w1"), [&of_any_node[..], &[R::Join, R::FetchMesh]].concat()),
            (example.grant("spot"), [&of_any_node[..], &[R::Join, R::FetchMesh]].concat()),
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
