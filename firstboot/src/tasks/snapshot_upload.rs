//! Keeps the S3 store up to date with this node's snapshots. It is a task of its own, so a slow store delays no snapshot.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use kimg_model::{
    decisions::plan::Plan,
    values::problem::{Code, Problem},
};

use crate::{
    offsite,
    state::{history, kept_seed},
    system::{
        supervisor::{Next, Supervisor},
        task::Task,
    },
};

const INTERVAL: Duration = Duration::from_secs(60);

pub fn start(plan: Arc<Plan>, supervisor: &Supervisor) {
    let Some(settings) = plan.config.offsite.clone() else { return };
    let (interval, mut uploaded) =
        (INTERVAL.min(plan.config.cluster.snapshots.every.0.unsigned_abs() / 2), BTreeSet::new());
    supervisor.repeat(Task::SnapshotUpload, Duration::ZERO, move |Supervisor { machine, progress, .. }| {
        let mut round = || -> Result<()> {
            let on_node = history::snapshots_until_now(machine)?;
            if on_node != uploaded {
                offsite::bring_up_to_date(&plan, &settings, &on_node)?;
                progress.update(|status| status.newest_in_s3 = on_node.last().copied());
                uploaded = on_node;
            }
            Ok(())
        };
        let failure = round().err().map(|error| {
            let cause = format!("the snapshots do not reach S3: {error:#}");
            Problem::new(Code::SnapshotUploadFailed, cause, "Check `snapshots.s3` and its login").into_warning()
        });
        progress.report(Task::SnapshotUpload, failure);
        Next::After(interval)
    });
}

/// Blocks while settings on trial name another store that does not work, so that they are reverted.
pub fn wait_until_new_store_works(plan: &Plan, Supervisor { machine, progress, .. }: &Supervisor) {
    let Some(settings) = &plan.config.offsite else { return };
    if kept_seed::config(machine).is_some_and(|kept| !kept.offsite.is_some_and(|kept| kept.is_same_store(settings))) {
        let refusal = |error| {
            let cause = format!("the snapshots would not reach S3: {error:#}");
            Problem::new(Code::SettingsRefused, cause, "Check `snapshots.s3` and its login")
        };
        progress.waiting_for("the S3 store to answer");
        progress.retry(Task::SnapshotStore, || Ok(offsite::probe(plan, settings).map_err(refusal)?));
    }
}
