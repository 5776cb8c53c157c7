//! `kimg cluster etcd defrag`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kimg_base::{note, report, size::Size, wait, warning};
use kimg_model::{
    api::{
        etcd::{AlarmKind, Defragment, MAKE_ROOM, MemberStatus},
        routes,
    },
    values::peer::Peer,
};

use super::survey::{Survey, SurveyedMember};
use crate::{
    client::Client,
    folder::{Folder, state::State},
};

/// How long a member may take to have quorum again after it was defragmented.
const RECOVERY: Duration = Duration::from_secs(120);

pub fn run(folder: &Folder) -> Result<()> {
    let (_locked, client, state) = Client::open_locked(folder)?;
    all(&client, &state)
}

/// Defragments the members one at a time, and then clears the alarms.
pub fn all(client: &Client, state: &State) -> Result<()> {
    let mut survey = Survey::take(client, state)?;
    let voter = survey.voter()?.clone();
    check_quorum(&survey)?;
    let (alarms, faults) = (survey.alarms(), survey.faults());
    if alarms.contains(&AlarmKind::Corrupt) {
        // Defragmenting would rewrite a damaged database, and etcd compacts nothing under this alarm.
        report::step("comparing the members' data", || client.server(&voter).ask::<routes::DisarmEtcd>())?;
        note!("all members have the same data, so the alarm is cleared");
    }
    let compact = alarms.contains(&AlarmKind::NoSpace) || survey.serving().any(|(_, it)| it.usage.is_nearly_full());
    let mut done = Vec::<(Peer, MemberStatus)>::new();
    // The members are asked again each time, because the leader may change.
    while let Some((peer, before)) = next(&survey, &done) {
        let after = defragment(client, &peer, compact)?;
        note!("  {} went from {} to {}", peer.name, Size(before.usage.size), Size(after.usage.size));
        done.push((peer, after));
        survey = Survey::take(client, state)?;
    }
    if !faults.is_empty() {
        warning!("some members were left out: {faults}");
    }
    done.iter().try_for_each(|(peer, status)| check_room(peer, status))?;
    if survey.alarms().contains(&AlarmKind::NoSpace) {
        client.server(&voter).ask::<routes::DisarmEtcd>().context("cannot clear the alarm")?;
    }
    if alarms.contains(&AlarmKind::NoSpace) {
        note!("the alarm is cleared, and etcd takes writes again");
    }
    if done.iter().any(|(_, status)| status.usage.is_nearly_full()) {
        warning!("etcd is still nearly full. {MAKE_ROOM}");
    }
    Ok(())
}

/// Returns once the member has quorum again.
fn defragment(client: &Client, peer: &Peer, compact: bool) -> Result<MemberStatus> {
    let what = format!("{}defragmenting {}", if compact { "compacting and " } else { "" }, peer.name);
    let after = report::step(&what, || client.server(peer).call::<routes::DefragmentEtcd>(&Defragment { compact }))
        .with_context(|| format!("cannot defragment {}", peer.name))?;
    let serves = || SurveyedMember::ask(client, peer).fault().map_or(Ok(()), |fault| Err(anyhow::Error::msg(fault)));
    wait::until(&format!("{} to have quorum", peer.name), RECOVERY, serves)?;
    Ok(after)
}

fn check_room(peer: &Peer, status: &MemberStatus) -> Result<()> {
    let (size, quota) = (Size(status.usage.size), Size(status.usage.quota.unwrap_or_default()));
    ensure!(
        status.usage.has_room(),
        "the objects in etcd take {size} of {}'s quota of {quota}. {MAKE_ROOM}",
        peer.name
    );
    Ok(())
}

fn next(survey: &Survey, done: &[(Peer, MemberStatus)]) -> Option<(Peer, MemberStatus)> {
    let left = survey.serving().filter(|(peer, _)| done.iter().all(|(other, _)| other != *peer));
    left.min_by_key(|(_, status)| status.turn()).map(|(peer, status)| (peer.clone(), status.clone()))
}

/// Refuses if etcd would lose quorum, since a member answers nothing while it is defragmented. A cluster with an alarm,
/// or one that is too small ever to spare a member, goes on.
fn check_quorum(survey: &Survey) -> Result<()> {
    let (voters, up) =
        (survey.member_list().iter().filter(|member| !member.is_learner).count(), survey.serving().count());
    ensure!(
        up >= voters || up - 1 > voters / 2 || !survey.alarms().is_empty(),
        "etcd would be without quorum while a member is defragmented, because {}",
        survey.faults()
    );
    Ok(())
}
