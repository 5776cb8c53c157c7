//! Helm's hooks: objects that a chart wants applied before or after its others.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

const EVENTS: &str = "helm.sh/hook";
const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// The label that tells a hook's Job or Pod from the one that an earlier run left.
const RUN_LABEL: &str = "kimg.local/hook-run";
/// The least seconds for which a finished Job stays. One that deleted itself at once could fail unseen.
const SHORTEST_TTL: u64 = 60;
/// Helm drops a hook that names an event outside this list.
const KNOWN_EVENTS: [&str; 10] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-delete",
    "post-delete",
    "pre-rollback",
    "post-rollback",
    "test",
    "test-success",
];

/// An object with the annotation `helm.sh/hook`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hook<'a>(pub &'a Json);

/// What was last seen of a hook's Job or Pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen {
    #[default]
    Nothing,
    Running,
    Failed,
}

/// What to do about a hook's Job or Pod.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Create,
    /// An earlier run left one with this name.
    DeleteOld,
    Wait,
    Failed,
    Succeeded,
}

impl<'a> Hook<'a> {
    pub fn of(object: &'a Json) -> Option<Self> {
        object["metadata"]["annotations"][EVENTS].is_string().then_some(Self(object))
    }

    fn words(self, annotation: &str) -> impl Iterator<Item = &'a str> {
        self.0["metadata"]["annotations"][annotation].as_str().unwrap_or_default().split(',').map(str::trim)
    }

    pub fn runs_at(self, event: &str) -> bool {
        let is_known = |word: &str| KNOWN_EVENTS.iter().any(|known| known.eq_ignore_ascii_case(word));
        self.words(EVENTS).all(is_known) && self.words(EVENTS).any(|word| word.eq_ignore_ascii_case(event))
    }

    /// Whether it runs at an installation or an upgrade. kimg never tests, rolls back or deletes a release.
    pub fn ever_runs(self) -> bool {
        KNOWN_EVENTS[..4].iter().any(|event| self.runs_at(event))
    }

    /// Returns the key by which Helm sorts hooks. A weight that is no number counts as 0.
    pub fn rank(self) -> (i64, &'a str) {
        let weight = self.0["metadata"]["annotations"][WEIGHT].as_str().and_then(|text| text.parse().ok());
        (weight.unwrap_or(0), self.metadata("name"))
    }

    pub fn is_deleted_on_success(self) -> bool {
        self.words(DELETE_POLICY).any(|policy| policy.eq_ignore_ascii_case("hook-succeeded"))
    }

    fn metadata(self, key: &str) -> &'a str {
        self.0["metadata"][key].as_str().unwrap_or_default()
    }

    /// Returns the API path of its collection if it is a Job or a Pod, the two kinds that Helm waits for.
    pub fn collection(self) -> Option<String> {
        let (root, resource) = match (self.0["apiVersion"].as_str()?, self.0["kind"].as_str()?) {
            ("batch/v1", "Job") => ("/apis/batch/v1", "jobs"),
            ("v1", "Pod") => ("/api/v1", "pods"),
            _ => return None,
        };
        Some(format!("{root}/namespaces/{}/{resource}", self.metadata("namespace")))
    }

    pub fn name(self) -> &'a str {
        self.metadata("name")
    }

    /// Returns the kind, namespace and name, such as `Job shop/migrate`.
    pub fn title(self) -> String {
        format!("{} {}/{}", self.0["kind"].as_str().unwrap_or_default(), self.metadata("namespace"), self.name())
    }

    /// Returns the object to create for the run `stamp`.
    pub fn stamped(self, stamp: &str) -> Json {
        let mut object = self.0.clone();
        let labels = &mut object["metadata"]["labels"];
        if !labels.is_object() {
            labels.take();
        }
        labels[RUN_LABEL] = stamp.into();
        if let Some(seconds) = object["spec"]["ttlSecondsAfterFinished"].as_u64() {
            object["spec"]["ttlSecondsAfterFinished"] = seconds.max(SHORTEST_TTL).into();
        }
        object
    }

    /// Returns the query that deletes an earlier run's object, and spares one that another node has just created.
    pub fn old_one_query(self, stamp: &str) -> String {
        let name = self.name();
        format!(
            "fieldSelector=metadata.name%3D{name}&labelSelector={RUN_LABEL}!%3D{stamp}&propagationPolicy=Background"
        )
    }

    /// Judges the `live` Job or Pod that has this hook's name.
    pub fn verdict(self, live: Option<&Json>, stamp: &str, seen: Seen) -> Verdict {
        let Some(live) = live else {
            let deletes_itself = !self.0["spec"]["ttlSecondsAfterFinished"].is_null();
            return if deletes_itself && seen == Seen::Running { Verdict::Succeeded } else { Verdict::Create };
        };
        let conditions = || live["status"]["conditions"].as_array().into_iter().flatten();
        let has_ended = |pod_phase: &str, job_condition: &str| {
            live["status"]["phase"] == pod_phase
                || conditions().any(|condition| condition["type"] == job_condition && condition["status"] == "True")
        };
        if live["metadata"]["labels"][RUN_LABEL] != stamp {
            Verdict::DeleteOld
        } else if has_ended("Succeeded", "Complete") {
            Verdict::Succeeded
        } else if has_ended("Failed", "Failed") {
            Verdict::Failed
        } else {
            Verdict::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_are_read_as_helm_reads_them() {
        for (events, runs) in [
            ("pre-install", true),
            ("test, Post-Install ", true),
            ("post-upgrade", true),
            ("test", false),
            ("pre-delete,post-rollback", false),
            ("crd-install", false),
            ("pre-install,crd-install", false),
            ("", false),
        ] {
            let object = json!({ "metadata": { "annotations": { EVENTS: events } } });
            assert_eq!(Hook::of(&object).unwrap().ever_runs(), runs, "{events}");
        }
    }

    #[test]
    fn a_job_counts_only_if_it_is_of_this_run() {
        let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "j", "labels": null } });
        let live = |stamp: &str, status: Json| {
            let mut live = Hook(&job).stamped(stamp);
            live["status"] = status;
            Some(live)
        };
        let condition = |kind: &str, status: &str| json!({ "conditions": [{ "type": kind, "status": status }] });
        for (live, verdict) in [
            (None, Verdict::Create),
            (Some(job.clone()), Verdict::DeleteOld),
            (live("1-0", condition("Complete", "True")), Verdict::DeleteOld),
            (live("2-0", json!({ "failed": 1 })), Verdict::Wait),
            (live("2-0", condition("Failed", "False")), Verdict::Wait),
            (live("2-0", condition("Failed", "True")), Verdict::Failed),
            (live("2-0", condition("Complete", "True")), Verdict::Succeeded),
            (live("2-0", json!({ "phase": "Succeeded" })), Verdict::Succeeded),
            (live("2-0", json!({ "phase": "Failed" })), Verdict::Failed),
        ] {
            assert_eq!(Hook(&job).verdict(live.as_ref(), "2-0", Seen::Running), verdict, "{live:?}");
        }
    }

    #[test]
    fn a_job_that_deletes_itself_runs_again_only_after_a_failure() {
        let job = json!({ "spec": { "ttlSecondsAfterFinished": 0 } });
        let verdicts = [Seen::Nothing, Seen::Running, Seen::Failed].map(|seen| Hook(&job).verdict(None, "1-0", seen));
        assert_eq!(verdicts, [Verdict::Create, Verdict::Succeeded, Verdict::Create]);
        assert_eq!(Hook(&job).stamped("1-0")["spec"]["ttlSecondsAfterFinished"], 60);
    }
}
