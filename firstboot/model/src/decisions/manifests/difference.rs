//! Compares an object with what it would be after an apply.

use std::collections::BTreeSet;

use serde_json::Value;

/// The fields that the API server changes at any write, and that no manifest sets.
const BOOKKEEPING: [&str; 4] = ["metadata.managedFields", "metadata.resourceVersion", "metadata.generation", "status"];
const QUOTED_CHARACTERS: usize = 60;

/// Describes each field that differs, as in `spec.replicas: 3 -> 2`. A Secret's values are left out.
pub fn changed_fields(live: &Value, applied: &Value) -> Vec<String> {
    let mut changes = Vec::new();
    compare(String::new(), live, applied, &mut |path, old, new| {
        changes.push(if live["kind"] == "Secret" { path } else { format!("{path}: {} -> {}", brief(old), brief(new)) });
    });
    changes
}

fn compare(path: String, old: &Value, new: &Value, found: &mut dyn FnMut(String, &Value, &Value)) {
    match (old, new) {
        _ if old == new || BOOKKEEPING.contains(&&*path) => {}
        (Value::Object(olds), Value::Object(news)) => {
            for key in BTreeSet::from_iter(olds.keys().chain(news.keys())) {
                let dot = if path.is_empty() { "" } else { "." };
                compare(format!("{path}{dot}{key}"), &old[key], &new[key], found);
            }
        }
        (Value::Array(olds), Value::Array(news)) => {
            for index in 0..olds.len().max(news.len()) {
                compare(format!("{path}[{index}]"), &old[index], &new[index], found);
            }
        }
        _ => found(path, old, new),
    }
}

fn brief(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(QUOTED_CHARACTERS) {
        _ if value.is_null() => "none".to_owned(),
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
