//! Finds the log that a request names, and reads a page of it without secrets.

use std::collections::BTreeSet;

use anyhow::Result;
use kimg_model::{
    api::logs::{LogName, LogPage, LogRequest, LogSource, Since},
    values::problem::{Code, Problem},
};
use time::{OffsetDateTime, PrimitiveDateTime};

use super::{
    journal,
    pod_logs::{self, ContainerLogs},
    redaction::{self, SYSTEM_UNITS},
};
use crate::system::machine::Machine;

/// Which logs a caller may read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    System,
    Everything,
}

enum Log {
    /// With the arguments of journalctl that choose its entries.
    Journal(Vec<String>),
    Containers(Vec<ContainerLogs>),
}

pub fn read(machine: &Machine, request: &LogRequest, reach: Reach) -> Result<LogPage> {
    let since = request.cursor.start.or(request.since).map(|since| since.moment(machine.clock.utc()));
    let log = match &request.source {
        LogSource::Services => of_units(&SYSTEM_UNITS),
        LogSource::Kernel => Log::Journal(vec!["_TRANSPORT=kernel".to_owned()]),
        LogSource::Named(name) => find(machine, name, reach)?,
    };
    let mut page = match log {
        Log::Journal(filters) => journal::read(&filters, request, since)?,
        Log::Containers(containers) => {
            let (start, end) = match request.previous_boot {
                true => (journal::previous_boot_start()?, journal::boot_start()?),
                false => (OffsetDateTime::UNIX_EPOCH, PrimitiveDateTime::MAX.assume_utc()),
            };
            pod_logs::read(&containers, start.max(since.unwrap_or(start))..end, &request.cursor)?
        }
    };
    page.cursor.start = since.map(Since::At);
    if !page.lines.is_empty() {
        let redactor = redaction::redactor(machine);
        page.lines.iter_mut().for_each(|line| line.text = redactor.clean_entry(&line.text));
    }
    Ok(page)
}

fn of_units(units: &[&str]) -> Log {
    Log::Journal(units.iter().map(|unit| format!("--unit={unit}")).collect())
}

/// Looks among the system's units, then among the pods, and then among the other units.
fn find(machine: &Machine, name: &LogName, reach: Reach) -> Result<Log> {
    let unit = name.as_str().trim_end_matches(".service");
    if let Some(own) = SYSTEM_UNITS.into_iter().find(|own| own.eq_ignore_ascii_case(unit)) {
        return Ok(of_units(&[own]));
    }
    let readable =
        ContainerLogs::all(machine).into_iter().filter(|it| reach == Reach::Everything || redaction::is_system(it));
    let (named, others): (Vec<_>, Vec<_>) =
        readable.partition(|it| name.matches(&it.namespace, &it.pod, &it.container));
    if !named.is_empty() {
        return Ok(Log::Containers(named));
    }
    if reach == Reach::Everything && journal::units()?.iter().any(|known| known.trim_end_matches(".service") == unit) {
        return Ok(of_units(&[name.as_str()]));
    }
    let pods = BTreeSet::from_iter(others.iter().map(|it| format!("{}/{}", it.namespace, it.pod)));
    let known = Vec::from_iter(SYSTEM_UNITS.into_iter().chain(pods.iter().map(String::as_str))).join(", ");
    let limit = if reach == Reach::System { " that your role may read" } else { "" };
    let cause = format!("the node has no log of {name}{limit}");
    Err(Problem::new(Code::LogNotFound, cause, format!("It has logs of {known}")).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestNode;

    #[test]
    fn a_reader_gets_only_the_systems_pods_and_nobody_gets_a_key() {
        let node = TestNode::new();
        let lines = ["-----BEGIN PRIVATE KEY-----", "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg", "password=x1"];
        for container in ["kube-system_coredns-1_a/coredns", "shop_coredns-2_b/coredns", "kube-system_coredns-3_c/own"]
        {
            let text: String = lines.map(|line| format!("2027-01-01T00:00:00Z stdout F {line}\n")).concat();
            let path = node.machine.path(&format!("/var/log/pods/{container}/0.log"));
            crate::system::files::write(path, text, 0o600).unwrap();
        }
        let read = |name: &str, reach| {
            let source = LogSource::Named(name.parse().unwrap());
            let request = LogRequest { source, since: None, previous_boot: false, cursor: Default::default() };
            read(&node.machine, &request, reach).map(|page| page.lines)
        };
        let all = read("coredns", Reach::Everything).unwrap();
        assert!(all.len() == 9 && all.iter().all(|line| line.text.ends_with("<hidden>")), "{all:?}");
        assert!(read("coredns", Reach::System).unwrap().iter().all(|line| line.source == "coredns-1/coredns"));
        let refusal = read("shop/coredns", Reach::System).unwrap_err().to_string();
        assert!(refusal.contains("your role") && !refusal.contains("coredns-2"), "{refusal}");
    }
}
