//! Plans a rolling upgrade. The plan depends only on what the nodes run now, so a second run resumes the first.

mod images;
mod step;
mod survey;
#[cfg(test)]
mod tests;
mod versions;

pub use self::{
    step::NodeUpgrade,
    survey::{ImageUse, Node, Registration, Survey},
};
use super::rollout::{Disruption, Obstacle, QuorumRule};
use crate::{
    api::update::ImageNames,
    formats::update::Manifest,
    values::{
        name::Name,
        problem::{Code, Problem},
        roles::Role,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// The nodes to upgrade. If it is empty, all are.
    pub nodes: Vec<Name>,
    pub no_drain: bool,
    pub allow_dropped_images: bool,
}

#[derive(Debug, Default)]
pub struct UpgradePlan {
    /// In the order of the survey.
    pub steps: Vec<NodeUpgrade>,
    pub untouched: Vec<Untouched>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Untouched {
    pub name: Name,
    pub why: Why,
}

#[derive(Debug, PartialEq)]
pub enum Why {
    UpToDate,
    NotChosen,
    NoUpdateForItsRecipe,
    Unreachable(String),
}

/// Returns the plan, or every reason to refuse the upgrade.
pub fn plan(survey: &Survey, updates: &[Manifest], choices: &Choices) -> Result<UpgradePlan, Vec<Problem>> {
    let (mut steps, mut untouched, mut refusals) = (Vec::new(), Vec::new(), check_request(survey, updates, choices));
    for node in &survey.nodes {
        match step_for(node, survey, updates, choices) {
            Ok(Ok(step)) => steps.push(step),
            Ok(Err(why)) => untouched.push(Untouched { name: node.name.clone(), why }),
            Err(refusal) => refusals.push(about(&node.name, refusal)),
        }
    }

    refusals.extend(check_reach(survey, &steps, choices));
    // Later nodes are checked in their turn, because upgrading the earlier ones may repair the cluster.
    refusals.extend(steps.first().and_then(|first| check_quorum(survey, first)));
    refusals.extend(versions::check_kubernetes(&survey.nodes, &steps));
    refusals.extend(versions::check_etcd(&survey.nodes, &steps));
    if !choices.allow_dropped_images {
        refusals.extend(images::check(survey, &steps));
    }
    if !refusals.is_empty() {
        return Err(refusals);
    }

    versions::mark_one_way(&survey.nodes, &mut steps);
    Ok(UpgradePlan { warnings: warnings(survey, &steps), steps, untouched })
}

fn check_quorum(survey: &Survey, step: &NodeUpgrade) -> Option<Problem> {
    let servers = Vec::from_iter(survey.nodes.iter().filter(|node| node.is_server()).map(|node| node.health.clone()));
    let obstacle = QuorumRule::new(&servers).check(&servers, &step.name, Disruption::REBOOT).err();
    obstacle.filter(|_| step.restarts()).as_ref().map(quorum_refusal)
}

pub fn quorum_refusal(obstacle: &Obstacle) -> Problem {
    Problem::new(Code::UpgradeBreaksQuorum, obstacle.to_string(), "`kimg cluster status` shows what is wrong")
}

fn about(node: &Name, problem: Problem) -> Problem {
    Problem { cause: format!("{node}: {}", problem.cause), ..problem }
}

fn check_request(survey: &Survey, updates: &[Manifest], choices: &Choices) -> Vec<Problem> {
    let mistake = |cause, remedy| Problem::new(Code::UpgradeMistaken, cause, remedy);
    let mut mistakes = Vec::new();
    for name in choices.nodes.iter().filter(|name| survey.nodes.iter().all(|node| node.name != **name)) {
        mistakes.push(mistake(format!("the cluster has no node {name}"), "`kimg cluster status` lists them"));
    }
    for (index, update) in updates.iter().enumerate() {
        let recipe = &update.release.name;
        let may_run_it = |node: &Node| node.slots.as_ref().ok().is_none_or(|it| it.running.name == *recipe);
        if updates[..index].iter().any(|earlier| earlier.release.name == *recipe) {
            mistakes.push(mistake(format!("two updates are for the recipe {recipe}"), "Give one for each recipe"));
        } else if !survey.nodes.iter().any(may_run_it) {
            let remedy = "A node takes only updates with the `name` of the recipe that it runs";
            mistakes.push(mistake(format!("no node runs the recipe {recipe}"), remedy));
        }
    }
    mistakes
}

fn is_chosen(node: &Node, choices: &Choices) -> bool {
    choices.nodes.is_empty() || choices.nodes.contains(&node.name)
}

fn step_for(
    node: &Node,
    survey: &Survey,
    updates: &[Manifest],
    choices: &Choices,
) -> Result<Result<NodeUpgrade, Why>, Problem> {
    let slots = match &node.slots {
        _ if !is_chosen(node, choices) => return Ok(Err(Why::NotChosen)),
        Err(cause) => return Ok(Err(Why::Unreachable(cause.clone()))),
        Ok(slots) => slots,
    };
    let Some(update) = updates.iter().find(|update| update.release.name == slots.running.name) else {
        return Ok(Err(Why::NoUpdateForItsRecipe));
    };
    let registration = node.registration.unwrap_or_default();
    let runs_update = slots.running.id == update.release.id && (!slots.has_damaged_workloads || slots.phase.is_trial());
    let is_live = !runs_update && slots.running.has_os_of(&update.release);
    match slots.image_on_trial() {
        Some(other) if other != update.release.id => {
            let cause = format!("it is trying another image, {}", other.short());
            return Err(Problem::new(Code::UpdateOnTrial, cause, "Run this again once that trial has ended"));
        }
        None if runs_update && !registration.is_cordoned_by_upgrade => return Ok(Err(Why::UpToDate)),
        _ => update.check_fit(&slots.running, slots.slot_size)?,
    }
    // A kubelet that is not Ready cannot stop pods, and the pods of a cluster's only node have nowhere to go.
    let has_other_nodes = survey.nodes.iter().any(|other| other.name != node.name && other.registration.is_some());
    Ok(Ok(NodeUpgrade {
        name: node.name.clone(),
        address: node.address.clone(),
        roles: node.roles.clone(),
        from: slots.running.clone(),
        to: update.release.clone(),
        is_live,
        drain: !choices.no_drain && !runs_update && !is_live && registration.is_ready && has_other_nodes,
        kept_images: match choices.allow_dropped_images || runs_update || !node.roles.runs_kubelet() {
            true => ImageNames::new(),
            false => images::to_keep(survey, slots, &update.release),
        },
        one_way: false,
    }))
}

/// Refuses if a server or the API is unreachable, because the version rules cannot be checked without them.
fn check_reach(survey: &Survey, steps: &[NodeUpgrade], choices: &Choices) -> Vec<Problem> {
    let moves_etcd = steps.iter().any(|step| step.roles.has(Role::Etcd));
    let moves_kubernetes = steps.iter().any(|step| step.roles.runs_kubelet());
    let is_needed = |node: &&Node| {
        let needed_as = |role, moves| node.roles.has(role) && (moves || is_chosen(node, choices));
        needed_as(Role::Etcd, moves_etcd) || needed_as(Role::ControlPlane, moves_kubernetes)
    };
    let unreachable = |node: &Node| {
        let cause = format!("{}, which is {}, gives no answer: {}", node.name, node.roles, node.slots.as_ref().err()?);
        Some(Problem::new(Code::UpgradeNeedsNode, cause, "Bring it back or remove it, and run this again"))
    };
    let mut refusals: Vec<_> = survey.nodes.iter().filter(is_needed).filter_map(unreachable).collect();
    if let Err(error) = &survey.image_uses
        && moves_kubernetes
        && !choices.no_drain
    {
        let remedy = "See `kimg cluster status`. With --no-drain, the upgrade goes on without the API";
        refusals.push(Problem::new(Code::UpgradeNeedsApi, format!("the API cannot be asked: {error}"), remedy));
    }
    refusals
}

fn warnings(survey: &Survey, steps: &[NodeUpgrade]) -> Vec<String> {
    let mut warnings = Vec::new();
    let count = |role| survey.nodes.iter().filter(|node| node.roles.has(role)).count();
    let is_irreplaceable = |step: &NodeUpgrade| {
        (step.roles.has(Role::Etcd) && count(Role::Etcd) < 3)
            || (step.roles.has(Role::ControlPlane) && count(Role::ControlPlane) < 2)
    };
    for step in steps.iter().filter(|step| step.restarts()) {
        if is_irreplaceable(step) {
            warnings.push(format!("the API will be unavailable while {} restarts", step.name));
        }
        if step.one_way {
            let (name, etcd) = (&step.name, step.to.etcd);
            warnings.push(format!("{name} is the last member to take etcd {etcd}, and cannot go back once that runs"));
        }
    }
    if survey.image_uses.is_err() && steps.iter().any(|step| step.roles.runs_kubelet()) {
        warnings.push("the API is unreachable, so kimg cannot check which baked images are in use".to_owned());
    }
    warnings
}
