//! Reads systemd's journal, a page at a time.

use std::process::Command;

use anyhow::Result;
use kimg_model::{
    api::logs::{LogCursor, LogLine, LogPage, LogRequest},
    values::problem::{Code, Problem},
};
use serde_json::Value;
use time::OffsetDateTime;

use crate::system::command;

const PAGE: usize = 1000;

/// `filters` are journalctl's arguments that choose the entries.
pub fn read(filters: &[String], request: &LogRequest, since: Option<OffsetDateTime>) -> Result<LogPage> {
    let mut arguments = filters.to_vec();
    // A reader that has a cursor follows the log into the next boot.
    match (&request.cursor.journal, since) {
        (Some(cursor), _) => arguments.push(format!("--after-cursor={cursor}")),
        (None, Some(since)) => arguments.push(format!("--since=@{}", since.unix_timestamp().max(0))),
        (None, None) if request.previous_boot => {}
        (None, None) => arguments.push("--boot".to_owned()),
    }
    if request.previous_boot {
        previous_boot_start()?;
        arguments.push("--boot=-1".to_owned());
    }
    let entries = entries(&arguments, PAGE)?;
    let last = entries.last().and_then(|entry| entry["__CURSOR"].as_str()).map(str::to_owned);
    Ok(LogPage {
        lines: entries.iter().filter_map(LogLine::from_journal).collect(),
        cursor: LogCursor { journal: last.or_else(|| request.cursor.journal.clone()), ..LogCursor::default() },
        has_more: entries.len() >= PAGE,
    })
}

/// Returns the time of this boot's first entry.
pub fn boot_start() -> Result<OffsetDateTime> {
    first_time("--boot").ok_or_else(|| not_found("this boot").into())
}

pub fn previous_boot_start() -> Result<OffsetDateTime> {
    first_time("--boot=-1").ok_or_else(|| not_found("an earlier boot").into())
}

/// Returns the units that have logged anything.
pub fn units() -> Result<Vec<String>> {
    Ok(command::run(Command::new("journalctl").arg("--field=_SYSTEMD_UNIT"))?.lines().map(str::to_owned).collect())
}

fn first_time(boot: &str) -> Option<OffsetDateTime> {
    Some(LogLine::from_journal(entries(&[boot.to_owned()], 1).ok()?.first()?)?.time)
}

fn not_found(what: &str) -> Problem {
    Problem::new(Code::LogNotFound, format!("the node has no log of {what}"), "A reset or a blank disk erases the logs")
}

fn entries(arguments: &[String], most: usize) -> Result<Vec<Value>> {
    let mut journalctl = Command::new("journalctl");
    journalctl.args(["--quiet", "--all", "--output=json", "--output-fields=MESSAGE,SYSLOG_IDENTIFIER"]);
    let printed = command::run(journalctl.arg(format!("--lines=+{most}")).args(arguments))?;
    Ok(printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
