//! What a control plane's account of its manifests means for the cluster's status.

use crate::{
    api::manifests::{ApplyState, ManifestStatus},
    decisions::workload::short_list,
    formats::manifest::ObjectName,
    values::problem::{Code, Problem},
};

impl ManifestStatus {
    /// Returns warnings only. A user may have deleted an object on purpose, and the nodes report refused ones as errors.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut add = |code, cause: String, remedy| problems.push(Problem::new(code, cause, remedy).into_warning());
        let names = |names: &[ObjectName]| short_list(&Vec::from_iter(names.iter().map(ObjectName::to_string)));
        if self.of_image == ApplyState::NotBegun {
            let cause = match &self.nodes_behind[..] {
                [] => format!("the manifests of {} are not applied yet", self.image.short()),
                nodes => format!("the manifests of {} wait for {} to run it", self.image.short(), short_list(nodes)),
            };
            let remedy =
                "Finish the upgrade, or remove those nodes. `kimg cluster manifests apply` does not wait for them";
            add(Code::ManifestsNotApplied, cause, remedy);
        } else if [self.of_image, self.of_cluster_file] != [ApplyState::Applied; 2] {
            let cause = "the manifests are only partly applied".to_owned();
            add(Code::ManifestsNotApplied, cause, "The control planes name what they wait for, and what is refused");
        }
        if !self.missing.is_empty() {
            let cause = format!("the cluster lacks {}", names(&self.missing));
            add(Code::ObjectMissing, cause, "`kimg cluster manifests apply` creates each again");
        }
        if !self.unavailable.is_empty() {
            let faults = Vec::from_iter(self.unavailable.iter().map(|(name, why)| format!("{name} {why}")));
            add(Code::ObjectUnavailable, short_list(&faults), "If this lasts, `kimg cluster test` says why");
        }
        if !self.without_address.is_empty() {
            let cause = format!("no load balancer has given an address to {}", names(&self.without_address));
            add(Code::ObjectUnavailable, cause, "Bake the add-on `load-balancer`, and set `load-balancer-addresses`");
        }
        problems
    }
}
