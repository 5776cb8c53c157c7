//! A rendered chart in an image, and the steps in which control planes apply it.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{
    hook::{Hook, Seen},
    name::Inventory,
};
use crate::values::digest::Digest;

/// The file with the image's [`Releases`]. Their namespaces and CRDs are with the other definitions.
pub const RELEASES_PATH: &str = "/usr/lib/kimg/manifests/releases.json";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Releases {
    pub releases: Vec<Release>,
}

/// One entry of the recipe's `[[charts]]`, rendered.
#[derive(Debug, Serialize, Deserialize)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    /// A digest of all that the chart rendered. Upgrade hooks run only if it has changed.
    pub digest: Digest,
    pub objects: Vec<Json>,
    /// The hooks, in the order in which they run.
    pub hooks: Vec<Json>,
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Apply(Vec<Json>),
    /// Creates a hook's Job or Pod, and waits until it has succeeded.
    Run(Hook<'a>),
    Delete(Vec<Json>),
}

/// How far the control planes have got with one release. They share it in the cluster, so that a hook runs once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The digest of the release that was last applied to its end, before this run.
    before: Option<Digest>,
    /// The digest of this run's release, once the run has ended.
    after: Option<Digest>,
    pub step: usize,
    pub seen: Seen,
    /// The objects of this step that were refused, once it has been tried.
    pub refused: Option<Inventory>,
}

impl Run {
    /// Starts the run after this one, which may not have ended.
    pub fn successor(&self) -> Self {
        Self { before: self.after.or(self.before), ..Self::default() }
    }

    pub fn at_next_step(&self) -> Self {
        Self { step: self.step + 1, seen: Seen::Nothing, refused: None, ..self.clone() }
    }

    pub fn having_seen(&self, seen: Seen) -> Self {
        Self { seen, ..self.clone() }
    }

    pub fn ended(&self, release: &Release) -> Self {
        Self { after: Some(release.digest), ..self.clone() }
    }

    pub fn has_ended(&self) -> bool {
        self.after.is_some()
    }
}

impl Release {
    /// Returns its key in the cluster's record. A namespace has no dot.
    pub fn key(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    /// Returns what `helm install` does, or `helm upgrade` if the cluster has another form of this release.
    pub fn steps(&self, run: &Run) -> Vec<Step<'_>> {
        let [before, after] = match run.before {
            None => ["pre-install", "post-install"].map(|event| self.hook_steps(event)),
            Some(digest) if digest != self.digest => ["pre-upgrade", "post-upgrade"].map(|it| self.hook_steps(it)),
            Some(_) => Default::default(),
        };
        before.into_iter().chain([Step::Apply(self.objects.clone())]).chain(after).collect()
    }

    fn hook_steps(&self, event: &str) -> Vec<Step<'_>> {
        let (mut steps, mut deleted) = (Vec::new(), Vec::new());
        for hook in self.hooks.iter().map(Hook).filter(|hook| hook.runs_at(event)) {
            match steps.last_mut() {
                _ if hook.collection().is_some() => steps.push(Step::Run(hook)),
                Some(Step::Apply(objects)) => objects.push(hook.0.clone()),
                _ => steps.push(Step::Apply(vec![hook.0.clone()])),
            }
            // A later hook may need this one, so nothing is deleted before all have succeeded.
            if hook.is_deleted_on_success() {
                deleted.insert(0, hook.0.clone());
            }
        }
        if !deleted.is_empty() {
            steps.push(Step::Delete(deleted));
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn release(version: &str) -> Release {
        let hook = |kind: &str, name: &str, events: &str, policy: &str| {
            let annotations = json!({ "helm.sh/hook": events, "helm.sh/hook-delete-policy": policy });
            let api_version = if kind == "Job" { "batch/v1" } else { "v1" };
            json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "annotations": annotations } })
        };
        let hooks = vec![
            hook("ServiceAccount", "account", "pre-install,pre-upgrade", "before-hook-creation, hook-succeeded"),
            hook("ConfigMap", "script", "pre-install", ""),
            hook("Job", "create", "pre-install", "hook-succeeded"),
            hook("Job", "migrate", "pre-upgrade", ""),
            hook("Pod", "greet", "post-install", ""),
        ];
        let objects = vec![json!({ "metadata": { "name": "app" } })];
        Release { name: "a".into(), namespace: "b".into(), digest: Digest::of(version), objects, hooks }
    }

    fn described(release: &Release, run: &Run) -> String {
        let names = |objects: &[Json]| Vec::from_iter(objects.iter().map(|it| Hook(it).name())).join(" ");
        let steps = release.steps(run).into_iter().map(|step| match step {
            Step::Apply(objects) => format!("apply {}", names(&objects)),
            Step::Run(hook) => format!("run {}", hook.name()),
            Step::Delete(objects) => format!("delete {}", names(&objects)),
        });
        Vec::from_iter(steps).join(", ")
    }

    #[test]
    fn install_hooks_run_until_an_installation_has_ended_and_upgrade_hooks_only_for_a_change() {
        let install = "apply account script, run create, delete create account, apply app, run greet";
        let upgrade = "apply account, run migrate, delete account, apply app";
        let mut last = Run::default();
        for (occasion, version, ends, steps) in [
            ("a new cluster, where a hook fails", "1", false, install),
            ("a corrected chart", "2", true, install),
            ("a new image with the same chart", "2", true, "apply app"),
            ("a new chart, whose hook fails", "3", false, upgrade),
            ("back from that", "2", true, "apply app"),
            ("another new chart", "4", true, upgrade),
        ] {
            let (release, run) = (release(version), last.successor());
            assert_eq!(described(&release, &run), steps, "{occasion}");
            last = if ends { run.ended(&release) } else { run };
        }
    }
}
