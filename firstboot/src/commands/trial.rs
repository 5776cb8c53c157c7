//! Keeps or rolls back a slot on trial. This is a separate process, so that it works even if the new agent cannot run.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kimg_model::{
    api::{status::NodeStatus, update::Phase},
    decisions::update_trial::TrialConditions,
    formats::update::BootChoice,
};

use crate::{
    state::paths::STATUS_FILE,
    system::{files, machine::Machine},
    update::{disk::Disk, etcd, record::Record},
    workloads,
};

/// How long the node must stay healthy. The agent needs a few rounds of checks to notice a crash loop.
const HEALTHY_FOR: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(1);

/// Runs the trial. If this fails, `kimg-trial.service` reboots the machine, and the boot loader starts the old slot.
pub fn run() -> Result<()> {
    let image = workloads::running_without_catalog()?;
    let record = Record::load()?;
    if record.phase(image.id)? != Phase::OnTrial {
        return Ok(());
    }
    if let Err(error) = run_trial(&record, &image.label()) {
        Record { failure: Some(format!("{error:#}")), ..record }.save()?;
        bail!("going back to the old slot: {error:#}");
    }
    Record::reset()
}

fn run_trial(record: &Record, label: &str) -> Result<()> {
    let disk = Disk::find()?;
    // The slot is already the default if the power failed just after the trial succeeded.
    if disk.with_slots(|slots| slots.choice())?.default != disk.running {
        let terms = record.terms.as_ref().context("the record of the trial's conditions is missing or damaged")?;
        eprintln!("{label} is on trial in slot {}, for up to {} s", disk.running, terms.request.seconds);
        wait_until_healthy(terms, &Machine::this_one())?;
        disk.with_slots(|slots| slots.choose(BootChoice::only(disk.running)))?;
    }
    eprintln!("keeping {label} in slot {}", disk.running);
    Ok(())
}

fn wait_until_healthy(terms: &TrialConditions, machine: &Machine) -> Result<()> {
    let (started, limit) = (machine.clock.now(), u64::from(terms.request.seconds));
    let mut healthy_since = started;
    while machine.clock.since(healthy_since) < HEALTHY_FOR {
        machine.clock.sleep(INTERVAL);
        let status = files::read_json::<NodeStatus>(machine.path(STATUS_FILE))?;
        // Ask etcd itself: its unit is also active while etcd rejects its flags, before it has changed any data.
        if terms.request.is_one_way && status.as_ref().and_then(|status| status.address).is_some_and(etcd::has_started)
        {
            break;
        }
        if let Some(objection) = terms.objection(status.as_ref()) {
            ensure!(
                machine.clock.since(started).as_secs() < limit,
                "the node was not healthy after {limit} s: {objection}"
            );
            healthy_since = machine.clock.now();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kimg_model::{
        api::{status::Stage, update::TrialRequest},
        values::digest::Digest,
    };

    use super::*;
    use crate::{system::clock::Clock, testing::TestNode};

    #[test]
    fn a_slot_is_kept_after_ten_healthy_seconds_or_rolled_back_at_the_deadline() {
        for (stage, expected) in
            [(Some(Stage::Ready), (true, 10)), (Some(Stage::Kubelet), (false, 60)), (None, (false, 60))]
        {
            let node = TestNode::new();
            if let Some(stage) = stage {
                node.write(STATUS_FILE, serde_json::to_vec(&NodeStatus { stage, ..NodeStatus::default() }).unwrap());
            }
            let request = TrialRequest { image: Digest::of(""), seconds: 60, is_one_way: false };
            let (terms, started) = (TrialConditions::new(request, &NodeStatus::default()), node.clock.now());
            let is_kept = wait_until_healthy(&terms, &node.machine).is_ok();
            assert_eq!((is_kept, node.clock.since(started).as_secs()), expected, "{stage:?}");
        }
    }
}
