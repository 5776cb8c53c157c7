//! Looks after the baked images that are in use and that an update lacks. An offline cluster could not pull them.

use std::collections::BTreeSet;

use super::{
    step::NodeUpgrade,
    survey::{ImageUse, Survey},
};
use crate::{
    api::update::{ImageNames, UpdateStatus},
    formats::update::Release,
    values::problem::{Code, Problem},
};

/// Returns the images that a node must copy before it boots `update`. kimg 0.1 neither makes nor reads such copies.
pub fn to_keep(survey: &Survey, slots: &UpdateStatus, update: &Release) -> ImageNames {
    let can_keep = !slots.running.is_of_first_release() && !update.is_of_first_release();
    let has = |image: &String| slots.running.containers.contains(image) || slots.kept_images.contains(image);
    let used = survey.image_uses.iter().flatten().map(|used| &used.image);
    used.filter(|image| can_keep && has(image) && !update.containers.contains(*image)).cloned().collect()
}

/// An image must stay on every node whose pods use it, and on at least one node while any object names it. A copy
/// will do for an object that moves on by itself. Any other would go on needing an image that no new machine has.
pub fn check(survey: &Survey, steps: &[NodeUpgrade]) -> Vec<Problem> {
    let remains = |image: &String| {
        survey.nodes.iter().filter(|node| node.roles.runs_kubelet()).any(|node| {
            let after = steps.iter().find(|step| step.name == node.name).map(|step| &step.to);
            let after = after.or(node.slots.as_ref().ok().map(|slots| &slots.running));
            after.is_some_and(|release| release.containers.contains(image))
        })
    };
    let refusal = |ImageUse { image, user, node, is_managed }: &ImageUse| {
        let drops_it = |step: &&NodeUpgrade| {
            let has_copy = *is_managed && step.kept_images.contains(image);
            !has_copy
                && step.roles.runs_kubelet()
                && step.from.containers.contains(image)
                && !step.to.containers.contains(image)
        };
        let mut dropping = steps.iter().filter(drops_it).peekable();
        let first = *dropping.peek()?;
        let own = dropping.find(|step| node.as_deref() == Some(step.name.as_str()));
        let step = own.or_else(|| (!remains(image)).then_some(first))?;
        let cause = format!("{} no longer contains {image}, which {user} uses", step.to.label());
        let remedy =
            "Keep it under `[containers]` until nothing uses it, or give --allow-dropped-images if nodes can pull it";
        Some((image.clone(), Problem::new(Code::UpdateDropsImage, cause, remedy)))
    };
    let mut named = BTreeSet::new();
    let refusals = survey.image_uses.iter().flatten().filter_map(refusal);
    refusals.filter_map(|(image, problem)| named.insert(image).then_some(problem)).collect()
}
