//! `kimg cluster etcd status`.

use std::fmt;

use anyhow::{Result, ensure};
use kimg_base::{
    report,
    size::Size,
    terminal::{self, printable},
    warning,
};
use kimg_model::{
    api::{
        etcd::{AlarmKind, Comparison},
        routes,
    },
    values::{
        name::Name,
        problem::{Code, Problem},
    },
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::survey::{Survey, SurveyedMember};
use crate::{client::Client, folder::Folder};

pub struct EtcdStatus {
    cluster: Name,
    survey: Survey,
    /// Made only if etcd has found corruption.
    comparison: Option<Comparison>,
    pub problems: Vec<Problem>,
}

pub fn take(folder: &Folder) -> Result<EtcdStatus> {
    let (client, state) = Client::open(folder)?;
    let survey = Survey::take(&client, &state)?;
    let comparison = match survey.voter() {
        Ok(voter) if survey.alarms().contains(&AlarmKind::Corrupt) => {
            let compared =
                report::step("comparing the members' data", || client.server(voter).ask::<routes::CompareEtcd>());
            compared.inspect_err(|error| warning!("they cannot be compared: {error:#}")).ok()
        }
        _ => None,
    };
    Ok(EtcdStatus { cluster: state.cluster.name, problems: problems(&survey, comparison.as_ref()), survey, comparison })
}

impl EtcdStatus {
    /// Fails unless every member has quorum and there is no alarm.
    pub fn verdict(&self) -> Result<()> {
        let faults = self.survey.faults();
        ensure!(faults.is_empty(), "{}. `kimg cluster status` says more", printable(&faults));
        ensure!(self.survey.alarms().is_empty(), "etcd has an alarm, and refuses all writes");
        Ok(())
    }
}

impl Serialize for EtcdStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { cluster, survey, comparison, problems } = self;
        let report = json!({
            "cluster": cluster, "leader": survey.leader(), "alarms": survey.alarms(), "problems": problems,
            "members": Vec::from_iter(survey.0.iter().map(describe)),
            "differing": comparison.as_ref().and_then(|comparison| comparison.differing()),
        });
        report.serialize(serializer)
    }
}

impl fmt::Display for EtcdStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&table(&self.survey))
    }
}

/// Lists each problem once. The result of a comparison replaces the advice to make one.
fn problems(survey: &Survey, comparison: Option<&Comparison>) -> Vec<Problem> {
    let mut problems: Vec<_> = survey.serving().flat_map(|(_, status)| status.problems()).collect();
    problems.sort_by(|one, other| (&one.code, &one.cause).cmp(&(&other.code, &other.cause)));
    problems.dedup();
    if let Some((problem, comparison)) = problems.iter_mut().find(|it| it.code == Code::EtcdCorrupt).zip(comparison) {
        let cause =
            "etcd has found corruption and refuses all writes, but the members that serve now have the same data";
        let remedy = "Repair any member that does not serve. If all do, `kimg cluster etcd defrag` clears the alarm";
        *problem = comparison.problem().unwrap_or_else(|| Problem::new(Code::EtcdCorrupt, cause, remedy));
    }
    problems
}

fn describe(member: &SurveyedMember) -> Value {
    let status = member.status();
    json!({
        "name": member.peer.name,
        "address": member.peer.address,
        "id": status.map(|status| status.id),
        "version": status.map(|status| &status.version),
        "leader": status.is_some_and(|status| status.is_leader),
        "learner": status.is_some_and(|status| status.is_learner),
        "serving": member.serving().is_some(),
        "size": status.map(|status| status.usage.size),
        "size-in-use": status.map(|status| status.usage.size_in_use),
        "quota": status.and_then(|status| status.usage.quota),
        "fault": member.fault(),
    })
}

fn table(survey: &Survey) -> String {
    let alarms = Vec::from_iter(survey.alarms().iter().map(AlarmKind::to_string)).join(",");
    let row = |member: &SurveyedMember| {
        let cells = member.status().map(|status| {
            let role = match () {
                () if status.is_learner => "learner",
                () if member.serving().is_none() => "no quorum",
                () if status.is_leader => "leader",
                () => "follower",
            };
            let usage = [Some(status.usage.size), Some(status.usage.size_in_use), status.usage.quota];
            let [size, in_use, quota] = usage.map(|bytes| bytes.map_or("none".to_owned(), |it| Size(it).to_string()));
            let alarms = if alarms.is_empty() { "none".to_owned() } else { alarms.clone() };
            [status.id.to_string(), role.to_owned(), status.version.clone(), size, in_use, quota, alarms]
        });
        let cells = cells.unwrap_or_else(|| ["-", "down", "-", "-", "-", "-", "-"].map(str::to_owned));
        [member.peer.name.to_string(), member.peer.address.to_string()].into_iter().chain(cells).collect()
    };
    let heading = ["NODE", "ADDRESS", "ID", "ROLE", "VERSION", "SIZE", "IN USE", "QUOTA", "ALARMS"];
    terminal::table(&heading, survey.0.iter().map(row))
}
