//! etcd snapshots: their file format, their schedule, their copies in S3, and the revision after a restore.

mod bolt;
mod file;
mod lineage;
mod offsite;
mod s3_settings;
mod schedule;

use time::OffsetDateTime;

pub use self::{
    file::{Fault, VerifyingWriter, is_database},
    lineage::{Lineage, Relation},
    offsite::{ObjectKey, Offsite, S3Requests, Transfers, Upload, s3_refusal},
    s3_settings::{S3Login, S3Settings, Snapshots},
    schedule::{Schedule, SnapshotName, timestamp},
};

/// Returns how much a restore adds to the snapshot's `revision`, so that no watcher has seen a higher one.
///
/// The new revision is the current time in microseconds. A fixed step would repeat revisions if one snapshot were
/// restored twice.
pub fn revision_bump(revision: u64, now: OffsetDateTime) -> u64 {
    const STEP_IF_CLOCK_IS_BEHIND: u64 = 1_000_000_000;
    let microseconds = u64::try_from(now.unix_timestamp_nanos() / 1000).unwrap_or(0);
    if microseconds > revision { microseconds - revision } else { STEP_IF_CLOCK_IS_BEHIND }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn each_restore_continues_at_a_higher_revision() {
        let restored = |revision, second: i64| {
            revision + revision_bump(revision, OffsetDateTime::from_unix_timestamp(1_800_000_000 + second).unwrap())
        };
        let first = restored(500, 0);
        let second = restored(first + 10_000, 1);
        assert!(first > 1_000_000_500 && second > first + 10_000);
        assert!(restored(500, 2) > second + 10_000);
        assert_eq!(restored(second, -3600), second + 1_000_000_000);
    }
}
