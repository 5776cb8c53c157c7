//! `kimg cluster etcd repair`. The node itself checks that the others can do without its data.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kimg_base::{note, report, wait};
use kimg_model::{
    api::{etcd::AlarmKind, founding::FoundingRecord, routes},
    values::name::Name,
};

use super::survey::{Survey, SurveyedMember};
use crate::{
    client::{Client, NodeReport},
    folder::Folder,
};

/// A large database takes minutes to reach a member.
const TIMEOUT: Duration = Duration::from_secs(1800);

pub fn run(folder: &Folder, node: &Name) -> Result<()> {
    let (_locked, client, state) = Client::open_locked(folder)?;
    let (client, state) = (&client, &state);
    let survey = Survey::take(client, state)?;
    let Some(SurveyedMember { peer, report }) = survey.0.iter().find(|member| member.peer.name == *node) else {
        let names: Vec<_> = survey.0.iter().map(|member| member.peer.name.as_str()).collect();
        bail!("{node} is not an etcd node; those are {}", names.join(", "));
    };
    match report {
        Err(why) => bail!("{node} {why}. If the machine is gone for good, run `kimg cluster remove {node}`"),
        Ok(report) if matches!(report.record, FoundingRecord::Waiting) => note!("{node} has no data"),
        Ok(_) => {
            let place = report::step(&format!("setting the data of {node} aside"), || {
                client.server(peer).ask::<routes::RepairEtcd>()
            })?;
            if let Some(place) = place {
                note!("the old data stays on the node, in {}, until you delete it", place.display());
            }
        }
    }
    let trouble = || NodeReport::ask(client, peer.clone(), Default::default()).trouble();
    wait::until(&format!("{node} to join etcd"), TIMEOUT, || {
        let fault = SurveyedMember::ask(client, peer).fault();
        ensure!(fault.is_none(), "{node} {}. {}", fault.unwrap_or_default(), trouble());
        Ok(())
    })?;
    if Survey::take(client, state)?.alarms().contains(&AlarmKind::Corrupt) {
        report::step("comparing the members' data", || client.server(peer).ask::<routes::DisarmEtcd>())
            .with_context(|| format!("{node} is repaired, but the alarm cannot be cleared yet"))?;
        note!("all members have the same data, so the alarm is cleared");
    }
    note!("{node} is a voter again");
    Ok(())
}
