//! Reading a node's logs, a page at a time. To follow a log is to keep asking for the next page.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::{Duration, OffsetDateTime, format_description::well_known::Rfc3339};

use crate::values::lifetime::Lifetime;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LogRequest {
    pub source: LogSource,
    pub since: Option<Since>,
    pub previous_boot: bool,
    /// Where the last page ended.
    pub cursor: LogCursor,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogSource {
    /// The agent, and the services that it runs.
    Services,
    Kernel,
    Named(LogName),
}

/// A unit, or `[NAMESPACE/]POD[/CONTAINER]`.
#[derive(Clone, Debug, PartialEq)]
pub struct LogName(String);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LogCursor {
    /// What `since` meant for the first page.
    pub start: Option<Since>,
    pub journal: Option<String>,
    /// How much of each of a pod's log files was read. A file is known by how it starts, because rotation renames it.
    pub files: BTreeMap<String, u64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LogPage {
    pub lines: Vec<LogLine>,
    pub cursor: LogCursor,
    pub has_more: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    #[serde(with = "time::serde::rfc3339")]
    pub time: OffsetDateTime,
    /// The program, or the pod and its container.
    pub source: String,
    pub text: String,
}

/// The start of the period to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Since {
    /// By the node's clock.
    Ago(Lifetime),
    At(OffsetDateTime),
}

impl LogName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this names the container. The start of a pod's name is enough, as in `coredns`.
    pub fn matches(&self, namespace: &str, pod: &str, container: &str) -> bool {
        let is_pod = |name: &str| pod.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'));
        match Vec::from_iter(self.0.to_ascii_lowercase().split('/'))[..] {
            [name] => is_pod(name),
            [place, name] => place == namespace && is_pod(name),
            [place, name, part] => place == namespace && is_pod(name) && part == container,
            _ => false,
        }
    }
}

impl FromStr for LogName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@:/".contains(&byte);
        if !(1..=400).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(format!("{text:?} is neither a unit nor a pod; write UNIT, POD or NAMESPACE/POD[/CONTAINER]"));
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(LogName);

impl Since {
    pub fn moment(self, now: OffsetDateTime) -> OffsetDateTime {
        match self {
            Self::Ago(span) => now.saturating_sub(span.0),
            Self::At(moment) => moment,
        }
    }
}

impl FromStr for Since {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let at = || OffsetDateTime::parse(&text.trim().to_ascii_uppercase(), &Rfc3339).map(Self::At);
        let neither = |_| format!("{text:?} is neither a span such as 10m nor a time such as 2027-01-02T03:04:05Z");
        text.parse().map(Self::Ago).or_else(|_| at().map_err(neither))
    }
}

impl fmt::Display for Since {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ago(span) => span.fmt(f),
            Self::At(moment) => f.write_str(&moment.format(&Rfc3339).unwrap_or_default()),
        }
    }
}

crate::serde_as_text!(Since);

impl LogLine {
    /// Reads an entry that `journalctl --output=json` has printed.
    pub fn from_journal(entry: &Value) -> Option<Self> {
        let microseconds = Duration::microseconds(entry["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?);
        // A message that is not printable UTF-8 is a list of bytes.
        let text = match &entry["MESSAGE"] {
            Value::Array(bytes) => {
                let bytes = bytes.iter().filter_map(|byte| u8::try_from(byte.as_u64()?).ok());
                String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
            }
            text => text.as_str()?.to_owned(),
        };
        let source = entry["SYSLOG_IDENTIFIER"].as_str().unwrap_or("unknown").to_owned();
        Some(Self { time: OffsetDateTime::UNIX_EPOCH.checked_add(microseconds)?, source, text })
    }

    /// Reads a line of a container's log file: its time, its stream, a flag, and the text.
    pub fn from_container(line: &str, source: &str) -> Option<Self> {
        let mut fields = line.splitn(4, ' ');
        let time = OffsetDateTime::parse(fields.next()?, &Rfc3339).ok()?.checked_to_offset(time::UtcOffset::UTC)?;
        Some(Self { time, source: source.to_owned(), text: fields.nth(2).unwrap_or_default().to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_matches_whole_words_of_a_pods_name_and_is_never_a_pattern() {
        let matches = |name: &str| name.parse::<LogName>().unwrap().matches("kube-system", "coredns-5d-x", "dns");
        for name in ["coredns", "CoreDNS", "kube-system/coredns-5d-x", "kube-system/coredns/dns"] {
            assert!(matches(name), "{name}");
        }
        for name in ["core", "default/coredns", "kube-system/coredns/other", "kube-system/", "a/b/c/d"] {
            assert!(!matches(name), "{name}");
        }
        assert!(["*", "a b", "", "ssh?"].iter().all(|name| name.parse::<LogName>().is_err()));
    }

    #[test]
    fn both_kinds_of_log_are_read_with_their_times() {
        let entry = json!({ "__REALTIME_TIMESTAMP": "1500000", "MESSAGE": [104, 105, 255], "SYSLOG_IDENTIFIER": "a" });
        let time = OffsetDateTime::UNIX_EPOCH + Duration::milliseconds(1500);
        let expected = |text: &str| Some(LogLine { time, source: "a".into(), text: text.into() });
        assert_eq!(LogLine::from_journal(&entry), expected("hi\u{fffd}"));
        assert_eq!(
            LogLine::from_container("1970-01-01T01:00:01.5+01:00 stderr F two  words", "a"),
            expected("two  words")
        );
        assert_eq!("1970-01-01t00:00:01.5z".parse::<Since>().unwrap().moment(time + Duration::DAY), time);
        assert_eq!("1D".parse::<Since>().unwrap().moment(time + Duration::DAY), time);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_containers_text_stays_whole_and_no_line_panics(text in ".*", stamp in "-?[0-9]{1,22}") {
            let line = LogLine::from_container(&format!("2027-01-01T00:00:00Z stdout F {text}"), "a");
            prop_assert_eq!(&line.unwrap().text, &text);
            LogLine::from_container(&text, "a");
            LogLine::from_journal(&json!({ "__REALTIME_TIMESTAMP": stamp, "MESSAGE": text }));
        }
    }
}
