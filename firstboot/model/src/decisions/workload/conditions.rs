//! Shows a node's problems in Kubernetes, as conditions of its Node and as Events.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{cluster::short_list, objects::Node};
use crate::values::{name::Name, problem::Problem};

/// Kubernetes cuts an Event's message short beyond this.
const LONGEST_MESSAGE: usize = 1000;

/// Returns the code as Kubernetes writes a reason, as in `EtcdFull`.
fn reason(problem: &Problem) -> String {
    let capitalised =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
    problem.code.to_string().split('-').map(capitalised).collect::<Vec<String>>().concat()
}

fn stamp(time: OffsetDateTime) -> Option<String> {
    time.truncate_to_second().format(&Rfc3339).ok()
}

/// Returns the status to apply to the Node, or `None` if it shows these problems already.
///
/// A condition has only the codes. Every kubelet can read every Node, and a cause may quote a log.
pub fn status(node: &Node, problems: &[Problem], now: OffsetDateTime) -> Option<Value> {
    let mut has_changed = false;
    let conditions = [("KimgError", true), ("KimgWarning", false)].map(|(kind, of_errors)| {
        let own = Vec::from_iter(problems.iter().filter(|problem| problem.is_error() == of_errors));
        let codes = BTreeSet::from_iter(own.iter().map(|problem| problem.code.to_string()));
        let (status, message) = match own.is_empty() {
            true => ("False", "kimg has found none".to_owned()),
            false => ("True", format!("{}; see `kimg cluster status`", short_list(&Vec::from_iter(codes)))),
        };
        let present = node.status.conditions.iter().find(|it| it.r#type == kind && it.status == status);
        has_changed |= present.is_none_or(|present| present.message != message);
        json!({
            "type": kind, "status": status, "message": message,
            "reason": own.first().map_or("NoProblem".to_owned(), |first| reason(first)),
            "lastHeartbeatTime": stamp(now),
            "lastTransitionTime": stamp(present.and_then(|it| it.last_transition_time).unwrap_or(now)),
        })
    });
    let metadata = json!({ "name": node.name() });
    has_changed.then(
        || json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": { "conditions": conditions } }),
    )
}

/// Returns the Event for a problem that has appeared. `text` describes it, without secrets.
pub fn event(node: &Name, problem: &Problem, text: &str, now: OffsetDateTime) -> Value {
    json!({
        "metadata": { "generateName": format!("{node}-") },
        // kubelet gives the name as the UID too, and `kubectl describe node` looks for that.
        "involvedObject": { "kind": "Node", "name": node, "uid": node },
        "source": { "component": "kimg", "host": node },
        "type": "Warning", "reason": reason(problem), "message": String::from_iter(text.chars().take(LONGEST_MESSAGE)),
        "count": 1, "firstTimestamp": stamp(now), "lastTimestamp": stamp(now),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::problem::Code;

    #[test]
    fn a_condition_names_codes_only_and_is_written_only_when_it_changes() {
        let (first, later) = (OffsetDateTime::UNIX_EPOCH, OffsetDateTime::UNIX_EPOCH + time::Duration::HOUR);
        let full = Problem::new(Code::EtcdFull, "a quoted log", "Fix it");
        let written = status(&Node::default(), std::slice::from_ref(&full), first).unwrap();
        let [error, warning] = [0, 1].map(|index| &written["status"]["conditions"][index]);
        assert_eq!([&error["status"], &error["reason"], &warning["status"]], ["True", "EtcdFull", "False"]);
        assert!(!written.to_string().contains("quoted"));

        let node: Node = serde_json::from_value(written).unwrap();
        assert_eq!(status(&node, std::slice::from_ref(&full), later), None);
        let more =
            [full, Problem::new(Code::DiskFull, "", ""), Problem::new(Code::SnapshotFailed, "", "").into_warning()];
        let written = status(&node, &more, later).unwrap();
        let since = [0, 1].map(|index| written["status"]["conditions"][index]["lastTransitionTime"].clone());
        assert_eq!(since, ["1970-01-01T00:00:00Z", "1970-01-01T01:00:00Z"]);
    }
}
