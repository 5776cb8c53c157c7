//! Reads the API server's refusals of an object.

use serde_json::Value;

use crate::formats::manifest::ObjectName;

const QUOTED_CHARACTERS: usize = 400;

/// Returns why the object was refused, from the API server's `Status`. For a Secret, the message could quote a value.
pub fn refusal(name: &ObjectName, status: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    if name.kind != "Secret" || status["reason"] == "NotFound" {
        return text(&status["message"]).chars().take(QUOTED_CHARACTERS).collect();
    }
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let fields = String::from_iter(causes.map(|cause| format!(" {}", text(&cause["field"]))));
    format!(
        "status {} {}{fields}; the message is hidden, as it may quote a value",
        status["code"],
        text(&status["reason"])
    )
}

/// Returns the refusal of an object whose kind the cluster lacks.
pub fn unknown_kind(name: &ObjectName) -> String {
    let hint = if name.group() == "metallb.io" { "; add `load-balancer` to the recipe's `addons`" } else { "" };
    format!("the cluster has no kind {} in {}{hint}", name.kind, name.api_version)
}

/// Whether this Job was refused because it exists with another pod template. It must then be replaced.
pub fn is_outdated_job(name: &ObjectName, status: &Value) -> bool {
    (name.group(), &*name.kind) == ("batch", "Job")
        && status["message"].as_str().is_some_and(|message| message.contains("field is immutable"))
}

/// Whether the API server could not judge an object, so that its refusal says nothing about it.
pub fn is_undecided(status: &Value) -> bool {
    let message = status["message"].as_str().unwrap_or_default();
    ["failed calling webhook", "does not support dry run"].iter().any(|words| message.contains(words))
        || [429, 503, 504].iter().any(|code| status["code"] == *code)
}

/// Whether `definition` is the object's Namespace, or the CRD of its kind.
pub fn defines(definition: &Value, object: &ObjectName) -> bool {
    let spec = &definition["spec"];
    definition["kind"] == "Namespace" && definition["metadata"]["name"] == object.namespace_or_default()
        || spec["group"] == object.group() && spec["names"]["kind"] == *object.kind
}
