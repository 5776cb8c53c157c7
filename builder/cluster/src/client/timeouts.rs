//! How long each route may take to answer.

use std::time::Duration;

use kimg_model::api::{
    endpoint::Endpoint,
    routes::{Route, TABLE},
};

/// For connecting, and for a status. It lets `kimg cluster status` end within five seconds.
pub const QUICK: Duration = Duration::from_secs(3);

pub fn of<R: Endpoint>() -> Duration {
    use Route::*;
    Duration::from_secs(
        match TABLE.iter().find(|row| (row.method, row.path) == (R::METHOD, R::PATH)).map(|row| row.route) {
            Some(Status | ListNodes | ListExclusions | GetSettings) => 6,
            // The node waits 5 s for an etcd that hangs.
            Some(GetEtcd) => 8,
            // The node waits until a service has stopped.
            Some(SwitchToRestored | RestartKubernetes | Remove) => 180,
            // These read or move a whole database.
            Some(CompareEtcd | DefragmentEtcd | DisarmEtcd | RepairEtcd | TakeSnapshot | FetchSnapshot) => 3600,
            Some(PrepareSnapshot | PrepareOwnData | PrepareEmpty) => 3600,
            // These read every object of the manifests, or delete images.
            Some(GetManifestStatus | ApplyManifests | ListManifests | ReleaseImages) => 300,
            Some(KeepImages | EraseIdleSlot) => 3600,
            Some(ListSecrets | ReplaceSecrets) => 300,
            // These run several programs, each of which may be slow on a machine in trouble.
            Some(FetchSupport | ReadLog | Power | CheckReset) => 300,
            // TCP notices a dead node long before this.
            Some(StageUpdate | BeginTransfer | SendRanges) => 12 * 3600,
            _ => 30,
        },
    )
}
