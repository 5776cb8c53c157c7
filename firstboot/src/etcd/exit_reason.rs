//! Finds in etcd's log why it exited.

use crate::system::{machine::Machine, systemd};

/// How many lines of the log are read. A Go program that crashes lists all its goroutines after the reason.
const LINES: usize = 3000;
/// How many lines, up to the reason, may have its cause.
const LINES_OF_CAUSE: usize = 5;
const FIRST_MESSAGE: &str = "Running: ";
const DISK_FULL: &str = "no space left on device";
const PLAIN_TEXT_PREFIXES: [&str; 4] = ["panic:", "fatal error:", "flag provided", "invalid value"];
/// Parts of the messages that etcd, Raft and bbolt log for damaged files.
const DAMAGE_MARKERS: [&str; 11] = [
    "invalid database",
    "checksum error",
    "file size too small",
    "failed to recover v3 backend",
    "freepages:",
    " wal: ",
    "walpb: ",
    "[wal] ",
    "failed to read WAL",
    "Was the raft log corrupted",
    "found data inconsistency",
];

#[derive(Debug, PartialEq)]
pub struct ExitReason {
    pub words: String,
    pub is_data_damaged: bool,
}

pub fn last(machine: &Machine) -> ExitReason {
    of(&machine.systemd.last_log_lines(systemd::ETCD, LINES).unwrap_or_default())
}

fn of(log: &str) -> ExitReason {
    let lines: Vec<_> = log.lines().collect();
    let is_start = |line: &&str| line.contains(&format!(r#""msg":"{FIRST_MESSAGE}""#));
    let run = &lines[lines.iter().rposition(is_start).unwrap_or(0)..];
    let Some(at) = run.iter().rposition(|line| reason(line).is_some()) else {
        return ExitReason { words: "it logged no reason".to_owned(), is_data_damaged: false };
    };
    // Prefer the JSON line: Go repeats a logged panic as plain text, without its cause.
    let logged = run.iter().rev().filter(|line| line.starts_with('{')).find_map(|line| reason(line));
    let words = logged.or_else(|| reason(run[at])).unwrap_or_default();
    // A full disk cuts a write short, and then keeps etcd from mending its log. With room, it mends the log itself.
    if run[..=at].iter().rev().take(LINES_OF_CAUSE).any(|line| line.contains(DISK_FULL)) {
        return ExitReason { words: format!("its disk is full: {words}"), is_data_damaged: false };
    }
    let mut goroutines = run[at..].split(|line| line.starts_with("goroutine "));
    let crashed_in_bbolt =
        goroutines.nth(1).is_some_and(|stack| stack.iter().any(|line| line.starts_with("go.etcd.io/bbolt")));
    let is_data_damaged = crashed_in_bbolt || DAMAGE_MARKERS.iter().any(|mark| words.contains(mark));
    ExitReason {
        words: if crashed_in_bbolt { format!("while reading its database, {words}") } else { words },
        is_data_damaged,
    }
}

fn reason(line: &str) -> Option<String> {
    let Ok(entry) = serde_json::from_str::<serde_json::Value>(line) else {
        return PLAIN_TEXT_PREFIXES.iter().any(|start| line.starts_with(start)).then(|| line.to_owned());
    };
    let text = |key: &str| entry[key].as_str();
    let is_fatal = matches!(text("level")?, "fatal" | "panic") || text("msg")? == "failed to verify flags";
    is_fatal.then(|| [text("msg"), text("error")].into_iter().flatten().collect::<Vec<_>>().join(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = r#"{"level":"info","msg":"Running: ","args":["etcd"]}"#;

    fn read(lines: &[&str]) -> (String, bool) {
        let ExitReason { words, is_data_damaged } = of(&lines.join("\n"));
        (words, is_data_damaged)
    }

    #[test]
    fn damaged_data_is_distinguished_from_other_crashes() {
        let fault =
            ["fatal error: fault", "goroutine 1 [running]:", "go.etcd.io/bbolt.(*DB).freepages(0x1)", "goroutine 2"];
        assert_eq!(read(&fault), ("while reading its database, fatal error: fault".to_owned(), true));
        let unopened = r#"{"level":"panic","msg":"failed to open database","error":"invalid database"}"#;
        let panic = [START, unopened, "panic: failed to open database"];
        assert_eq!(read(&panic), ("failed to open database: invalid database".to_owned(), true));

        let no_memory =
            ["fatal error: out of memory", "goroutine 1", "main.main()", "goroutine 2", "go.etcd.io/bbolt.Open()"];
        assert_eq!(read(&no_memory), ("fatal error: out of memory".to_owned(), false));
        assert!(read(&[r#"{"level":"fatal","msg":"failed to open WAL","error":"wal: file not found"}"#]).1);
        assert!(!read(&[r#"{"level":"fatal","msg":"failed to open WAL","error":"open 0.wal: permission denied"}"#]).1);
    }

    #[test]
    fn a_full_disk_is_not_taken_for_damage() {
        let unsaved = r#"{"level":"fatal","msg":"failed to save","error":"write 0.wal: no space left on device"}"#;
        let uncopied = r#"{"level":"warn","msg":"failed to copy","error":"no space left on device"}"#;
        let unrepaired = r#"{"level":"fatal","msg":"failed to repair WAL","error":"[wal] max entry size"}"#;
        for lines in [[START, unsaved], [uncopied, unrepaired]] {
            let (words, is_data_damaged) = read(&lines);
            assert!(words.starts_with("its disk is full") && !is_data_damaged, "{words}");
        }
        assert!(read(&[uncopied, START, unrepaired]).1);
    }

    #[test]
    fn an_earlier_runs_reason_is_not_quoted() {
        assert_eq!(read(&[START, "panic: wal: crc mismatch", START]), ("it logged no reason".to_owned(), false));
        assert_eq!(read(&[START, "flag provided but not defined: -x"]).0, "flag provided but not defined: -x");
    }
}
